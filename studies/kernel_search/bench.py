"""Checks, times and probes one entry of the table after another, on the GPU."""

import functools
import math
import time
from statistics import median
from typing import Any

import torch

from argus.binary.elf import Cubin
from argus.binary.kernel import code_hash
from argus.languages.triton import internals
from argus.languages.triton.internals import Call
from argus.runtime.worker.device import Device
from argus.tuning.search.results import Evidence
from argus.tuning.space import Choices

from . import binaries
from .binaries import Built, Probed
from .configurations import BY_NAME, family, point_of
from .kernels.launches import SMS
from .table import Entry

_BUFFER_BYTES, _CACHE_BYTES = 64 << 20, 256 << 20
_REPEATS = 5
# A candidate that is this much slower than the best so far gets two.
_HOPELESS = 1.3
# Of the output's norm. Rounding to bfloat16 costs a third of it.
_MOST_ERROR = 0.01


class _Calls(list[Call]):
    def launch(self, call: Call) -> None:
        self.append(call)
        call.proceed()

    def pinned(self, problem: str) -> None:
        return None

    def tuned(self, problem: str, choice: str) -> None:
        pass


@functools.cache
def _problem(name: str) -> tuple[list[Any], torch.Tensor, float]:
    configuration = BY_NAME[name]
    inputs = configuration.inputs()
    expected = family(configuration).library(*inputs)
    return inputs, expected, torch.linalg.vector_norm(expected, dtype=torch.float32).item()


def launched(name: str, choices: Choices) -> tuple[list[Call], torch.Tensor]:
    """The launches that a candidate has just made, and its output."""
    with internals.hooked(calls := _Calls()):
        return calls, family(BY_NAME[name]).launch(*_problem(name)[0], **choices)


class Bench:
    """As the evaluator does, it empties L2 before each timed launch, and never times a binary that has probes."""

    build = staticmethod(binaries.build)

    def __init__(self) -> None:
        self._cache = torch.empty(_CACHE_BYTES // 4, dtype=torch.int32, device="cuda")
        self._stream = torch.cuda.current_stream().cuda_stream
        self._device = Device(torch.cuda.current_device())
        self.gpu = self._device.gpu
        if (self.gpu.sm, self.gpu.sms) != (90, SMS):
            raise SystemExit(f"the study needs an sm_90 GPU with {SMS} SMs, and this is {self.gpu}.")
        self.address = self._device.reserve(_BUFFER_BYTES)
        self._event_ns = median(self._device.time_ns(lambda: None, self._stream) for _ in range(21))
        self._best_ns: dict[str, float] = {}
        self._functions: dict[str, list[int]] = {}

    def _time_ns(self, calls: list[Call], *, is_cold: bool = True) -> float:
        def launch() -> None:
            for call in calls:
                call.replay(call.function)

        if is_cold:
            self._cache.zero_()
        return max(self._device.time_ns(launch, self._stream) - self._event_ns, 1.0)

    def _loaded(self, probed: Probed, call: Call) -> list[int]:
        """Empty unless the variants are of the very binary that was launched."""
        compiled = call.compiled
        if code_hash(Cubin(compiled.cubin), compiled.name) != probed.code_hash:
            return []
        return [compiled.load(image, self._device.index)[1] for image in probed.images.values()]

    def _probed_functions(self, probed: Probed, calls: list[Call], out: torch.Tensor) -> list[int]:
        """Empty also if the probes change the outputs."""
        clean, functions = out.clone(), self._loaded(probed, calls[0])
        for function in functions:
            out.fill_(math.nan)
            for call in calls:
                call.replay(function if call is calls[0] else call.function)
            if not torch.equal(out, clean):
                return []
        return functions

    def _evidence(self, built: Built, calls: list[Call], out: torch.Tensor, duration_ns: float) -> Evidence | None:
        probed, ctas, buffers = built.probed, calls[0].grid[0], {}
        if not probed or any(probed.buffer_bytes(ctas, columns) > _BUFFER_BYTES for columns in probed.images):
            return None
        if built.binary not in self._functions:
            self._functions[built.binary] = self._probed_functions(probed, calls, out)
        for columns, function in zip(probed.images, self._functions[built.binary], strict=False):
            self._device.clear_buffer(size_bytes := probed.buffer_bytes(ctas, columns), self._stream)
            self._cache.zero_()
            calls[0].replay(function)
            torch.cuda.synchronize()
            buffers[columns] = self._device.read_buffer(size_bytes)
        others_ns = self._time_ns(calls[1:], is_cold=False) if calls[1:] else 0.0
        return probed.evidence(buffers, ctas, max(1 - others_ns / duration_ns, 0)) if buffers else None

    def measure(self, built: Built, name: str, choices: Choices) -> Entry:
        (_, expected, size), point = _problem(name), point_of(name, choices)
        calls, out = launched(name, choices)
        try:
            if not torch.linalg.vector_norm(out - expected, dtype=torch.float32).item() <= _MOST_ERROR * size:
                return Entry(name, point, "wrong")
            times_ns, best_ns = [self._time_ns(calls)], self._best_ns.get(name, math.inf)
            # A late host can only lengthen a time, so a slow one is taken twice.
            if times_ns[0] > _HOPELESS * best_ns:
                times_ns = [min(times_ns[0], self._time_ns(calls))]
            if times_ns[0] <= _HOPELESS * best_ns:
                times_ns += [self._time_ns(calls) for _ in range(_REPEATS - 1)]
            duration_ns, timed_s = round(median(times_ns)), time.monotonic()
            self._best_ns[name] = min(best_ns, duration_ns)
            evidence = self._evidence(built, calls, out, duration_ns)
            costs_s = built.compiling_s, built.preparing_s, time.monotonic() - timed_s
            return Entry(name, point, "ok", duration_ns, evidence, *(round(each, 4) for each in costs_s))
        finally:
            out.fill_(math.nan)  # the next candidate gets this memory

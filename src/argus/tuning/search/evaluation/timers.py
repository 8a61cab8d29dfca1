"""Times one call, and gives the outputs of that very call."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter_ns
from typing import Any, Protocol

import torch

from argus.tuning import gpu

Call = Callable[[], list[Any]]
# More than any L2 holds.
_CACHE_BYTES = 256 << 20
# The GPU clears that sooner than a busy host launches a graph, and would then wait between the two events.
_HEAD_START_CYCLES = 1_000_000


class Timer(Protocol):
    def __call__(self) -> tuple[float, list[Any]]:
        """Nanoseconds, and the outputs. Work that is queued next on this stream finds them as they were."""


class Wall:
    """The host's clock, until the whole GPU is idle: so it covers every stream, and the launch itself.

    `check` runs as soon as the clock has stopped.
    """

    def __init__(self, call: Call, check: Callable[[], None], *, on_gpu: bool) -> None:
        self._call, self._check = call, check
        self._wait = torch.cuda.synchronize if on_gpu else lambda: None

    def __call__(self) -> tuple[float, list[Any]]:
        self._wait()
        start_ns = perf_counter_ns()
        outputs = self._call()
        self._wait()
        duration_ns = perf_counter_ns() - start_ns
        self._check()
        return duration_ns, outputs


class GraphReplay:
    """Replays the call's work as a CUDA graph. What wasn't captured isn't replayed, and so leaves the outputs wrong."""

    def __init__(self, call: Call) -> None:
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self.outputs = call()
        self._events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]

    def __call__(self) -> tuple[float, list[Any]]:
        first, last = self._events
        torch.cuda._sleep(_HEAD_START_CYCLES)
        torch.zeros(_CACHE_BYTES // 4, dtype=torch.int32, device="cuda")
        first.record()
        self._graph.replay()
        last.record()
        return gpu.elapsed_ns(first, last), self.outputs

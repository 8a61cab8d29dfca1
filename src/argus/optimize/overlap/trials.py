"""Runs an overlap's steps in its own process. How many it runs depends on the orders alone, so ranks stay together."""

from __future__ import annotations

import contextlib
import random
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from argus.markers import api as markers
from argus.model.errors import InputError
from argus.model.overlap import STEP, spelled
from argus.optimize.evaluation.outputs import mismatch
from argus.optimize.evaluation.values import as_outputs, same_bytes
from argus.optimize.overlap import ranks, tracing
from argus.optimize.overlap.declaration import Declaration, Step
from argus.optimize.overlap.messages import Contest, Run, Timed
from argus.optimize.results import Choices
from argus.toolchain.triton_internals import Call

_LEAD_STEPS, _RECORDED_STEPS = 2, 6
_SEEDS = 1, 2
_NS_PER_MS = 1e6


def _idle() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


class _Stages:
    """Follows the stages' regions. If they run `alone`, the GPU finishes each piece before the host goes on."""

    def __init__(self, names: Sequence[str], *, alone: bool = False) -> None:
        self.entries, self._alone = dict.fromkeys(names, 0), alone

    def enter(self, name: str) -> None:
        if name in self.entries:
            self.entries[name] += 1

    def leave(self, name: str) -> None:
        if self._alone and name in self.entries:
            _idle()

    @contextlib.contextmanager
    def followed(self) -> Iterator[_Stages]:
        markers.listeners.append(self)
        try:
            yield self
        finally:
            markers.listeners.remove(self)


class Trials:
    """`ran` has the files whose code was called or launched. The file `busy` says what runs now."""

    def __init__(self, key: str, declaration: Declaration, busy: Path) -> None:
        self._key, self._declaration, self._busy = key, declaration, busy
        self.ran: set[str] = set()
        self.problems: list[str] = []
        self.launches_triton, self.steps = False, 0

    def _doing(self, choices: Choices, how: str = "") -> None:
        self._busy.write_text(f'"{self._key}" ran{how} with {spelled(choices)}', encoding="utf-8")

    def _run(self, step: Step, count: int = 1) -> Any:
        self.steps += count
        for _ in range(count - 1):
            step()
        return step()

    def _watched(self, action: Callable[[], Any]) -> Any:
        def launch(call: Call) -> None:
            self.launches_triton = True
            self.ran.update(source.path for source in call.compiled.sources())
            call.proceed()

        with tracing.launches_to(launch):
            before = sys.getprofile()
            sys.setprofile(lambda frame, *_: self.ran.add(frame.f_code.co_filename))
            try:
                return action()
            finally:
                sys.setprofile(before)

    def _built(self, choices: Choices) -> Step:
        self._doing(choices)
        step: Step = self._watched(lambda: self._declaration.built(choices))
        self._run(step)  # it may compile
        with _Stages(list(self._declaration.stages)).followed() as stages:
            self._watched(lambda: self._run(step))
        _idle()
        if absent := next((stage for stage, entries in stages.entries.items() if not entries), None):
            raise InputError(f'the step of "{self._key}" has no argus.region("{absent}"). Put one around each piece.')
        return step

    def _step_ns(self, step: Step, count: int) -> float:
        """Back to back, from the end of a step to the end of all GPU work. The host may be ahead, as in a program."""
        self._run(step, _LEAD_STEPS)
        if not torch.cuda.is_initialized():
            start_ns = time.perf_counter_ns()
            self._run(step, count)
            return (time.perf_counter_ns() - start_ns) / count
        first, last = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        first.record()
        self._run(step, count)
        _idle()
        last.record()
        last.synchronize()
        return float(first.elapsed_time(last)) * _NS_PER_MS / count

    def _host_ns(self, step: Step) -> float:
        start_ns = time.perf_counter_ns()
        self._run(step)
        return time.perf_counter_ns() - start_ns

    def _fault(self, found: Sequence[Any], expected: Sequence[Any]) -> str | None:
        if len(found) == len(expected) and all(map(same_bytes, found, expected)):
            return None
        return mismatch(found, expected, self._declaration.rtol, self._declaration.atol)

    def _faults(self, steps: Sequence[Step], entrants: Sequence[Choices]) -> list[str | None]:
        """Each step follows one on other inputs, so that a missing wait finds nothing right in a buffer."""
        faults: list[str | None] = [None] * len(steps)
        expected: dict[int, list[Any]] = {}
        for number, step in enumerate(steps):
            self._doing(entrants[number])
            for seed in _SEEDS:
                if self._declaration.vary:
                    self._declaration.vary(seed)
                    _idle()
                returned = self._run(step)
                _idle()
                try:
                    found = as_outputs(returned)
                except TypeError as error:
                    faults[number] = f"the step's results can't be compared: {error}"
                    continue
                if not number:
                    expected[seed] = [tensor.clone() for tensor in found]
                elif fault := self._fault(found, expected.get(seed, ())):
                    faults[number] = fault
        return faults

    def contest(self, contest: Contest) -> list[Timed]:
        steps, entrants = list(map(self._built, contest.entrants)), contest.entrants
        faults = self._faults(steps, entrants) if contest.checked else [None] * len(steps)
        step_ns, host_ns, shuffler = [list[float]() for _ in steps], [list[float]() for _ in steps], random.Random(0)
        for _ in range(contest.rounds):
            for number in shuffler.sample(range(len(steps)), len(steps)):
                self._doing(entrants[number])
                host_ns[number].append(self._host_ns(steps[number]))
                step_ns[number].append(self._step_ns(steps[number], contest.steps))
        return list(map(Timed, step_ns, map(min, host_ns), faults))

    def _outputs(self, step: Step) -> list[Any]:
        returned = self._run(step)
        _idle()
        try:
            return [tensor.clone() for tensor in as_outputs(returned)]
        except TypeError:  # the contest says so
            return []

    def record(self, run: Run, file: Path) -> bool:
        """Whether it wrote the tiles of its last step into `file`."""
        step, stages = self._built(run.choices), self._declaration.stages
        self._doing(run.choices, " each piece alone" * run.alone + " traced" * run.traced)
        tracer = tracing.Tracer([stage for stage, kind in stages.items() if kind == "compute"])
        with contextlib.ExitStack() as stack:
            stack.enter_context(_Stages(list(stages), alone=run.alone).followed())
            if run.traced:
                stack.enter_context(tracing.launches_to(tracer.launch))
                stack.callback(tracer.close)
                clean, again = self._outputs(step), self._outputs(step)
                tracer.prepare()
                ranks.gathered(None)  # or a rank's kernels would wait for one that still compiles
                if self._fault(self._outputs(step), clean) and not self._fault(again, clean):
                    tracer.give_up("its results differ with probes")
                tracer.make_room()
                ranks.gathered(None)
            self._run(step, run.lead)
            _idle()
            markers.start()
            with markers.region(self._key), markers.region(run.label):
                for _ in range(_RECORDED_STEPS):
                    tracer.next_step()
                    with markers.region(STEP):
                        self._run(step)
            _idle()
            markers.stop()
            is_written = tracer.write(file)
        self.problems += tracer.problems
        return is_written

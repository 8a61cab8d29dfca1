"""Checks a candidate, and times it against a baseline. Every timed call gets its inputs afresh, and may be checked."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, Protocol

import torch

from argus.model.statistics import median_speedup
from argus.model.turns import rotating, rounds_within
from argus.tuning.search.evaluation import timers
from argus.tuning.search.evaluation.guard import Guard
from argus.tuning.search.evaluation.outputs import Errors, Rejected
from argus.tuning.search.evaluation.values import poison
from argus.tuning.search.results import Timing
from argus.tuning.space import Choices

_FEWEST_ROUNDS, _FEWEST_CHECKS = 5, 3
# A slow kernel gets fewer rounds, and a slow reference fewer checks.
_ROUND_BUDGET_NS, _CHECKS_BUDGET_S = 2e8, 2.0


@dataclass(frozen=True)
class Admitted:
    """A kernel that passed the checks of plain calls, which took `duration_ns`."""

    timer: timers.Timer
    errors: Errors
    duration_ns: float


class Data(Protocol):
    """What candidates run on. Their calls are timed as graphs if it `is_captured`."""

    tensors: list[Any]
    on_gpu: bool
    is_captured: bool
    error_growth: float

    def bind(self, kernel: Callable[..., Any], choices: Choices) -> timers.Call: ...

    def refill(self) -> Sequence[Any]:
        """Sets `tensors` for the next call. What it returns goes to `problem`."""

    def problem(self, outputs: list[Any], fresh: Sequence[Any], errors: Errors) -> str | None: ...


class Judge:
    def __init__(self, data: Data) -> None:
        self._data, self._check_s = data, 0.0
        self.on_gpu, self.bind, self.refill = data.on_gpu, data.bind, data.refill

    def _run(self, timer: timers.Timer) -> tuple[float, list[Any], Sequence[Any]]:
        """The time, a copy of the outputs, and the inputs as they were given."""
        fresh = self._data.refill()
        duration_ns, outputs = timer()
        copies = [each.detach().clone() for each in outputs]
        poison(outputs, self._data.tensors)
        return duration_ns, copies, fresh

    def _problem(self, outputs: list[Any], fresh: Sequence[Any], errors: Errors) -> str | None:
        started_s = time.monotonic()
        problem = self._data.problem(outputs, fresh, errors)
        self._check_s = time.monotonic() - started_s
        return problem

    def admit(self, call: timers.Call, guard: Guard | None = None) -> Admitted:
        """Raises `Rejected`, or whatever the kernel raises."""
        wall = timers.Wall(call, guard.check_threads if guard else lambda: None, on_gpu=self.on_gpu)
        errors, duration_ns = Errors(), 0.0
        for number in range(_FEWEST_CHECKS):
            duration_ns, outputs, fresh = self._run(wall)
            if guard:
                guard.check()
            if (problem := self._problem(outputs, fresh, errors)) and number:
                raise Rejected("stale_outputs", f"it was right at first, and wrong for new inputs: {problem}")
            if problem:
                raise Rejected("wrong", problem)
        return Admitted(self._graph(call) if self.on_gpu and self._data.is_captured else wall, errors, duration_ns)

    def _graph(self, call: timers.Call) -> timers.Timer:
        try:
            graph = timers.GraphReplay(call)
        except RuntimeError as error:
            raise Rejected(
                "side_work",
                "it can't be captured in a CUDA graph, so it may wait for the GPU or leave work on another stream: "
                f"{str(error).splitlines()[0]}. If the kernel must, give the task graph=False.",
            ) from error
        # Whatever escaped the capture has run by itself.
        torch.cuda.synchronize()
        poison(graph.outputs, self._data.tensors)
        self._checked(graph, Errors())
        return graph

    def _checked(self, timer: timers.Timer, errors: Errors) -> float:
        duration_ns, outputs, fresh = self._run(timer)
        if (problem := self._problem(outputs, fresh, errors)) and isinstance(timer, timers.GraphReplay):
            raise Rejected("side_work", f"it is right when called, and wrong if only its timed work runs: {problem}")
        if problem:
            raise Rejected("stale_outputs", f"it was right at first, and wrong in a timed call: {problem}")
        return duration_ns

    def race(self, candidate: Admitted, baseline: Admitted, rounds: int) -> Timing:
        """A checked round does other work before the next, so the two take turns at going first."""
        round_ns = candidate.duration_ns + baseline.duration_ns
        rounds = rounds_within(rounds * _ROUND_BUDGET_NS, round_ns, _FEWEST_ROUNDS, rounds)
        checks = min(max(int(_CHECKS_BUDGET_S / max(self._check_s, 1e-6)), _FEWEST_CHECKS), rounds)
        checked = set(secrets.SystemRandom().sample(range(rounds), checks))
        own: list[float] = []
        other: list[float] = []
        for number, (times, rival) in rotating([(own, candidate), (other, baseline)], rounds):
            is_checked = times is own and number in checked
            duration_ns = self._checked(rival.timer, rival.errors) if is_checked else self._run(rival.timer)[0]
            times.append(max(duration_ns, 1))
        candidate.errors.check_against(baseline.errors, self._data.error_growth)
        return Timing(median(own), median(other), *median_speedup(other, own), rounds)

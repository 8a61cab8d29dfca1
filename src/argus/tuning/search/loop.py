"""Runs a search: the starts, then proposals until the budget is spent, then the winner once more."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from random import Random
from typing import Protocol

from argus.model.errors import ArgusError, InputError
from argus.tuning.search.evaluation.local import Pool
from argus.tuning.search.history import PARENTS, Proposal, fastest
from argus.tuning.search.journal import Journal
from argus.tuning.search.kinds import Parameters
from argus.tuning.search.results import Candidate, Result, SearchStep, Timing
from argus.tuning.search.search import Search
from argus.tuning.space import Choices, Point

START = "a start"
_CLEAR_LEAD = 1.01
_FINALISTS = 3
_FINAL_ROUNDS = 41


class Searched(Protocol):
    @property
    def parameters(self) -> Parameters: ...

    @property
    def starts(self) -> list[Choices]: ...


@dataclass(frozen=True)
class Outcome:
    """`timing` is of `best` against `start`, and was taken after `best` had been chosen. None if it is no faster."""

    start: SearchStep
    best: SearchStep
    timing: Timing | None
    steps: Sequence[SearchStep]


def profiled(step: SearchStep, pool: Pool, signals: tuple[str, ...], *, wants_digest: bool) -> SearchStep:
    """Its time stays the first one, by which it was ranked."""
    candidate = replace(step.candidate, signals=signals, profile_from=0.0, wants_digest=wants_digest)
    found, first = pool.evaluate(candidate), step.result
    result = replace(found, verdict=first.verdict, message=first.message, timing=first.timing, device=first.device)
    return replace(step, candidate=candidate, result=result)


class Loop:
    """Without `signals` it searches by timing alone."""

    def __init__(
        self, task: Searched, pool: Pool, journal: Journal, signals: tuple[str, ...], show: Callable[[SearchStep], None]
    ) -> None:
        self._task, self._pool, self._journal, self._signals, self._show = task, pool, journal, signals, show

    @property
    def _best(self) -> SearchStep | None:
        return next((step for step in fastest(self._journal.steps) if step.candidate.source is None), None)

    def _candidate(self, proposal: Proposal) -> Candidate:
        """Only those that clearly take the lead are profiled. Of many starts, that is known once all are timed."""
        least = _CLEAR_LEAD * best.result.speedup if (best := self._best) else 0.0
        choices, starts = self._task.parameters.choices(proposal.point), self._task.starts
        signals = () if proposal.why == START and len(starts) > PARENTS else self._signals
        return Candidate(choices, baseline=starts[0], signals=signals, profile_from=least, wants_digest=False)

    def _run(self, threads: ThreadPoolExecutor, propose: Callable[[list[Point]], Proposal | None]) -> None:
        running: dict[Future[Result], tuple[Proposal, Candidate]] = {}
        while True:
            while len(running) < self._pool.slots and (new := propose([p.point for p, _ in running.values()])):
                candidate = self._candidate(new)
                running[threads.submit(self._pool.evaluate, candidate)] = new, candidate
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                proposal, candidate = running.pop(future)
                self._show(self._journal.add(candidate, future.result(), proposal.parent, proposal.why))

    def search(self, budget: int, seed: int) -> None:
        """`budget` counts the candidates after the starts, those of earlier runs too."""
        space, steps = self._task.parameters, self._journal.steps
        if steps and steps[0].candidate.baseline != self._task.starts[0]:
            raise InputError("the task's first start has changed, so the steps so far don't compare. Use another -o.")

        def start(pending: list[Point]) -> Proposal | None:
            taken = {*pending, *(space.point(step.candidate.choices) for step in steps)}
            left = (point for point in map(space.point, self._task.starts) if point not in taken)
            return next((Proposal(point, None, START) for point in left), None)

        def bred(pending: list[Point]) -> Proposal | None:
            spent = len(pending) + sum(step.why != START and step.candidate.source is None for step in steps)
            return Search(space, steps).propose(Random(f"{seed}:{spent}"), pending) if spent < budget else None

        # Not as a context: after an interrupt, the threads end only when the pool is closed.
        threads = ThreadPoolExecutor(self._pool.slots)
        try:
            self._run(threads, start)
            if not (best := self._best):
                raise ArgusError(f"no start could be timed: {steps[0].result.message}")
            if self._signals and not best.candidate.signals:
                self._journal.amend(profiled(best, self._pool, self._signals, wants_digest=False))
            self._run(threads, bred)
        finally:
            threads.shutdown(wait=False)

    def confirm(self) -> Outcome:
        """The best of many noisy times flatters itself, so the choice and the figure each get new ones."""
        ranked = fastest(self._journal.steps)
        start = next(step for step in ranked if step.why == START)

        def timing(step: SearchStep) -> Timing | None:
            again = replace(step.candidate, baseline=start.candidate.choices, rounds=_FINAL_ROUNDS, signals=())
            return self._pool.evaluate(again).timing

        finalists = [(step, timing(step)) for step in ranked[: ranked.index(start)][:_FINALISTS]]
        faster = [(step, found.speedup) for step, found in finalists if found and found.speedup > 1]
        best = max(faster, key=lambda pair: pair[1])[0] if faster else start
        final = timing(best) if faster else None
        if final and final.low > 1:
            return Outcome(start, best, final, self._journal.steps)
        return Outcome(start, start, None, self._journal.steps)

"""The searches, replayed over the table. Each sees the autotune list's times, and then only what it asks for."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random

import optuna

import argus
from argus.tuning.search.loop import START, Loop
from argus.tuning.search.results import DEFAULT_SIGNALS, Candidate, Evidence, Result, SearchStep, Timing
from argus.tuning.space import Point

from .table import Entry

# A point that was measured before is free, but TPE may ask for it for ever.
_ASKS = 3
# With categories, this gains far more on the practice shapes than the default, which is a tenth of the trials.
_GOOD_TRIALS = 3


@dataclass
class Replay:
    """Stands in for the evaluator and for the journal. `swap` changes the evidence that a search is given."""

    task: argus.Task
    entries: dict[Point, Entry]
    swap: Callable[[Evidence], Evidence] = lambda evidence: evidence
    steps: list[SearchStep] = field(default_factory=list)
    slots: int = 1

    def evaluate(self, candidate: Candidate) -> Result:
        entry = self.entries[self.task.parameters.point(candidate.choices)]
        if entry.verdict != "ok":
            return Result(entry.verdict)
        # Only ratios matter, so any fixed time serves as the baseline's.
        speedup = 1e6 / entry.duration_ns
        timing = Timing(entry.duration_ns, 1e6, speedup, speedup, speedup, 1)
        if not candidate.signals or speedup < candidate.profile_from or not entry.evidence:
            return Result("ok", timing=timing)
        return Result("ok", "", timing, self.swap(entry.evidence), profiling_s=entry.preparing_s + entry.probing_s)

    def add(self, candidate: Candidate, result: Result, parent: int | None, why: str) -> SearchStep:
        self.steps.append(SearchStep(len(self.steps), candidate, result, parent, why))
        return self.steps[-1]

    def amend(self, step: SearchStep) -> None:
        self.steps[step.number] = step

    def search(self, signals: tuple[str, ...], budget: int, seed: int) -> list[SearchStep]:
        """The product's own loop."""
        Loop(self.task, self, self, signals, lambda _: None).search(budget, seed)
        return self.steps


def tpe(replay: Replay, budget: int, seed: int) -> list[SearchStep]:
    """An invalid point is repaired, as the other arms' are."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space, random = replay.task.parameters, Random(seed)
    ranges = {
        name: optuna.distributions.CategoricalDistribution(range(len(each)))
        for name, each in zip(space.names, space.values, strict=True)
    }
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # Optuna 6 drops `gamma`
        sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True, gamma=lambda _: _GOOD_TRIALS)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    left = set(space.points())

    def tell(step: SearchStep) -> None:
        point = space.point(step.candidate.choices)
        values = dict(zip(space.names, point, strict=True))
        study.add_trial(optuna.trial.create_trial(params=values, distributions=ranges, value=step.result.speedup))
        left.remove(point)

    def ask() -> Point:
        for _ in range(_ASKS):
            trial = study.ask(ranges)
            study.tell(trial, state=optuna.trial.TrialState.FAIL)  # what is measured instead is told later
            point = tuple(trial.params[name] for name in space.names)
            if new := [each for each in space.repaired(point) if each in left]:
                return random.choice(new)
        return min(
            sorted(left), key=lambda each: (sum(abs(a - b) for a, b in zip(each, point, strict=True)), random.random())
        )

    for step in replay.search((), 0, seed):
        tell(step)
    for _ in range(min(budget, len(left))):
        candidate = Candidate(space.choices(ask()), signals=())
        tell(replay.add(candidate, replay.evaluate(candidate), None, "TPE"))
    return replay.steps


def run(
    arm: str, task: argus.Task, entries: dict[Point, Entry], others: Sequence[Evidence], budget: int, seed: int
) -> list[SearchStep]:
    """The steps, starts first. "shuffled" gets evidence drawn from `others`, to show what the rules know alone."""
    random = Random(seed)
    if arm == "tpe":
        return tpe(Replay(task, entries), budget, seed)
    replay = Replay(task, entries, lambda _: random.choice(others)) if arm == "shuffled" else Replay(task, entries)
    return replay.search(() if arm == "timing" else DEFAULT_SIGNALS, budget, seed)


def curve(steps: Sequence[SearchStep], budget: int) -> list[SearchStep]:
    """The best step after 0, 1, ... `budget` evaluations beyond the starts."""
    best = [max((step for step in steps if step.why == START), key=lambda step: step.result.speedup)]
    for step in (step for step in steps if step.why != START):
        best.append(max(best[-1], step, key=lambda each: each.result.speedup))
    return best + best[-1:] * (budget + 1 - len(best))

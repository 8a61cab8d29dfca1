"""The steps so far, as points of the space: which are fastest, which came from which, and what limits each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from argus.tuning.search import kinds, rules
from argus.tuning.search.results import SearchStep, Symptom
from argus.tuning.space import Point

PARENTS = 3
Axis = tuple[int, int]


@dataclass(frozen=True)
class Proposal:
    point: Point
    parent: int | None
    why: str


def fastest(steps: Sequence[SearchStep]) -> list[SearchStep]:
    return sorted((step for step in steps if step.result.timing), key=lambda step: -step.result.speedup)


def changes(before: Point, after: Point) -> list[Axis]:
    """Each parameter that differs, and its direction."""
    pairs = enumerate(zip(before, after, strict=True))
    return [(axis, rules.MORE if new > old else rules.LESS) for axis, (old, new) in pairs if new != old]


class History:
    """Without edits of the source. `births` has each step whose parent was timed, after that parent."""

    def __init__(self, space: kinds.Parameters, steps: Sequence[SearchStep]) -> None:
        own = {step.number: step for step in steps if step.candidate.source is None}
        ranked = fastest(list(own.values()))
        timed: dict[int | None, SearchStep] = {step.number: step for step in ranked}
        self.space, self.points = space, {number: space.point(step.candidate.choices) for number, step in own.items()}
        self.parents = ranked[:PARENTS]
        self.births = [(timed[step.parent], step) for step in own.values() if step.parent in timed]
        self.profiled = {number: rules.symptoms(e) for number, step in own.items() if (e := step.result.evidence)}

    def symptoms(self, step: SearchStep) -> list[Symptom]:
        """A candidate without a profile has those of the one that is most like it."""
        point = self.points[step.number]
        nearest = min(self.profiled, key=lambda other: len(changes(point, self.points[other])), default=None)
        return [] if nearest is None else self.profiled[nearest]

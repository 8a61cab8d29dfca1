"""An evolutionary search: the fastest candidates so far breed the next. It is pure, so a history replays."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from random import Random

from argus.optimize import kinds, rules
from argus.optimize.results import Step, Symptom
from argus.optimize.space import Point, Space

PARENTS = 3
# A parent that is this much slower than the best breeds 1/e as often.
_SLOWER = 0.02
# A change that gained this much is tried e times as often, within limits.
_TELLING, _LEAST_CREDIT, _MOST_CREDIT = 0.03, -2.0, 1.0
# What a change promises without a symptom, so that the search can outlive a wrong rule.
_UNEXPLAINED = 0.03
_SECOND_MOVE, _CROSSOVER = 0.25, 0.1
_ATTEMPTS = 200
_LISTED_POINTS = 200_000
Axis = tuple[int, int]


@dataclass(frozen=True)
class Proposal:
    point: Point
    parent: int | None
    why: str


@dataclass(frozen=True)
class _Move:
    axis: int
    to: int
    weight: float
    reason: Symptom | None


def _changes(before: Point, after: Point) -> list[Axis]:
    """Each parameter that differs, and its direction."""
    pairs = enumerate(zip(before, after, strict=True))
    return [(axis, rules.MORE if new > old else rules.LESS) for axis, (old, new) in pairs if new != old]


class Search:
    """Without evidence in the `steps`, it goes by their timing alone."""

    def __init__(self, space: Space, steps: Sequence[Step]) -> None:
        self._space, self._steps = space, {step.number: step for step in steps if step.candidate.source is None}
        self._points = {number: space.point(step.candidate.choices) for number, step in self._steps.items()}
        timed = (step for step in self._steps.values() if step.result.timing)
        self.parents = sorted(timed, key=lambda step: -step.result.speedup)[:PARENTS]
        self._credit = self._credits()
        self._moves = {parent.number: self._moves_of(parent) for parent in self.parents}

    def _credits(self) -> dict[Axis, float]:
        """What each change has gained so far. A failure counts as a clear loss."""
        sums: dict[Axis, float] = defaultdict(float)
        for step in self._steps.values():
            if step.parent in self._steps and (was := self._steps[step.parent].result.speedup):
                gain = math.log(step.result.speedup / was) / _TELLING if step.result.timing else _LEAST_CREDIT
                changes = _changes(self._points[step.parent], self._points[step.number])
                for axis, direction in changes:
                    own = min(max(gain, _LEAST_CREDIT), _MOST_CREDIT) / len(changes)
                    sums[axis, direction] += own
                    sums[axis, -direction] -= max(own, 0)
        return {change: min(max(total, _LEAST_CREDIT), _MOST_CREDIT) for change, total in sums.items()}

    def _moves_of(self, parent: Step) -> list[_Move]:
        point, evidence, moves = self._points[parent.number], parent.result.evidence, []
        found = rules.symptoms(evidence) if evidence else []
        for axis, at in enumerate(point):
            for to in (to for to in range(len(self._space.values[axis])) if to != at):
                direction, kind = rules.MORE if to > at else rules.LESS, self._space.kinds[axis]
                promise, reason = rules.promise(found, (kind, direction))
                if found and kind == kinds.OTHER:  # no rule speaks for it, or against
                    promise = found[0].share / 3
                weight = (promise + _UNEXPLAINED) ** 2 * math.exp(self._credit.get((axis, direction), 0))
                moves.append(_Move(axis, to, weight / (to - at) ** 2, reason))
        return moves

    def _mutant(self, parent: Step, random: Random) -> Proposal | None:
        moves = self._moves[parent.number]
        drawn = random.choices(moves, [move.weight for move in moves], k=1 + (random.random() < _SECOND_MOVE))
        made = {move.axis: move for move in drawn}
        point = tuple(made[axis].to if axis in made else at for axis, at in enumerate(self._points[parent.number]))
        if not (valid := self._space.repaired(point, frozenset(made))):
            return None
        reasons = dict.fromkeys(_worded(move.reason) for move in made.values() if move.reason)
        return Proposal(random.choice(valid), parent.number, "; ".join(reasons) or "a random change")

    def _child(self, parent: Step, random: Random) -> Proposal | None:
        mate = random.choice(self.parents)
        genes = zip(self._points[parent.number], self._points[mate.number], strict=True)
        valid = self._space.repaired(tuple(map(random.choice, genes)))
        return Proposal(random.choice(valid), parent.number, f"crossed with step {mate.number}") if valid else None

    def propose(self, random: Random, pending: Collection[Point] = ()) -> Proposal | None:
        """A valid point that is new, or None if there is none left."""
        taken = {*self._points.values(), *pending}
        parents = [parent for parent in self.parents if self._moves[parent.number]]
        weights = [math.exp((1 - parents[0].result.speedup / each.result.speedup) / _SLOWER) for each in parents]
        for _ in range(_ATTEMPTS if parents else 0):
            (parent,) = random.choices(parents, weights)
            breed = self._child if random.random() < _CROSSOVER else self._mutant
            if (proposal := breed(parent, random)) and proposal.point not in taken:
                return proposal
        return self._any(random, taken)

    def _any(self, random: Random, taken: Collection[Point]) -> Proposal | None:
        space = self._space
        if math.prod(map(len, space.values)) <= _LISTED_POINTS:
            points = list(space.points())
        else:
            drawn = (tuple(random.randrange(len(each)) for each in space.values) for _ in range(_ATTEMPTS**2))
            points = list(filter(space.is_valid, drawn))
        left = [point for point in points if point not in taken]
        return Proposal(random.choice(left), None, "nothing near the best is left") if left else None


def _worded(symptom: Symptom) -> str:
    place = f" in {symptom.region}" if symptom.region else ""
    return f"{symptom.cause.replace('_', ' ')}{place}: up to {symptom.share:.0%} of the time"

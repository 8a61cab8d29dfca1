"""The next candidate is a plan from the evidence, or else bred from the fastest. It is pure, so a history replays."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random

from argus.tuning.search import kinds, rules
from argus.tuning.search.history import Axis, History, Proposal, changes
from argus.tuning.search.plan import planned
from argus.tuning.search.results import SearchStep, Symptom
from argus.tuning.space import Point

# A parent that is this much slower than the best breeds 1/e as often.
_SLOWER = 0.02
# A change that gained this much is tried e times as often, within limits.
_TELLING, _LEAST_CREDIT, _MOST_CREDIT = 0.03, -2.0, 1.0
# What a change promises without a symptom, so that the search can outlive a wrong rule.
_UNEXPLAINED = 0.03
# Of the greatest symptom, for a parameter that no rule knows.
_UNKNOWN_REACH = 0.3
# A change's chance is its promise to this power, which fades with each draw that gives nothing new.
_TRUST, _FADING = 6, 0.98
# Values that lie more positions away than this are tried less.
_NEAR = 3
_SECOND_MOVE, _CROSSOVER = 0.25, 0.1
_ATTEMPTS = 200
_LISTED_POINTS = 200_000


@dataclass(frozen=True)
class _Move:
    """`weight` is its chance by timing alone."""

    parent: SearchStep
    axis: int
    to: int
    weight: float
    promise: float
    reason: Symptom | None


class Search:
    """Without evidence in the `steps`, it goes by their timing alone."""

    def __init__(self, space: kinds.Parameters, steps: Sequence[SearchStep]) -> None:
        self._history = history = History(space, steps)
        self._space, self._points, self.parents = space, history.points, history.parents
        self._symptoms = {parent.number: history.symptoms(parent) for parent in self.parents}

    @cached_property
    def _moves(self) -> list[_Move]:
        return [move for parent in self.parents for move in self._moves_of(parent)]

    @cached_property
    def _credit(self) -> dict[Axis, float]:
        """What each change has gained so far. A failure counts as a clear loss."""
        sums: dict[Axis, float] = defaultdict(float)
        for parent, step in self._history.births:
            speedup = step.result.speedup / parent.result.speedup
            gain = math.log(speedup) / _TELLING if step.result.timing else _LEAST_CREDIT
            changed = changes(self._points[parent.number], self._points[step.number])
            for axis, direction in changed:
                own = min(max(gain, _LEAST_CREDIT), _MOST_CREDIT) / len(changed)
                sums[axis, direction] += own
                sums[axis, -direction] -= max(own, 0)
        return {change: min(max(total, _LEAST_CREDIT), _MOST_CREDIT) for change, total in sums.items()}

    def _moves_of(self, parent: SearchStep) -> Iterator[_Move]:
        point, found = self._points[parent.number], self._symptoms[parent.number]
        fitness = math.exp((1 - self.parents[0].result.speedup / parent.result.speedup) / _SLOWER)
        for axis, at in enumerate(point):
            for to in (to for to in range(len(self._space.values[axis])) if to != at):
                direction, kind = rules.MORE if to > at else rules.LESS, self._space.kinds[axis]
                promise, reason = rules.promise(found, (kind, direction))
                if found and kind == kinds.OTHER:
                    promise = found[0].share * _UNKNOWN_REACH
                weight = fitness * math.exp(self._credit.get((axis, direction), 0)) / max(abs(to - at) - _NEAR, 1) ** 2
                yield _Move(parent, axis, to, weight, promise, reason)

    def _tolerance(self, move: _Move, brought: list[Axis], trust: float) -> float:
        """The chance that a move is worth the changes that it brings along to be valid."""
        found, kinds = self._symptoms[move.parent.number], self._space.kinds
        against = sum(rules.promise(found, (kinds[axis], -direction))[0] for axis, direction in brought)
        left = (max(move.promise - against, 0) + _UNEXPLAINED) / (move.promise + _UNEXPLAINED)
        return math.pow(left, trust)

    def _mutant(self, drawn: list[_Move], trust: float, random: Random) -> Proposal | None:
        made, parent = {move.axis: move for move in drawn}, drawn[0].parent
        point = tuple(made[axis].to if axis in made else at for axis, at in enumerate(self._points[parent.number]))
        if not (valid := self._space.repaired(point, frozenset(made))):
            return None
        chosen = random.choice(valid)
        if random.random() > self._tolerance(drawn[0], changes(point, chosen), trust):
            return None
        reasons = dict.fromkeys(rules.worded(move.reason) for move in made.values() if move.reason)
        return Proposal(chosen, parent.number, "; ".join(reasons) or "a random change")

    def _child(self, parent: SearchStep, random: Random) -> Proposal | None:
        mate = random.choice(self.parents)
        genes = zip(self._points[parent.number], self._points[mate.number], strict=True)
        valid = self._space.repaired(tuple(map(random.choice, genes)))
        return Proposal(random.choice(valid), parent.number, f"crossed with step {mate.number}") if valid else None

    def _bred(self, trust: float, random: Random) -> Proposal | None:
        def drawn(moves: list[_Move]) -> _Move:
            return random.choices(moves, [move.weight * (move.promise + _UNEXPLAINED) ** trust for move in moves])[0]

        first = drawn(self._moves)
        if random.random() < _CROSSOVER:
            return self._child(first.parent, random)
        if random.random() < _SECOND_MOVE:
            return self._mutant(
                [first, drawn([move for move in self._moves if move.parent is first.parent])], trust, random
            )
        return self._mutant([first], trust, random)

    def propose(self, random: Random, pending: Collection[Point] = ()) -> Proposal | None:
        """A valid point that is new, or None if there is none left."""
        taken = {*self._points.values(), *pending}
        return planned(self._history, taken) or self.offspring(random, taken)

    def offspring(self, random: Random, taken: Collection[Point]) -> Proposal | None:
        """As the rules' advice runs out, it counts less."""
        for attempt in range(_ATTEMPTS if self._moves else 0):
            if (proposal := self._bred(_TRUST * _FADING**attempt, random)) and proposal.point not in taken:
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

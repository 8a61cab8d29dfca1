"""Combines the remedies for a parent's symptoms in one candidate, and learns from how such candidates turn out."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from argus.tuning.search import kinds, rules
from argus.tuning.search.history import History, Proposal, changes
from argus.tuning.search.results import SearchStep, Symptom
from argus.tuning.space import Point

# Gains are logarithms of speed-ups. A change is expected to gain this part of what it promises,
_KEPT_PROMISE = 0.2
# and this part of that again for each further position that its value moves, up to so many.
_FURTHER, _FURTHEST = 0.5, 3
# Any change is expected to lose this much, since the parent is the best of many.
_COST = 0.012
# Changes get in each other's way. This is multiplied by the square of their number.
_CROWDING = 0.002
# The part of a surprise that is put down to the changes, and the greatest loss that counts.
_LEARNING, _WORST = 0.2, -0.1
# The plans that are kept while each parameter is decided in turn.
_BEAM = 4096
# A plan is tried unless it is expected to end further behind the best than this.
_LEAST_EXPECTED = -0.02
# The rules may be wrong. After so many candidates without a new best, only every second one is a plan.
_PATIENCE = 3

Gains = list[NDArray[np.float64]]


class _Expectations:
    """They only order the search: timing decides."""

    def __init__(self, space: kinds.Parameters) -> None:
        self._space = space
        self._learnt: Gains = [np.zeros(len(values)) for values in space.values]

    def _gains(self, parent: Point, found: Sequence[Symptom]) -> Gains:
        """Of each value of each parameter. A change loses what its opposite promises."""
        gains = []
        for at, kind, learnt in zip(parent, self._space.kinds, self._learnt, strict=True):
            more, less = (rules.promise(found, (kind, direction))[0] for direction in (rules.MORE, rules.LESS))
            away = np.arange(len(learnt)) - at
            promised = (more - less) * np.sign(away) * (1 + _FURTHER * (np.minimum(abs(away), _FURTHEST) - 1))
            gains.append(_KEPT_PROMISE * promised - _COST * np.ceil(abs(away) / _FURTHEST) + learnt - learnt[at])
        return gains

    def learn(self, parent: Point, found: Sequence[Symptom], child: Point, speedup: float) -> None:
        """`speedup` is over the parent, and 0 for a child that failed."""
        changed = [(axis, child[axis]) for axis, _ in changes(parent, child)]
        gains = self._gains(parent, found)
        expected = sum(gains[axis][to] for axis, to in changed) - _CROWDING * len(changed) ** 2
        surprise = math.log(max(speedup, math.exp(_WORST))) - expected
        for axis, to in changed:
            self._learnt[axis][to] += _LEARNING * surprise / len(changed)

    def plans(self, parent: Point, found: Sequence[Symptom]) -> Iterator[tuple[float, Point]]:
        """Points, valid or not, each after its expected gain. The most promising come first."""
        points, sums, counts = np.zeros((1, 0), int), np.zeros(1), np.zeros(1, int)
        for at, gains in zip(parent, self._gains(parent, found), strict=True):
            values = np.arange(len(gains))
            sums, counts = np.add.outer(sums, gains).ravel(), np.add.outer(counts, values != at).ravel()
            kept = np.argsort(_CROWDING * counts**2 - sums, kind="stable")[:_BEAM]
            points = np.column_stack([points[kept // len(gains)], kept % len(gains)])
            sums, counts = sums[kept], counts[kept]
        for gain, point in zip(sums - _CROWDING * counts**2, points, strict=True):
            yield float(gain), tuple(point.tolist())


def _reasons(history: History, parent: SearchStep, point: Point) -> str:
    found, changed = history.symptoms(parent), changes(history.points[parent.number], point)
    reasons = {rules.promise(found, (history.space.kinds[axis], direction))[1] for axis, direction in changed}
    return "; ".join(rules.worded(each) for each in found if each in reasons) or "a small change"


def planned(history: History, taken: Collection[Point]) -> Proposal | None:
    """The most promising point that is valid and new. None without evidence, or where a random child is due."""
    if not (history.profiled and history.parents):
        return None
    leader, points, expectations = history.parents[0], history.points, _Expectations(history.space)
    in_vain = sum(step.number > leader.number for _, step in history.births)
    if in_vain >= _PATIENCE and in_vain % 2 == 0:
        return None
    for parent, step in history.births:
        speedup = step.result.speedup / parent.result.speedup
        expectations.learn(points[parent.number], history.symptoms(parent), points[step.number], speedup)
    least, best = _LEAST_EXPECTED, None
    for parent in history.parents:
        behind = math.log(leader.result.speedup / parent.result.speedup)
        for gain, point in expectations.plans(points[parent.number], history.symptoms(parent)):
            if gain - behind <= least:
                break
            if point not in taken and history.space.is_valid(point):
                least, best = gain - behind, Proposal(point, parent.number, _reasons(history, parent, point))
    return best

"""Which runs give the model its evidence, and which choices then go to be timed. Pure."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping

from argus.model.overlap import CHUNKS, ENGINE, TILE_ORDER, TRANSPORT, spelled, transport
from argus.optimize.overlap.messages import Declared, Run
from argus.optimize.results import Choices, Value

ALONE, TOGETHER, TRACED = "alone", "together", " traced"
_PROPOSALS = 4
# Long enough for the GPU's power control to settle.
_BURST_NS = 40e6
_FEWEST_STEPS, _MOST_STEPS = 3, 200


def steps_for(step_ns: float) -> int:
    return min(max(math.ceil(_BURST_NS / max(step_ns, 1)), _FEWEST_STEPS), _MOST_STEPS)


def _distance(declared: Declared, a: Choices, b: Choices) -> tuple[int, int]:
    moves = [abs(values.index(a[name]) - values.index(b[name])) for name, values in declared.space.items()]
    return sum(map(bool, moves)), sum(moves)


def _nearest(declared: Declared, to: Choices, fixed: Mapping[str, Value]) -> Choices | None:
    allowed = (point for point in declared.points if all(point[name] == value for name, value in fixed.items()))
    return min(allowed, key=lambda point: _distance(declared, point, to), default=None)


def _distinct(points: Iterable[Choices | None], besides: Choices) -> list[Choices]:
    return list({tuple(point.values()): point for point in points if point and point != besides}.values())


def first_runs(choices: Choices, step_ns: float, *, traced: bool) -> list[Run]:
    """Probes, and running alone, each change what the others measure. So each has a run of its own."""
    return [
        Run(f"{ALONE if alone else TOGETHER}{TRACED * probed}", choices, alone, probed, steps_for(step_ns))
        for probed in ((False, True) if traced else (False,))
        for alone in (True, False)
    ]


def evidence_runs(declared: Declared, step_ns: float, *, traced: bool) -> list[Run]:
    """One for each way to move data, and for each order of tiles. The finest chunks show what one more costs."""
    current, space = declared.current, declared.space

    def at_far_end(near: Choices, kept: Iterable[str], *, is_finest: bool = False) -> Choices | None:
        """With the most chunks that are valid, or with the fewest if it has the most already."""
        fixed = {name: near[name] for name in kept if name in space}
        found = (_nearest(declared, near, fixed | {CHUNKS: count}) for count in space.get(CHUNKS, ()))
        *coarser, finest = [point for point in found if point] or [near]
        return finest if is_finest or finest != near or not coarser else coarser[0]

    ways = {transport(point): {n: point[n] for n in TRANSPORT if n in space} for point in declared.points}
    transports = [current, *_distinct((_nearest(declared, current, way) for way in ways.values()), current)]
    engines = {point.get(ENGINE): point for point in reversed(transports)}
    points = [*(at_far_end(point, (*TRANSPORT, TILE_ORDER)) for point in engines.values()), *transports]
    for order in space.get(TILE_ORDER, ()) if traced else ():
        near = _nearest(declared, current, {TILE_ORDER: order})
        points.append(near and at_far_end(near, (*TRANSPORT, TILE_ORDER), is_finest=True))
    others = (
        Run(spelled(point, current).replace("/", "|"), point, False, traced, steps_for(step_ns))
        for point in _distinct(points, current)
    )
    return [*first_runs(current, step_ns, traced=traced), *others]


def proposals(declared: Declared, step_ns: Callable[[Choices], float], understood: Collection[str]) -> list[Choices]:
    """The model's best. Of a choice that it doesn't understand, each other value is tried on the very best."""
    current, known = declared.current, [name for name in declared.space if name in understood]
    alike: dict[tuple[Value, ...], Choices] = {}
    for point in sorted(declared.points, key=lambda point: _distance(declared, point, current)):
        alike.setdefault(tuple(point[name] for name in known), point)
    best = sorted(alike.values(), key=step_ns)[:_PROPOSALS]
    varied = (best[0] | {n: value} for n, values in declared.space.items() if n not in known for value in values)
    return _distinct([*best, *(point for point in varied if point in declared.points)], current)

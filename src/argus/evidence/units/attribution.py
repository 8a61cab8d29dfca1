"""Divides samples of the whole GPU among the kernels that ran alone while they were taken."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from argus.evidence.ranges import Range
from argus.evidence.timeline.intervals import Ints, Spans
from argus.importers.shim_log import Kind, Records
from argus.importers.shim_samples import UNITS, Samples

_Floats = NDArray[np.float64]
# Kernels and samples get their times by two conversions of the GPU's clock. An offset up to this is looked for.
_FURTHEST_NS, _COARSE_NS, _FINE_NS = 100_000, 4000, 250
_MARGIN_NS = 1000
# Of the samples, the most in which the SMs may be active with no kernel recorded, as when another process has the GPU.
_MOST_UNEXPLAINED = 0.05
_ACTIVE = 0.02


def _busy_parts(busy: Spans, edges: Ints) -> _Floats:
    return np.asarray(busy.within(edges[:-1], edges[1:]) / np.diff(edges))


def aligned(edges: Ints, active: _Floats, kernels: Spans, work: Spans) -> Ints | None:
    """The edges on the kernels' clock: moved until the SMs are active when kernels run. None if they never are."""
    is_active = active > _ACTIVE

    def misfit(offset_ns: int) -> float:
        parts = _busy_parts(kernels, edges + offset_ns)
        return float(np.sum(np.maximum(active - parts, 0) + parts * ~is_active))

    coarse = min(range(-_FURTHEST_NS, _FURTHEST_NS, _COARSE_NS), key=lambda each: (round(misfit(each), 3), abs(each)))
    edges = edges + min(range(coarse - _COARSE_NS, coarse + _COARSE_NS, _FINE_NS), key=misfit)
    unexplained = is_active & (_busy_parts(work, edges) == 0)
    return edges if unexplained.sum() <= _MOST_UNEXPLAINED * is_active.sum() else None


def amounts(edges: Ints, shares: _Floats, launches: Records, work: Spans) -> _Floats:
    """Each unit's busy time in each launch, with its two bounds. A sample at a launch's end may be its neighbour's."""
    start, end, widths = launches["start_ns"], launches["end_ns"], np.diff(edges)[:, None]
    while_busy = np.minimum(shares / np.maximum(_busy_parts(work, edges), 1e-3)[:, None], 1)
    total, scaled = (np.vstack([0 * shares[:1], np.cumsum(each * widths, axis=0)]) for each in (shares, while_busy))
    times = (np.asarray(each - edges[0]) for each in (start, end))
    before, after = (np.array([np.interp(each, edges - edges[0], column) for column in scaled.T]).T for each in times)
    first = np.minimum(np.searchsorted(edges, start + _MARGIN_NS), len(edges) - 1)
    last = np.maximum(np.searchsorted(edges, end - _MARGIN_NS, "right") - 1, first)
    low = total[last] - total[first]
    outer_first = np.maximum(np.searchsorted(edges, start - _MARGIN_NS, "right") - 1, 0)
    outer_last = np.minimum(np.searchsorted(edges, end + _MARGIN_NS), len(edges) - 1)
    at_ends_ns = (end - start - (edges[last] - edges[first]))[:, None]
    high = np.minimum(total[outer_last] - total[outer_first], low + at_ends_ns)
    return np.stack([np.clip(after - before, low, high), low, high], axis=-1)


def _alone(launches: Records, work: Records) -> NDArray[np.bool_]:
    """Whether other work overlaps under a tenth of each. A dependent launch starts just before the last one ends."""
    origin_ns = int(work["start_ns"].min())

    def worked_ns(until: Ints) -> Ints:
        sums = []
        for times in (np.sort(work[edge] - origin_ns) for edge in ("start_ns", "end_ns")):
            count = np.searchsorted(times, until - origin_ns)
            sums.append(count * (until - origin_ns) - np.append(0, np.cumsum(times))[count])
        return np.asarray(sums[0] - sums[1])

    start, end = launches["start_ns"], launches["end_ns"]
    return np.asarray(worked_ns(end) - worked_ns(start) <= 1.1 * (end - start))


def by_kernel(samples: Samples) -> dict[str, dict[str, Range]]:
    """For each kernel's symbol, the part of its time for which each unit was busy, if most of that was sampled."""
    totals, times_ns = defaultdict[int, _Floats](lambda: np.zeros((len(UNITS) - 2, 3))), defaultdict[int, int](int)
    for window in samples.windows(Kind.UNIT_WINDOW):
        edges, shares = samples.of_units(window)
        work = samples.log.work[0]
        work = work[(work["place"] == window["place"]) & (work["end_ns"] > window["start_ns"] - _FURTHEST_NS)]
        work = work[work["start_ns"] < window["end_ns"] + _FURTHEST_NS]
        kernels = work[work["kind"] == Kind.KERNEL]
        if len(edges) < 2 or not len(kernels):
            continue
        spans = Spans(work["start_ns"], work["end_ns"])
        if (moved := aligned(edges, shares[:, 0], Spans(kernels["start_ns"], kernels["end_ns"]), spans)) is None:
            continue
        launches = samples.launches_in(np.array([window]))
        launches = launches[(launches["start_ns"] >= moved[0]) & (launches["end_ns"] <= moved[-1])]
        launches = launches[_alone(launches, work)]
        units = np.column_stack([np.minimum(shares[:, 1] + shares[:, 2], 1), shares[:, 3:]])
        for launch, amount in zip(launches, amounts(moved, units, launches, spans), strict=True):
            totals[int(launch["name"])] += amount
            times_ns[int(launch["name"])] += int(launch["end_ns"] - launch["start_ns"])
    launches = samples.launches_in(samples.windows(Kind.UNIT_WINDOW))
    in_all_ns = np.bincount(launches["name"], launches["end_ns"] - launches["start_ns"])
    names = ("dram", *UNITS[3:])
    return {
        samples.log.names[name]: {
            unit: Range(*map(float, row / times_ns[name])).capped(1) for unit, row in zip(names, total, strict=True)
        }
        for name, total in totals.items()
        if 2 * times_ns[name] > in_all_ns[name]
    }

"""Finds the loops of a timeline: from a host region if one holds all the work, and from the order of its launches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from argus.evidence.timeline.intervals import Ints, rows_by
from argus.evidence.timeline.records import GRAPH, KERNEL, Records

# Of the kernels' time, the least that a loop has.
_LEAST_COVERED = 0.5
# Of the launches from a region's first entry to its last, those inside one.
_LEAST_INSIDE = 0.99
# Steps are alike if their numbers of launches differ by no more, as with a loss that is logged now and then.
_TOLERANCE = 0.05
# Of a loop's steps and of its time, the least that are alike. And of two such steps' launches, those that both have.
_LEAST_ALIKE = 0.8
# Where every kernel runs several times a step: how many of the rarest are tried, and the most times a step.
_MOST_THINNED, _MOST_TIMES = 8, 256


@dataclass(frozen=True)
class Loop:
    """The work of step n was issued from `cuts[n]` to before `cuts[n + 1]`, counted in `Launches.rows`.

    `region` is the host region whose entries are the steps, if there is one.
    """

    cuts: Ints
    region: str | None = None


def _once_a_step(places: Ints) -> Ints:
    """Every nth of a kernel's places, for the n at which the distances between them repeat best."""
    gaps = np.diff(places[-16 * _MOST_TIMES :])
    strides = range(2, min(len(places) // 2, _MOST_TIMES) + 1)
    return places[:: max(strides, key=lambda n: round(float(np.mean(gaps[n:] == gaps[:-n])), 1), default=1)]


def _identities(records: Records, rows: Ints) -> Ints:
    """Their kernels. Where sites are known, one kernel in two modules is two, so a model's layers are no loop."""
    names, sites = records.activities.name[rows], records.activities.site[rows]
    if np.count_nonzero(sites) <= (1 - _TOLERANCE) * len(rows):
        return names
    modules = np.unique([f"{site.phase} {site.module}" for site in records.sites], return_inverse=True)[1]
    return np.unique(modules[sites] * len(records.names) + names, return_inverse=True)[1]


class Launches:
    """A timeline's kernels and whole graphs in the order of their calls, after those that an autotuner made.

    `autotuned` has the number of those for each kernel. They repeat too, and may outweigh the program's own.
    """

    def __init__(self, records: Records, autotuned: Mapping[str, int]) -> None:
        self._records, work = records, records.activities
        rows = np.flatnonzero(np.isin(work.kind, (KERNEL, GRAPH)))
        rows = rows[np.argsort(records.issued[rows], kind="stable")]
        tuning = [
            np.flatnonzero(work.name[rows] == number)[: autotuned[name]].max(initial=-1)
            for number, name in enumerate(records.names)
            if autotuned.get(name)
        ]
        self.rows: Ints = rows[max(tuning, default=-1) + 1 :]
        self._names = _identities(records, self.rows)
        self._name_count = int(self._names.max(initial=0)) + 1
        self._before_ns = np.append(0, np.cumsum(work.end[self.rows] - work.start[self.rows]))

    def _covers(self, cuts: Ints) -> bool:
        covered_ns = self._before_ns[cuts[-1]] - self._before_ns[cuts[0]]
        return len(cuts) > 2 and bool(covered_ns >= _LEAST_COVERED * self._before_ns[-1] > 0)

    def _of_regions(self) -> Iterator[Loop]:
        ranges, issued = self._records.ranges, self._records.issued[self.rows]
        for rows in rows_by(ranges.region):
            if len(rows) < 2 or (ranges.start[rows[1:]] < ranges.end[rows[:-1]]).any():
                continue
            first, last = np.searchsorted(issued, ranges.start[rows]), np.searchsorted(issued, ranges.end[rows])
            # A profiler's last entry may be cut short.
            count = np.flatnonzero(2 * (last - first) >= np.median(last - first))[-1] + 1
            cuts = np.append(first[:count], last[count - 1])
            if self._covers(cuts) and (last - first)[:count].sum() >= _LEAST_INSIDE * (cuts[-1] - cuts[0]):
                yield Loop(cuts, self._records.regions[ranges.region[rows[0]]])

    def _cut_at(self, places: Ints, length: int) -> Ints:
        """Cuts of steps that each launch a kernel once, at its `places`. They begin where the first repeat does."""
        reach = min(int(places[0]), length - 1)
        first, second = (self._names[place - reach : place][::-1] for place in places[:2])
        cuts = places - np.append(first != second, True).argmax()
        return np.append(cuts, min(cuts[-1] + length, len(self.rows)))

    def _have_same_kernels(self, first: slice, second: slice) -> bool:
        one, other = (np.bincount(self._names[each], minlength=self._name_count) for each in (first, second))
        return bool(np.minimum(one, other).sum() >= _LEAST_ALIKE * max(one.sum(), other.sum()))

    def _of_order(self, anchors: Iterable[Ints]) -> Iterator[tuple[float, int, Loop]]:
        """Loops whose steps each have one of an anchor's places, with their share in like steps, and their length."""
        tried = set()
        for places in sorted(anchors, key=lambda each: each[0]):
            length = int(np.sort(np.diff(places))[(len(places) - 2) // 2])
            if (len(places), length) in tried:
                continue
            cuts = self._cut_at(places, length)
            alike = np.flatnonzero(np.abs(np.diff(cuts) - length) <= _TOLERANCE * length)
            if len(alike) < 2 or not self._covers(kept := cuts[alike[0] : alike[-1] + 2]):
                continue
            share = np.diff(self._before_ns[cuts])[alike].sum() / np.ptp(self._before_ns[kept])
            is_regular = min(share, len(alike) / (len(kept) - 1)) >= _LEAST_ALIKE
            if is_regular and self._have_same_kernels(*(slice(*cuts[n : n + 2]) for n in alike[-2:])):
                tried.add((len(places), length))
                yield float(share), length, Loop(kept)

    def loops(self) -> list[Loop]:
        """The likeliest to be the program's step first. Others lie around it, or inside it as a model's layers do."""
        if not len(self.rows):
            return []
        regions = sorted(self._of_regions(), key=lambda loop: (loop.region or "").count("/"))
        repeated = sorted((each for each in rows_by(self._names) if len(each) > 1), key=len)
        found = [*self._of_order(repeated)] or [*self._of_order(map(_once_a_step, repeated[:_MOST_THINNED]))]
        by_order = sorted(found, key=lambda each: (-each[0], each[1], -len(each[2].cuts)))
        return [*regions, *(loop for *_, loop in by_order)]

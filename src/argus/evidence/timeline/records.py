"""A timeline's tables as arrays in the order of time, with names as numbers and each activity linked to its call."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import get_args

import numpy as np
import pyarrow as pa

from argus.capture.timelines import SITE, Tables
from argus.evidence.timeline.intervals import NEVER, NONE, Flags, Ints, Spans, narrowed, pick, rows_by
from argus.model.regions import AMBIGUOUS
from argus.model.sites import Site
from argus.model.timeline import UNCALLED, ActivityKind, CallKind, Timeline, communicates

CALL_KINDS: tuple[str, ...] = get_args(CallKind)
ACTIVITY_KINDS: tuple[str, ...] = get_args(ActivityKind)
KERNEL, COPY, MEMSET, GRAPH = map(ACTIVITY_KINDS.index, ("kernel", "copy", "memset", "graph"))
# The numbers of the empty path, and of the place for work whose call isn't known.
OUTSIDE, UNPLACED = 0, 1
# Twice what recording has been seen to add to a call.
_RECORDING_NS = 5000


@dataclass(frozen=True)
class Ranges:
    start: Ints
    end: Ints
    region: Ints
    thread: Ints


@dataclass(frozen=True)
class Calls(Ranges):
    kind: Ints
    name: Ints
    correlation: Ints
    site: Ints

    def are(self, *kinds: CallKind) -> Flags:
        return np.array([kind in kinds for kind in CALL_KINDS])[self.kind]


@dataclass(frozen=True)
class Activities:
    start: Ints
    end: Ints
    region: Ints
    device: Ints
    stream: Ints
    kind: Ints
    name: Ints
    correlation: Ints
    size_bytes: Ints
    site: Ints


def _numbered(column: pa.ChunkedArray, numbers: dict[str, int], null: str) -> Ints:
    parts = [NONE]
    for chunk in column.chunks:
        names = [*chunk.dictionary.to_pylist(), None]
        known = [numbers.setdefault(null if name is None else name, len(numbers)) for name in names]
        parts.append(np.array(known)[chunk.indices.fill_null(len(names) - 1).to_numpy()])
    return np.concatenate(parts)


class Records:
    """`backwards` counts the records that end before they start. They are given no duration.

    The activities whose start and end are 0 are `timeless`, and kept apart: they ran, but nothing says when.
    The first of the `sites` is the unknown one.
    """

    def __init__(self, timeline: Timeline, tables: Tables) -> None:
        self.timeline, self.backwards = timeline, 0
        self._regions: dict[str, int] = {"": OUTSIDE, AMBIGUOUS: UNPLACED}
        self._names: dict[str, int] = {}
        self._sites: dict[str, int] = {"": 0}
        self.ranges = Ranges(**self._columns(tables.ranges, ()))
        self.calls = Calls(**self._columns(tables.calls, CALL_KINDS))
        work = self._columns(tables.activities, ACTIVITY_KINDS)
        is_timeless = (work["start"] == 0) & (work["end"] == 0)
        self.timeless = Activities(**{name: values[is_timeless] for name, values in work.items()})
        timed = ~is_timeless if is_timeless.any() else slice(None)
        self.activities = Activities(**{name: values[timed] for name, values in work.items()})
        self.regions, self.names = list(self._regions), list(self._names)
        self.sites = list(map(Site.parse, self._sites))
        self.pauses = Spans(*np.array(timeline.pauses, np.int64).reshape(-1, 2).T)
        self.own_work = Spans(*np.array(timeline.own_work, np.int64).reshape(-1, 2).T)

    @cached_property
    def recording(self) -> Spans:
        """What recording may have cost the host: all of a call that only hands work over, and the start of another."""
        if not self.timeline.slowed:
            return Spans()
        calls = self.calls
        is_brief = calls.are("launch", "graph", "memset")
        return Spans(calls.start, np.where(is_brief, calls.end, np.minimum(calls.end, calls.start + _RECORDING_NS)))

    def _columns(self, table: pa.Table, kinds: tuple[str, ...]) -> dict[str, Ints]:
        columns = {SITE: np.zeros(table.num_rows, np.int8)} if kinds else {}
        for name in table.column_names:
            if name == "region":
                values = _numbered(table[name], self._regions, AMBIGUOUS)
            elif name == "name":
                values = _numbered(table[name], self._names, "unknown")
            elif name == SITE:
                values = _numbered(table[name], self._sites, "")
            elif name == "kind":
                numbers = {kind: number for number, kind in enumerate(kinds)}
                values = np.minimum(_numbered(table[name], numbers, kinds[-1]), len(kinds) - 1)
            else:
                values = table[name].fill_null(0).to_numpy()
            columns[name.removesuffix("_ns")] = values if name.endswith("_ns") else narrowed(values)
        self.backwards += int((columns["end"] < columns["start"]).sum())
        columns["end"] = np.maximum(columns["start"], columns["end"])
        order = np.argsort(columns["start"], kind="stable")
        return {name: columns.pop(name)[order] for name in list(columns)}

    @cached_property
    def extent_ns(self) -> tuple[int, int]:
        tables = [table for table in (self.ranges, self.calls, self.activities) if len(table.start)]
        return int(min((t.start[0] for t in tables), default=0)), int(max((t.end.max() for t in tables), default=0))

    @property
    def span_ns(self) -> int:
        return self.extent_ns[1] - self.extent_ns[0]

    @cached_property
    def call(self) -> Ints:
        """The call that issued each activity, or -1."""
        return self.calls_of(self.activities.correlation)

    def calls_of(self, correlation: Ints) -> Ints:
        """Where a runtime call and the driver's share a correlation, it is the outer one."""
        calls = self.calls
        rows = np.flatnonzero(calls.correlation != 0)
        rows = rows[np.lexsort((~calls.are("launch", "graph", "copy", "memset")[rows], calls.correlation[rows]))]
        found = np.append(rows, -1)[np.searchsorted(calls.correlation[rows], correlation)]
        return narrowed(np.where(pick(calls.correlation, found, 0) == correlation, found, -1))

    @cached_property
    def issued(self) -> Ints:
        """When each activity's call began. The two clocks can disagree, so it is no later than the activity."""
        return np.minimum(pick(self.calls.start, self.call, NEVER), self.activities.start)

    @cached_property
    def skew_ns(self) -> int:
        """The most by which an activity seems to start before its call: the two clocks are at least that far apart."""
        return int((pick(self.calls.start, self.call, NEVER) - self.activities.start).max(initial=0))

    @cached_property
    def handed(self) -> Ints:
        """When the host had done its part for each activity."""
        handed = np.minimum(pick(self.calls.end, self.call, NEVER), self.activities.start)
        np.copyto(handed, self.activities.start, where=self.is_migration & (self.cause != -1))
        return handed

    @cached_property
    def thread(self) -> Ints:
        return pick(self.calls.thread, self.call, -1)

    @cached_property
    def is_migration(self) -> Flags:
        """Unified memory moves pages when they are touched, with no call, and in no stream's order."""
        return np.equal(self.activities.correlation, UNCALLED)

    @cached_property
    def cause(self) -> Ints:
        """The thread that led to each activity, or -1. That of a migration is known where just one uses the GPU."""
        if not self.is_migration.any():
            return self.thread
        users = np.unique(self.thread[self.thread != -1])
        return np.where(self.is_migration & (len(users) == 1), users.max(initial=-1), self.thread)

    @cached_property
    def is_kernel(self) -> Flags:
        return np.equal(self.activities.kind, KERNEL)

    @cached_property
    def kernel(self) -> Ints:
        """Each activity's name if it is a kernel, or -1."""
        return np.where(self.is_kernel, self.activities.name, -1)

    @cached_property
    def is_collective(self) -> Flags:
        return np.array([*map(communicates, self.names), False])[self.kernel]

    @cached_property
    def launch(self) -> Ints:
        """Each kernel's number among those of its name, in the order of their calls."""
        order = np.argsort(np.where(self.call >= 0, self.issued, self.activities.start), kind="stable")
        numbers = np.zeros(len(order), np.int64)
        for rows in rows_by(self.kernel[order]):
            numbers[order[rows]] = np.arange(len(rows))
        return narrowed(np.where(self.is_kernel, numbers, -1))

    @cached_property
    def devices(self) -> list[Ints]:
        """The activities of each."""
        return list(rows_by(self.activities.device))

    @cached_property
    def busy(self) -> Spans:
        """When any device ran something."""
        return Spans(self.activities.start, self.activities.end)

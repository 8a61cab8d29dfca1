"""What each host thread was doing, and for how long."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from argus.analysis.system.facts import Column, Facts
from argus.analysis.system.intervals import NONE, Ints, Nest, Spans, cut, distinct, pick, rows_by
from argus.analysis.system.records import CALL_KINDS, OUTSIDE, Records

_SAMPLED_CALLS = 64


@dataclass(frozen=True)
class Pieces:
    """Parts of intervals. `whole` says of which, and `call` is the call that the thread was in, or -1."""

    whole: Ints
    start: Ints
    end: Ints
    region: Ints
    call: Ints


def _joined(parts: list[Pieces]) -> Pieces:
    return Pieces(*(np.concatenate([NONE, *(getattr(part, f.name) for part in parts)]) for f in fields(Pieces)))


class Host:
    def __init__(self, records: Records) -> None:
        self._records = records
        ranges, calls = records.ranges, records.calls
        self._range_rows = {int(ranges.thread[rows[0]]): rows for rows in rows_by(ranges.thread)}
        self._call_rows = {int(calls.thread[rows[0]]): rows for rows in rows_by(calls.thread)}
        threads, named = sorted({*self._range_rows, *self._call_rows}), ~calls.are("other")
        self._ranges = {t: Nest(self._range_rows.get(t, NONE), ranges.start, ranges.end) for t in threads}
        self._calls = {
            t: Nest((rows := self._call_rows.get(t, NONE))[named[rows]], calls.start, calls.end) for t in threads
        }
        self.patrons = {thread: self._patron(thread) for thread in threads}

    def _patron(self, thread: int) -> int:
        """The thread whose regions its calls carry, as autograd's carry those of the caller of backward()."""
        ranges, calls = self._records.ranges, self._records.calls
        rows = self._call_rows.get(thread, NONE)
        rows = rows[(calls.region[rows] != OUTSIDE) & (self._ranges[thread].at(calls.start[rows]) < 0)]
        if not len(rows := rows[:: len(rows) // _SAMPLED_CALLS + 1]):
            return thread
        votes = {
            other: int((pick(ranges.region, self._ranges[other].at(calls.start[rows]), -1) == calls.region[rows]).sum())
            for other in self._range_rows
        }
        return max(votes, key=votes.__getitem__) if any(votes.values()) else thread

    def doing(self, threads: Ints, starts: Ints, ends: Ints) -> Pieces:
        """Cuts each interval where its thread changed region or call. Outside both, a thread is its patron."""
        ranges, calls = self._records.ranges, self._records.calls
        parts = []
        for rows in rows_by(threads):
            family = dict.fromkeys((self.patrons[thread := int(threads[rows[0]])], thread))
            edges = distinct(*(nests[each].edges for each in family for nests in (self._ranges, self._calls)))
            whole, start, end = cut(starts[rows], ends[rows], edges)
            inner, call = np.full((2, len(whole)), -1)
            for each in family:
                for found, nest in ((inner, self._ranges[each]), (call, self._calls[each])):
                    np.copyto(found, own := nest.at(start), where=own >= 0)
            region = np.where(call >= 0, pick(calls.region, call, OUTSIDE), pick(ranges.region, inner, OUTSIDE))
            parts.append(Pieces(rows[whole], start, end, region, call))
        return _joined(parts)

    def _lives(self) -> Pieces:
        """The innermost region over the life of each thread that has regions, or gives work outside them all."""
        ranges, calls = self._records.ranges, self._records.calls
        working = calls.are("launch", "graph", "copy", "memset", "collective") & (calls.region == OUTSIDE)
        parts = []
        for thread in sorted({*self._range_rows, *np.unique(calls.thread[working]).tolist()}):
            rows = self._call_rows.get(thread, NONE)
            life = np.array([calls.start[rows[0]], calls.end[rows].max()]) if len(rows) else NONE
            edges = distinct(self._ranges[thread].edges, life)
            inner = self._ranges[thread].at(edges[:-1])
            own = (inner >= 0) | (self.patrons[thread] == thread)
            region = pick(ranges.region, inner[own], OUTSIDE)
            count = len(region)
            parts.append(Pieces(np.full(count, thread), edges[:-1][own], edges[1:][own], region, np.full(count, -1)))
        return _joined(parts)

    def facts(self, held_up: Spans) -> Iterator[Facts]:
        """While another rank was `held_up` by Argus, this one may have waited for it."""
        records = self._records
        ranges, calls, doubtful = records.ranges, records.calls, records.pauses | held_up

        def time(signal: str, start: Ints, end: Ints) -> Iterator[Column]:
            yield Column(signal, records.pauses.outside(start, end), doubtful.outside(start, end))

        def count(signal: str, number: int) -> Iterator[Column]:
            yield Column(signal, np.ones(number))

        yield Facts(ranges.region, {"thread": ranges.thread}, partial(count, "host.entries", len(ranges.start)))
        lives = self._lives()
        yield Facts(lives.region, {"thread": lives.whole}, partial(time, "host.time", lives.start, lives.end))
        for rows in rows_by(calls.kind):
            if (kind := CALL_KINDS[calls.kind[rows[0]]]) != "other":
                columns = partial(count, f"host.calls.{kind}", len(rows))
                yield Facts(calls.region[rows], {"thread": calls.thread[rows]}, columns)
        start = np.concatenate([NONE, *(nest.edges[:-1] for nest in self._calls.values())])
        end = np.concatenate([NONE, *(nest.edges[1:] for nest in self._calls.values())])
        call = np.concatenate([NONE, *(nest.at(nest.edges[:-1]) for nest in self._calls.values())])
        for rows in rows_by(pick(calls.kind, call, -1)):
            if (own := call[rows])[0] >= 0:
                columns = partial(time, f"host.call_time.{CALL_KINDS[calls.kind[own[0]]]}", start[rows], end[rows])
                yield Facts(calls.region[own], {"thread": calls.thread[own]}, columns)

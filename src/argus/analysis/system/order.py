"""What each activity waited for. A stream's order is known; a wait for another stream is inferred from times."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from argus.analysis.system.facts import Column
from argus.analysis.system.intervals import NEVER, Flags, Ints, pick, rows_by
from argus.analysis.system.records import Records

# Work that is free to start does so within this time.
PROMPT_NS = 20_000
# Queued work that takes longer to start waited for something unrecorded, such as another process.
LONGEST_LAUNCH_NS = 50_000


class Order:
    """For each activity: the one `ahead` in its stream, the `latest` to end before it in any, and its `blocker`."""

    def __init__(self, records: Records) -> None:
        self._records, work = records, records.activities
        self.ahead = np.full(len(work.start), -1)
        for rows in rows_by(work.device, work.stream):
            ends = work.end[rows]
            furthest = np.maximum.accumulate(np.where(ends == np.maximum.accumulate(ends), rows, -1))
            self.ahead[rows[1:]] = furthest[:-1]
        self._by_end = np.argsort(work.end, kind="stable")
        latest = self.last_ended(work.start)
        self.latest = np.where(latest < np.arange(len(latest)), latest, -1)
        self._free = np.maximum(records.issued, self.end_of(self.ahead))
        latest_end, returned = self.end_of(self.latest), pick(records.calls.end, records.call, NEVER)
        self.is_crossing = (
            (work.start - self._free > PROMPT_NS)
            & (work.start - latest_end <= PROMPT_NS)
            & ((latest_end >= returned) | (returned >= work.end))
        )
        self.blocker = np.where(self.is_crossing, self.latest, self.ahead)

    def last_ended(self, times: Ints) -> Ints:
        ends = self._records.activities.end[self._by_end]
        return pick(self._by_end, np.searchsorted(ends, times, side="right") - 1, -1)

    def end_of(self, rows: Ints) -> Ints:
        """NEVER for -1."""
        return pick(self._records.activities.end, rows, NEVER)

    def delays(self, calm: Flags) -> Iterator[Column]:
        """Latency is least if the kernel waited for all that ended before it, and most if only for its stream."""
        records = self._records
        start, known = records.activities.start, calm & records.is_kernel & (records.call >= 0)
        value, low, high = (
            np.maximum(start - np.maximum(self._free, self.end_of(rows)), 0) * known
            for rows in (self.blocker, self.latest, self.ahead)
        )
        unexplained_ns = start - np.maximum(records.handed, self.end_of(self.blocker))
        value -= unexplained_ns * (known & (unexplained_ns > LONGEST_LAUNCH_NS))
        low = np.minimum(low, value)
        delay, is_inferred = (start - records.issued) * known, bool((low != high).any())
        skew_ns = records.skew_ns * known
        yield Column("gpu.launch_latency", value, low, high + skew_ns, is_inferred)
        yield Column("gpu.queue_time", delay - value, delay - high, delay - low + skew_ns, is_inferred)

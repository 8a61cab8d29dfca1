"""The gaps between a device's first and last work, each cut by what kept the next work from starting."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from argus.analysis.system.facts import Column, Facts
from argus.analysis.system.host import Host
from argus.analysis.system.intervals import NONE, Ints, Spans, pick
from argus.analysis.system.order import LONGEST_LAUNCH_NS, Order
from argus.analysis.system.records import CALL_KINDS, Records

CAUSES = {
    "host": "the host was busy outside CUDA",
    "sync": "the host was blocked in a synchronisation",
    "copy": "the host was in a copy call",
    "memory": "the host was allocating or freeing",
    "compile": "the host was compiling, or loading a module",
    "collective": "the host was in a collective",
    "launch": "work was being launched",
    "stream": "work waited for another stream",
    "unknown": "work was queued, or its call isn't known",
}
_HOST, _LAUNCH, _STREAM, _UNKNOWN = map(list(CAUSES).index, ("host", "launch", "stream", "unknown"))
_OF_CALLS = np.array([list(CAUSES).index(kind if kind in CAUSES else "launch") for kind in CALL_KINDS])


class Idle:
    """Pieces of the gaps that touch nothing `disturbed`. `next` is the activity that ended a piece's gap."""

    def __init__(self, records: Records, host: Host, order: Order, disturbed: Spans) -> None:
        self._records, work = records, records.activities
        starts, nexts = [NONE], [NONE]
        for rows in records.devices:
            reach = np.maximum.accumulate(work.end[rows])[:-1]
            is_gap = work.start[rows[1:]] > reach
            starts.append(reach[is_gap])
            nexts.append(rows[1:][is_gap])
        start, after = np.concatenate(starts), np.concatenate(nexts)
        calm = disturbed.within(start, work.start[after]) == 0
        start, after = start[calm], after[calm]
        handed, end = np.maximum(start, records.handed[after]), work.start[after]
        late = np.flatnonzero(handed > start)
        pieces = host.doing(records.thread[after[late]], start[late], handed[late])
        queued = np.select(
            [order.is_crossing[after], (records.call[after] >= 0) & (end - handed <= LONGEST_LAUNCH_NS)],
            [_STREAM, _LAUNCH],
            _UNKNOWN,
        )
        self.start: Ints = np.append(pieces.start, handed)
        self.end: Ints = np.append(pieces.end, end)
        self.region: Ints = np.append(pieces.region, work.region[after])
        self.next: Ints = np.append(after[late][pieces.whole], after)
        self._cause = np.append(pick(_OF_CALLS[records.calls.kind], pieces.call, _HOST), queued)

    def _columns(self) -> Iterator[Column]:
        duration_ns = self.end - self.start
        yield Column("gpu.idle_time", duration_ns)
        for number, cause in enumerate(CAUSES):
            yield Column(f"gpu.idle.{cause}", duration_ns * (self._cause == number), is_inferred=cause == "stream")

    def facts(self) -> Facts:
        work = self._records.activities
        coordinates = {"device": work.device, "stream": work.stream, "thread": self._records.thread}
        return Facts(self.region, {name: values[self.next] for name, values in coordinates.items()}, self._columns)

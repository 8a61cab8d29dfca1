"""All that is known of one timeline."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from argus.evidence.timeline import pauses, work
from argus.evidence.timeline.critical import critical_path
from argus.evidence.timeline.facts import Column, Facts, of_activities
from argus.evidence.timeline.host import Host
from argus.evidence.timeline.idle import Idle, idle
from argus.evidence.timeline.intervals import Ints, Spans, separate_blocks
from argus.evidence.timeline.losses import Losses
from argus.evidence.timeline.order import Order
from argus.evidence.timeline.records import Records
from argus.model.timeline import TimelineRun

_IDLE_GPU = 0.1
# These say how work lay in time, which a pause changes.
FRAGILE = (
    "gpu.overlap_time",
    "gpu.launch_latency",
    "gpu.queue_time",
    "gpu.idle",
    "comm.exposed_time",
    "comm.hidden_time",
    "comm.wait_time",
    "comm.late_time",
    "critical.time",
)


class Process:
    """`held_up` is when other ranks were paused, on this one's clock. `clock` is its offset and uncertainty."""

    def __init__(self, records: Records, held_up: Spans, clock: tuple[int, int] | None) -> None:
        self.records, self._clock = records, clock
        self.host, self.losses, self._order = Host(records), Losses(records), Order(records)
        self._held_up = pauses.after_peers(records, held_up)
        self.disturbed = pauses.after_own(records) | self._held_up
        self.calm = pauses.calm_work(records, self.disturbed)
        self._undisturbed = float(self.calm.mean()) if len(self.calm) else 1.0
        self.is_withheld = not pauses.is_substantial(self.calm)
        if self.is_withheld:
            self.disturbed, self.calm = pauses.ALWAYS, self.calm & False

    @cached_property
    def lengthened(self) -> Spans:
        """A step that touches none of this took as long as it would have without Argus's pauses."""
        return pauses.lengthened(self.records) | self._held_up

    @property
    def is_mostly_start_up(self) -> bool:
        """Whether it holds the warm-up: the program still loads kernels after its first, and the GPU hardly works."""
        records, work = self.records, self.records.activities
        if records.timeline.bounded or records.timeline.source or not len(work.start):
            return False
        first, last = work.start.min(keepdims=True), work.end.max(keepdims=True)
        loads_late = (records.calls.start[records.calls.are("compile")] > first).any()
        return bool(loads_late and (work.end - work.start).sum() < _IDLE_GPU * records.pauses.outside(first, last)[0])

    def idle(self) -> Iterator[Idle]:
        return idle(self.records, self.host, self._order, self.disturbed)

    def _of_work(self, rows: Ints) -> Iterator[Column]:
        yield from work.totals(self.records, self._held_up, rows)
        yield from work.concurrency(self.records, self.calm, rows)
        yield from self._order.delays(self.calm, rows)

    def facts(self) -> Iterator[Facts]:
        records = self.records
        for device in records.devices:
            for rows in separate_blocks(device, records.activities.start, records.activities.end):
                yield of_activities(records, rows, self._of_work)
        yield self.losses.facts()
        yield self.losses.timeless()
        yield from self.host.facts(self._held_up)
        if not self.is_withheld:
            yield from (part.facts(records) for part in self.idle())
            yield from critical_path(records, self.host, self._order, self.disturbed)

    @property
    def run(self) -> TimelineRun:
        timeline = self.records.timeline
        offset_ns, uncertainty_ns = self._clock or (None, None)
        return TimelineRun(
            id=timeline.id,
            collector=timeline.collector,
            kernel="",
            code_hash="",
            variant="untouched",
            tasks=("timeline",),
            launches=(),
            start=timeline.start,
            gpu=timeline.gpu,
            tools=timeline.tools,
            cache=None,
            clocks=None,
            duration_ns=None,
            superseded=False,
            disturbance=None,
            interference=timeline.interference,
            rank=timeline.rank,
            pid=timeline.pid,
            source=timeline.source,
            span_ns=self.records.span_ns,
            paused_ns=self.records.pauses.total_ns,
            undisturbed=self._undisturbed,
            dropped=timeline.dropped,
            clock_offset_ns=offset_ns,
            clock_uncertainty_ns=uncertainty_ns,
        )

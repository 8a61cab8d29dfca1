"""The steady steps of a loop: those after its warm-up, and away from Argus's pauses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from argus.analysis.steps.kinds import kinds_of
from argus.analysis.steps.loops import Launches, Loop
from argus.analysis.steps.pacing import Pacing, pacing_of
from argus.capture.manifest import Manifest
from argus.evidence.timeline.idle import CAUSES
from argus.evidence.timeline.intervals import Ints, Spans, rows_by, shares
from argus.evidence.timeline.pauses import ALWAYS
from argus.evidence.timeline.process import Process
from argus.evidence.timeline.records import GRAPH, KERNEL
from argus.model.changes import COPY_TIME, EXPOSED_TIME, IDLE_TIME, KERNEL_TIME
from argus.model.steps import Spent, Step, StepKind

# A step at the start that takes this many times the later ones' median is still warming up.
_WARM = 1.5


def _all_but(spans: Spans) -> Spans:
    return Spans(np.append(ALWAYS.starts, spans.ends), np.append(spans.starts, ALWAYS.ends))


@dataclass(frozen=True)
class Stretches:
    """Stretches of a timeline's time, from `starts` to `ends`. They are steady steps of the `loop`, if there is one."""

    process: Process
    starts: Ints
    ends: Ints
    loop: Loop | None = None

    @cached_property
    def spans(self) -> Spans:
        return Spans(self.starts, self.ends)

    @cached_property
    def _computing(self) -> Spans:
        records, work = self.process.records, self.process.records.activities
        chosen = np.isin(work.kind, (KERNEL, GRAPH)) & ~records.is_collective
        return Spans(work.start[chosen], work.end[chosen])

    @cached_property
    def parts_ns(self) -> dict[str, Ints]:
        """Each stretch's time in parts that add up to it: a moment counts for the first that it has."""
        records, work = self.process.records, self.process.records.activities
        kernels = self._computing | Spans(work.start[records.is_collective], work.end[records.is_collective])
        covered = [each.within(self.starts, self.ends) for each in (self._computing, kernels, records.busy)]
        parts = np.diff([0 * self.starts, *covered, self.ends - self.starts], axis=0)
        return dict(zip((KERNEL_TIME, EXPOSED_TIME, COPY_TIME, IDLE_TIME), parts, strict=True))

    def _work(self, count: int) -> Iterator[Spent]:
        records, work = self.process.records, self.process.records.activities
        time_ns, talking = self.spans.within(work.start, work.end), records.is_collective
        is_inside = self.spans.within(work.end - 1, work.end) > 0
        exposed_ns = np.zeros(len(time_ns))
        if talking.any():
            exposed = (self._computing | _all_but(self.spans)).gaps()
            exposed_ns[talking] = shares(work.start[talking], work.end[talking], exposed)[0]
        chosen = np.flatnonzero((time_ns > 0) & records.is_kernel)
        for rows in (chosen[each] for each in rows_by(work.region[chosen], work.name[chosen])):
            place = records.regions[work.region[rows[0]]], records.names[work.name[rows[0]]]
            launches = float(is_inside[rows].sum()) / count
            yield Spent(*place, KERNEL_TIME, float(time_ns[rows].sum()) / count, launches)
            if talking[rows[0]]:
                yield Spent(*place, EXPOSED_TIME, float(exposed_ns[rows].sum()) / count, launches)

    def _idle(self, count: int) -> Iterator[Spent]:
        """The causes are those of one device's gaps, so a process with several devices gets none."""
        records, totals = self.process.records, defaultdict[tuple[int, int], float](float)
        for part in self.process.idle() if len(records.devices) == 1 else ():
            time_ns = self.spans.within(part.start, part.end)
            for rows in rows_by(part.region, part.cause):
                totals[int(part.region[rows[0]]), int(part.cause[rows[0]])] += float(time_ns[rows].sum())
        for (region, cause), total_ns in totals.items():
            if total_ns:
                yield Spent(records.regions[region], None, IDLE_TIME, total_ns / count, cause=list(CAUSES)[cause])

    @cached_property
    def _kinds(self) -> list[tuple[Ints, str]]:
        found = kinds_of(self.process.records, self.starts, self.ends) if self.loop else []
        return found if len(found) > 1 else []

    @cached_property
    def paced(self) -> list[tuple[Pacing, float]]:
        """The step of median length of each kind, and how many times as long all of that kind take."""
        found = []
        for own in ([own for own, _ in self._kinds] or [np.arange(len(self.starts))]) * bool(self.loop):
            lengths_ns = self.ends[own] - self.starts[own]
            at = own[np.argsort(lengths_ns)[(len(own) - 1) // 2]]
            idle_ns = float(self.parts_ns[IDLE_TIME][at])
            if pacing := pacing_of(self.process.records, int(self.starts[at]), int(self.ends[at]), idle_ns):
                found.append((pacing, float(lengths_ns.sum()) / pacing.step_ns))
        return found

    def _described_kinds(self) -> Iterator[StepKind]:
        for own, kernel in self._kinds:
            duration_ns, kernel_ns = self.ends[own] - self.starts[own], self.parts_ns[KERNEL_TIME][own]
            yield StepKind(len(own), float(duration_ns.mean()), float(kernel_ns.mean()), kernel)

    @cached_property
    def step(self) -> Step:
        """The mean step. Without a loop, all the stretches together."""
        timeline, count = self.process.records.timeline, len(self.starts) if self.loop else 1
        return Step(
            timeline.id,
            timeline.rank,
            self.loop.region if self.loop else None,
            len(self.loop.cuts) - 1 if self.loop else 0,
            count if self.loop else 0,
            {signal: float(each.sum()) / count for signal, each in self.parts_ns.items()},
            (*self._work(count), *self._idle(count)),
            tuple(self._described_kinds()),
            sum(pacing.recording_ns * times for pacing, times in self.paced) / count,
        )


def _steady(process: Process, launches: Launches, loop: Loop, warm_ns: int) -> Stretches | None:
    """A step lasts from the end of the last one's kernels to the end of its own. So the first has no known start."""
    records = process.records
    done = np.maximum.accumulate(records.activities.end[launches.rows])[np.maximum(loop.cuts[1:] - 1, 0)]
    starts, ends = done[:-1], done[1:]
    is_kept = (ends > starts) & (ends > warm_ns) & (process.lengthened.within(starts, ends) == 0)
    starts, ends = starts[is_kept], ends[is_kept]
    if not len(starts):
        return None
    usual_ns = np.median((ends - starts)[len(starts) // 2 :])
    first = int(np.argmax(ends - starts <= _WARM * usual_ns))
    return Stretches(process, starts[first:], ends[first:], loop)


def steady_steps(process: Process, manifest: Manifest) -> Iterator[Stretches]:
    """Of each loop that has any. The first is taken for the program's step, whose warm-up is the others' too."""
    launches = Launches(process.records, {name: each.autotuning for name, each in manifest.coverage.items()})
    warm_ns = 0
    for loop in launches.loops():
        if steps := _steady(process, launches, loop, warm_ns):
            warm_ns = warm_ns or int(steps.starts[0])
            yield steps


def undisturbed(process: Process) -> Stretches | None:
    """From the GPU's first work to its last, without Argus's pauses and the gaps that touch them."""
    busy, gaps = process.records.busy, process.records.busy.gaps()
    is_touched = process.disturbed.within(gaps.starts, gaps.ends) > 0
    left_out = process.disturbed | Spans(gaps.starts[is_touched], gaps.ends[is_touched])
    kept = (left_out | _all_but(Spans(busy.starts[:1], busy.ends[-1:]))).gaps()
    return Stretches(process, kept.starts, kept.ends) if len(kept) else None


def steps_of(process: Process, manifest: Manifest) -> Stretches | None:
    """The steady steps, or else all of its undisturbed time."""
    return next(steady_steps(process, manifest), None) or undisturbed(process)

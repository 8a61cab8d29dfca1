"""Joins the timelines of a capture."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import pyarrow as pa

from argus.capture import timelines
from argus.capture.store import Capture
from argus.evidence.joining import Found, merged
from argus.evidence.timeline import TIMELINE, pauses
from argus.evidence.timeline.facts import Tally
from argus.evidence.timeline.process import FRAGILE, Process
from argus.evidence.timeline.ranks import Meetings, by_clock, parties_of
from argus.evidence.timeline.records import KERNEL, Records
from argus.evidence.timeline.stragglers import Arrivals
from argus.model.errors import InputError
from argus.model.findings import Finding
from argus.model.request import Observation
from argus.model.runs import Measurement
from argus.model.timeline import TimelineRun
from argus.model.units import counted

_OWN_EXECUTION = "`argus run --signals timeline` gives the timeline an execution of its own"
_MOST_NAMES = 3


@dataclass(frozen=True)
class System:
    """`overview` has the selected records of each timeline together, and `grouped` has them as the scope asks.

    `is_named` says that the timeline was asked for, and didn't come by default.
    """

    runs: Sequence[TimelineRun]
    overview: Sequence[Measurement]
    grouped: Sequence[Measurement]
    is_named: bool


class _Execution:
    """The processes of one execution of the command."""

    def __init__(self, members: Sequence[Records]) -> None:
        parties = parties_of(members)
        self.meetings = Meetings(parties) if len(parties) > 1 else None
        groups = by_clock(members)
        clocks = self.meetings.clocks if self.meetings else {next(iter(groups)): (0, 0)}
        clock_of = {number: clocks.get(clock) for clock, numbers in groups.items() for number in numbers}
        held_up = pauses.of_peers([each.pauses for each in members], groups, clocks)
        self.processes = {
            each.timeline.id: Process(each, held_up[number], clock_of[number]) for number, each in enumerate(members)
        }
        self.arrivals = Arrivals(self.meetings, self.processes) if self.meetings and self.meetings.rows.size else None

    def findings(self) -> Iterator[Finding]:
        if not self.meetings:
            return
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.meetings.refused.items():
            by_reason.setdefault(reason, []).append(name)
        for reason, names in by_reason.items():
            listed = ", ".join(names[:_MOST_NAMES]) + f" and {len(names) - _MOST_NAMES} more" * (
                len(names) > _MOST_NAMES
            )
            message = f"not matched across ranks, so no waiting is given for it: {listed}, because {reason}."
            yield Finding("collectives_unmatched", "note", message)
        if self.arrivals and not self.arrivals.calm.any():
            message = f"every collective lies near one of Argus's pauses, so no rank is judged late. {_OWN_EXECUTION}."
            yield Finding("paused", "note", message)
        elif self.arrivals:
            yield from self.arrivals.findings()


def _side_by_side(read: Sequence[Records]) -> Iterable[list[Records]]:
    """Groups the processes that ran at the same time.

    Several files of one rank are successive stretches, and each goes with the other ranks' nth.
    """
    files: dict[int, dict[str, int]] = {}
    for records in sorted(read, key=lambda records: records.extent_ns):
        own = files.setdefault(records.timeline.rank, {})
        own.setdefault(records.timeline.source, len(own))
    groups: dict[tuple[int | None, int], list[Records]] = {}
    for records in read:
        timeline = records.timeline
        groups.setdefault((timeline.start, files[timeline.rank][timeline.source]), []).append(records)
    return groups.values()


def by_axis(capture: Capture, runs: Sequence[TimelineRun]) -> list[list[tuple[TimelineRun, Records]]]:
    """Processes share a time axis where they ran side by side, and have one clock or a measured offset."""
    by_id = {run.id: run for run in runs}
    read = [Records(capture.manifest.timelines[name], timelines.read(capture, name)) for name in by_id]
    groups: dict[tuple[int, str], list[tuple[TimelineRun, Records]]] = {}
    for number, members in enumerate(_side_by_side(read)):
        for records in members:
            run = by_id[records.timeline.id]
            own_clock = "" if run.clock_offset_ns is not None else records.timeline.clock or run.id
            groups.setdefault((number, own_clock), []).append((run, records))
    return list(groups.values())


class SystemJoin:
    """A timeline that can't be read costs its own rows, and no others."""

    def __init__(self, capture: Capture) -> None:
        self._opened = {instance.kernel for instance in capture.manifest.instances.values()}
        self._damage: list[Finding] = []
        read = []
        for timeline in sorted(capture.manifest.timelines.values(), key=lambda timeline: timeline.rank):
            try:
                read.append(Records(timeline, timelines.read(capture, timeline.id)))
            except InputError as error:
                message = f"the timeline of rank {timeline.rank} is left out: {error}"
                self._damage.append(Finding("damaged", "missing", message, run=timeline.id))
            pa.default_memory_pool().release_unused()
        self._executions = [_Execution(members) for members in _side_by_side(read)]
        self.processes = [process for execution in self._executions for process in execution.processes.values()]
        self.matched = {name for execution in self._executions if execution.arrivals for name in execution.processes}

    def system(self, observations: Sequence[Observation], overall: Sequence[Observation]) -> tuple[System, Found]:
        """The scopes of `overall` only select, and give the overview."""
        # Grouping by no scope changes nothing, so the overview usually has the very same rows.
        keys = [(each, bool(each.scope)) for each in observations], [(each, False) for each in overall]
        asked = list(dict.fromkeys(chain(*keys)))
        parts = dict(zip(asked, self.found(asked), strict=True))
        grouped, overview = (parts[own[0]] if len(own) == 1 else merged([parts[key] for key in own]) for own in keys)
        is_named = not all(observation.is_optional for observation in observations)
        system = System([each.run for each in self.processes], overview.measurements, grouped.measurements, is_named)
        withheld = self._withheld([name for observation in observations for name in observation.signals])
        return system, replace(grouped, signals=grouped.signals or {"gpu.kernels"}, withheld=withheld)

    def found(self, asked: Sequence[tuple[Observation, bool]]) -> list[Found]:
        """For each observation, grouped by its scope or only selected by it."""
        found = [Found() for _ in asked]
        for execution in self._executions:
            for process in execution.processes.values():
                tallies = [Tally(process.records, observation, grouped=grouped) for observation, grouped in asked]
                for facts in chain(process.facts(), execution.arrivals.facts(process) if execution.arrivals else ()):
                    for tally in tallies:
                        tally.add(facts)
                for own, tally in zip(found, tallies, strict=True):
                    own.measurements.extend(tally.measurements(process.losses.slack, lambda k: k not in self._opened))
                    own.signals.update(tally.signals)
                    own.answered.update([TIMELINE] if tally.is_selected else [])
        return found

    def _withheld(self, names: Sequence[str]) -> dict[str, str]:
        """The named signals that are left out, each with the reason."""
        reason = f"Argus paused the program to measure launches. {_OWN_EXECUTION}"
        is_withheld = any(process.is_withheld for process in self.processes)
        return {name: reason for name in names if is_withheld and name.startswith(FRAGILE)}

    def findings(self, *, is_demanded: bool) -> Iterator[Finding]:
        yield from self._damage
        for process in self.processes:
            who = f"rank {process.records.timeline.rank}: " * (len(self.processes) > 1)
            yield from process.losses.findings(who, is_demanded=is_demanded)
        has_kernels = (p.records.is_kernel.any() or KERNEL in p.records.timeless.kind for p in self.processes)
        if self.processes and not any(has_kernels):
            yield Finding("no_kernels", "note", "the timeline has no kernels: none ran, or none were recorded.")
        if any(process.is_mostly_start_up for process in self.processes):
            message = "the timeline holds the program's warm-up, and the GPU is idle for over 90% of it. For the idle"
            yield Finding("start_up", "note", f"{message} time of its steady state, call argus.start() after that.")
        if not all(process.calm.all() for process in self.processes):
            calm, records = (sum(int(f(p.calm)) for p in self.processes) for f in (lambda c: c.sum(), len))
            extent = f"cover only the {calm:,} of {counted(records, 'GPU record')} away from those pauses"
            message = (
                "Argus paused the program to measure launches, so idle gaps, latency, overlap and the critical path"
            )
            yield Finding("paused", "note", f"{message} {extent if calm else 'are left out'}. {_OWN_EXECUTION}.")
        for execution in self._executions:
            yield from execution.findings()


def renumbered(capture: Capture, observations: Sequence[Observation]) -> Iterator[Finding]:
    """A timeline has the driver's ids for streams, and its records don't say which launches were an autotuner's."""
    for observation in observations:
        names = {dimension.name for dimension in observation.scope}
        if "stream" in names and any(instance.launches for instance in capture.manifest.probed):
            message = "the timeline has the driver's ids for streams. Other signals number them from 0, as first used."
            yield Finding("stream_numbers", "note", message)
        for kernel, coverage in capture.manifest.coverage.items() if "launch" in names else ():
            if (others := coverage.autotuning + coverage.in_graphs) and observation.wants_kernel(kernel):
                message = (
                    f"{kernel}: the timeline's launch numbers also count {others:,} by the autotuner or in CUDA "
                    "graphs, so they aren't those of the kernel's other signals."
                )
                yield Finding("launch_numbers", "note", message, kernel)

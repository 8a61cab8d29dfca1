"""One capture of a comparison, and whether it shows that its program lacks what only the other has."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property

from argus.analysis.advice.ranking import Adviser
from argus.analysis.diff import entries, matching
from argus.analysis.diff.measured import Measured
from argus.analysis.diff.trials import Trial
from argus.analysis.gaps import explicit_in
from argus.capture.store import Capture
from argus.evidence.summaries import summarised
from argus.evidence.timeline import TIMELINE
from argus.evidence.timeline.join import SystemJoin
from argus.model.changes import CYCLES, HOST_TIME, KERNEL_TIME, Change
from argus.model.errors import InputError, suggestion
from argus.model.findings import Finding
from argus.model.regions import AMBIGUOUS
from argus.model.request import Bounds, Observation
from argus.model.runs import Measurement

_UNREAD_SOURCES = ("no_line_info", "closed", "source_missing", "source_changed")


def unmeasured(trial: Trial, why: str) -> Trial:
    """A row that seems added or removed is neither, if there is a reason why the other capture couldn't have it."""
    if not why or trial.row.verdict not in ("added", "removed"):
        return trial
    note = f"measured only {'after' if trial.row.verdict == 'added' else 'before'}: {why}"
    return Trial(replace(trial.row, verdict="unknown", note=note))


def _one_of(kernels: Collection[str], pattern: str) -> str:
    found = [pattern] if pattern in kernels else sorted(name for name in kernels if fnmatchcase(name, pattern))
    if not found:
        raise InputError(f'no kernel of its capture matches "{pattern}". {suggestion(pattern, kernels)}')
    if len(found) > 1:
        raise InputError(f'"{pattern}" matches {len(found)} kernels, such as {found[0]} and {found[1]}. Name one.')
    return found[0]


class Side:
    """`missing` says what the capture should have, and hasn't.

    Each `why_no...` is about a row that only the `other` side has. It is empty if this program doesn't have it.
    """

    def __init__(self, capture: Capture, only: str | None = None) -> None:
        """`only` is a glob for the one kernel to compare."""
        self._capture, self.manifest = capture, capture.manifest
        self.system = system = SystemJoin(capture)
        manifest, timeline = capture.manifest, entries.repeats(system.processes)
        names = {each.kernel for each in manifest.instances.values()} | {
            each.kernel for each in timeline if each.kernel
        }
        self.only = name = None if only is None else _one_of(names, only)
        self._joins = [Measured(capture, each) for each in manifest.instances.values() if name in (None, each.kernel)]
        sampled = manifest.sampled  # such kernels are compared by their time in the timeline
        self.kernels = [each for each in self._joins if each.instance.id not in sampled]
        self.timeline = [each for each in timeline if name in (None, each.kernel)]
        self.ranks = {each.rank for each in self.kernels} | {each.rank for each in self.timeline}
        files, of_files = summarised(capture, [Observation(signals=(KERNEL_TIME, CYCLES))])
        found = [*manifest.findings, *system.findings(is_demanded=True), *of_files]
        self._found = found = [each for each in found if not name or each.kernel in (None, name)]
        self.totals = [measurement for file in files for measurement in file.grouped if not name]
        gaps = [finding for finding in found if finding.severity == "missing"]
        self.missing = [finding.message for finding in gaps] + ["its job didn't finish."] * (not manifest.finished)
        self.has_gaps = not manifest.finished or any(not f.kernel and f.kind != "no_counters" for f in gaps)
        self._timed = {(each.host, matching.stem(each.kernel)) for each in self.timeline if each.kernel}
        self._launched = {kernel for _, kernel in self._timed} | set(map(matching.stem, manifest.coverage))
        self._launched |= {matching.stem(each.instance.kernel) for each in self.kernels}
        self._has_regions = any(each.signal == HOST_TIME for each in self.timeline)
        self._has_strays = any(host == AMBIGUOUS for host, _ in self._timed)

    @cached_property
    def advice(self) -> list[Finding]:
        """What a report of the whole capture advises."""

        def timelines() -> tuple[SystemJoin, list[Measurement]]:
            return self.system, self.system.found([(Observation(signals=(TIMELINE,)), False)])[0].measurements

        asked = [each for o in self.manifest.request.observations for each in explicit_in(self._capture, o)]
        shown = {each.instance.id: set(map(each.instance.path, each.regions)) for each in self._joins}
        found = Adviser(self.manifest, self._joins, timelines).advised(self._found, asked, shown)
        return [each for each in found if each.advice and (not self.only or each.kernel == self.only)]

    def _why_not_whole(self, row: Change, other: Side) -> str:
        bounds = self.manifest.request.bounds
        if row.rank is not None and row.rank not in self.ranks:
            return "the other capture lacks this rank"
        if self.has_gaps:
            return "the other capture is partial"
        is_cut = bounds.is_limited and not bounds.region
        is_bounded, other_is = (any(t.bounded for t in side.manifest.timelines.values()) for side in (self, other))
        if is_cut or (is_bounded and not other_is) or bounds not in (Bounds(), other.manifest.request.bounds):
            return "the other capture covers another part of its program"
        return ""

    def why_no_kernel(self, row: Change, other: Side) -> str:
        assert row.kernel
        if matching.stem(row.kernel) in self._launched:
            return "the other program launches a kernel of this name too, which wasn't measured or can't be matched"
        is_counted = bool(self.manifest.coverage) and self.manifest.request.wants_kernel(row.kernel)
        if not self.timeline and not is_counted:
            return "the other capture doesn't list every kernel of its program"
        return self._why_not_whole(row, other)

    def why_no_region(self, row: Change, other: Side) -> str:
        alike = (f for f in self.manifest.findings if matching.stem(f.kernel or "") == matching.stem(row.kernel or ""))
        unread = (finding for finding in alike if finding.kind in _UNREAD_SOURCES)
        if any(finding.severity != "note" or finding.kind == "closed" for finding in unread):
            return "the other capture couldn't place its markers"
        own, others = ({mark.name for mark in side.manifest.request.marks} for side in (self, other))
        if own != others:
            return "the captures were made with different --mark options"
        return ""

    def why_no_record(self, row: Change, other: Side) -> str:
        own, others = ({each.collector for each in side.manifest.timelines.values()} for side in (self, other))
        kernel = matching.stem(row.kernel) if row.kernel else None
        is_placed_elsewhere = kernel is None or kernel in self._launched
        if own != others:
            return "the other timeline is another recorder's"
        if is_placed_elsewhere and not self._has_regions and other._has_regions:
            return "the other timeline has no host regions"
        if (AMBIGUOUS, kernel) in self._timed or (not kernel and row.signal != HOST_TIME and self._has_strays):
            return "the other timeline has work whose call wasn't recorded"
        return self._why_not_whole(row, other)

    def why_no_total(self, row: Change, other: Side) -> str:
        if all(each.signal != row.signal for each in self.totals):
            return "the other capture has no such totals"
        return self._why_not_whole(row, other)

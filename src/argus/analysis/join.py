"""Joins a capture: runs, measurements and findings, ready to render."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from argus.analysis.caveats import caveats, held_up
from argus.analysis.events import SCHEMA, events
from argus.analysis.subject import SubjectJoin
from argus.capture.instructions import Listed
from argus.capture.manifest import Coverage
from argus.capture.store import Capture
from argus.model import signals
from argus.model.errors import InputError, suggestion
from argus.model.findings import Finding
from argus.model.regions import matches
from argus.model.request import Observation, Request
from argus.model.runs import Build, Measurement, Run, Subject
from argus.model.scopes import TAG, UNKNOWN_ROLE, role_in

_SEVERITIES = ("missing", "warning", "note")


@dataclass(frozen=True)
class Section:
    """One subject. `overview` has its selected launches and warps together, and `grouped` has them as the scope asks.

    `launches` are those in the selection.
    """

    subject: Subject
    build: Build
    listing: Sequence[Listed]
    regions: Sequence[str]
    coverage: Coverage | None
    runs: Sequence[Run]
    overview: Sequence[Measurement]
    grouped: Sequence[Measurement]
    launches: Sequence[int]
    waves: float | None
    events: Callable[[], Iterable[pa.Table]] = tuple


@dataclass(frozen=True)
class Joined:
    sections: Sequence[Section]
    findings: Sequence[Finding]

    @property
    def runs(self) -> list[Run]:
        return [run for section in self.sections for run in section.runs]

    @property
    def measurements(self) -> list[Measurement]:
        return [measurement for section in self.sections for measurement in section.grouped]

    def trace(self) -> pa.Table:
        if not (tables := [table for section in self.sections for table in section.events()]):
            raise InputError("the capture has no trace for this selection. See `argus run --signals trace`.")
        return pa.concat_tables([SCHEMA.empty_table(), *tables], promote_options="default")

    @property
    def is_partial(self) -> bool:
        return any(finding.severity == "missing" for finding in self.findings)


def _distinct(measurements: Iterable[Measurement]) -> list[Measurement]:
    """Observations may overlap."""
    return list({(m.region, m.signal, m.run, frozenset(m.context.items())): m for m in measurements}.values())


def join(capture: Capture, view: Request | None = None) -> Joined:
    """`view` selects and groups what the capture holds. By default it is the request that made it."""
    manifest = capture.manifest
    request = view or manifest.request
    observations = request.explicit
    sections, findings = [], [_as_asked(finding, request.observations) for finding in manifest.findings]
    answered: set[str] = set()
    present: set[str] = set()
    for subject in manifest.subjects.values():
        joined = SubjectJoin(capture, subject)
        grouped = _distinct(m for observation in observations for m in joined.measurements(observation))
        overview = grouped
        if any(observation.scope for observation in observations):
            whole = [replace(o, signals=tuple(o.groups)) for o in observations]
            overview = _distinct(m for observation in whole for m in joined.measurements(observation, grouped=False))
        answered |= joined.answered
        present |= joined.signals
        if grouped or view is None:
            scopes = [o.scope for o in observations if o.groups != {"compiler"}] or [()]
            launches = [launch.index for launch in subject.launches if any(map(launch.within, scopes))]
            coverage, runs = manifest.coverage.get(subject.kernel), list(joined.runs.values())
            sections.append(
                Section(
                    subject,
                    joined.build,
                    joined.listing,
                    joined.regions,
                    coverage,
                    runs,
                    overview,
                    grouped,
                    launches,
                    joined.waves,
                    partial(events, joined, [o for o in observations if o.groups & {"time", "trace"}]),
                )
            )
            findings += [*caveats(joined, manifest.request), *held_up(overview)]
    findings += _role_gaps(capture, observations)
    if not manifest.finished:
        findings.append(
            Finding("unfinished", "missing", "the job didn't finish. These are the runs that it had stored.")
        )
    if not any(finding.severity == "missing" for finding in findings):
        demanded = [observation for observation in observations if not observation.is_optional]
        findings += _untagged(demanded, [m for section in sections for m in section.grouped])
        findings += [*_unanswered(demanded, answered), *_uncounted(observations, answered, present)]
    return Joined(sections, sorted(dict.fromkeys(findings), key=lambda finding: _SEVERITIES.index(finding.severity)))


def _as_asked(finding: Finding, observations: Sequence[Observation]) -> Finding:
    """A removed region is a gap in the evidence if it was asked for by name."""
    path = f"{finding.kernel}/{finding.region}"
    patterns = (pattern for observation in observations for pattern in observation.regions)
    named = finding.region and any(matches(path, p) and not matches(path.rpartition("/")[0], p) for p in patterns)
    return replace(finding, severity="missing") if finding.kind == "region_removed" and named else finding


def _role_gaps(capture: Capture, observations: Sequence[Observation]) -> Iterator[Finding]:
    for observation in (observation for observation in observations if role_in(observation.scope)):
        builds = [capture.build(name) for name in capture.manifest.builds]
        if problem := observation.absent_role(builds):
            yield Finding("no_role", "missing", problem)
        for build in builds:
            if UNKNOWN_ROLE in build.roles and observation.wants_kernel(build.kernel):
                message = (
                    f"{build.kernel}: its warps seem specialised, but their roles aren't known. Argus reads them from "
                    "the warp switch of Triton and Gluon, in a cubin with line information. Use the scope `warp`."
                )
                yield Finding("roles_unknown", "missing", message, build.kernel)


def _untagged(observations: Sequence[Observation], measurements: Sequence[Measurement]) -> Iterator[Finding]:
    for observation in observations:
        for name, group in (
            (d.name, group) for d in observation.scope if d.kind == TAG for group in observation.groups
        ):
            contexts = (m.context for m in measurements if signals.selects(group, m.signal))
            if not any(name in (key, key.partition(".")[0]) for context in contexts for key in context):
                why = "Set it with argus.tag, and collect with this scope."
                if group not in ("time", "trace"):
                    why = "It is measured on the production binary, so only the host's tags divide it."
                yield Finding("no_tag", "missing", f'nothing of {group} has "{name}" in this selection. {why}')


def _unanswered(observations: Sequence[Observation], answered: set[str]) -> list[Finding]:
    """The last guard: a group that was asked for is in the report, or the report says that it isn't."""
    return [
        Finding(
            "unanswered",
            "missing",
            f"the capture has no {group} for this selection. See `argus run --signals {group}`.",
        )
        for group in sorted({group for observation in observations for group in observation.groups} - answered)
    ]


def _uncounted(observations: Sequence[Observation], answered: set[str], present: set[str]) -> list[Finding]:
    """A signal with no row is zero. It may also be a slip in a mnemonic or a stall reason."""
    findings = []
    for name in sorted({name for observation in observations for name in observation.signals}):
        if signals.group_of(name).name in answered and not any(signals.selects(name, signal) for signal in present):
            hint = suggestion(
                name, (signal for signal in present if signal.rpartition(".")[0] == name.rpartition(".")[0])
            )
            is_slip = name.count(".") > 1 and hint.startswith("Did")
            findings.append(
                Finding("zero", "note", f'"{name}" counts nothing in this selection. {hint * is_slip}'.strip())
            )
    return findings

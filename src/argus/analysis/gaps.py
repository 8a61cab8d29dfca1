"""What a request asks for and the joined capture doesn't have."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from argus.capture.store import Capture
from argus.evidence import registry
from argus.evidence.joining import Found
from argus.evidence.requests import explicit, named_groups
from argus.evidence.timeline import OPERATORS, TIMELINE
from argus.evidence.trace import TRACED_GROUPS
from argus.evidence.units import UNITS
from argus.model.errors import suggestion
from argus.model.findings import Finding
from argus.model.regions import AMBIGUOUS, UNMARKED, matches
from argus.model.request import Observation
from argus.model.runs import KernelInstance, Measurement
from argus.model.scopes import TAG, UNKNOWN_ROLE, role_in


def explicit_in(
    capture: Capture, observation: Observation, defaults: Collection[str] | None = None
) -> list[Observation]:
    """Names an observation's signals. Where it selects no probed kernel, the timeline is all that it must have."""
    manifest = capture.manifest
    if (
        manifest.timelines
        and not (observation.signals or manifest.summaries)
        and not any(
            observation.wants_kernel(instance.kernel)
            and any(map(observation.wants_region, paths_of(capture, instance)))
            for instance in manifest.probed
        )
    ):
        alone = [replace(each, is_optional=False) for each in explicit([observation], (TIMELINE,))]
        beside = [replace(each, is_optional=True) for each in explicit([observation], (OPERATORS, UNITS, "stalls"))]
        return [*alone, *beside] if alone else explicit([observation])
    return explicit([observation], defaults)


def paths_of(capture: Capture, instance: KernelInstance) -> list[str]:
    regions = capture.manifest.builds[instance.build].regions
    return [instance.path(region) for region in (UNMARKED, AMBIGUOUS, *(region.path for region in regions))]


def as_asked(finding: Finding, observations: Sequence[Observation]) -> Finding:
    """A removed region is a gap in the evidence if it was asked for by name."""
    path = f"{finding.kernel}/{finding.region}"
    patterns = (pattern for observation in observations for pattern in observation.regions)
    named = finding.region and any(matches(path, p) and not matches(path.rpartition("/")[0], p) for p in patterns)
    return replace(finding, severity="missing") if finding.kind == "region_removed" and named else finding


def role_gaps(capture: Capture, observations: Sequence[Observation]) -> Iterator[Finding]:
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


def untagged(observations: Sequence[Observation], measurements: Sequence[Measurement]) -> Iterator[Finding]:
    for observation in observations:
        for name, group in (
            (d.name, group) for d in observation.scope if d.kind == TAG for group in named_groups(observation)
        ):
            contexts = (m.context for m in measurements if registry.selects(group, m.signal))
            if not any(
                name in (key, key.partition(".")[0])
                for context in contexts
                for key, value in context.items()
                if value is not None
            ):
                why = "Set it with argus.tag, or ARGUS_TAG in a build with -DARGUS_TAGS, and collect with this scope."
                if group not in TRACED_GROUPS:
                    why = "It is measured on the production binary, so only the host's tags divide it."
                yield Finding("no_tag", "missing", f'nothing of {group} has "{name}" in this selection. {why}')


def unanswered(observations: Sequence[Observation], parts: Sequence[Found]) -> list[Finding]:
    """The last guard: a group that was asked for is in the report, or the report says that it isn't."""
    return [
        Finding(
            "unanswered",
            "missing",
            f"the capture has no {group} for this selection. See `argus run --signals {group}`.",
        )
        for group in sorted(named_groups(*observations).difference(*(part.answered for part in parts)))
    ]


def uncounted(observations: Sequence[Observation], parts: Sequence[Found]) -> list[Finding]:
    """A signal with no row is zero, unless it was withheld. It may also be a slip in a mnemonic or a stall reason."""
    answered = {group for part in parts for group in part.answered}
    withheld = {signal: why for part in parts for signal, why in part.withheld.items()}
    present = {signal for part in parts for signal in part.signals.difference(part.withheld)}
    present |= {m.signal for part in parts if part.withheld for m in part.measurements}
    findings = []
    for name in sorted({name for observation in observations for name in observation.signals}):
        if name in withheld and name not in present:
            findings.append(Finding("withheld", "missing", f'"{name}" is left out, because {withheld[name]}.'))
        elif registry.group_of(name).name in answered and not any(registry.selects(name, signal) for signal in present):
            hint = suggestion(
                name, (signal for signal in present if signal.rpartition(".")[0] == name.rpartition(".")[0])
            )
            is_slip = name.count(".") > 1 and hint.startswith("Did")
            findings.append(
                Finding("zero", "note", f'"{name}" counts nothing in this selection. {hint * is_slip}'.strip())
            )
    return findings

"""The tools that read a capture. A docstring here is what an agent is told of its tool."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from pydantic import Field

from argus.analysis.join import Joined, Section, join
from argus.capture import store
from argus.capture.folders import SPARE_MANIFEST
from argus.capture.manifest import MANIFEST
from argus.cli.serving.arguments import Capture, Kernel, Offset, Region, Scope, Signals
from argus.cli.serving.pages import page
from argus.evidence import registry
from argus.evidence.compiler import COMPILER
from argus.evidence.requests import explicit, named_groups, observe
from argus.model.errors import InputError, suggestion
from argus.model.listings import Line
from argus.model.request import Request
from argus.model.runs import Measurement
from argus.reports import brief, listing
from argus.reports.wording import saving, to_decide, with_bounds
from argus.runtime.offline import read_cubin
from argus.runtime.views import check_view

_MORE = "More: the tools findings, list_regions, measurements, code and runs."
_HEADLINES = ("gpu.kernel_time", "host.time", "time.share", "pc.samples", "throughput.duration", "sass.instructions")
_MOST_EVIDENCE = 6
Stage = Annotated[
    Literal["source", "ttir", "ttgir", "ptx", "sass"], Field(description="Only Triton's kernels have ttir and ttgir.")
]


@functools.lru_cache(maxsize=2)
def _join(path: Path, version: object, view: Request) -> Joined:
    if path.is_file():
        if named_groups(*view.observations) - {COMPILER}:
            raise InputError(f"{path.name} has only `compiler` signals. The others need the tool measure.")
        return join(read_cubin(path, Request(tuple(explicit(view.observations, (COMPILER,)))))[0])
    capture = store.Capture.open(path)
    return join(capture, None if view == Request() else check_view(capture, view))


def _joined(capture: str, region: str = "", kernel: str = "", signals: str = "", scope: str = "") -> Joined:
    """The next page doesn't join again, unless the capture has changed."""
    view = Request((observe(region or None, signals=signals or None, scope=scope or None, kernel=kernel or None),))
    path = Path(capture).expanduser().absolute()
    if path.name == MANIFEST:
        path = path.parent
    stamped = next((each for each in (path / SPARE_MANIFEST, path / MANIFEST) if each.is_file()), path)
    return _join(path, stamped.exists() and (stamped.stat().st_mtime_ns, stamped.stat().st_size), view)


def _doubts(joined: Joined) -> str:
    kinds = Counter((f.severity, f.kind) for f in joined.findings if f.severity in ("missing", "warning"))
    listed = ", ".join(f"{severity} {kind} x{number}" for (severity, kind), number in kinds.items())
    return f"{'PARTIAL' if joined.is_partial else 'Caution'}, see the tool findings: {listed}." if kinds else ""


def list_signals(
    group: Annotated[str, Field(description="A group, to get its signals with their units and meanings.")] = "",
) -> str:
    """List the groups of signals that Argus can measure, with the scopes that each can have, or one group's signals."""
    if not group:
        rows = [
            f"{each.name}{' (not by default)' * (each.default == 'no')}: from {each.source}. "
            f"Scopes: {', '.join(each.scopes)}."
            for each in registry.groups().values()
        ]
        return page([], rows, 0)
    if group not in (groups := registry.groups()):
        raise InputError(f'there is no group "{group}". {suggestion(group, groups)}')
    return page([], [f"{signal.name} ({signal.unit}): {signal.meaning}" for signal in groups[group].signals], 0)


def summary(capture: Capture, region: Region = "", kernel: Kernel = "") -> str:
    """Start here. In 2 KB: what is missing or doubtful, the top findings, and the heaviest kernels and regions."""
    return brief.digest(_joined(capture, region, kernel), _MORE)


def _context(m: Measurement) -> str:
    return "".join(f" {name}={value}" for name, value in m.context.items() if name != "kernel")


def _measurement(m: Measurement) -> str:
    value, low, high = (f"{each:.0f}" if abs(each) >= 1e4 else f"{each:.5g}" for each in (m.value, m.low, m.high))
    bounds = "" if low == value == high else f" [{low}, {high}]"
    return f"{m.region}{_context(m)} | {m.signal} | {value}{bounds} {m.unit} | {m.attribution} | {m.run}"


def findings(capture: Capture, region: Region = "", kernel: Kernel = "", offset: Offset = 0) -> str:
    """Every finding in full: advice with its evidence, by what a fix could save, then the gaps, warnings and notes."""
    rows = []
    for finding in _joined(capture, region, kernel).findings:
        rows.append(f"{finding.severity} {finding.kind}: {finding.message}")
        if advice := finding.advice:
            place = advice.source or finding.region or "no one place"
            rows.append(f"  {advice.confidence}; saves {advice.saves} {saving(advice)}; at {place}")
            rows += [f"  try: {advice.suggestion}", *([f"  to decide: {run}"] if (run := to_decide(advice)) else [])]
            rows += [f"  evidence: {_measurement(m)}" for m in advice.evidence[:_MOST_EVIDENCE]]
            if more := advice.evidence[_MOST_EVIDENCE:]:
                rows.append(f"  evidence: {len(more)} more, which the tool measurements has")
    return page([], rows, offset)


def list_regions(capture: Capture, region: Region = "", kernel: Kernel = "", offset: Offset = 0) -> str:
    """List the paths of host regions, kernels and their regions, each with its source and a headline number."""
    joined = _joined(capture, region, kernel)
    parts = [(section.overview, _locations(section)) for section in joined.sections]
    parts += [(joined.system.overview, {})] if joined.system else []
    parts += [(each.grouped, {}) for each in joined.summaries]
    rows = []
    for measurements, locations in parts:
        by_path: dict[str, list[Measurement]] = defaultdict(list)
        for m in measurements:
            by_path[m.region].append(m)
        for path, held in by_path.items():
            signal = next((name for name in _HEADLINES if any(m.signal == name for m in held)), held[0].signal)
            for m in (m for m in held if m.signal == signal):
                rows.append((path, f"{locations.get(path, '-')} | {m.signal} {with_bounds(m)}{_context(m)} | {m.run}"))
    heading = "path | source | headline, without the regions inside [low, high] | run"
    rows.sort(key=lambda row: row[0].split("/"))
    return page([_doubts(joined), heading], [" | ".join(row) for row in rows], offset)


def _locations(section: Section) -> dict[str, str]:
    return {section.instance.path(region.path): region.location for region in section.build.regions}


def measurements(
    capture: Capture,
    region: Region = "",
    signals: Signals = "",
    scope: Scope = "",
    kernel: Kernel = "",
    order: Annotated[Literal["place", "largest"], Field(description="largest: each signal's, downwards.")] = "place",
    offset: Offset = 0,
) -> str:
    """Drill down: a region's signals with their bounds, regrouped by any scope that they can have. Nothing is run.

    For hot source lines, ask for signals="pc.line" with order="largest"; for stall reasons, "pc.stall".
    """
    joined = _joined(capture, region, kernel, signals, scope)
    found = joined.measurements
    if order == "largest":
        found = sorted(found, key=lambda m: (_family(m.signal), -m.value))
    heading = "region and scope | signal | value [low, high] unit | attribution | run. Counts omit the regions inside."
    return page([_doubts(joined), heading], [_measurement(m) for m in found], offset)


@functools.lru_cache(maxsize=4096)
def _family(name: str) -> str:
    return next((each.name for each in registry.group_of(name).signals if each.stem and each.covers(name)), name)


def _source(section: Section) -> Iterator[str]:
    """The lines of the selected regions, and any others that their instructions came from."""
    counts: dict[str, list[str]] = defaultdict(list)
    for prefix, unit in (("pc.line.", "samples"), ("sass.line.", "SASS")):
        for m in (m for m in section.overview if m.signal.startswith(prefix) and m.high):
            inside = m.region.removeprefix(f"{section.instance.path('')}/")
            counts[m.signal.removeprefix(prefix)].append(f"{inside} {with_bounds(m)} {unit}")
    selected = {m.region for m in section.overview}
    regions = [region for region in section.build.regions if section.instance.path(region.path) in selected]
    if not (sources := section.listings.sources):
        raise InputError(f"the capture has no source of {section.instance.kernel}. Try the stage sass.")
    for source in sources:
        spans = [range(each.first_line, each.last_line + 1) for each in regions if each.file == source.name]
        for number, text in enumerate(source.text.split("\n"), 1):
            place = f"{source.name}:{number}"
            if place in counts or any(number in span for span in spans):
                yield f"{place} | {text.expandtabs(4).rstrip()} | {', '.join(counts.get(place, ()))}"


def _line(stage: str, line: Line) -> str:
    owner = line.owner
    cells = [f"{line.number:#06x}" if stage == "sass" else str(line.number), " ".join(line.text.split())]
    cells += [" or ".join(owner.candidates) or "?", owner.line or "-"] if owner else []
    return " | ".join([*cells, *filter(None, [listing.remark(line)])])


def code(capture: Capture, stage: Stage, region: Region = "", kernel: Kernel = "", offset: Offset = 0) -> str:
    """Drill down: a region's source lines with their PC samples, or its IR, PTX or SASS with each line's owner."""
    joined, rows, listed, problems = _joined(capture, region, kernel), [], set(), []
    for section in joined.sections:
        if stage != "source" and section.build.id in listed:
            continue
        listed.add(section.build.id)
        try:
            if stage == "source":
                lines = list(_source(section))
            else:
                lines = [
                    _line(stage, line) for line in section.listings.lines(stage, region or ()) if line.text.strip()
                ]
        except InputError as error:
            problems.append(str(error))
        else:
            rows += [f"== {section.instance.path('')}, build {section.build.id}", *lines]
    if not rows:
        raise InputError(" ".join(problems) or "nothing inside a kernel was measured here. Measure with `compiler`.")
    heading = "line | text | counts by region" if stage == "source" else "place | text | region | source line"
    return page([_doubts(joined), heading], [*(f"missing: {problem}" for problem in problems), *rows], offset)


def runs(capture: Capture, kernel: Kernel = "", offset: Offset = 0) -> str:
    """Where numbers came from: each run's collector, GPU, binary, launches, and how much it disturbed the kernel."""
    joined, rows = _joined(capture, kernel=kernel), []
    for run in joined.runs:
        fields = {name: value for name, value in msgspec.to_builtins(run).items() if name not in ("audit", "traces")}
        rows.append(
            msgspec.json.encode(
                {name: value for name, value in fields.items() if value not in (None, "", (), [], {})}
            ).decode()
        )
    return page([_doubts(joined)], rows, offset)

"""Gathers what the page shows, within limits that keep it small, and notes what those leave out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import PurePath

import msgspec

from argus.analysis.instance import InstanceJoin
from argus.analysis.join import Joined, Section
from argus.capture.manifest import Manifest
from argus.evidence import registry
from argus.evidence.requests import named_groups
from argus.evidence.timeline import TIMELINE
from argus.evidence.timeline.join import System
from argus.model import redaction
from argus.model.request import Observation
from argus.model.runs import Measurement
from argus.model.scopes import Dimension
from argus.model.timeline import TimelineRun
from argus.model.what_ifs import TARGET
from argus.reports import operator_tables, plain_tables, tables
from argus.reports.html import code, counts, packing, places, program, traces
from argus.reports.html.apart import apart
from argus.reports.html.packing import Json
from argus.reports.html.page import asset, page
from argus.reports.wording import share_of_whole

MOST_SECTIONS, MOST_HEAT_MAPS, MOST_SCOPED, MOST_LINES, MOST_COUNTED = 100, 12, 30_000, 200_000, 100_000
# The groups of signals for want of which a panel is empty.
_GROUPS_OF_PANELS = ("time", "trace", "stalls", "throughput", "compiler")
_SCRIPTS = (
    "dom unpack numbers details address summary ranks tree regions lanes timeline heat stalls roofline code plan data "
    "app"
)
# The script is the file's last part, so in a file that is cut short this is all that shows.
_BODY = (
    '<nav id="tabs"></nav><div id="panel" tabindex="-1"><noscript><p>This report needs JavaScript.</p></noscript>'
    '<p class="loading">Loading. If this stays, the file is cut short or damaged: '
    "<code>argus report</code> makes it again.</p></div>"
    '<aside id="details" tabindex="-1" aria-label="Details" aria-live="polite" hidden></aside>'
    '<div id="tip" hidden></div>'
)


def _rows(measurements: Iterable[Measurement]) -> list[tuple[object, ...]]:
    """In the order of the fields."""
    return [tuple(vars(measurement).values()) for measurement in measurements]


def _heaviest_first(joined: Joined) -> list[Section]:
    time_ns: Counter[str] = Counter()
    for m in joined.system.overview if joined.system else ():
        time_ns[m.region] += int(m.value) * (m.signal == "gpu.kernel_time")

    def weight(section: Section) -> tuple[float, float]:
        return time_ns[section.instance.path("")], next((r.duration_ns for r in section.runs if r.duration_ns), 0)

    return sorted(joined.sections, key=weight, reverse=True)


def _by_sm(section: Section) -> list[Measurement]:
    regions = {m.region for m in section.overview if m.signal.startswith("time.")}
    if not regions or not section.launches:
        return []
    by_sm = Observation(signals=("time.mean", "time.warps"), scope=(Dimension("sm"),))
    # A scope that selected the launches would group by them too.
    found = section.join.only(section.launches).measurements(by_sm)
    return [m for m in found if m.region in regions]


def _unselected(joins: Sequence[InstanceJoin], shown: Collection[str]) -> list[str]:
    """The groups that the capture has of these kernels, other than those that are `shown`."""
    others = (Observation(signals=(group,)) for group in _GROUPS_OF_PANELS if group not in shown)
    return [o.signals[0] for o in others if any(each.measurements(o, grouped=False) for each in joins)]


def _unselected_of_all(joined: Joined) -> list[str]:
    """Where the selection has no kernel, or no timeline."""
    if not (capture := joined.capture):
        return []
    joins = [] if joined.sections else [InstanceJoin(capture, each) for each in capture.manifest.instances.values()]
    return _unselected(joins, ()) + [TIMELINE] * bool(capture.manifest.timelines and not joined.system)


def _timelines(joined: Joined) -> list[TimelineRun]:
    """Those of the ranks that the scope selects."""
    scopes = [each.scope for each in joined.observations if TIMELINE in named_groups(each)]
    return [
        run
        for run in (joined.system.runs if joined.system else ())
        if any(all(d.holds(run.rank) for d in scope if d.name == "rank") for scope in scopes)
    ]


def _system(system: System | None, left_out: list[str]) -> Json:
    rows: Sequence[Measurement] = []
    totals, summed = places.totals(system) if system else [], list[int]()
    if system:
        rows, summed = places.by_rank(system, places.by_place(system, left_out), totals, left_out)
    names = {"otherPlaces": places.OTHER_PLACES, "otherRanks": places.OTHER_RANKS}
    return {"system": _rows(rows), "totals": _rows(totals), "summedRanks": summed, **names}


def _section(section: Section, joined: Joined, manifest: Manifest) -> Json:
    timelines = joined.system.runs[:1] if joined.system else ()
    whole = {name for observation in joined.observations for name in observation.signals}
    shown = whole & {registry.group_of(m.signal).name for m in section.overview}
    return {
        "path": section.instance.path(""),
        "kernel": section.instance.kernel,
        "rank": next((launch.key.rank for launch in section.instance.launches), None),
        "unselected": _unselected([section.join], shown),
        "facts": tables.title(section).removeprefix(section.instance.path("")).split("  |  ")[1:],
        "regions": section.regions,
        "marks": section.build.regions,
        "build": section.build.id,
        "launches": section.launches,
        "measured": next(tables.measured_launches(section), ""),
        "runs": [run.id for run in section.runs],
        "apart": apart(manifest, section.instance.id, [*section.runs, *timelines]),
        "rows": _rows(section.overview),
        "bySm": [],
        "plain": plain_tables.signals_by_group(section),
    }


def _code(sections: Sequence[Section], left_out: list[str]) -> dict[str, str]:
    """The block of each build that there is room for."""
    blocks: dict[str, str] = {}
    room, missed = MOST_LINES, 0
    for section in {s.build.id: s for s in sections}.values():
        if room > 0 and (lines := code.size(described := code.code(section))) <= room:
            room -= lines
            blocks[section.build.id] = packing.block(f"code-{len(blocks)}", msgspec.json.encode(described))
        else:
            missed += 1
    if missed:
        left_out.append(f"The code of {missed:,} builds is over {MOST_LINES:,} lines in all. --kernel selects one.")
    return blocks


def _counts(sections: Sequence[Section], joined: Joined, left_out: list[str]) -> dict[int, str]:
    """By the number of its section, the block of each kernel's counts that there is room for."""
    blocks: dict[int, str] = {}
    room, missed = MOST_COUNTED, 0
    for number, section in enumerate(sections):
        if not (counted := counts.counts(section, named_groups(*joined.observations))):
            continue
        if (size := len(counted["instructions"])) <= room:
            room -= size
            blocks[number] = packing.block(f"counts-{number}", msgspec.json.encode(counted))
        else:
            missed += 1
    if missed:
        left_out.append(f"The code of {missed:,} of the kernels lacks its counts by line. --kernel selects one.")
    return blocks


def _scoped(joined: Joined, left_out: list[str]) -> list[Measurement]:
    parts: list[Section | System] = [*joined.sections, *([joined.system] if joined.system else [])]
    scoped = [m for part in parts for m in part.grouped if set(m.context) - {"kernel", TARGET}]
    if len(scoped) > MOST_SCOPED:
        left_out.append(f"Data has the first {MOST_SCOPED:,} of {len(scoped):,} rows by scope. --format csv has all.")
    return scoped[:MOST_SCOPED]


def report(joined: Joined) -> str:
    capture, system = joined.capture, joined.system
    manifest = capture.manifest if capture else Manifest()
    left_out: list[str] = []
    sections = _heaviest_first(joined)[:MOST_SECTIONS]
    if more := len(joined.sections) - len(sections):
        left_out.append(f"The {more:,} lightest kernel tables are left out. --kernel and --region select them.")
    described = [_section(section, joined, manifest) for section in sections]
    timed = [n for n, section in enumerate(sections) if any(m.signal.startswith("time.") for m in section.overview)]
    for number in timed[:MOST_HEAT_MAPS]:
        described[number]["bySm"] = _rows(_by_sm(sections[number]))
    if len(timed) > MOST_HEAT_MAPS:
        left_out.append(f"Only the {MOST_HEAT_MAPS} heaviest kernel tables have a heat map. --kernel selects others.")
    timelines = _timelines(joined)
    ranks = {*(run.rank for run in timelines), *(each["rank"] for each in described)} - {None}
    programs = list(program.views(capture, timelines, left_out)) if capture and timelines else []
    traced, builds = list(traces.views(sections, joined.observations, left_out)), _code(sections, left_out)
    for number in (counted := _counts(sections, joined, left_out)):
        described[number]["counts"] = f"counts-{number}"
    data = {
        "argus": manifest.argus,
        "command": redaction.shown(manifest.command),
        "runs": joined.runs,
        "findings": [
            {**vars(f), "title": f.advice and f.advice.title, "whole": f.advice and share_of_whole(f.advice)}
            for f in joined.findings
        ],
        "signals": [(s.stem, s.stem != s.name, s.meaning) for g in registry.groups().values() for s in g.signals],
        "sections": described,
        "ranks": sorted(ranks),
        **_system(system, left_out),
        "unselected": _unselected_of_all(joined),
        "summaries": [{"run": each.run.id, "rows": _rows(each.grouped)} for each in joined.summaries],
        "scoped": _rows(_scoped(joined, left_out)),
        "ofTheStep": [*operator_tables.limits(joined), *operator_tables.tree(joined)],
        "programs": [view for view, _ in programs],
        "traces": [view for view, _ in traced],
        "builds": list(builds),
        "leftOut": left_out,
    }
    blocks = [packing.block("data", msgspec.json.encode(data)), *builds.values(), *counted.values()]
    blocks += [block for _, block in (*programs, *traced)]
    names = [PurePath(run.source).name for run in joined.runs if run.source] or [s.instance.kernel for s in sections]
    title = redaction.shown(manifest.command) or ", ".join(dict.fromkeys(names)) or "capture"
    script = "".join(asset(f"{name}.js") for name in _SCRIPTS.split())
    return page(title, _BODY + "\n".join(blocks), css=asset("report.css"), script=script)

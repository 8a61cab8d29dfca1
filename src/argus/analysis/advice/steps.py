"""Runs the rules about a program on one rank's steady step, and makes findings of what they estimate."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from argus.analysis.advice.program import RULES, StepFacts
from argus.analysis.advice.timeline import Rank
from argus.analysis.steps import operators
from argus.analysis.steps.pacing import pacing_of
from argus.evidence.ranges import Range
from argus.model.findings import Finding

# Of the step. A smaller estimate is within its own error.
_NOTABLE = 0.05
_OPTIMISER = re.compile(r"Optimizer\.step#(\w+)\.step")
_MOST_EVIDENCE = 3


def of_the_step(rank: Rank, busy: Mapping[str, Mapping[str, Range]]) -> Iterator[Finding]:
    """`busy` has the use of the units, by kernel."""
    if not (steps := rank.steady) or len((records := steps.process.records).sites) == 1:
        return
    if not (pacing := pacing_of(steps)):
        return
    optimisers = tuple(dict.fromkeys(name for region in records.regions for name in _OPTIMISER.findall(region)))
    facts, operated = StepFacts(pacing, records.timeline.gpu or "", busy, optimisers), operators.operated(steps)
    for change in (change for rule in RULES for change in rule(facts)):
        if (share := change.saving_ns / pacing.step_ns) < _NOTABLE:
            continue
        sites = {site.merged for site, is_chosen in zip(pacing.sites, change.calls, strict=True) if is_chosen}
        rows = sorted((each for each in operated if each.site in sites), key=lambda each: -each.time_ns - each.idle_ns)
        evidence = [m for each in rows[:_MOST_EVIDENCE] for m in operators.measurements(rank.run, rank.rank, each)]
        saving_ns, site = share * steps.spans.total_ns, change.site
        confidence = "likely" if pacing.fits else "undecided"
        advice = rank.on_the_step(
            rank.advice(change.cause, saving_ns, confidence, evidence, change.suggestion), saving_ns
        )
        advice = replace(advice, source=site.place or None, is_estimate=True)
        region = f"{site.phase}/{site.module}" if site.module else None
        yield Finding(change.cause, "advice", change.message, None, region, rank.run, advice)


def with_source(finding: Finding, rank: Rank) -> Finding:
    """Gives a finding about idle time the line whose work the GPU waits for longest."""
    rows = operators.operated(rank.steady) if rank.steady else []
    idle_ns: dict[str, float] = {}
    for each in (each for each in rows if each.site.line):
        idle_ns[each.site.line] = idle_ns.get(each.site.line, 0) + each.idle_ns
    source = max(idle_ns, key=idle_ns.__getitem__, default=None)
    return replace(finding, advice=finding.advice and replace(finding.advice, source=source))

"""Runs the rules about a program on one rank's steady step, and makes findings of what they estimate."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

from argus.analysis.advice.program import RULES, Busy, Change, StepFacts
from argus.analysis.advice.timeline import Rank
from argus.analysis.steps import operators
from argus.analysis.steps.pacing import Pacing
from argus.analysis.steps.steady import Stretches
from argus.model.findings import Finding

# Of the step. A smaller estimate is within its own error.
_NOTABLE = 0.05
_OPTIMISER = re.compile(r"Optimizer\.step#(\w+)\.step")
_MOST_EVIDENCE = 3


def _changes(steps: Stretches, busy: Busy) -> Iterator[tuple[float, Change, Pacing]]:
    """Each with what it saves in all the steps of its kind."""
    records = steps.process.records
    optimisers = tuple(dict.fromkeys(name for region in records.regions for name in _OPTIMISER.findall(region)))
    for pacing, times in steps.paced:
        facts = StepFacts(pacing, records.timeline.gpu or "", busy, optimisers)
        for change in (change for rule in RULES for change in rule(facts)):
            yield change.saving_ns * times, change, pacing


def of_the_step(rank: Rank, busy: Busy) -> Iterator[Finding]:
    """A cause is described as it is in the kind of step where it costs most."""
    if not (steps := rank.steady) or len(steps.process.records.sites) == 1:
        return
    by_cause = defaultdict(list)
    for each in _changes(steps, busy):
        by_cause[each[1].cause].append(each)
    summed = ((sum(each[0] for each in found), found) for found in by_cause.values())
    if not (notable := [each for each in summed if each[0] >= _NOTABLE * steps.spans.total_ns]):
        return
    operated = sorted(operators.operated(steps), key=lambda each: -each.time_ns - each.idle_ns)
    for saving_ns, found in notable:
        _, change, pacing = max(found, key=lambda each: each[0])
        sites, site = {each.merged for each in compress(pacing.sites, change.calls)}, change.site
        rows = [each for each in operated if each.site in sites][:_MOST_EVIDENCE]
        evidence = [m for each in rows for m in operators.measurements(rank.run, rank.rank, each)]
        advice = rank.advice(
            change.cause, saving_ns, "likely" if pacing.fits else "undecided", evidence, change.suggestion
        )
        advice = replace(rank.on_the_step(advice, saving_ns), source=site.place or None, is_estimate=True)
        region = f"{site.phase}/{site.module}" if site.module else None
        yield Finding(change.cause, "advice", change.message, None, region, rank.run, advice)


def with_source(finding: Finding, rank: Rank) -> Finding:
    """Gives a finding about idle time the line whose work the GPU waits for longest."""
    rows = operators.operated(rank.steady) if rank.steady else []
    idle_ns = defaultdict[str, float](float)
    for each in (each for each in rows if each.site.line):
        idle_ns[each.site.line] += each.idle_ns
    source = max(idle_ns, key=idle_ns.__getitem__, default=None)
    return replace(finding, advice=finding.advice and replace(finding.advice, source=source))

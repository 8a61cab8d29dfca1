"""The `waits` signals: issue time apart from wait time, and whose work each wait is for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from argus.evidence.counts import Row
from argus.evidence.joining import Answer, Query
from argus.evidence.time.timing import Timing
from argus.evidence.trace.slices import Column, Stack
from argus.evidence.trace.traced import TracedJoin, TracedRun
from argus.evidence.waits import WAITS
from argus.isa.architecture import SCHEDULERS
from argus.model.findings import Finding
from argus.model.regions import AMBIGUOUS
from argus.model.runs import LaunchResult, Measurement, StoredRun
from argus.model.scopes import Context
from argus.model.traces import WAIT_KINDS, ProbePoint

_TOTALS = ("wait.cycles", "wait.issue_cycles")


class Cycles(NamedTuple):
    value: float
    low: float
    high: float


class Waiting:
    """The waits of some warps. A wait's window also holds a probe, and instructions that take time to issue."""

    def __init__(self, stack: Stack, rows: Column, timing: Timing, warps_per_sm: int) -> None:
        self._points, self._timing, self.warps = stack.points, timing, stack.warps(rows)
        self._cycles, slices = stack.by_point(rows)
        is_wait = self._where(lambda point: point.part in WAIT_KINDS)
        issue = np.array([point.issue_cycles for point in stack.points])
        rivals = -(-warps_per_sm // SCHEDULERS)  # each may issue between two of this warp's instructions
        self._value = is_wait * np.maximum(self._cycles - slices * (issue + timing.probe_cycles), 0)
        self._low = is_wait * np.maximum(self._cycles - slices * (issue * rivals + timing.probe_cycles), 0)
        self._low *= max(1 - timing.margin, 0)
        # A point that isn't a wait names work too, if there was no room for a probe beside a wait in it.
        self._high = self._where(lambda point: bool(point.waits_for)) * self._cycles * (1 + timing.margin)

    def _where(self, holds: Callable[[ProbePoint], bool]) -> Column:
        return np.array(list(map(holds, self._points)), bool)

    def _sum(self, counted: Column, sure: Column, possible: Column) -> Cycles:
        return Cycles(self._value[counted].sum(), self._low[counted & sure].sum(), self._high[counted | possible].sum())

    def for_work_of(self, region: str, kinds: tuple[str, ...]) -> Cycles:
        counted = self._where(lambda point: point.part in kinds and (point.ends_with or point.waits_for) == (region,))
        sure = self._where(lambda point: point.waits_for == (region,))
        possible = self._where(lambda s: s.part in (*kinds, "code") and not {region, AMBIGUOUS}.isdisjoint(s.waits_for))
        return self._sum(counted, sure, possible)

    def _caused_by(self, region: str) -> Cycles:
        """A wait under a running `wgmma` is the awaited work's fault only if it outlasts that."""
        counted = self._where(lambda point: not point.under and (point.ends_with or point.waits_for) == (region,))
        sure = self._where(lambda point: point.waits_for == (region,))
        possible = self._where(lambda point: not {region, AMBIGUOUS}.isdisjoint(point.waits_for + point.under))
        return self._sum(counted, sure, possible)

    def _in(self, region: str, holds: Callable[[ProbePoint], bool]) -> Cycles:
        chosen = self._where(holds)
        return self._sum(
            chosen & self._where(lambda point: point.region == region),
            self._where(lambda point: not point.owners),
            chosen & self._where(lambda point: not {region, AMBIGUOUS}.isdisjoint(point.owners)),
        )

    def rows(self, region: str) -> Iterator[Row]:
        own = self._where(lambda point: point.region == region)
        total, (below, above) = float(self._cycles[own].sum()), self._timing.factors(region)
        waits, caused = self._in(region, lambda _: True), self._caused_by(region)
        issue = Cycles(total - waits.value, max(total * below - waits.high, 0), total * above - waits.low)
        if (lives := float(self._cycles.sum())) and (total or caused.high):
            value, low, high = (float(a + b) / lives for a, b in zip(issue, caused, strict=True))
            yield Row(region, "wait.blame", value, min(low, value), min(max(high, value), 1.0), "derived")
        if not total:
            return
        for signal, each in (("wait.cycles", waits), ("wait.issue_cycles", issue)):
            yield Row(region, signal, round(each.value), int(each.low), int(np.ceil(each.high)), "shared")
        parts = {"wait.share": waits, "wait.under_wgmma": self._in(region, lambda point: bool(point.under))}
        for point in (point for point in self._points if point.region == region and point.part in WAIT_KINDS):
            kind, names = point.part, point.waits_for
            parts[f"wait.kind.{kind}"] = self._in(region, lambda s: s.part in (kind, "code"))  # noqa: B023
            parts[f"wait.for.{'|'.join(names)}"] = self._in(region, lambda s: s.waits_for == names)  # noqa: B023
        for signal, each in parts.items():
            if each.value or signal == "wait.share":
                high = min(each.high / (total * below), 1.0) if below else 1.0
                yield Row(region, signal, each.value / total, each.low / (total * above), high, "derived")


def waiting_by_scope(traced: TracedRun, stack: Stack, query: Query) -> Iterator[tuple[Context, Waiting]]:
    resident = min(max(traced.variant.ctas_per_sm, 1), traced.shape.ctas_for_one_of(traced.run.sms or 0))
    for context, chosen in () if stack.is_cut_short else traced.by_scope(stack.columns, query):
        yield context, Waiting(stack, chosen, traced.timing, resident * traced.shape.warps_per_cta)


class WaitsJoin(TracedJoin):
    probes_every_region = True

    def answers(self, run: StoredRun, results: Sequence[LaunchResult], query: Query) -> Iterator[Answer]:
        if query.regions and (traced := self.traced.get(run.id)):
            stack = traced.slices.stack(results)
            answers = (
                Answer([WAITS], context, [row for region in query.regions for row in waiting.rows(region)])
                for context, waiting in waiting_by_scope(traced, stack, query)
            )
            yield from traced.checked(answers, stack, query, _TOTALS, ["wait.blame"])

    def findings(self, overview: Sequence[Measurement]) -> Iterator[Finding]:
        """The region where warps spend most time may only be waiting there for another's work."""
        if not (shares := [m for m in overview if m.signal == "time.share"]):
            return
        heaviest = max(shares, key=lambda m: m.value)
        for wait in (m for m in overview if m.region == heaviest.region and m.signal.startswith("wait.for.")):
            awaited = wait.signal.removeprefix("wait.for.")
            if wait.value > 0.5 and not any(heaviest.region.endswith(f"/{name}") for name in awaited.split("|")):
                message = (
                    f'{heaviest.kernel}: "{heaviest.region}" has the largest share, but {wait.value:.0%} of it waits '
                    f'for the work of "{awaited}". So its share says little of what a change there would gain.'
                )
                yield Finding("held_up", "note", message, heaviest.kernel, heaviest.region, wait.run)

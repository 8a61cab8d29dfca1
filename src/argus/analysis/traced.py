"""The rows of a run that wrote traces, group by group of a scope."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from argus.analysis import completion, occurrences
from argus.analysis.counts import Row
from argus.analysis.slices import Stack, StoredSlices, by_scope
from argus.analysis.timing import Evidence, Timing
from argus.analysis.waiting import Waiting
from argus.model.launches import Shape
from argus.model.runs import Build, Visit
from argus.model.scopes import OCCURRENCE, Context, Scope, needs_trace

Groups = Iterator[tuple[Context, Iterable[Row]]]
# What a sample of the CTAs can't give.
_TOTALS = ("time.cycles", "time.warps", "time.slowest_cta", "time.imbalance")


class TracedRun:
    def __init__(
        self, slices: StoredSlices, build: Build, shape: Shape, evidence: Evidence, slowdown: float | None
    ) -> None:
        self.slices, self.run, self.variant = slices, slices.run, slices.variant
        self._build, self._shape, self._evidence, self._slowdown = build, shape, evidence, slowdown

    @cached_property
    def timing(self) -> Timing:
        stack, columns = self.slices.stack(self.run.visits), self.variant.columns
        in_column = np.array([[site.region == name for site in stack.sites] for name in columns])
        cycles, slices = (in_column @ each for each in stack.by_site())
        totals = cycles.astype(np.int64)[None]
        return Timing(self.slices.listing, self.run, totals, self._evidence, self._slowdown, slices)

    def can_have(self, scope: Scope) -> bool:
        return self.slices.is_in_order or all(dimension.name != OCCURRENCE for dimension in scope)

    def _is_whole(self, stack: Stack, scope: Scope, grouped: bool) -> bool:
        return stack.holds_all(scope, self._shape.ctas, grouped)

    def time(self, visits: Sequence[Visit], scope: Scope, grouped: bool, regions: Sequence[str]) -> Groups:
        stack = self.slices.stack(visits)
        if stack.is_cut_short:
            return
        left_out = set(() if self._is_whole(stack, scope, grouped) else _TOTALS)
        if any(dimension.name == OCCURRENCE and (grouped or dimension.selects) for dimension in scope):
            left_out.add("time.share")  # the nth entries of two regions are no part of one whole
        for context, chosen in by_scope(stack.columns, self._build, scope, grouped):
            cycles, ctas = stack.by_warp(chosen, self.variant.columns)
            present = {name for name, total in zip(self.variant.columns, cycles.sum(axis=0), strict=True) if total}
            named = [region for region in regions if region in present or not (context and needs_trace(scope))]
            found = (row for region in named for row in self.timing.rows(region, cycles, ctas))
            yield context, [row for row in found if row.signal not in left_out]

    def trace(self, visits: Sequence[Visit], scope: Scope, grouped: bool, regions: Sequence[str]) -> Groups:
        if not self.slices.is_in_order:
            return
        timing, stack = self.timing, self.slices.stack(visits)
        apart_ns = max(visit.tracing.sms_apart_ns for visit in visits if visit.tracing)
        is_whole = self._is_whole(stack, scope, grouped)
        for region in regions:
            table = occurrences.occurrences(stack, region, scope)
            for context, chosen in by_scope(table, self._build, scope, grouped) if table else ():
                yield context, occurrences.rows(table, chosen, region, timing, apart_ns, is_whole)
        if not any(dimension.selects for dimension in scope):  # regions that no warp entered count nothing
            yield {}, ()

    def _waiting(self, visits: Sequence[Visit], scope: Scope, grouped: bool) -> Iterator[tuple[Context, Waiting]]:
        timing, stack = self.timing, self.slices.stack(visits)
        resident = min(max(self.variant.ctas_per_sm, 1), -(-self._shape.ctas // (self.run.sms or 1)))
        for context, chosen in () if stack.is_cut_short else by_scope(stack.columns, self._build, scope, grouped):
            yield context, Waiting(stack, chosen, timing, resident * self._shape.warps_per_cta)

    def waits(self, visits: Sequence[Visit], scope: Scope, grouped: bool, regions: Sequence[str]) -> Groups:
        is_whole = self._is_whole(self.slices.stack(visits), scope, grouped)
        for context, waiting in self._waiting(visits, scope, grouped):
            yield context, [row for region in regions for row in waiting.rows(region, is_whole)]

    def completion(self, visits: Sequence[Visit], scope: Scope, grouped: bool, waits: TracedRun | None) -> Groups:
        """`waits` joins on the same launches and warps. An SM is no key, and a wait isn't its work's occurrence."""
        stack, (region,), launches = self.slices.stack(visits), self.run.tasks, {visit.launch for visit in visits}
        unforced: dict[tuple[object, ...], Waiting] = {}
        by_place = any(d.name in ("sm", OCCURRENCE) and (grouped or d.selects) for d in scope)
        if waits and not by_place and not stack.is_cut_short:
            same = [visit for visit in waits.run.visits if visit.launch in launches]
            if len(same) == len(launches):
                by_warp = tuple(dimension for dimension in scope if dimension.name != OCCURRENCE)
                unforced = {tuple(context.items()): each for context, each in waits._waiting(same, by_warp, grouped)}
        is_whole, probe_cycles = self._is_whole(stack, scope, grouped), self.timing.probe_cycles
        for context, chosen in by_scope(stack.columns, self._build, scope, grouped):
            waiting = unforced.get(tuple(context.items()))
            yield context, completion.rows(stack, chosen, region, probe_cycles, waiting, is_whole)

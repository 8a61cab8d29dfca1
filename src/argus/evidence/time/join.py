"""The `time` signals, from runs that kept totals, or else from traces."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from argus.capture.manifest import result_file
from argus.evidence.counts import Values
from argus.evidence.grouping import groups
from argus.evidence.hardware.join import HardwareJoin
from argus.evidence.joining import Answer, Query, read_columns, wrong_table
from argus.evidence.time.probe_runs import ProbeJoin
from argus.evidence.time.timing import AGREEMENT, Timing
from argus.evidence.trace.join import TraceJoin
from argus.evidence.trace.slices import Stack, changes
from argus.evidence.trace.traced import TracedRun
from argus.model.errors import InputError
from argus.model.findings import Finding
from argus.model.regions import AMBIGUOUS
from argus.model.runs import LaunchResult, Measurement, StoredRun
from argus.model.scopes import needs_trace

_WARP_COORDINATES = ("sm", "cta", "warp")
_TOTALS = ("time.cycles", "time.warps", "time.slowest_cta", "time.imbalance")


def _cta_lives(sm: Values, cta: Values, cycles: Values) -> tuple[Values, Values]:
    """The SM and the longest warp's cycles of each CTA, from a value for each warp."""
    _, first, numbers = np.unique(cta, return_index=True, return_inverse=True)
    lives = np.zeros(len(first), np.int64)
    np.maximum.at(lives, numbers, cycles)
    return sm[first].astype(np.int64), lives


class TimeJoin(ProbeJoin):
    def read_launch(self, run: StoredRun, result: LaunchResult) -> dict[str, Values]:
        if not run.variant:
            raise InputError(f"run {run.id} has no windows.")
        if run.superseded:
            return {}
        table = read_columns(self.joined.capture, name := result_file(run.id, result.launch))
        totals = [int(table.get(f"cycles_{n}", np.zeros(1)).sum()) for n in range(len(run.variant.columns))]
        if not any(list(replay[: len(totals)]) == totals for replay in result.totals):
            raise wrong_table(name)
        return table

    def _cycles(self, run: StoredRun, results: Sequence[LaunchResult]) -> Values:
        """A row for each warp, and a column for each window."""
        assert run.variant
        names = [f"cycles_{column}" for column in range(len(run.variant.columns))]
        return np.concatenate([np.stack([self.tables[run.id, v.launch][n] for n in names], axis=1) for v in results])

    @property
    def traced(self) -> dict[str, TracedRun]:
        return self.joined.of(TraceJoin).traced

    @cached_property
    def timings(self) -> dict[str, Timing]:
        """The runs that give `time`: those with totals, then traces."""
        counts = self.joined.of(HardwareJoin).of_same_work
        totalled = {
            run.id: Timing(self.joined.listing, run, self._cycles(run, run.results), counts(run), slowdown)
            for run, slowdown in self.trusted()
        }
        return totalled | {name: each.timing for name, each in self.traced.items()}

    def timed_by(self, region: str, *, needs_trace: bool = False) -> StoredRun | None:
        """The first run that has the region's windows. A region without windows is bounded by the first run."""
        stored = self.joined.capture.manifest.runs
        runs = [stored[name] for name in self.timings if name in self.traced or not needs_trace]
        if runs and region not in self.timings[runs[0].id].windows:
            is_bounded = runs[0].id not in self.traced or region in runs[0].tasks
            return runs[0] if is_bounded and region != AMBIGUOUS else None
        return next((run for run in runs if region in run.tasks), None)

    def answers(self, run: StoredRun, results: Sequence[LaunchResult], query: Query) -> Iterable[Answer]:
        asked = query.regions if run.id in self.timings else ()
        if not (regions := [name for name in asked if self.timed_by(name, needs_trace=query.needs_trace) is run]):
            return ()
        if not (traced := self.traced.get(run.id)):
            return self._from_totals(run, results, query, regions)
        stack = traced.slices.stack(results)
        return traced.checked(_from_trace(traced, stack, query, regions), stack, query, _TOTALS, ["time.share"])

    def _from_totals(
        self, run: StoredRun, results: Sequence[LaunchResult], query: Query, regions: Sequence[str]
    ) -> Iterator[Answer]:
        tables, timing = [self.tables[run.id, result.launch] for result in results], self.timings[run.id]
        coordinates = {name: np.concatenate([table[name] for table in tables]) for name in _WARP_COORDINATES}
        # These numbers tell CTAs apart across launches.
        ctas = np.concatenate([table["cta"] * len(tables) + number for number, table in enumerate(tables)])
        cycles = self._cycles(run, results)
        for context, warps in groups(coordinates, self.joined.build.role_of, query.scope, grouped=query.grouped):
            chosen = cycles[warps], ctas[warps]
            yield Answer(["time"], context, [row for region in regions for row in timing.rows(region, *chosen)])

    def cta_lives(self) -> Iterator[tuple[Values, Values]]:
        """For each launch, from totals or else a whole trace: the SM of each CTA, and its longest warp's cycles."""
        if run := next((run for run, _ in self.trusted()), None):
            for result in run.results:
                table = self.tables[run.id, result.launch]
                yield _cta_lives(table["sm"], table["cta"], self._cycles(run, [result]).sum(axis=1))
        elif traced := next(iter(self.traced.values()), None):
            for stack in filter(traced.is_whole, (traced.slices.stack([result]) for result in traced.run.results)):
                columns, firsts = stack.columns, np.flatnonzero(changes(stack.warp_numbers))
                yield _cta_lives(
                    columns["sm"][firsts], columns["cta"][firsts], np.add.reduceat(columns["cycles"], firsts)
                )

    def findings(self, overview: Sequence[Measurement]) -> Iterator[Finding]:
        finding, timings = self.joined.finding, self.timings
        for name, timing in timings.items():
            if timing.sampled_shares is not None and timing.disagreement.max() > AGREEMENT:
                worst = int(timing.disagreement.argmax())
                message = (
                    f'probes give the windows of "{timing.columns[worst]}" {timing.shares[worst]:.1%} of the time, '
                    f"and PC samples {timing.sampled_shares[worst]:.1%}. The bounds hold both. "
                    "Samples over-count what runs while an SM holds few warps, as in the last wave."
                )
                yield finding("shares_disagree", "warning", message, name)
        for name, timing in timings.items():
            for region, cycles in timing.too_short.items():
                if region in self.joined.runs[name].tasks:
                    message = (
                        f'"{region}" is too short to measure: {cycles:.0f} cycles an entry, of which a probe may be '
                        "half or more. Its PC samples are the better guide."
                    )
                    yield finding("too_short", "note", message, name)
        issuers = sorted({row.owner.region for row in self.joined.listing if row.instruction.is_warpgroup_tensor})
        if timings and issuers:
            message = (
                f"{', '.join(issuers)}: `wgmma` runs on after it is issued, while warps are in other regions and "
                "slowed by it. Shares say where warps are, not how busy the tensor cores are. `waits` says whose work "
                "holds them."
            )
            yield finding("asynchronous", "note", message)
        if timings and all(timing.sampled_shares is None for timing in timings.values()):
            message = "the time bounds of interleaved regions are as wide as they can be."
            yield finding("wide_bounds", "note", f"without PC samples of the same work, {message}")


def _from_trace(traced: TracedRun, stack: Stack, query: Query, regions: Sequence[str]) -> Iterator[Answer]:
    columns = traced.variant.columns
    for context, chosen in () if stack.is_cut_short else traced.by_scope(stack.columns, query):
        cycles, ctas = stack.by_warp(chosen, columns)
        present = {name for name, total in zip(columns, cycles.sum(axis=0), strict=True) if total}
        named = [region for region in regions if region in present or not (context and needs_trace(query.scope))]
        records = None if stack.records is None else stack.by_warp(chosen, columns, stack.records)[0]
        yield Answer(
            ["time"], context, [row for name in named for row in traced.timing.rows(name, cycles, ctas, records)]
        )

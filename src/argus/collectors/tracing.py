"""What the collectors of traces share: counting, sizing the buffer, running the variant and storing its slices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from argus.capture import ledger
from argus.collectors.base import Collector, Unavailable, Work, ask, visit_of
from argus.collectors.reference import OWN_LAUNCH_CACHE, REPLAY_CACHE
from argus.model.conflicts import Task
from argus.model.runs import Variant
from argus.model.scopes import Scope, ctas_in
from argus.probes import windows
from argus.probes.recipes import Count, Recipe
from argus.probes.splice import EMPTY_WINDOWS
from argus.probes.trace import decode
from argus.probes.trace.layout import RECORD_BYTES, Layout
from argus.probes.trace.variant import Traced
from argus.target import protocol as p

# What a warp gets where no counting run is possible: its part of the buffer, within these limits.
_GUESSED_RECORDS = 256, 1 << 20


@dataclass
class Series:
    """One run, launch after launch. Without `in_order` it keeps only each warp's sum for each site."""

    tasks: tuple[Task, ...]
    recipe: Recipe
    ctas: range
    limit_bytes: int
    in_order: bool
    count: Count | None = None
    run: str | None = None
    built: tuple[Layout, int, Traced] | None = None


def selected_ctas(work: Work, scopes: Sequence[Scope]) -> range:
    """The shortest range that holds what each scope selects."""
    ranges = [ctas for scope in scopes if (ctas := ctas_in(scope, work.shape.ctas))]
    if not ranges:
        raise Unavailable(f"the scope selects none of its {work.shape.ctas:,} CTAs")
    return range(min(ctas.start for ctas in ranges), max(ctas.stop for ctas in ranges))


class TraceCollector(Collector):
    def trace(self, work: Work, series: Series, reached: p.Reached, site: p.Site) -> None:
        """Raises `Declined` if the recipe's variant can't be made."""
        unchecked = work.no_replay or ""
        try:
            if not unchecked:
                series.count = series.count or _counted(work, series, site)
                replayed, slices = _run(work, series, site, replay=True)
                if _outgrown(series, replayed, slices):
                    replayed, slices = _run(work, series, site, replay=True)
        except Unavailable as error:
            unchecked = str(error)
        if unchecked:
            series.count = series.count or _guessed(work, series)
            replayed, slices = _run(work, series, site, replay=False)
            _outgrown(series, replayed, slices)
        self.store(work, series, reached, replayed, slices, unchecked)

    def turn(self, all_series: Sequence[Series]) -> list[Series]:
        """A launch that can't be replayed serves only the first, so those with the fewest launches come first."""
        runs = self.capture.manifest.runs
        return sorted(all_series, key=lambda series: len(runs[series.run].visits) if series.run else 0)

    def store(
        self,
        work: Work,
        series: Series,
        reached: p.Reached,
        replayed: p.Replayed,
        slices: decode.Slices,
        unchecked: str,
    ) -> None:
        assert series.built and series.count
        traced, (outcome,) = series.built[2], replayed.variants
        columns = tuple(dict.fromkeys(site.region for site in traced.sites if site.part != "tag"))
        if series.run is None:
            variant = Variant(
                traced.probes,
                columns,
                traced.registers,
                outcome.ctas_per_sm,
                replayed.clean.ctas_per_sm,
                traced.added_instructions,
                traced.kept_instructions,
                series.count.probe_cycles,
                traced.sites,
                traced.caveats,
            )
            cache = OWN_LAUNCH_CACHE if unchecked else REPLAY_CACHE
            series.run = self.add_run(work, series.tasks, reached, {}, cache=cache, variant=variant)
            if series.recipe.windows:
                ledger.add_windows(self.capture, series.run, windows.running(work.kernel, series.recipe.windows))
        by_site = np.zeros(len(traced.sites), np.int64)
        np.add.at(by_site, slices.columns["site"], slices.columns["cycles"])
        totals = tuple(int(by_site[[site.region == name for site in traced.sites]].sum()) for name in columns)
        visit = replace(
            visit_of(reached, replayed, outcome), totals=(totals,), unchecked=unchecked, tracing=slices.tracing
        )
        table = pa.table(slices.columns if series.in_order else decode.summed(slices.columns))
        ledger.add_visit(self.capture, series.run, visit, table)


def _counted(work: Work, series: Series, site: p.Site) -> Count:
    recipe = series.recipe
    layout = recipe.counting(work.shape, series.ctas, series.limit_bytes)
    address = ask(site, p.Reserve(layout.buffer_bytes), p.Reserved).address
    image = recipe.build(layout, address, EMPTY_WINDOWS).image
    return recipe.counted(ask(site, p.Try(p.Probed(image, layout.buffer_bytes)), p.Tried).records, layout)


def _guessed(work: Work, series: Series) -> Count:
    fewest, most = _GUESSED_RECORDS
    share = series.limit_bytes // 2 // RECORD_BYTES // (len(series.ctas) * work.shape.warps_per_cta)
    return Count(min(max(share, fewest), most))


def _run(work: Work, series: Series, site: p.Site, *, replay: bool) -> tuple[p.Replayed, decode.Slices]:
    assert series.count
    layout = series.recipe.sized(work.shape, series.ctas, series.count, series.limit_bytes)
    address = ask(site, p.Reserve(layout.buffer_bytes), p.Reserved).address
    if not series.built or series.built[:2] != (layout, address):
        series.built = layout, address, series.recipe.build(layout, address, 0)
    probed = p.Probed(series.built[2].image, layout.buffer_bytes)
    replayed = ask(site, p.Replay((probed,)) if replay else p.RunProbed(probed), p.Replayed)
    return replayed, decode.decode(replayed.variants[0].records, layout, series.built[2].sites)


def _outgrown(series: Series, replayed: p.Replayed, slices: decode.Slices) -> bool:
    """Whether the launch needs more room than was counted. Its headers say how much, and the series takes that on."""
    assert series.built and series.count
    if not slices.tracing.dropped and not slices.tracing.lost_warps:
        return False
    before, seen = series.count, decode.extent(replayed.variants[0].records, series.built[0])
    lifetime_cycles = None if before.lifetime_cycles is None else max(before.lifetime_cycles, seen[1])
    series.count = Count(max(before.records, seen[0]), lifetime_cycles, before.probe_cycles)
    return series.recipe.sized(series.built[0].shape, series.ctas, series.count, series.limit_bytes) != series.built[0]

"""The `trace` signals: the occurrences of regions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from argus.analysis.counts import Row
from argus.analysis.slices import Column, Columns, Stack
from argus.analysis.timing import Timing
from argus.model.scopes import OCCURRENCE, TAG
from argus.model.traces import NO_OCCURRENCE, Entry

PERCENTILES = {"p5": 5, "median": 50, "p95": 95}


def occurrences(stack: Stack, regions: Sequence[str]) -> Columns:
    """A row for each, region after region. It has the tags of its last slice.

    `region` is an index. It is surely one entry if `sure`, and at `most` so many.
    """
    columns, parts = stack.columns, []
    copies = np.array([site.copies for site in stack.sites], np.int32)
    for number, region in enumerate(regions):
        rows = np.flatnonzero(np.array([site.region == region for site in stack.sites])[columns["site"]])
        rows = rows[columns[OCCURRENCE][rows] != NO_OCCURRENCE]
        entry = columns["entry"][rows]
        if not len(starts := np.flatnonzero(entry >= Entry.LIKELY)):
            continue
        firsts, lasts = rows[starts], rows[np.append(starts[1:], len(rows)) - 1]
        most = np.where(entry > Entry.NO, copies[columns["site"][rows]], 0)
        parts.append(
            {
                "region": np.full(len(starts), number, np.uint16),
                **{name: columns[name][firsts] for name in ("sm", "cta", "warp", OCCURRENCE, "start_ns")},
                **{name: column[lasts] for name, column in columns.items() if name.startswith((TAG, "end_ns"))},
                "cycles": np.add.reduceat(columns["cycles"][rows], starts),
                "sure": entry[starts] == Entry.SURE,
                "most": np.add.reduceat(most, starts, dtype=np.int32),
            }
        )
    return {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])} if parts else {}


def rows(
    table: Columns, chosen: Column, regions: Sequence[str], timing: Timing, apart_ns: float, is_whole: bool
) -> Iterator[Row]:
    """Totals and extremes are given only if the group `is_whole`."""
    edges = np.searchsorted(table["region"][chosen], np.arange(len(regions) + 1))
    for region, first, stop in zip(regions, edges, edges[1:], strict=False):
        if first == stop:
            continue
        mine = chosen[first:stop]
        cycles, (below, above) = table["cycles"][mine], timing.factors(region)
        lengths = {"mean": float(cycles.mean())}
        if len(mine) > 1:
            lengths |= dict(zip(PERCENTILES, np.percentile(cycles, list(PERCENTILES.values())).tolist(), strict=True))
        if is_whole:
            low, high = int(table["sure"][mine].sum()), int(table["most"][mine].sum())
            yield Row(region, "trace.entries", len(mine), low, high, "exact" if low == high else "shared")
            lengths["max"] = float(cycles.max())
        for name, value in lengths.items():
            yield Row(region, f"trace.{name}", value, value * below, value * above, "derived")
        if is_whole:
            for name, at_ns in (("start", table["start_ns"][mine].min()), ("end", table["end_ns"][mine].max())):
                margin_ns = apart_ns + timing.margin * float(at_ns)
                yield Row(region, f"trace.{name}", at_ns, max(at_ns - margin_ns, 0), at_ns + margin_ns, "sampled")

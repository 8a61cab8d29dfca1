"""Slices in lanes on one time axis, as `assets/lanes.js` draws them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from argus.reports.html import packing
from argus.reports.html.packing import Ints, Json


def levels(start: Ints, end: Ints) -> Ints:
    """For each span, the first level that is free when it starts. One that encloses another lies above it."""
    found = np.zeros(len(start), np.int64)
    order = np.lexsort((-end, start))
    if (start[order][1:] >= end[order][:-1]).all():
        return found
    free_at: list[int] = []
    for row, first, last in zip(order.tolist(), start[order].tolist(), end[order].tolist(), strict=True):
        level = next((level for level, time in enumerate(free_at) if time <= first), len(free_at))
        free_at[level : level + 1] = [last]
        found[row] = level
    return found


def fair_shares(sizes: Sequence[int], budget: int) -> list[int]:
    """The small get all that they need, and the rest share what remains equally."""
    shares = [0] * len(sizes)
    for done, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[index] = min(sizes[index], budget // (len(sizes) - done))
        budget -= shares[index]
    return shares


class Lanes:
    """The slices of a lane don't overlap. Every lane has the same further columns."""

    def __init__(self) -> None:
        self._lanes: list[Json] = []
        self._parts: list[dict[str, Ints]] = []
        self._names: dict[str, int] = {}

    def numbers(self, names: Sequence[str]) -> Ints:
        return np.array([self._names.setdefault(name, len(self._names)) for name in names], np.int64)

    def add(self, lane: Json, start: Ints, end: Ints, **others: Ints) -> None:
        order = np.lexsort((end, start))
        self._lanes.append({**lane, "count": len(order)})
        self._parts.append({name: column[order] for name, column in {"start": start, "end": end, **others}.items()})

    def packed(self, name: str) -> tuple[Json, str]:
        """Its description, and the block with its columns. A start is stored as the gap after the slice before."""
        named = {key: np.concatenate([part[key] for part in self._parts]) for key in self._parts[0]}
        start, end = named.pop("start"), named.pop("end")
        widths, data = packing.columns({"gap": start - np.append(0, end[:-1]), "length": end - start, **named})
        described = {"block": name, "widths": widths, "count": len(start), "lanes": self._lanes}
        extent = {"first": int(start.min()), "last": int(end.max())}
        return {**described, **extent, "names": list(self._names)}, packing.block(name, data)

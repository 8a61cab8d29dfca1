"""Reads a trace buffer into slices: the stretches of a warp's life between one record and the next."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from argus.model.regions import is_within
from argus.model.traces import NO_OCCURRENCE, NO_TAG, Entry, Site, Tracing
from argus.probes.trace.axis import Axis
from argus.probes.trace.layout import HEADER, RECORD_BYTES, SITE_BITS, Layout

_Column = NDArray[Any]
_HEADER_RECORDS = HEADER.itemsize // RECORD_BYTES
_CLOCK_MASK = (1 << 64 - SITE_BITS) - 1


@dataclass(frozen=True)
class Slices:
    """`columns` have a row for each slice, warp after warp and in order of time."""

    columns: dict[str, _Column]
    tracing: Tracing


def headers(buffer: bytes, layout: Layout) -> _Column:
    return np.ndarray((layout.slots * layout.shape.warps_per_cta,), HEADER, buffer, strides=(layout.block_bytes,))


def finished(buffer: bytes, layout: Layout) -> _Column:
    return np.asarray(headers(buffer, layout)["sm"] > 0)


def empty_window_cycles(buffer: bytes, layout: Layout, windows: int) -> float | None:
    """The median length of the windows with nothing in them that a calibrating variant starts with."""
    clocks = _blocks(buffer, layout)[:, [_HEADER_RECORDS, _HEADER_RECORDS + windows]].astype(np.uint32)
    lengths = (clocks[:, 1] - clocks[:, 0])[finished(buffer, layout)]
    return float(np.median(lengths)) / windows if len(lengths) else None


def _blocks(buffer: bytes, layout: Layout) -> _Column:
    records = np.frombuffer(buffer, "<u8", layout.traced_bytes // RECORD_BYTES)
    return records.reshape(-1, layout.block_bytes // RECORD_BYTES)


def decode(buffer: bytes, layout: Layout, sites: Sequence[Site]) -> Slices:
    """A warp that never finished, or whose records are out of order, is left out and counted as lost."""
    all_headers = headers(buffer, layout)
    usable = finished(buffer, layout) & (all_headers["kept"] <= layout.capacity)
    while usable.any():
        columns, axis, faulty = _slices(buffer, layout, sites, usable)
        if not len(faulty):
            break
        usable[faulty] = False
    else:
        names = ("cta", "warp", "sm", "site", "cycles", "start_ns", "end_ns", "occurrence", "entry")
        columns, axis = {name: np.zeros(0, np.int64) for name in names}, None
    made, kept = (int(all_headers[name][usable].sum(dtype=np.int64)) for name in ("made", "kept"))
    tracing = Tracing(
        layout.shape.ctas,
        layout.slots,
        kept,
        made - kept,
        int((~usable).sum()),
        layout.buffer_bytes,
        axis.cycles_per_ns * 1000 if axis else 0.0,
        axis.apart_ns if axis else 0.0,
        axis.origin_ns if axis else 0,
    )
    return Slices(columns, tracing)


def _slices(
    buffer: bytes, layout: Layout, sites: Sequence[Site], usable: _Column
) -> tuple[dict[str, _Column], Axis | None, _Column]:
    numbers = np.flatnonzero(usable)
    header = {name: headers(buffer, layout)[name][numbers].astype(np.int64) for name in HEADER.names or ()}
    # The last word of the header stands in for the entry's record.
    lengths = np.zeros(len(usable), np.int64)
    lengths[numbers] = counts = header["kept"] + 1
    rows = _blocks(buffer, layout)[:, _HEADER_RECORDS - 1 :][:, : counts.max()]
    words = rows[np.arange(rows.shape[1]) < lengths[:, None]].view("<u4").reshape(-1, 2)
    firsts = np.cumsum(counts) - counts
    site = words[:, 1].astype(np.uint16)
    site[firsts] = 0
    if (unknown := np.flatnonzero(site >= len(sites))).size:
        return {}, None, numbers[np.searchsorted(firsts, unknown, side="right") - 1]
    tags, is_slice = _tags(sites, site, words[:, 0], firsts)
    if is_slice is not None:
        counts = np.add.reduceat(is_slice, firsts, dtype=np.int64)
        site, words, firsts = site[is_slice], words[is_slice], np.cumsum(counts) - counts

    since = (words[:, 1] >> SITE_BITS).astype(np.int64) << 32 | words[:, 0]
    del words
    since -= np.repeat(header["start_clock"], counts)
    since &= _CLOCK_MASK
    since[firsts] = 0
    lasts = firsts + counts - 1
    cycles = np.diff(since, append=0)
    cycles[lasts] = header["end_clock"] - header["start_clock"] - since[lasts]
    if (backwards := np.flatnonzero(cycles < 0)).size:
        return {}, None, numbers[np.searchsorted(firsts, backwards, side="right") - 1]

    sm = header["sm"] - 1
    axis = Axis(sm, header["start_clock"], header["start_ns"], header["end_clock"], header["end_ns"])
    since += np.repeat(axis.place(sm, header["start_clock"]), counts)
    start_ns = axis.ns(since)
    del since
    end_ns = np.roll(start_ns, -1)
    end_ns[lasts] = axis.ns(axis.place(sm, header["end_clock"]))
    slot, warp = np.divmod(numbers, layout.shape.warps_per_cta)
    occurrence, entry = _occurrences(sites, site, firsts)
    columns: dict[str, _Column] = {
        "cta": np.repeat(layout.ctas()[slot].astype(np.uint32), counts),
        "warp": np.repeat(warp.astype(np.uint8), counts),
        "sm": np.repeat(sm.astype(np.uint16), counts),
        "site": site,
        "cycles": cycles,
        "start_ns": start_ns,
        "end_ns": end_ns,
        "occurrence": occurrence,
        "entry": entry,
        **tags,
    }
    if (cut_short := lasts[header["made"] > header["kept"]]).size:  # their end was dropped
        columns = {name: np.delete(column, cut_short) for name, column in columns.items()}
    return columns, axis, numbers[:0]


def _tags(
    sites: Sequence[Site], site: _Column, values: _Column, firsts: _Column
) -> tuple[dict[str, _Column], _Column | None]:
    """A tag labels the slice in which it is set, and the warp's later ones. Also says which records open slices."""
    names = sorted({each.tag for each in sites if each.part == "tag"})
    if not names:
        return {}, None
    is_slice = np.array([each.part != "tag" for each in sites])[site]
    slice_of = np.cumsum(is_slice) - 1
    tags = {}
    for name in names:
        setters = np.flatnonzero(np.array([each.tag == name for each in sites])[site])
        set_to = np.full(slice_of[-1] + 1, NO_TAG)
        set_to[slice_of[setters]] = values[setters].astype(np.int32)
        source = np.zeros(len(set_to), np.int64)
        for changes in (slice_of[firsts], slice_of[setters]):
            source[changes] = changes
        tags[f"tag.{name}"] = set_to[np.maximum.accumulate(source)]
    return tags, is_slice


def _occurrences(sites: Sequence[Site], site: _Column, firsts: _Column) -> tuple[_Column, _Column]:
    """Each slice's occurrence of its region, and what its start is to the count of entries."""
    occurrence, entry = np.full(len(site), NO_OCCURRENCE, np.int32), np.zeros(len(site), np.uint8)
    for region in {each.region for each in sites if each.part != "tag"}:
        is_inside = np.array([is_within(each.region, region) for each in sites])
        is_moved = np.array([region in each.moved for each in sites])
        is_own = np.array([each.region == region for each in sites])
        signs = [Entry.SURE * (region in each.renews) or Entry.LIKELY * (region in each.repeats) for each in sites]
        if (is_moved & is_own).any():
            entry[(is_moved & is_own)[site]] = Entry.POSSIBLE
        rows = np.flatnonzero((is_inside & ~is_moved)[site])
        if not len(rows):
            continue
        # The strongest sign since the region's slice before. A warp's start is stronger than any.
        passed = np.array(signs, np.uint8)[site[: rows[-1] + 1]]
        passed[firsts[firsts <= rows[-1]]] = Entry.SURE + 1
        sign = np.maximum.reduceat(passed, np.concatenate([[0], rows[:-1] + 1]))
        starts = sign >= Entry.LIKELY
        serial = np.cumsum(starts, dtype=np.int32) - 1
        number = serial - np.maximum.accumulate(np.where(sign > Entry.SURE, serial, 0))
        own = is_own[site[rows]]
        again = np.diff(rows, prepend=rows[0] - 1) > 1
        rows, serial = rows[own], serial[own]
        occurrence[rows] = number[own]
        opens = np.diff(serial, prepend=-1) > 0
        entry[rows] = np.where(opens, np.minimum(sign[starts], Entry.SURE)[serial], again[own] * Entry.POSSIBLE)
    return occurrence, entry

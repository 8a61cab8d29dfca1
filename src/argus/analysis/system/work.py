"""What the GPU ran: kernels, copies and memsets, and how they overlapped."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from argus.analysis.system.facts import Column
from argus.analysis.system.intervals import Flags, Spans, shares
from argus.analysis.system.records import COPY, GRAPH, MEMSET, Records


def totals(records: Records, held_up: Spans) -> Iterator[Column]:
    """A collective spins while its peer is `held_up` by Argus, so that part of it may be no work of the program's."""
    work = records.activities
    duration_ns = work.end - work.start
    doubt_ns = held_up.within(work.start, work.end) * records.is_collective
    for count, time, chosen in (
        ("gpu.kernels", "gpu.kernel_time", records.is_kernel),
        ("comm.collectives", "comm.time", records.is_collective),
    ):
        yield Column(count, chosen)
        yield Column(time, duration_ns * chosen, (duration_ns - doubt_ns) * chosen)
    for name in np.unique(work.name[work.kind == COPY]).tolist():
        chosen, direction = (work.kind == COPY) & (work.name == name), records.names[name] or "unknown"
        yield Column(f"gpu.copies.{direction}", chosen)
        yield Column(f"gpu.copy_time.{direction}", duration_ns * chosen)
        yield Column(f"gpu.copy_bytes.{direction}", work.size_bytes * chosen)
    chosen = work.kind == MEMSET
    yield Column("gpu.memsets", chosen)
    yield Column("gpu.memset_time", duration_ns * chosen)
    yield Column("gpu.memset_bytes", work.size_bytes * chosen)
    yield Column("gpu.graphs", work.kind == GRAPH)
    yield Column("gpu.graph_time", duration_ns * (work.kind == GRAPH))


def concurrency(records: Records, calm: Flags) -> Iterator[Column]:
    """Overlap is given for the `calm` activities only."""
    work = records.activities
    busy, exposed, hidden = np.zeros((3, 3, len(work.start)))
    for rows in records.devices:
        start, end = work.start[rows], work.end[rows]
        busy[:, rows] = *shares(start, end), end - start
        if (talking := records.is_collective[rows]).any():
            computing = (records.is_kernel[rows] & ~talking) | (work.kind[rows] == GRAPH)
            compute = Spans(start[computing], end[computing])
            rows, start, end = rows[talking], start[talking], end[talking]
            hidden[:, rows] = *shares(start, end, compute), compute.within(start, end)
            exposed[:, rows] = np.array([*shares(start, end), end - start]) - hidden[:, rows]
    yield Column("gpu.busy_time", busy[0], busy[1], busy[2])
    yield Column("gpu.overlap_time", (busy[2] - busy[1]) * calm)
    for signal, (value, low, high) in (("comm.exposed_time", exposed), ("comm.hidden_time", hidden)):
        yield Column(signal, value * calm, low * calm, high * calm)

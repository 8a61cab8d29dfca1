"""Groups steps by the kernels that take their time, as a server's prefill and decode steps differ."""

from __future__ import annotations

import numpy as np

from argus.evidence.timeline.intervals import Ints
from argus.evidence.timeline.records import Records

# Two steps are of one kind if this much of their kernel time goes to the same kernels.
_ALIKE = 0.6
_MOST_KINDS = 6
# Only the heaviest kernels tell kinds apart, so that the table of steps by kernels stays small.
_MOST_KERNELS = 64


def kinds_of(records: Records, starts: Ints, ends: Ints) -> list[tuple[Ints, str]]:
    """The steps of each kind and its heaviest kernel, from the kind with the most time. The last takes what is left."""
    work = records.activities
    rows = np.flatnonzero(records.is_kernel)
    step = np.minimum(np.searchsorted(ends, work.end[rows]), len(ends) - 1)
    is_inside = (work.end[rows] > starts[step]) & (work.end[rows] <= ends[step])
    rows, step = rows[is_inside], step[is_inside]
    if not len(rows):
        return [(np.arange(len(starts)), "")]
    time_ns = work.end[rows] - work.start[rows]
    heaviest = np.argsort(-np.bincount(work.name[rows], time_ns), kind="stable")[:_MOST_KERNELS]
    columns = np.full(len(records.names), width := len(heaviest))
    columns[heaviest] = np.arange(width)
    cells = step * (width + 1) + columns[work.name[rows]]
    table = np.bincount(cells, time_ns, len(starts) * (width + 1)).reshape(len(starts), -1)
    shares = table / np.maximum(table.sum(axis=1, keepdims=True), 1)
    left, kinds = np.argsort(ends - starts, kind="stable"), list[Ints]()
    while len(left):
        is_alike = np.minimum(shares[left], shares[left[len(left) // 2]]).sum(axis=1) >= _ALIKE
        is_alike |= len(kinds) == _MOST_KINDS - 1
        is_alike[len(left) // 2] = True
        kinds.append(np.sort(left[is_alike]))
        left = left[~is_alike]
    kinds.sort(key=lambda each: -int((ends - starts)[each].sum()))
    return [(each, records.names[heaviest[table[each, :width].sum(axis=0).argmax()]]) for each in kinds]

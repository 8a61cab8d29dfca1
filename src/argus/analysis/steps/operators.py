"""A steady step's kernels and gaps, by the site that launched them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from argus.analysis.steps.steady import Stretches
from argus.evidence import registry
from argus.evidence.joining import Found
from argus.evidence.requests import named_groups
from argus.evidence.timeline import OPERATORS
from argus.evidence.timeline.intervals import rows_by
from argus.model.request import Observation
from argus.model.runs import Measurement
from argus.model.scopes import Context
from argus.model.sites import Site

KERNELS, KERNEL_TIME, IDLE_TIME = "operator.kernels", "operator.kernel_time", "operator.idle_time"


@dataclass(frozen=True)
class Operated:
    """In the mean step. The GPU waits `idle_ns` for this work, and `sure_idle_ns` even without recording."""

    site: Site
    kernel: str | None
    launches: float
    time_ns: float
    idle_ns: float
    sure_idle_ns: float

    @property
    def path(self) -> str:
        return "/".join(filter(None, (self.site.path, self.kernel)))


def operated(steps: Stretches) -> list[Operated]:
    """Empty unless the timeline has sites. Without a loop it is of all the work, warm-up and pauses included."""
    records, work = steps.process.records, steps.process.records.activities
    if len(records.sites) == 1:
        return []
    count = len(steps.starts) if steps.loop else 1
    amounts = np.zeros((4, len(work.start)))
    amounts[0] = records.is_kernel * (steps.spans.within(work.end - 1, work.end) > 0 if steps.loop else 1)
    amounts[1] = records.is_kernel * (steps.spans.within(work.start, work.end) if steps.loop else work.end - work.start)
    for part in steps.process.idle() if len(records.devices) == 1 else ():
        time_ns = steps.spans.within(part.start, part.end)
        np.add.at(amounts[2], part.next, time_ns)
        np.add.at(amounts[3], part.next, time_ns * part.sure)
    totals = defaultdict[tuple[Site, str | None], np.ndarray](lambda: np.zeros(4))
    chosen = np.flatnonzero(amounts.any(axis=0))
    for rows in (chosen[each] for each in rows_by(work.site[chosen], records.kernel[chosen])):
        kernel = records.names[work.name[rows[0]]] if records.is_kernel[rows[0]] else None
        totals[records.sites[work.site[rows[0]]].merged, kernel] += amounts[:, rows].sum(axis=1) / count
    return [Operated(*key, *each.tolist()) for key, each in totals.items()]


def measurements(run: str, rank: int, each: Operated) -> Iterator[Measurement]:
    named = {"operands": each.site.operands, "line": each.site.line, "library_line": each.site.library_line}
    context: Context = {"rank": rank, **{name: text for name, text in named.items() if text}}
    amounts = (KERNELS, each.launches, each.launches), (KERNEL_TIME, each.time_ns, each.time_ns)
    for signal, value, low in (*amounts, (IDLE_TIME, each.idle_ns, each.sure_idle_ns)):
        if value:
            bounded = value, registry.unit_of(signal), low, value
            yield Measurement(
                each.path, each.kernel, signal, *bounded, "exact" if low == value else "shared", context, run
            )


def found(stretches: Sequence[Stretches], observations: Sequence[Observation]) -> Found:
    """A region's glob selects by phase, module and operator."""
    result, asked = Found(), [each for each in observations if OPERATORS in named_groups(each)]
    for steps in stretches if asked else ():
        timeline = steps.process.records.timeline
        wanting = [each for each in asked if all(d.holds(timeline.rank) for d in each.scope if d.name == "rank")]
        for row in operated(steps) if wanting else ():
            result.answered.add(OPERATORS)
            own = [
                o for o in wanting if o.wants_region(row.path) and (not o.kernels or o.wants_kernel(row.kernel or ""))
            ]
            for m in measurements(timeline.id, timeline.rank, row) if own else ():
                result.signals.add(m.signal)
                if any(registry.selects(name, m.signal) for each in own for name in each.signals):
                    result.measurements.append(m)
    return result

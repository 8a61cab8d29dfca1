"""Estimates what a change to a step would gain, from how its host and its GPU wait for each other.

The host makes the calls of one steady step in order, and the GPU does their work in order. Less work for the one that
isn't behind gains nothing.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from argus.analysis.steps.steady import Stretches
from argus.evidence.timeline.intervals import Flags, Spans
from argus.evidence.timeline.records import COPY
from argus.model.changes import IDLE_TIME
from argus.model.sites import Site

Times = NDArray[np.float64]
# From a call's end to its work's start on an idle GPU, and from the GPU's end to a waiting host's going on.
_LATENCY_NS = 3000
# A launch that takes longer is waiting for room in the queue, or is a graph's, which recording slows.
_LONGEST_CALL_NS = 30_000


@dataclass(frozen=True)
class Pacing:
    """For each of a step's calls: the host's own time up to its end, its work's time, and whether the host waits.

    `kernels` are the names of the kernels that the calls launch, or are empty. `loading_ns` is the part of `host_ns`
    that a data loader took.
    """

    step_ns: float
    idle_ns: float
    sites: list[Site]
    kernels: list[str]
    host_ns: Times
    gpu_ns: Times
    waits: Flags
    loading_ns: Times

    @staticmethod
    def _period_ns(host_ns: Times, gpu_ns: Times, waits: Flags) -> float:
        """Without a wait, the slower of the two sets the pace. Otherwise every step starts from an idle GPU."""
        if not waits.any():
            return float(max(host_ns.sum(), gpu_ns.sum()))
        order = np.roll(np.arange(len(waits)), -int(np.flatnonzero(waits)[-1]) - 1)
        host = gpu = 0.0
        for own_ns, work_ns, is_waited in zip(
            *(each[order].tolist() for each in (host_ns, gpu_ns, waits)), strict=True
        ):
            host += own_ns
            gpu = max(gpu, host + _LATENCY_NS) + work_ns if work_ns else gpu
            host = max(host, gpu + _LATENCY_NS) if is_waited else host
        return host

    @cached_property
    def _as_it_is_ns(self) -> float:
        return self._period_ns(self.host_ns, self.gpu_ns, self.waits)

    def saving_ns(self, host_ns: Times | None = None, gpu_ns: Times | None = None, waits: Flags | None = None) -> float:
        """With these in place of its own. What the model misses of the measured step isn't saved."""
        changed_ns = self._period_ns(
            self.host_ns if host_ns is None else host_ns,
            self.gpu_ns if gpu_ns is None else gpu_ns,
            self.waits if waits is None else waits,
        )
        less_work_ns = 0.0 if gpu_ns is None else float((self.gpu_ns - gpu_ns).sum())
        saving_ns = max(self._as_it_is_ns - changed_ns, 0) * min(self.step_ns / self._as_it_is_ns, 1)
        return min(saving_ns, self.idle_ns + less_work_ns)

    @property
    def fits(self) -> bool:
        """Whether the model gives the measured step, as it doesn't where streams or threads run side by side."""
        return abs(self._as_it_is_ns / self.step_ns - 1) <= 0.2


def pacing_of(steps: Stretches) -> Pacing | None:
    """Of the steady step of median length. None without a loop, or if its work isn't tied to its calls."""
    records, work, calls = steps.process.records, steps.process.records.activities, steps.process.records.calls
    middle = np.argsort(steps.ends - steps.starts)[(len(steps.starts) - 1) // 2]
    start, end = int(steps.starts[middle]), int(steps.ends[middle])
    inside = np.flatnonzero((work.end > start) & (work.end <= end))
    if not steps.loop or not len(inside) or (records.call[inside] < 0).any():
        return None
    first, last = int(records.call[inside].min()), int(records.call[inside].max())
    earlier = records.call[work.end <= start]
    first = min(first, int(earlier.max()) + 1) if len(earlier) else first
    if not first:
        return None
    rows, places = np.arange(first, last + 1), records.call[inside] - first
    gpu_ns = np.bincount(places, (work.end - work.start)[inside], len(rows)).astype(np.float64)
    # A copy to pageable memory returns once it is done, though it is called asynchronous.
    is_awaited = (work.kind[inside] == COPY) & (work.end[inside] <= calls.end[records.call[inside]] + _LATENCY_NS)
    to_host = np.array([name == "DtoH" for name in records.names])[work.name[inside]]
    waits = calls.are("sync")[rows] | (np.bincount(places, is_awaited & to_host, len(rows)) > 0)
    before = np.maximum.accumulate(calls.end[first - 1 : last])
    begins = np.maximum(calls.start[rows], before)
    is_brief = calls.are("launch", "memset", "graph")[rows]
    most_ns = np.where(waits, _LATENCY_NS, np.where(is_brief, _LONGEST_CALL_NS, np.inf))
    host_ns = begins - before + np.clip(calls.end[rows] - begins, 0, most_ns)
    is_loading = np.array(["DataLoader" in each for each in records.regions])[records.ranges.region]
    loading = Spans(records.ranges.start[is_loading], records.ranges.end[is_loading])
    kernels, is_launch = [""] * len(rows), calls.are("launch")[rows]
    for place, row in zip(places.tolist(), inside.tolist(), strict=True):
        if records.is_kernel[row] and is_launch[place]:
            kernels[place] = records.names[work.name[row]]
    sites = [records.sites[each] for each in calls.site[rows]]
    idle_ns = float(steps.parts_ns[IDLE_TIME][middle])
    return Pacing(
        end - start, idle_ns, sites, kernels, host_ns, gpu_ns, waits, loading.within(before, begins).astype(np.float64)
    )

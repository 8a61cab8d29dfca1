"""Estimates what a change to a step would gain, from how its host and its GPU wait for each other.

The host makes the calls of one steady step in order, and the GPU does their work in order. Less work for the one that
isn't behind gains nothing.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from argus.evidence.timeline.intervals import Flags, Spans
from argus.evidence.timeline.records import COPY, Records
from argus.model.sites import Site

Times = NDArray[np.float64]
# From a call's end to its work's start on an idle GPU, and from the GPU's end to a waiting host's going on.
_LATENCY_NS = 3000
# A launch that takes longer is waiting for room in the queue, or is a graph's, which recording slows.
_LONGEST_CALL_NS = 30_000
# Without Argus a launch takes about this part of the median one with it. See benchmarks/timeline_cost.py.
_BARE = 0.5


@dataclass(frozen=True)
class Pacing:
    """For each of a step's calls: the host's own time up to its end, its work's time, and whether the host waits.

    `kernels` are the names of the kernels that the calls launch, or are empty. `loading_ns` is the part of `host_ns`
    that a data loader took. `recorded_ns` is the host's time as it was measured, with the cost of recording. In
    `dry_ns` of `idle_ns` the GPU had been given no work.
    """

    step_ns: float
    idle_ns: float
    dry_ns: float
    sites: list[Site]
    kernels: list[str]
    host_ns: Times
    gpu_ns: Times
    waits: Flags
    loading_ns: Times
    recorded_ns: Times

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

    @cached_property
    def _as_measured_ns(self) -> float:
        return self._period_ns(self.recorded_ns, self.gpu_ns, self.waits)

    def _scaled(self, modelled_ns: float) -> float:
        """What the model misses of the measured step isn't saved."""
        return max(modelled_ns, 0) * min(self.step_ns / self._as_measured_ns, 1)

    @property
    def recording_ns(self) -> float:
        """By how much the step was longer for being recorded."""
        return min(self._scaled(self._as_measured_ns - self._as_it_is_ns), self.dry_ns)

    def saving_ns(self, host_ns: Times | None = None, gpu_ns: Times | None = None, waits: Flags | None = None) -> float:
        """With these in place of its own."""
        changed_ns = self._period_ns(
            self.host_ns if host_ns is None else host_ns,
            self.gpu_ns if gpu_ns is None else gpu_ns,
            self.waits if waits is None else waits,
        )
        less_work_ns = 0.0 if gpu_ns is None else float((self.gpu_ns - gpu_ns).sum())
        return min(self._scaled(self._as_it_is_ns - changed_ns), self.idle_ns - self.recording_ns + less_work_ns)

    @property
    def fits(self) -> bool:
        """Whether the model gives the measured step, as it doesn't where streams or threads run side by side."""
        return abs(self._as_measured_ns / self.step_ns - 1) <= 0.2


def pacing_of(records: Records, start: int, end: int, idle_ns: float) -> Pacing | None:
    """Of one step. None if its work isn't tied to its calls."""
    work, calls = records.activities, records.calls
    inside = np.flatnonzero((work.end > start) & (work.end <= end))
    if not len(inside) or (records.call[inside] < 0).any():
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
    call_ns = np.clip(calls.end[rows] - begins, 0, np.where(waits, _LATENCY_NS, np.inf))
    is_ours = not records.timeline.source and is_brief.any()
    brief_ns = min(float(np.median(call_ns[is_brief])), _LONGEST_CALL_NS) * _BARE if is_ours else _LONGEST_CALL_NS
    host_ns = begins - before + np.minimum(call_ns, np.where(is_brief, brief_ns, np.inf))
    recorded_ns = begins - before + call_ns if is_ours else host_ns
    is_loading = np.array(["DataLoader" in each for each in records.regions])[records.ranges.region]
    loading = Spans(records.ranges.start[is_loading], records.ranges.end[is_loading])
    kernels, is_launch = [""] * len(rows), calls.are("launch")[rows]
    for place, row in zip(places.tolist(), inside.tolist(), strict=True):
        if records.is_kernel[row] and is_launch[place]:
            kernels[place] = records.names[work.name[row]]
    sites = [records.sites[each] for each in calls.site[rows]]
    loading_ns = loading.within(before, begins).astype(np.float64)
    done = np.maximum.accumulate(np.append(start, work.end[inside]))[:-1]
    dry_ns = float(np.maximum(work.start[inside] - done, 0)[records.handed[inside] > done].sum())
    return Pacing(end - start, idle_ns, dry_ns, sites, kernels, host_ns, gpu_ns, waits, loading_ns, recorded_ns)

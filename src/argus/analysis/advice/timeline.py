"""Causes outside the kernels: a host that can't launch fast enough, and communication that nothing hides."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from argus.analysis.system.idle import CAUSES
from argus.analysis.system.intervals import narrowed
from argus.analysis.system.process import Process
from argus.analysis.system.words import duration
from argus.analysis.throughput.ranges import Range
from argus.model.findings import Advice, Confidence, Finding
from argus.model.regions import UNMARKED
from argus.model.runs import Measurement

LAUNCH_BOUND, EXPOSED_COMMUNICATION = "launch_bound", "exposed_communication"
_NOTABLE = 0.1
# A longer gap is the host's own work, which no cheaper launch removes.
_LONGEST_GAP_NS = 200_000
_FEWEST_GAPS = 50
_SHORTEST_NS = 1_000_000
_LAUNCHING = [list(CAUSES).index(cause) for cause in ("host", "launch")]


@dataclass(frozen=True)
class Dry:
    """Short gaps in which the GPU had run out of work before a launch. `region` has most of their time."""

    gaps: int = 0
    time_ns: float = 0
    region: str = UNMARKED


@dataclass(frozen=True)
class Rank:
    """One timeline, with all of its rows. `is_matched` says that its collectives were matched with other ranks'."""

    run: str
    rank: int
    rows: Sequence[Measurement]
    is_matched: bool = False

    @cached_property
    def _totals(self) -> dict[tuple[str, str | None], Range]:
        found: dict[tuple[str, str | None], Range] = {}
        for m in self.rows:
            for key in {(m.signal, None), (m.signal, m.kernel)}:
                found[key] = found.get(key, Range()) + Range(m.value, m.low, m.high)
        return found

    def total(self, signal: str, kernel: str | None = None) -> Range:
        return self._totals.get((signal, kernel), Range())

    @property
    def time_ns(self) -> float:
        return self.total("gpu.busy_time").value + self.total("gpu.idle_time").value

    def heaviest(self, *names: str) -> tuple[Measurement, ...]:
        rows = ([m for m in self.rows if m.signal == name] for name in names)
        return tuple(max(each, key=lambda m: m.value) for each in rows if each)

    def advice(
        self, cause: str, saving_ns: float, confidence: Confidence, evidence: Sequence[Measurement], suggestion: str
    ) -> Advice:
        saving_ns = min(saving_ns, self.time_ns)
        return Advice(cause, None, saving_ns, saving_ns / self.time_ns, confidence, tuple(evidence), suggestion)


def dry_gaps(process: Process) -> Dry:
    """Gaps inside a graph's replay, after a synchronisation, or between kernels that were queued aren't the host's."""
    records = process.records
    if not len(records.calls.kind):
        return Dry()
    gap_ns = np.zeros(len(records.call), np.int64)
    ran_out, has_other_cause = np.zeros((2, len(gap_ns)), bool)
    pieces = []
    for part in process.idle():
        time_ns = part.end - part.start
        np.add.at(gap_ns, part.next, time_ns)
        ran_out[part.next[part.start < records.handed[part.next]]] = True
        has_other_cause[part.next[(time_ns > 0) & ~np.isin(part.cause, _LAUNCHING)]] = True
        pieces.append([narrowed(column) for column in (part.next, part.region, time_ns)])
    chosen = (records.call >= 0) & records.calls.are("launch")[records.call] & ran_out & ~has_other_cause
    chosen &= (gap_ns > 0) & (gap_ns <= _LONGEST_GAP_NS)
    if not chosen.any():
        return Dry()
    by_region = sum(np.bincount(region, ns * chosen[after], len(records.regions)) for after, region, ns in pieces)
    within: Counter[str] = Counter()
    for path, spent_ns in zip(records.regions, np.asarray(by_region).tolist(), strict=True):
        names = path.split("/")
        within.update({"/".join(names[: depth + 1]): spent_ns for depth in range(len(names))})
    total_ns = float(gap_ns[chosen].sum())
    most = max((path for path, spent_ns in within.items() if 2 * spent_ns > total_ns), key=len, default="")
    return Dry(int(chosen.sum()), total_ns, most or UNMARKED)


def may_be_launch_bound(rank: Rank) -> bool:
    idle_ns = rank.total("gpu.idle.host").value + rank.total("gpu.idle.launch").value
    return rank.time_ns >= _SHORTEST_NS and idle_ns >= _NOTABLE * rank.time_ns


def launch_bound(rank: Rank, dry: Dry) -> Iterator[Finding]:
    if dry.gaps < _FEWEST_GAPS or dry.time_ns < _NOTABLE * rank.time_ns:
        return
    kernel_ns = rank.total("gpu.kernel_time").value / max(rank.total("gpu.kernels").value, 1)
    message = (
        f"the GPU ran out of work before {dry.gaps:,} launches, for {duration(dry.time_ns / dry.gaps)} each. The mean "
        f"kernel takes {duration(kernel_ns)}. Tracing itself makes launches slower."
    )
    advice = rank.advice(
        LAUNCH_BOUND,
        dry.time_ns,
        "sure" if dry.time_ns >= 0.75 * rank.time_ns else "likely",
        rank.heaviest("gpu.idle.host", "gpu.idle.launch", "host.calls.launch", "gpu.kernel_time"),
        "Capture these launches in a CUDA graph, or fuse or batch the small kernels.",
    )
    yield Finding(LAUNCH_BOUND, "advice", message, None, dry.region, rank.run, advice)


def exposed_communication(rank: Rank) -> Iterator[Finding]:
    """The time in which a rank waits for a later one isn't the transfer's."""
    exposed, waited = rank.total("comm.exposed_time"), rank.total("comm.wait_time")
    if rank.time_ns < _SHORTEST_NS or exposed.value - waited.value < _NOTABLE * rank.time_ns:
        return
    evidence = rank.heaviest("comm.exposed_time", "comm.hidden_time", "comm.wait_time")
    message = f"collectives run with no other kernel beside them for {duration(exposed.value)}"
    if rank.is_matched:
        message += f", of which {duration(min(waited.value, exposed.value))} may be waiting for a later rank."
    else:
        message += ". They aren't matched with other ranks', so transfers can't be told from waiting for a late rank."
    is_sure = exposed.low - waited.high >= _NOTABLE * rank.time_ns
    # A rank may also have waited while its collective was hidden.
    exposed_waiting_ns = max(waited.low - rank.total("comm.hidden_time").high, 0)
    advice = rank.advice(
        EXPOSED_COMMUNICATION,
        exposed.high - exposed_waiting_ns,
        "undecided" if not rank.is_matched else "sure" if is_sure else "likely",
        evidence,
        "Start each collective as soon as its data is ready, beside independent compute (async_op=True, or another "
        "stream). Or send less, or less often.",
    )
    worst = evidence[0]
    host = worst.region.removesuffix(worst.kernel or "").rstrip("/") or UNMARKED
    yield Finding(EXPOSED_COMMUNICATION, "advice", message, worst.kernel, host, rank.run, advice)


def straggler(late: Rank, ranks: Sequence[Rank]) -> Advice | None:
    """The others' longest wait for it. Ranks that ran on the CPU have no GPU time to save."""
    waiting = max(ranks, key=lambda rank: rank.total("comm.wait_time").high)
    if not waiting.time_ns:
        return None
    return waiting.advice(
        "straggler",
        waiting.total("comm.wait_time").high,
        "sure",
        [*late.heaviest("comm.late_time"), *waiting.heaviest("comm.wait_time")],
        "Give that rank no more work there than the others have, or move that work off the path to the collective.",
    )

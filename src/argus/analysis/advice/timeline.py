"""Causes outside the kernels: a host that can't launch fast enough, and communication that nothing hides."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate

import numpy as np

from argus.analysis.steps.steady import Stretches
from argus.evidence.ranges import Range
from argus.evidence.timeline.facts import of_activities
from argus.evidence.timeline.idle import CAUSES
from argus.evidence.timeline.intervals import narrowed
from argus.evidence.timeline.process import Process
from argus.model.changes import EXPOSED_TIME, IDLE_TIME, KERNEL_TIME
from argus.model.findings import Advice, Confidence, Finding
from argus.model.regions import UNMARKED, is_within
from argus.model.runs import Measurement
from argus.model.scopes import Scope
from argus.model.timeline import communicates
from argus.model.units import duration

LAUNCH_BOUND, EXPOSED_COMMUNICATION = "launch_bound", "exposed_communication"
_NOTABLE = 0.1
# A longer gap is the host's own work, which no cheaper launch removes.
_LONGEST_GAP_NS = 200_000
_FEWEST_GAPS = 50
_SHORTEST_NS = 1_000_000
_LAUNCHING = [list(CAUSES).index(cause) for cause in ("host", "launch")]


@dataclass(frozen=True)
class Dry:
    """Short gaps in which the GPU had run out of work before a launch. There are `gaps` in `time_ns` in all.

    `region` has `region_ns` of that, with the regions in it. None is the whole program. `steady_ns` and
    `steady_region_ns` are the parts of both that lie in steady steps.
    """

    gaps: int = 0
    time_ns: float = 0
    region: str | None = None
    region_ns: float = 0
    steady_ns: float = 0
    steady_region_ns: float = 0


@dataclass(frozen=True)
class Rank:
    """One timeline, with all of its rows. `is_matched` says that its collectives were matched with other ranks'.

    A part of it has only some of the rows, and the time of the `whole`. `steady` is None where no step repeats.
    """

    run: str
    rank: int
    rows: Sequence[Measurement]
    is_matched: bool = False
    steady: Stretches | None = None
    whole: Rank | None = None
    _totals: dict[str, dict[str | None, Range]] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def _by_signal(self) -> dict[str, list[Measurement]]:
        found: dict[str, list[Measurement]] = defaultdict(list)
        for m in self.rows:
            found[m.signal].append(m)
        return found

    def total(self, signal: str, kernel: str | None = None) -> Range:
        if signal not in self._totals:
            totals = self._totals[signal] = defaultdict(Range)
            for m in self._by_signal.get(signal, ()):
                for key in {None, m.kernel}:
                    totals[key] += Range(m.value, m.low, m.high)
        return self._totals[signal].get(kernel, Range())

    @property
    def time_ns(self) -> float:
        whole = self.whole or self
        return whole.total("gpu.busy_time").value + whole.total("gpu.idle_time").value

    def share(self, time_ns: float, steady_ns: float) -> float:
        """Of the whole timeline, or of its steady steps if that is more: a long start-up hides no cause."""
        steps_ns = self.steady.spans.total_ns if self.steady else 0
        return max(time_ns / self.time_ns, steady_ns / steps_ns if steps_ns >= _SHORTEST_NS else 0)

    def in_steps(self, signal: str, region: str | None = None) -> float:
        """Over all the steady steps."""
        return self.steady.step.within(signal, region) * self.steady.step.steady if self.steady else 0

    def in_kernels(self, is_chosen: Callable[[str], bool]) -> tuple[float, float]:
        """The time and the launches of some kernels, over all the steady steps."""
        spent, count = (self.steady.step.spent, self.steady.step.steady) if self.steady else ((), 0)
        own = [each for each in spent if each.signal == KERNEL_TIME and is_chosen(each.kernel or "")]
        return count * sum(each.time_ns for each in own), count * sum(each.launches for each in own)

    def on_the_step(self, advice: Advice, steady_ns: float) -> Advice:
        """`steady_ns` is the most that it saves in all the steady steps."""
        if not self.steady:
            return advice
        step = self.steady.step
        own_ns = step.duration_ns - step.recording_ns
        saving_ns = min(min(steady_ns, advice.saving_ns) / step.steady, own_ns)
        return replace(advice, step_saving_ns=saving_ns, step_share=saving_ns / own_ns)

    def part(self, rows: Iterable[Measurement]) -> Rank:
        return replace(self, rows=list(rows), whole=self.whole or self)

    def within(self, region: str | None) -> Rank:
        return self if region is None else self.part(m for m in self.rows if is_within(_host(m), region))

    def heaviest(self, *names: str) -> tuple[Measurement, ...]:
        rows = map(self._by_signal.get, names)
        return tuple(max(each, key=lambda m: m.value) for each in rows if each)

    def advice(
        self, cause: str, saving_ns: float, confidence: Confidence, evidence: Sequence[Measurement], suggestion: str
    ) -> Advice:
        saving_ns = min(saving_ns, self.time_ns)
        return Advice(cause, None, saving_ns, saving_ns / self.time_ns, confidence, tuple(evidence), suggestion)


def _host(m: Measurement) -> str:
    return m.region.removesuffix(m.kernel or "").rstrip("/") or UNMARKED


def _place(amounts: Iterable[tuple[str, float]], least_share: float) -> tuple[str | None, float]:
    """The heaviest of the deepest regions that have over that share, with their amount. None if only the whole has."""
    within: dict[str, float] = defaultdict(float)
    for path, amount in amounts:
        for outer in accumulate(path.split("/"), lambda parent, name: f"{parent}/{name}"):
            within[outer] += amount
    total = sum(amount for path, amount in within.items() if "/" not in path)
    heavy = {path for path, amount in within.items() if amount > least_share * total}
    deepest = sorted(heavy - {path.rpartition("/")[0] for path in heavy})
    region = max(deepest, key=within.__getitem__, default=None)
    return region, total if region is None else within[region]


def dry_gaps(process: Process, scope: Scope = (), steady: Stretches | None = None) -> Dry:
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
        steady_ns = steady.spans.within(part.start, part.end) if steady else 0 * time_ns
        pieces.append([narrowed(column) for column in (part.next, part.region, time_ns, steady_ns)])
    chosen = (records.call >= 0) & records.calls.are("launch")[records.call] & ran_out & ~has_other_cause
    chosen &= (gap_ns > 0) & (gap_ns <= _LONGEST_GAP_NS)
    coordinates = of_activities(records, np.arange(len(gap_ns)), lambda _: iter(())).coordinates if scope else {}
    for dimension in (dimension for dimension in scope if dimension.name in coordinates):
        chosen &= dimension.holds(coordinates[dimension.name])
    if not chosen.any():
        return Dry()
    paths = [path or UNMARKED for path in records.regions]
    in_all, in_steps = (
        np.asarray(sum(np.bincount(each[1], each[column] * chosen[each[0]], len(paths)) for each in pieces)).tolist()
        for column in (2, 3)
    )
    region, region_ns = _place(zip(paths, in_all, strict=True), 1 / 2)
    inside = (ns for path, ns in zip(paths, in_steps, strict=True) if region is None or is_within(path, region))
    return Dry(int(chosen.sum()), float(gap_ns[chosen].sum()), region, region_ns, sum(in_steps), sum(inside))


def may_be_launch_bound(rank: Rank) -> bool:
    idle_ns = rank.total("gpu.idle.host").value + rank.total("gpu.idle.launch").value
    return rank.time_ns >= _SHORTEST_NS and rank.share(idle_ns, rank.in_steps(IDLE_TIME)) >= _NOTABLE


def launch_bound(rank: Rank, dry: Dry) -> Iterator[Finding]:
    step = rank.steady.step if rank.steady else None
    own = 1 - min(step.recording_ns / step.parts_ns[IDLE_TIME], 1) if step and step.recording_ns else 1
    if dry.gaps < _FEWEST_GAPS or (share := own * rank.share(dry.time_ns, dry.steady_ns)) < _NOTABLE:
        return
    kernel_ns = rank.total("gpu.kernel_time").value / max(rank.total("gpu.kernels").value, 1)
    message = (
        f"the GPU ran out of work before {dry.gaps:,} launches, for {duration(dry.time_ns / dry.gaps)} each. The mean "
        f"kernel takes {duration(kernel_ns)}. Tracing itself makes launches slower."
    )
    if round(dry.region_ns) < round(dry.time_ns):
        message += f" This region has {duration(dry.region_ns)} of those {duration(dry.time_ns)}."
    shown = "gpu.idle.host", "gpu.idle.launch", "host.calls.launch", "gpu.kernel_time"
    advice = rank.advice(
        LAUNCH_BOUND,
        dry.region_ns,
        "sure" if share >= 0.75 else "likely",
        rank.part(m for m in rank.rows if m.signal in shown).within(dry.region).heaviest(*shown),
        "Capture these launches in a CUDA graph, or fuse or batch the small kernels.",
    )
    # A graph also removes longer gaps, and those before copies.
    advice = replace(rank.on_the_step(advice, own * dry.steady_region_ns), is_estimate=True)
    yield Finding(LAUNCH_BOUND, "advice", message, None, dry.region, rank.run, advice)


def exposed_communication(rank: Rank) -> Iterator[Finding]:
    """The time in which a rank waits for a later one isn't the transfer's."""
    in_all, all_waited = rank.total("comm.exposed_time"), rank.total("comm.wait_time")
    steady_ns = min(rank.in_steps(EXPOSED_TIME), in_all.value) - all_waited.value
    if rank.time_ns < _SHORTEST_NS or rank.share(in_all.value - all_waited.value, steady_ns) < _NOTABLE:
        return
    signs = {"comm.exposed_time": 1, "comm.wait_time": -1}
    region, _ = _place(((_host(m), signs[m.signal] * m.value) for m in rank.rows if m.signal in signs), 1 / 4)
    rank = rank.within(region)
    exposed, waited = rank.total("comm.exposed_time"), rank.total("comm.wait_time")
    evidence = rank.heaviest("comm.exposed_time", "comm.hidden_time", "comm.wait_time")
    message = f"collectives run with no other kernel beside them for {duration(exposed.value)} in all"
    if rank.is_matched:
        message += f", of which {duration(min(waited.value, exposed.value))} may be waiting for a later rank."
    else:
        message += ". They aren't matched with other ranks', so transfers can't be told from waiting for a late rank."
    if elsewhere_ns := in_all.value - exposed.value:
        message += f" Other regions have {duration(elsewhere_ns)} more."
    is_sure = in_all.low - all_waited.high >= _NOTABLE * rank.time_ns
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
    advice = rank.on_the_step(advice, rank.in_steps(EXPOSED_TIME, region))
    yield Finding(EXPOSED_COMMUNICATION, "advice", message, evidence[0].kernel, region, rank.run, advice)


def straggler(late: Rank, ranks: Sequence[Rank]) -> Advice | None:
    """The others' longest wait for it. Ranks that ran on the CPU have no GPU time to save."""
    waiting = max(ranks, key=lambda rank: rank.total("comm.wait_time").high)
    if not waiting.time_ns:
        return None
    advice = waiting.advice(
        "straggler",
        waiting.total("comm.wait_time").high,
        "sure",
        [*late.heaviest("comm.late_time"), *waiting.heaviest("comm.wait_time")],
        "Give that rank no more work there than the others have, or move that work off the path to the collective.",
    )
    return waiting.on_the_step(advice, waiting.in_kernels(communicates)[0])

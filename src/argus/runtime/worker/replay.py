"""Replays a copy of a launch, clean and probed in turn, each time from the memory that the launch found."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import TypeVar

import numpy as np

from argus.model.launches import Allocation
from argus.model.turns import rotating, rounds_within
from argus.runtime.worker.device import Device
from argus.runtime.worker.launch import LoadedLaunch
from argus.target.arguments import ctas_per_sm
from argus.target.protocol import MOST_ROUNDS, Outcome, Probed, Replayed

FEWEST_ROUNDS = 3
_ROUNDS_BUDGET_NS = 1e9
_RECORDED_ROUNDS = 5
# A launch this long warms the caches itself, and is timed well enough by the replays that check it.
LONG_NS = 5e8

_Contender = TypeVar("_Contender")
_Result = TypeVar("_Result")


@dataclass
class Contender:
    """The clean kernel or a variant, with what has been seen of it."""

    function: int
    probed: Probed | None
    durations_ns: list[float] = field(default_factory=list)
    digests: list[tuple[int, ...]] = field(default_factory=list)
    recordings: list[tuple[tuple[int, ...], bytes]] = field(default_factory=list)

    def record(self, device: Device) -> None:
        if self.probed:
            records, totals = device.read_buffer(self.probed.buffer_bytes), []
            if words := self.probed.record_words:
                totals = np.frombuffer(records, "<u4").reshape(-1, words).sum(axis=0, dtype=np.uint64)[1:].tolist()
            self.recordings.append((tuple(totals), records))

    @property
    def recorded_rounds(self) -> int:
        return _RECORDED_ROUNDS if self.probed and self.probed.record_words else 1

    def outcome(self, launch: LoadedLaunch) -> Outcome:
        ranked = sorted(self.recordings, key=lambda recording: sum(recording[0]))
        return Outcome(
            tuple(self.durations_ns),
            tuple(self.digests),
            tuple(totals for totals, _ in self.recordings),
            ranked[len(ranked) // 2][1] if ranked else b"",
            ctas_per_sm(launch.device.driver, self.function, launch.shape),
        )


def rounds_for(round_ns: float, most: int) -> int:
    return rounds_within(_ROUNDS_BUDGET_NS, round_ns, FEWEST_ROUNDS, most)


def turns(
    contenders: Sequence[_Contender], rounds: int, run: Callable[[_Contender], _Result]
) -> Iterator[tuple[int, _Contender, _Result]]:
    """Each runs after itself, or the clean kernel would pay for what probes left in the caches."""
    last = None
    # Backwards, so that a round starts with the contender that ended the one before.
    for number, contender in rotating(contenders, rounds, -1):
        if contender is not last:
            run(last := contender)
        yield number, contender, run(contender)


def replay(launch: LoadedLaunch, variants: Sequence[Probed], most_rounds: int = MOST_ROUNDS) -> Replayed:
    device, stream = launch.device, launch.stream
    clean = Contender(launch.function, None)
    contenders = [clean, *(Contender(launch.variant(probed), probed) for probed in variants)]
    totals_bytes = max((probed.buffer_bytes for probed in variants if probed.record_words), default=0)
    dirty: set[int] = set()

    def run(contender: Contender) -> float:
        launch.restore(dirty)
        device.clear_buffer(totals_bytes, stream)  # for the clean kernel too, so that all find the same cache
        return launch.run(contender.function)

    def check(contender: Contender) -> float:
        """Its outputs are overwritten first, since they may hold the right result already."""
        launch.restore()
        launch.fill(launch.outputs)
        device.clear_buffer(totals_bytes, stream)
        duration_ns = launch.run(contender.function)
        contender.digests.append(launch.digests())
        launch.restore()
        return duration_ns

    for probed in variants:  # a trace would push everything out of the caches if it were cleared each time
        device.clear_buffer(probed.buffer_bytes, stream)
    event_ns = median(device.time_ns(lambda: None, stream) for _ in range(FEWEST_ROUNDS))
    is_long = (first_ns := check(clean)) > LONG_NS
    if launch.outputs:
        launch.run(clean.function)
    after = launch.digests() if launch.outputs else clean.digests[0]
    dirty.update(launch.changed(after))
    for contender in contenders[1:]:
        duration_ns = check(contender)
        if is_long:
            contender.durations_ns.append(duration_ns - event_ns)
            contender.record(device)
    if is_long:
        clean.durations_ns.append(check(clean) - event_ns)
    else:
        rounds = rounds_for(first_ns * len(contenders), most_rounds)
        for number, contender, duration_ns in turns(contenders, rounds, run):
            contender.durations_ns.append(max(duration_ns - event_ns, 0.0))
            if number >= rounds - contender.recorded_rounds:
                contender.record(device)
        for contender in [*contenders, clean]:
            check(contender)
    allocations = tuple(map(Allocation, (size for _, size in launch.ranges), launch.before, after))
    first, *others = (contender.outcome(launch) for contender in contenders)
    return Replayed(allocations, event_ns, first, tuple(others), not dirty and not launch.outputs)


def try_variant(launch: LoadedLaunch, probed: Probed) -> bytes:
    """A short launch runs twice, so that the second finds its code in the instruction caches."""
    function = launch.variant(probed)
    for _ in range(2):
        launch.restore()
        launch.device.clear_buffer(probed.buffer_bytes, launch.stream)
        if launch.run(function) > LONG_NS:
            break
    return launch.device.read_buffer(probed.buffer_bytes)

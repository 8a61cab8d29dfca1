"""Replays one launch, clean and probed in turn, and leaves its memory as it was."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from argus.model.launches import Allocation, Shape
from argus.target.call import Call
from argus.target.device import Device
from argus.target.memory import Range, Snapshot
from argus.target.protocol import Outcome, Probed, Replayed

MOST_ROUNDS = 21
FEWEST_ROUNDS = 3
_ROUNDS_BUDGET_NS = 1e9
_RECORDED_ROUNDS = 5
# A launch this long warms the caches itself, and is timed well enough by the replays that check it.
_LONG_NS = 5e8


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

    def outcome(self, device: Device, shape: Shape) -> Outcome:
        ranked = sorted(self.recordings, key=lambda recording: sum(recording[0]))
        return Outcome(
            tuple(self.durations_ns),
            tuple(self.digests),
            tuple(totals for totals, _ in self.recordings),
            ranked[len(ranked) // 2][1] if ranked else b"",
            device.ctas_per_sm(self.function, shape),
        )


def _timed(call: Call, device: Device, function: int) -> float:
    with call.standing_in(function, call.replay_stream):
        return device.time_ns(functools.partial(call.replay, function), call.replay_stream)


def replay(call: Call, device: Device, shape: Shape, ranges: Sequence[Range], variants: Sequence[Probed]) -> Replayed:
    stream = call.replay_stream
    clean = Contender(call.function, None)
    contenders = [clean, *(Contender(device.function(call, probed.image), probed) for probed in variants)]
    totals_bytes = max((probed.buffer_bytes for probed in variants if probed.record_words), default=0)
    before = device.digests(ranges, stream)
    dirty: set[int] = set()
    snapshot = Snapshot(ranges, stream, device.driver)

    def run(contender: Contender) -> float:
        snapshot.restore(dirty)
        if totals_bytes:  # for the clean kernel too, so that all find the same cache
            device.clear_buffer(totals_bytes, stream)
        return _timed(call, device, contender.function)

    def check(contender: Contender) -> float:
        duration_ns = run(contender)
        contender.digests.append(device.digests(ranges, stream))
        dirty.update(number for number, digest in enumerate(contender.digests[-1]) if digest != before[number])
        return duration_ns

    with snapshot.restoring():
        for probed in variants:  # a trace would push everything out of the caches if it were cleared each time
            device.clear_buffer(probed.buffer_bytes, stream)
        event_ns = median(device.time_ns(lambda: None, stream) for _ in range(FEWEST_ROUNDS))
        is_long = (first_ns := check(clean)) > _LONG_NS
        for contender in contenders[1:]:
            duration_ns = check(contender)
            if is_long:
                contender.durations_ns.append(duration_ns - event_ns)
                contender.record(device)
        if is_long:
            clean.durations_ns.append(check(clean) - event_ns)
        else:
            rounds = max(FEWEST_ROUNDS, min(MOST_ROUNDS, int(_ROUNDS_BUDGET_NS / max(first_ns, 1) / len(contenders))))
            last = None
            for number in range(rounds):
                shift = -number % len(contenders)
                for contender in contenders[shift:] + contenders[:shift]:
                    # Each is timed after itself, or the clean kernel would pay for what probes left in the caches.
                    if contender is not last:
                        run(last := contender)
                    contender.durations_ns.append(max(run(contender) - event_ns, 0.0))
                    if number >= rounds - contender.recorded_rounds:
                        contender.record(device)
            for contender in [*contenders, clean]:
                check(contender)
    allocations = tuple(map(Allocation, (size for _, size in ranges), before, clean.digests[0]))
    outcomes = [contender.outcome(device, shape) for contender in contenders]
    return Replayed(allocations, event_ns, outcomes[0], tuple(outcomes[1:]))


def try_variant(call: Call, device: Device, ranges: Sequence[Range], probed: Probed) -> bytes:
    """A short launch runs twice, so that the second finds its code in the instruction caches."""
    function, stream = device.function(call, probed.image), call.replay_stream
    with Snapshot(ranges, stream, device.driver).restoring() as snapshot:
        for number in range(2):
            snapshot.restore(range(len(ranges)) if number else ())
            device.clear_buffer(probed.buffer_bytes, stream)
            if _timed(call, device, function) > _LONG_NS:
                break
    return device.read_buffer(probed.buffer_bytes)

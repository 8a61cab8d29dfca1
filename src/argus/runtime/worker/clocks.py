"""Counts the SMs' cycles across replays, by a kernel before each and one after it. The replayed code stays as it is.

These are replays of their own, so that nothing here can change those that events time.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

import numpy as np
from numpy.typing import NDArray

from argus.model.errors import ArgusError
from argus.runtime.worker.device import Device
from argus.runtime.worker.launch import LoadedLaunch
from argus.runtime.worker.replay import FEWEST_ROUNDS, LONG_NS, rounds_for, turns
from argus.target.protocol import MOST_ROUNDS, Clocked, Elapsed, Probed

# As clocks.ptx writes it.
_RECORD = np.dtype([(name, "<i8") for name in ("sm", "first_cycles", "first_ns", "cycles", "ns")])
_NEXT_STEP_NS, _CHECK_NS = 1, 200_000
# How far an idle SM's clock may be from its clock just before.
_IDLE_AGREEMENT = 0.02

Records = NDArray[np.void]


def _elapsed(before: Records, after: Records) -> Elapsed:
    """The mean of the SMs that have both readings. Each counts its own cycles, and CTAs go to any of them."""
    sms, first, last = np.intersect1d(before["sm"], after["sm"], return_indices=True)
    if 2 * np.count_nonzero(sms) < len(before):
        raise ArgusError("too few SMs had their clocks read")
    return Elapsed(*(float(np.mean((after[name][last] - before[name][first])[sms > 0])) for name in ("cycles", "ns")))


class _Stamps:
    """`address` has room for two records from each SM."""

    def __init__(self, device: Device, stream: int, address: int) -> None:
        self._device, self._stream, self._address = device, stream, address
        module = device.load(Path(__file__).with_suffix(".ptx").read_bytes())
        self._function = device.helper("argus_clock_stamp", module)

    def around(self, work: Callable[[], None], lead_ns: int = _NEXT_STEP_NS) -> tuple[Records, Records]:
        device, sms = self._device, self._device.gpu.sms
        size_bytes = sms * _RECORD.itemsize

        def queue() -> None:
            device.launch(self._function, sms, 1, self._stream, lead_ns, self._address)
            work()
            device.launch(self._function, sms, 1, self._stream, _NEXT_STEP_NS, self._address + size_bytes)

        device.time_ns(queue, self._stream)  # for its head start and its time limit
        before, after = np.frombuffer(device.read(self._address, 2 * size_bytes), _RECORD).reshape(2, sms)
        return before, after

    def checked_step_ns(self) -> int:
        """The timer's step. NVIDIA doesn't say that an SM counts on between kernels, so that is tested."""
        ratios, steps_ns = [], []
        for _ in range(FEWEST_ROUNDS):
            before, after = self.around(functools.partial(self._device.delay, self._stream, _CHECK_NS), _CHECK_NS)
            idle = _elapsed(before, after)
            busy_cycles, busy_ns = (np.sum(before[name] - before[f"first_{name}"]) for name in ("cycles", "ns"))
            ratios.append(idle.cycles * float(busy_ns) / max(idle.duration_ns * float(busy_cycles), 1))
            steps_ns.append(np.median(after["ns"] - after["first_ns"]))
        if abs(median(ratios) - 1) > _IDLE_AGREEMENT:
            raise ArgusError(f"between kernels the SMs count {median(ratios):.0%} of the cycles that they count in one")
        return int(max(steps_ns))


def measure(launch: LoadedLaunch, variants: Sequence[Probed], most_rounds: int = MOST_ROUNDS) -> Clocked:
    device, stream = launch.device, launch.stream
    functions = [launch.function, *map(launch.variant, variants)]
    first_ns = launch.run(launch.function)
    dirty = launch.changed(launch.digests())
    works: list[Callable[[], None]] = [lambda: None, *(functools.partial(launch.launch, each) for each in functions)]
    found: list[list[Elapsed]] = [[] for _ in works]
    rounds = 1 if first_ns > LONG_NS else rounds_for(first_ns * len(functions), most_rounds)
    with device.scratch(2 * device.gpu.sms * _RECORD.itemsize, stream) as address:
        stamps = _Stamps(device, stream, address)
        step_ns = stamps.checked_step_ns()

        def run(at: int) -> Elapsed:
            launch.restore(dirty)
            return _elapsed(*stamps.around(works[at]))

        for _, at, elapsed in turns(range(len(works)), rounds, run):
            found[at].append(elapsed)
    empty, clean, *others = map(tuple, found)
    return Clocked(step_ns, empty, clean, tuple(others))

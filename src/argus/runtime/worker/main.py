"""Carries out experiments until Argus hangs up, or a launch faults or hangs.

python -m argus.runtime.worker.main SOCKET
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import gc
import os
import sys
import threading
import time

import nvtx

from argus.model.errors import ArgusError
from argus.runtime.worker import bandwidth, clocks, counters_lock, pc_samples, replay, sass_metrics, trust
from argus.runtime.worker.cupti import Cupti
from argus.runtime.worker.device import Device, Hung
from argus.runtime.worker.launch import LoadedLaunch
from argus.target import protocol as p
from argus.target.channel import Channel
from argus.target.memory import covering
from argus.toolchain import cuda
from argus.toolchain.driver import WORD, CudaError, local

# The driver reserves the address that it is asked for only in steps of this size.
_RESERVATION_BYTES = 32 << 20
_POLL_S = 0.05
_SHARE_BESIDE_A_PROGRAM = 0.5


def _give_way(path: str) -> None:
    """Locks the file until the process ends. A program that needs the GPU's memory writes to it: shim/memory.c."""
    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600)
    fcntl.flock(file, fcntl.LOCK_EX)

    def watch() -> None:
        while not os.fstat(file).st_size:
            time.sleep(_POLL_S)
        os._exit(os.EX_TEMPFAIL)

    threading.Thread(target=watch, daemon=True).start()


class Executor:
    """One that is given its `launch` needs neither `Begin` nor `Open`."""

    def __init__(self, launch: LoadedLaunch | None = None, most_rounds: int = p.MOST_ROUNDS) -> None:
        self._cupti, self._most_rounds = functools.cache(Cupti), most_rounds
        self._launch, self._device = launch, launch.device if launch else None
        self._taken: list[p.Range] = []
        self._share = 1.0

    def execute(self, command: p.Command) -> p.Reply:
        try:
            return self._execute(command)
        except Hung as error:
            return p.Refused(str(error), is_fault=True, is_hang=True)
        except (ArgusError, MemoryError, OSError, ValueError) as error:
            try:
                if self._device:
                    self._device.driver.call("cuCtxSynchronize")
            except CudaError as fault:  # it stays with the context
                return p.Refused(f"it faulted with {fault.status}", is_fault=True)
            return p.Refused(str(error) or "the host's memory ran out")

    def _execute(self, command: p.Command) -> p.Reply:
        if isinstance(command, p.Begin):
            return self._begin(command)
        if isinstance(command, p.Open):
            return self._open(command)
        launch = self._launch
        assert launch
        match command:
            case p.Digest():
                return p.Digested(launch.before)
            case p.Stream():
                return bandwidth.measure(launch.device, launch.stream)
            case p.Check(may_vary):
                return p.Checked(trust.problem(launch, may_vary=may_vary))
        launch.reset()
        match command:
            case p.Overwrite(ranges):
                launch.find_outputs(ranges)
                return p.Done()
            case p.Replay(variants, most_rounds):
                return replay.replay(launch, variants, min(most_rounds, self._most_rounds))
            case p.Clock(variants, most_rounds):
                return clocks.measure(launch, variants, min(most_rounds, self._most_rounds))
            case p.Try(variant):
                return p.Tried(replay.try_variant(launch, variant))
        with counters_lock.holding(launch.device.index):
            match command:
                case p.Count():
                    return _count(launch, command.label, command.variant)
                case p.SamplePcs(cupti, earlier):
                    return pc_samples.sample(self._cupti(cupti), launch, earlier)
                case p.CountInstructions(cupti, signals):
                    return sass_metrics.count(self._cupti(cupti), launch, signals)
        raise AssertionError(command)

    def _begin(self, begin: p.Begin) -> p.Reply:
        """The addresses can't be held sooner: the driver never gives out one that was mapped when it started."""
        if begin.lock:
            _give_way(begin.lock)
            self._share = _SHARE_BESIDE_A_PROGRAM
        driver, gpus = local(), cuda.gpus()
        same = (number for number, gpu in enumerate(gpus) if gpu.uuid and gpu.uuid == begin.gpu.uuid)
        if gpus[index := next(same, begin.device % len(gpus))].sm != begin.gpu.sm:
            raise ArgusError(f"the launch was saved on an sm_{begin.gpu.sm} GPU, and this is sm_{gpus[index].sm}")
        driver.call("cuCtxSetCurrent", driver.call("cuDevicePrimaryCtxRetain", WORD, index))
        for start, size in covering(begin.ranges, _RESERVATION_BYTES):
            if driver.attempt("cuMemAddressReserve", WORD, size, 0, start, 0) != [start]:
                self._taken.append((start, size))
        self._device = Device(index)
        return p.Done()

    def _open(self, opened: p.Open) -> p.Reply:
        assert self._device
        self._close_launch()
        self._device.release_buffer()  # this copy may need the room
        for stretch in (stretch for stretch in opened.memory if not stretch.variable):
            if any(0 <= stretch.address - start < size for start, size in self._taken):
                return p.Refused(f"its memory can't be put back at {stretch.address:#x}", for_now=True)
        self._launch = LoadedLaunch(self._device, opened, self._share)
        return p.Done()

    def _close_launch(self) -> None:
        if launch := self._launch:
            self._launch = None
            launch.close()

    def close(self) -> None:
        """Gives the GPU's memory back before the lock."""
        self._close_launch()
        if self._device:
            self._device.release_buffer()
            self._device.driver.attempt("cuDevicePrimaryCtxRelease_v2", self._device.index)


def _count(launch: LoadedLaunch, label: str, probed: p.Probed | None) -> p.Tried:
    """A variant runs once before the profiler gets it, since a launch that the profiler makes has no time limit."""
    function, buffer_bytes = launch.function, probed.buffer_bytes if probed else 0
    if probed:
        launch.run(function)
        launch.restore()
        launch.run(function := launch.variant(probed))
        launch.restore()
        launch.device.clear_buffer(buffer_bytes, launch.stream)
    launch.device.driver.call("cuStreamSynchronize", launch.stream)
    with nvtx.annotate(p.COUNTED_RANGE), nvtx.annotate(label):
        launch.launch(function)
    allocations = launch.allocations()
    launch.device.driver.call("cuStreamSynchronize", launch.stream)
    return p.Tried(launch.device.read_buffer(buffer_bytes), allocations)


def main(path: str) -> None:
    channel, worker = Channel.to(path), Executor()
    with contextlib.suppress(ConnectionError):
        while True:
            command = channel.receive()
            assert isinstance(command, p.Command)
            channel.send(reply := worker.execute(command))
            if isinstance(reply, p.Refused) and reply.is_fault:
                os._exit(0)  # the driver's own exit handlers would wait for a launch that hangs
    worker.close()
    gc.freeze()  # Argus waits for this exit, and a program may be waiting for Argus


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Carries out commands at a launch."""

from __future__ import annotations

import functools

import nvtx

from argus.model.errors import ArgusError
from argus.model.launches import Allocation, Shape
from argus.target import bandwidth, memory
from argus.target import protocol as p
from argus.target.device import Device
from argus.target.replay import Contender, replay, try_variant
from argus.toolchain import cuda
from argus.toolchain.triton_internals import Call, Compiled


def _assembler(compiled: Compiled) -> tuple[str, ...]:
    """Only probes in PTX need it, so a Triton release that keeps it elsewhere costs nothing more."""
    try:
        return compiled.assembler
    except (ImportError, AttributeError):
        return ()


class LaunchSite:
    """`launched` says whether a command has made the program's own launch."""

    def __init__(self, call: Call, device: Device, shape: Shape) -> None:
        self._call, self._device, self._shape = call, device, shape
        self.launched = False

    def execute(self, command: p.Command) -> p.Reply:
        try:
            return self._execute(command)
        except (ArgusError, RuntimeError, MemoryError) as error:  # Triton reports the driver's errors as RuntimeError
            return p.Refused(str(error))

    def _idle_memory(self) -> list[memory.Range]:
        ranges = memory.reached(self._call.arguments, self._device.index)
        cuda.call("cuCtxSynchronize")
        return ranges

    def _execute(self, command: p.Command) -> p.Reply:
        if self.launched and not isinstance(command, p.Describe | p.Reserve):
            return p.Refused(p.LAUNCHED)
        match command:
            case p.Describe(tags):
                compiled = self._call.compiled
                ptx = ((tags and compiled.tagged()) or compiled).ptx
                return p.Code(
                    compiled.cubin, ptx, compiled.sources(), compiled.makes_pointers, _assembler(compiled), compiled.irs
                )
            case p.Reserve(size_bytes):
                return p.Reserved(self._device.reserve(size_bytes))
            case p.Replay(variants):
                return replay(self._call, self._device, self._shape, self._idle_memory(), variants)
            case p.Try(variant):
                return p.Tried(try_variant(self._call, self._device, self._idle_memory(), variant))
            case p.RunProbed(variant):
                return self._run_probed(variant)
            case p.RunCounted(label):
                return self._run_counted(label)
            case p.Stream():
                return bandwidth.measure(self._device, self._call.stream)
            case p.Count():
                return p.Refused("only a saved launch is counted more than once")

    def _proceed(self, function: int | None = None) -> None:
        self._call.proceed(function)
        self.launched = True

    def _run_probed(self, probed: p.Probed) -> p.Replayed:
        device, stream = self._device, self._call.stream
        contender = Contender(device.function(self._call.compiled, probed.image), probed)
        device.clear_buffer(probed.buffer_bytes, stream)
        contender.durations_ns.append(device.time_ns(functools.partial(self._proceed, contender.function), stream))
        contender.record(device)
        clean = Contender(self._call.function, None)
        return p.Replayed((), 0.0, clean.outcome(device, self._shape), (contender.outcome(device, self._shape),))

    def _run_counted(self, label: str) -> p.Ran:
        try:
            ranges = memory.reached(self._call.arguments, self._device.index)
        except ArgusError:
            ranges = []
        before = self._device.digests(ranges, self._call.stream)
        with nvtx.annotate(p.COUNTED_RANGE), nvtx.annotate(label):
            self._proceed()
        after = self._device.digests(ranges, self._call.stream)
        return p.Ran(tuple(map(Allocation, (size for _, size in ranges), before, after)))

"""Samples the PCs of a copy's launches, with cupti_pcsampling.h."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from ctypes import (
    POINTER,
    Structure,
    addressof,
    c_char_p,
    c_uint8,
    c_uint32,
    c_uint64,
    c_void_p,
    create_string_buffer,
    sizeof,
)

from argus.model.metrics import DROPPED_SAMPLES, FOREIGN_SAMPLES, stall_signal
from argus.runtime.worker.cupti import Cupti
from argus.runtime.worker.launch import LoadedLaunch
from argus.target.protocol import AtInstruction, Counted
from argus.toolchain.driver import WORD

_Call = Callable[..., None]
_BUFFER_PCS, _NAME_BYTES, _DRAINING_MS = 4096, 128, 5
# Starting takes a millisecond for each MiB of the hardware's buffer, so the large one is for a second try.
_HARDWARE_BYTES = 16 << 20, 128 << 20
# CUpti_PCSamplingConfigurationAttributeType, and a collection mode.
_PERIOD, _REASONS, _HARDWARE_BUFFER, _MODE, _START_STOP, _DATA_BUFFER, _SLEEP, _CONTINUOUS = 1, 2, 4, 5, 6, 8, 9, 1
# Each SM takes a sample every 2^n cycles. A launch is repeated until a busy SM has about this many.
_EXPONENTS, _SAMPLES_AN_SM, _MOST_LAUNCHES, _CYCLES_A_NS = range(9, 31), 400, 64, 1.5
_INTERVAL, _REPLAYS = "sample_interval_cycles", "sample_passes"


class _Stall(Structure):
    _fields_ = ("reason", c_uint32), ("samples", c_uint32)


class _Pc(Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("size", "module", "offset", "function_index")),
        ("function", c_char_p),
        ("stall_count", c_uint64),
        ("stalls", POINTER(_Stall)),
        ("correlation", c_uint32),
    )


class _Data(Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("size", "room", "samples", "dropped", "pc_count", "pcs_left", "range")),
        ("pcs", POINTER(_Pc)),
        ("foreign_samples", c_uint64),
        ("was_full", c_uint8),
    )


class _Attribute(Structure):
    _fields_ = ("kind", c_uint32), ("status", c_uint32), ("value", c_uint64 * 3)


@functools.cache
def _buffer(reasons: int, use: str) -> _Data:
    """It lasts, since CUPTI keeps pointers into it."""
    pcs = (_Pc * _BUFFER_PCS)(*(_Pc(sizeof(_Pc), stalls=(_Stall * reasons)()) for _ in range(_BUFFER_PCS)))
    return _Data(sizeof(_Data), _BUFFER_PCS, pcs=pcs)


def _reasons(call: _Call) -> dict[int, str | None]:
    """The signal of each index, if it has one."""
    call("GetNumStallReasons", addressof(count := c_uint64()))
    texts = [create_string_buffer(_NAME_BYTES) for _ in range(count.value)]
    indexes, names = (c_uint32 * len(texts))(), (c_void_p * len(texts))(*map(addressof, texts))
    call("GetStallReasons", len(texts), addressof(indexes), addressof(names))
    return {index: stall_signal(text.value.decode()) for index, text in zip(indexes, texts, strict=True)}


def _start(call: _Call, reasons: Collection[int], exponent: int, hardware_bytes: int, buffer: _Data) -> None:
    indexes = (c_uint32 * len(reasons))(*reasons)
    settings: dict[int, Sequence[int]] = {
        _REASONS: (len(indexes), addressof(indexes)),
        _DATA_BUFFER: (addressof(buffer),),
        _PERIOD: (exponent,),
        _MODE: (_CONTINUOUS,),
        _START_STOP: (1,),
        _HARDWARE_BUFFER: (hardware_bytes,),
        _SLEEP: (_DRAINING_MS,),
    }
    attributes = (_Attribute * len(settings))(*(_Attribute(kind, 0, value) for kind, value in settings.items()))
    call("SetConfigurationAttribute", len(attributes), addressof(attributes))
    call("Start")


def _read(call: _Call, signals: Mapping[int, str | None]) -> tuple[list[AtInstruction], Counter[str]]:
    """With the numbers of samples that were dropped, and of those in code that CUPTI doesn't know."""
    found, lost, data = list[AtInstruction](), Counter[str](), _buffer(len(signals), "read")
    while True:
        call("GetData", addressof(data))
        lost.update({DROPPED_SAMPLES: data.dropped + data.was_full, FOREIGN_SAMPLES: data.foreign_samples})
        found += (
            AtInstruction(signal, pc.function.decode(), pc.offset, stall.samples)
            for pc in data.pcs[: data.pc_count]
            for stall in pc.stalls[: pc.stall_count]
            if (signal := signals[stall.reason])
        )
        if not data.pc_count and not data.pcs_left:
            return found, lost


def pace(duration_ns: float, earlier: Mapping[str, int]) -> tuple[int, int]:
    """The exponent of the cycles between samples, and the replays. A far longer launch would overflow an earlier's."""
    cycles = max(duration_ns * _CYCLES_A_NS, 1)
    if earlier and cycles * earlier[_REPLAYS] / earlier[_INTERVAL] < _MOST_LAUNCHES * _SAMPLES_AN_SM:
        return earlier[_INTERVAL].bit_length() - 1, earlier[_REPLAYS]
    exponent = next((each for each in _EXPONENTS if cycles / 2**each < 2 * _SAMPLES_AN_SM), _EXPONENTS[-1])
    return exponent, min(math.ceil(_SAMPLES_AN_SM * 2**exponent / cycles), _MOST_LAUNCHES)


def sample(cupti: Cupti, launch: LoadedLaunch, earlier: Mapping[str, int]) -> Counted:
    """Only what the kernel writes is put back between its launches, so that the caches stay warm."""
    driver = launch.device.driver
    context, (exponent, launches) = driver.call("cuCtxGetCurrent", WORD), pace(launch.run(launch.function), earlier)
    dirty = [number for number, each in enumerate(launch.allocations()) if each.after != each.before]

    def call(name: str, *fields: int) -> None:
        cupti.call(f"PCSampling{name}", context, *fields)

    for hardware_bytes in _HARDWARE_BYTES:
        call("Enable")
        with cupti.ending("PCSamplingDisable", context):
            _start(call, signals := _reasons(call), exponent, hardware_bytes, _buffer(len(signals), "CUPTI's"))
            for _ in range(launches):
                launch.restore(dirty)
                launch.launch(launch.function)
            driver.call("cuStreamSynchronize", launch.stream)
            call("Stop")
            found, lost = _read(call, signals)
        if not lost[DROPPED_SAMPLES]:
            break
    facts = {_INTERVAL: 2**exponent, _REPLAYS: launches, **lost}
    return Counted(found, facts, launch.allocations())

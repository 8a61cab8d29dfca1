"""What the agent keeps on one GPU: its helper kernels, two events, the probe buffer and the loaded variants."""

from __future__ import annotations

import ctypes
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from argus.model.launches import Shape
from argus.toolchain.cuda import api, call, describe
from argus.toolchain.triton_internals import Compiled

_DIGEST_CTAS, _DIGEST_THREADS = 512, 256
_DELAY_NS = 200_000
_NS_PER_MS = 1e6


class Device:
    """Made and used with the program's context current."""

    def __init__(self, index: int) -> None:
        self.index, self.gpu = index, describe(index)
        self._context = call("cuCtxGetCurrent")
        self._modules = [call("cuModuleLoadData", Path(__file__).with_name("helpers.ptx").read_bytes() + b"\0")]
        self._digest = call("cuModuleGetFunction", self._modules[0], b"argus_digest")
        self._delay = call("cuModuleGetFunction", self._modules[0], b"argus_delay")
        self._events = [call("cuEventCreate", 0) for _ in range(2)]
        self._functions: dict[bytes, int] = {}
        self.buffer, self._buffer_bytes = 0, 0

    def close(self) -> None:
        """Statuses are ignored: after a fault in the program's kernel, every call fails."""
        api().cuCtxPushCurrent(self._context)
        for module in self._modules:
            api().cuModuleUnload(module)
        for event in self._events:
            api().cuEventDestroy(event)
        if self.buffer:
            api().cuMemFree(self.buffer)
        api().cuCtxPopCurrent()

    def reserve(self, size_bytes: int) -> int:
        """The one probe buffer. A probed launch is waited for, so no two are ever in flight."""
        if size_bytes > self._buffer_bytes:
            if self.buffer:
                call("cuMemFree", self.buffer)
            self.buffer, self._buffer_bytes = 0, 0
            self.buffer, self._buffer_bytes = allocate_buffer(size_bytes), size_bytes
        return self.buffer

    def clear_buffer(self, size_bytes: int, stream: int) -> None:
        call("cuMemsetD8Async", self.buffer, 0, size_bytes, stream)

    def read_buffer(self, size_bytes: int) -> bytes:
        host = np.empty(size_bytes, np.uint8)
        call("cuMemcpyDtoH", host.ctypes.data, self.buffer, size_bytes)
        return host.tobytes()

    def function(self, compiled: Compiled, image: bytes) -> int:
        key = hashlib.sha256(image).digest()
        if key not in self._functions:
            module, self._functions[key] = compiled.load(image, self.index)
            self._modules.append(module)
        return self._functions[key]

    def ctas_per_sm(self, function: int, shape: Shape) -> int:
        threads = shape.block[0] * shape.block[1] * shape.block[2]
        status, count = api().cuOccupancyMaxActiveBlocksPerMultiprocessor(function, threads, shape.shared_bytes)
        return 0 if int(status) else int(count)

    def digests(self, ranges: Sequence[tuple[int, int]], stream: int) -> tuple[int, ...]:
        if not ranges:
            return ()
        host = np.zeros(len(ranges), np.uint64)
        results = int(call("cuMemAlloc", host.nbytes))
        try:
            call("cuMemsetD8Async", results, 0, host.nbytes, stream)
            for number, (start, size) in enumerate(ranges):
                _launch(
                    self._digest, _DIGEST_CTAS, _DIGEST_THREADS, stream, start, size, results + host.itemsize * number
                )
            call("cuStreamSynchronize", stream)
            call("cuMemcpyDtoH", host.ctypes.data, results, host.nbytes)
        finally:
            api().cuMemFree(results)
        return tuple(int(digest) for digest in host)

    def time_ns(self, launch: Callable[[], None], stream: int) -> float:
        first, last = self._events
        _launch(self._delay, 1, 1, stream, _DELAY_NS)
        call("cuEventRecord", first, stream)
        launch()
        call("cuEventRecord", last, stream)
        call("cuEventSynchronize", last)
        return float(call("cuEventElapsedTime", first, last)) * _NS_PER_MS


def allocate_buffer(size_bytes: int) -> int:
    """Within one 4 GiB stretch of addresses, because a probe's cursor has 32 bits."""
    crossing: list[int] = []
    try:
        while (address := int(call("cuMemAlloc", size_bytes))) >> 32 != (address + size_bytes - 1) >> 32:
            crossing.append(address)
        return address
    finally:
        for address in crossing:
            api().cuMemFree(address)


def _launch(function: object, ctas: int, threads: int, stream: int, *arguments: int) -> None:
    kinds = (ctypes.c_uint64,) * len(arguments)
    call("cuLaunchKernel", function, ctas, 1, 1, threads, 1, 1, 0, stream, (arguments, kinds), 0)

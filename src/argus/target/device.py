"""What the agent keeps on one GPU: its helper kernels, two events, the probe buffer and the loaded variants."""

from __future__ import annotations

import contextlib
import hashlib
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from argus.model.launches import Shape
from argus.toolchain.cuda import describe
from argus.toolchain.driver import WORD, Driver, Out, local

if TYPE_CHECKING:
    from argus.target.call import Call

_HELPER_CTAS, _HELPER_THREADS = 512, 256
_MOST_HELPER_ARGUMENTS = 5
_FOUND_SLOTS = 4096
_DELAY_NS = 200_000
_NS_PER_MS = 1e6
_NON_BLOCKING = 1


class Device:
    """Made and used with the program's context current."""

    def __init__(self, index: int, driver: Driver | None = None) -> None:
        self.index, self.driver = index, driver or local()
        self.gpu = describe(index, self.driver)
        self.context = self.driver.call("cuCtxGetCurrent", WORD)
        self._modules: list[int] = []
        self._helpers = self.load(Path(__file__).with_name("helpers.ptx").read_bytes())
        self._events = [self.driver.call("cuEventCreate", WORD, 0) for _ in range(2)]
        # A table of pointers, then the arguments that they point at.
        self._table = self.driver.allocate(16 * _MOST_HELPER_ARGUMENTS)
        self._arguments = self._table + 8 * _MOST_HELPER_ARGUMENTS
        self.driver.write(self._table, _packed([self._arguments + 8 * n for n in range(_MOST_HELPER_ARGUMENTS)]))
        self._digest, self._delay = self.helper("argus_digest"), self.helper("argus_delay")
        self._functions: dict[tuple[bytes, int], int] = {}
        self.buffer, self._buffer_bytes = 0, 0

    def close(self) -> None:
        """Statuses are ignored: after a fault in the program's kernel, every call fails."""
        attempt = self.driver.attempt
        attempt("cuCtxPushCurrent_v2", self.context)
        for module in self._modules:
            attempt("cuModuleUnload", module)
        for event in self._events:
            attempt("cuEventDestroy_v2", event)
        if "side_stream" in vars(self):
            attempt("cuStreamDestroy_v2", self.side_stream)
        if self.buffer:
            attempt("cuMemFree_v2", self.buffer)
        attempt("cuCtxPopCurrent_v2", WORD)
        self.driver.word("free", self._table)

    def load(self, image: bytes) -> int:
        """A cubin or PTX, which stays loaded until `close`."""
        self._modules.append(self.driver.call("cuModuleLoadData", WORD, image + b"\0"))
        return self._modules[-1]

    def helper(self, name: str, module: int | None = None) -> int:
        return int(self.driver.call("cuModuleGetFunction", WORD, module or self._helpers, name.encode() + b"\0"))

    def launch(self, function: int, ctas: int, threads: int, stream: int, *arguments: int) -> None:
        """One of the agent's own kernels, whose parameters are all words."""
        self.driver.write(self._arguments, _packed(arguments))
        self.driver.post("cuLaunchKernel", function, ctas, 1, 1, threads, 1, 1, 0, stream, self._table, 0)

    @cached_property
    def side_stream(self) -> int:
        return int(self.driver.call("cuStreamCreate", WORD, _NON_BLOCKING))

    @contextlib.contextmanager
    def scratch(self, size_bytes: int, stream: int) -> Iterator[int]:
        """Zeroed memory."""
        address = self.driver.call("cuMemAlloc_v2", WORD, size_bytes)
        try:
            self.driver.post("cuMemsetD8Async", address, 0, size_bytes, stream)
            yield address
        finally:
            self.driver.attempt("cuMemFree_v2", address)

    def reserve(self, size_bytes: int) -> int:
        """The one probe buffer. A probed launch is waited for, so no two are ever in flight."""
        if size_bytes > self._buffer_bytes:
            if self.buffer:
                self.driver.call("cuMemFree_v2", self.buffer)
            self.buffer, self._buffer_bytes = 0, 0
            self.buffer, self._buffer_bytes = allocate_buffer(size_bytes, self.driver), size_bytes
        return self.buffer

    def clear_buffer(self, size_bytes: int, stream: int) -> None:
        self.driver.post("cuMemsetD8Async", self.buffer, 0, size_bytes, stream)

    def read(self, address: int, size_bytes: int) -> bytes:
        return bytes(self.driver.call("cuMemcpyDtoH_v2", Out(size_bytes), address, size_bytes)) if size_bytes else b""

    def read_buffer(self, size_bytes: int) -> bytes:
        return self.read(self.buffer, size_bytes)

    def _read_words(self, address: int, count: int, stream: int) -> tuple[int, ...]:
        self.driver.call("cuStreamSynchronize", stream)
        return struct.unpack(f"<{count}Q", self.read(address, 8 * count))

    def function(self, call: Call, image: bytes) -> int:
        key = hashlib.sha256(image).digest(), call.function
        if key not in self._functions:
            module, self._functions[key] = call.load(image)
            self._modules.append(module)
        return self._functions[key]

    def ctas_per_sm(self, function: int, shape: Shape) -> int:
        threads = shape.block[0] * shape.block[1] * shape.block[2]
        name = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
        return int((self.driver.attempt(name, WORD, function, threads, shape.shared_bytes) or [0])[0])

    def digests(self, ranges: Sequence[tuple[int, int]], stream: int) -> tuple[int, ...]:
        if not ranges:
            return ()
        with self.scratch(8 * len(ranges), stream) as results:
            for number, (start, size) in enumerate(ranges):
                self.launch(self._digest, _HELPER_CTAS, _HELPER_THREADS, stream, start, size, results + 8 * number)
            return self._read_words(results, len(ranges), stream)

    def words_among(
        self, ranges: Sequence[tuple[int, int]], bounds: Sequence[int], stream: int
    ) -> tuple[list[int], bool]:
        """The ranges' words that lie between the bounds, taken in pairs, and whether those are all of them."""
        set_bytes, find = 8 * (_FOUND_SLOTS + 1), self.helper("argus_find")
        with self.scratch(set_bytes + 8 * len(bounds), stream) as slots:
            self.driver.post("cuMemcpyHtoDAsync_v2", slots + set_bytes, _packed(bounds), 8 * len(bounds), stream)
            for start, size in ranges:
                words = start + -start % 8, max(size - -start % 8, 0) // 8
                self.launch(find, _HELPER_CTAS, _HELPER_THREADS, stream, *words, slots + set_bytes, len(bounds), slots)
            *found, left_out = self._read_words(slots, _FOUND_SLOTS + 1, stream)
        return sorted(filter(None, found)), not left_out

    def delay(self, stream: int, duration_ns: int) -> None:
        """Lets the host get ahead of the stream."""
        self.launch(self._delay, 1, 1, stream, duration_ns)

    def time_ns(self, launch: Callable[[], None], stream: int) -> float:
        first, last = self._events
        self.delay(stream, _DELAY_NS)
        self.driver.post("cuEventRecord", first, stream)
        launch()
        self.driver.post("cuEventRecord", last, stream)
        self.driver.call("cuEventSynchronize", last)
        (elapsed_ms,) = struct.unpack("<f", self.driver.call("cuEventElapsedTime", Out(4), first, last))
        return float(elapsed_ms) * _NS_PER_MS


def allocate_buffer(size_bytes: int, driver: Driver | None = None) -> int:
    """Within one 4 GiB stretch of addresses, because a probe's cursor has 32 bits."""
    driver, crossing = driver or local(), list[int]()
    try:
        while (address := int(driver.call("cuMemAlloc_v2", WORD, size_bytes))) >> 32 != (
            address + size_bytes - 1
        ) >> 32:
            crossing.append(address)
        return address
    finally:
        for address in crossing:
            driver.attempt("cuMemFree_v2", address)


def _packed(words: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(words)}Q", *words)

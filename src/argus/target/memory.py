"""The memory that a launch's arguments reach: finding it, saving it and putting it back."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from argus.model.errors import ArgusError
from argus.toolchain.driver import WORD, Driver, local

Range = tuple[int, int]
# The shares of free memory that saved copies may take.
_DEVICE_SHARE = 0.5
_HOST_SHARE = 0.5
# Each replay copies back what the last one changed, and more than this would take minutes.
_MOST_HOST_BYTES = 16 << 30
_MEMORY_TYPE, _DEVICE_ORDINAL, _ON_DEVICE = 2, 9, 2


def _ranges(values: Iterable[Any]) -> Iterator[Range]:
    for value in values:
        if isinstance(value, tuple | list):
            yield from _ranges(value)
        elif hasattr(value, "untyped_storage"):  # a kernel may stride over all of a view's storage
            storage = value.untyped_storage()
            yield storage.data_ptr(), storage.nbytes()
        elif hasattr(getattr(value, "base", None), "data_ptr"):  # a tensor descriptor, or a reinterpreted tensor
            yield from _ranges([value.base])
        elif hasattr(value, "data_ptr") and value.data_ptr():
            start, size = local().call("cuMemGetAddressRange_v2", WORD, WORD, value.data_ptr())
            yield start, size


def require_own(driver: Driver, ranges: Iterable[Range], device: int) -> None:
    """Raises for memory that others may be using."""
    for start, _ in ranges:
        kind, owner = (
            driver.call("cuPointerGetAttribute", WORD, what, start) for what in (_MEMORY_TYPE, _DEVICE_ORDINAL)
        )
        if kind != _ON_DEVICE or owner != device:
            raise ArgusError("an argument is in the host's or another GPU's memory")


def reached(arguments: Iterable[Any], device: int) -> list[Range]:
    """Start and size of each allocation, in the order of the arguments. Raises for memory that others may be using."""
    found = list(dict.fromkeys(span for span in _ranges(arguments) if span[0] and span[1]))
    require_own(local(), found, device)
    return found


def _host_room() -> float:
    available = re.search(rb"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_bytes())
    return min(int(available[1]) * 1024 * _HOST_SHARE if available else 0, _MOST_HOST_BYTES)


class Snapshot:
    """Copies of ranges: on the device while it has room, then on the host."""

    def __init__(self, ranges: Sequence[Range], stream: int, driver: Driver | None = None) -> None:
        self._ranges, self._stream, self._driver = ranges, stream, driver or local()
        self._copies: list[tuple[bool, int]] = []
        device_room, host_room = self._driver.call("cuMemGetInfo_v2", WORD, WORD)[0] * _DEVICE_SHARE, _host_room()
        try:
            for start, size in ranges:
                if size <= device_room and (copy := self._driver.attempt("cuMemAlloc_v2", WORD, size)):
                    device_room -= size
                    self._copies.append((True, copy[0]))
                    self._driver.post("cuMemcpyDtoDAsync_v2", copy[0], start, size, stream)
                elif size <= host_room:
                    host_room -= size
                    self._copies.append((False, address := self._driver.allocate(size)))
                    self._driver.call("cuMemcpyDtoH_v2", address, start, size)
                else:
                    raise ArgusError(f"there is no room to save its {sum(n for _, n in ranges) >> 20} MiB of arguments")
        except ArgusError:
            self.close()
            raise

    def restore(self, which: Iterable[int]) -> None:
        for number in which:
            (start, size), (on_device, copy) = self._ranges[number], self._copies[number]
            self._driver.post(
                "cuMemcpyDtoDAsync_v2" if on_device else "cuMemcpyHtoDAsync_v2", start, copy, size, self._stream
            )

    @contextlib.contextmanager
    def restoring(self) -> Iterator[Snapshot]:
        """Puts everything back at the end, and frees the copies."""
        try:
            yield self
        finally:
            try:
                self.restore(range(len(self._ranges)))
            finally:
                self.close()

    def close(self) -> None:
        self._driver.attempt("cuStreamSynchronize", self._stream)
        for on_device, copy in self._copies:
            self._driver.invoke("cuMemFree_v2" if on_device else "free", copy)
        self._copies = []

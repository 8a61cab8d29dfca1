"""The memory that a launch's arguments reach: finding it, saving it and putting it back."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from argus.model.errors import ArgusError
from argus.toolchain.cuda import api, call

Range = tuple[int, int]
# The shares of free memory that saved copies may take.
_DEVICE_SHARE = 0.5
_HOST_SHARE = 0.5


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
            start, size = call("cuMemGetAddressRange", value.data_ptr())
            yield int(start), size


def reached(arguments: Iterable[Any], device: int) -> list[Range]:
    """Start and size of each allocation, in the order of the arguments. Raises for memory that others may be using."""
    found = list(dict.fromkeys(span for span in _ranges(arguments) if span[0] and span[1]))
    attributes = api().CUpointer_attribute
    for start, _ in found:
        kind = call("cuPointerGetAttribute", attributes.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, start)
        owner = call("cuPointerGetAttribute", attributes.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, start)
        if int(kind) != int(api().CUmemorytype.CU_MEMORYTYPE_DEVICE) or int(owner) != device:
            raise ArgusError("an argument is in the host's or another GPU's memory")
    return found


class Snapshot:
    """Copies of ranges: on the device while it has room, then on the host."""

    def __init__(self, ranges: Sequence[Range], stream: int) -> None:
        self._ranges, self._stream = ranges, stream
        self._copies: list[int | NDArray[np.uint8]] = []
        device_room = call("cuMemGetInfo")[0] * _DEVICE_SHARE
        host_room = os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * _HOST_SHARE
        try:
            for start, size in ranges:
                if size <= device_room:
                    device_room -= size
                    self._copies.append(address := int(call("cuMemAlloc", size)))
                    call("cuMemcpyDtoDAsync", address, start, size, stream)
                elif size <= host_room:
                    host_room -= size
                    self._copies.append(array := np.empty(size, np.uint8))
                    call("cuMemcpyDtoH", array.ctypes.data, start, size)
                else:
                    raise ArgusError(f"there is no room to save its {sum(n for _, n in ranges) >> 20} MiB of arguments")
        except ArgusError:
            self.close()
            raise

    def restore(self, which: Iterable[int]) -> None:
        for number in which:
            (start, size), copy = self._ranges[number], self._copies[number]
            if isinstance(copy, int):
                call("cuMemcpyDtoDAsync", start, copy, size, self._stream)
            else:
                call("cuMemcpyHtoDAsync", start, copy.ctypes.data, size, self._stream)

    def close(self) -> None:
        api().cuStreamSynchronize(self._stream)
        for copy in self._copies:
            if isinstance(copy, int):
                api().cuMemFree(copy)
        self._copies = []

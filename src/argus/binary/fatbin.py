"""The cubins and PTX inside an executable, a library, an object file or a fatbin.

cuobjdump extracts them to files whose names may collide, and only from compilers as old as itself. So the containers
are read here: each is a header, then entries with headers of their own.
"""

from __future__ import annotations

import mmap
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from argus.model import limits
from argus.model.errors import InputError

_CONTAINER = struct.Struct("<8sQ")
# The magic number, the version, and this header's size.
_SIGNATURE = struct.pack("<IHH", 0xBA55ED50, 1, _CONTAINER.size)
# Kind, header bytes, stored bytes, compressed bytes, architecture, flags, bytes once decompressed.
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_PTX, _CUBIN = 1, 2
_CODECS = {0x2000: "lz4_raw", 0x8000: "zstd"}
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_LARGEST_ENTRY_BYTES = 1 << 32
_CODE_SECTION = re.compile(rb"\0\.text\.([^\0]+)")


@dataclass(frozen=True)
class Entry:
    """Those of one `container` were compiled from one source file."""

    container: int
    is_ptx: bool
    sm: int
    suffix: str
    place: slice
    codec: str | None
    size_bytes: int

    @property
    def architecture(self) -> str:
        return f"sm_{self.sm}{self.suffix}"


class Fatbins:
    def __init__(self, data: bytes | mmap.mmap, origin: str) -> None:
        self._data, self._origin = data, origin
        self.entries = list(self._entries())

    def _damaged(self, what: str) -> InputError:
        return InputError(f"{self._origin} is damaged: {what}. Build it again, or fetch it again.")

    def _entries(self) -> Iterator[Entry]:
        at = 0
        while (start := self._data.find(_SIGNATURE, at)) >= 0:
            at = start + _CONTAINER.size
            if at > len(self._data) or (end := at + _CONTAINER.unpack_from(self._data, start)[1]) > len(self._data):
                raise self._damaged("its device code is cut short")
            while at < end:
                if at + _ENTRY.size > end:
                    raise self._damaged("an entry of its device code is cut short")
                kind, header, stored, compressed, sm, flags, size = _ENTRY.unpack_from(self._data, at)
                if header < _ENTRY.size or at + header + stored > end or size > _LARGEST_ENTRY_BYTES:
                    raise self._damaged("an entry of its device code has an impossible size")
                codec = next((name for flag, name in _CODECS.items() if flags & flag), None)
                suffix = next((letter for flag, letter in _SUFFIXES.items() if flags & flag), "")
                if kind in (_PTX, _CUBIN):
                    place = slice(at + header, at + header + (compressed if codec else stored))
                    yield Entry(start, kind == _PTX, sm, suffix, place, codec, size)
                at += header + stored

    def read(self, entry: Entry) -> bytes:
        stored = self._data[entry.place]
        limits.check_unpacking(f"an entry of {self._origin}", len(stored), entry.size_bytes if entry.codec else 0)
        try:
            return bytes(pa.decompress(stored, entry.size_bytes, entry.codec, asbytes=True)) if entry.codec else stored
        except (OSError, pa.ArrowException) as error:
            raise self._damaged(f"its code for {entry.architecture} can't be decompressed") from error

    def ptx_beside(self, cubin: Entry) -> list[str]:
        beside = (entry for entry in self.entries if entry.is_ptx and entry.container == cubin.container)
        return [self.read(entry).rstrip(b"\0").decode(errors="replace") for entry in beside if entry.sm <= cubin.sm]


def function_names(image: bytes) -> list[str]:
    """A quick look into a cubin, since reading a large library's whole would take minutes."""
    return list(dict.fromkeys(name.decode(errors="replace") for name in _CODE_SECTION.findall(image)))

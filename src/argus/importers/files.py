"""A user's file, plain or gzip, read as far as it can be, and never written."""

from __future__ import annotations

import codecs
import contextlib
import os
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from argus.model import limits
from argus.model.errors import InputError

CHUNK_BYTES = 1 << 18
_HEAD_BYTES = 1 << 20
_GZIP = b"\x1f\x8b"
_GZIP_WINDOW = 16 + zlib.MAX_WBITS
_PACKED_BYTES = 1 << 14


class File:
    """`damage` says what was found wrong with it, each as a clause. `lost` counts the records that this cost."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage: list[str] = []
        self.lost = self._too_deep = 0

    def __str__(self) -> str:
        return str(self.path).encode(errors="replace").decode()

    def damaged(self, what: str, lost: int = 0) -> None:
        self.lost += lost
        if what not in self.damage:
            self.damage.append(what)

    def too_deep(self) -> None:
        """For each value that nests too deeply to be read. Looking inside each for what can be would take long."""
        self._too_deep += 1
        if self._too_deep > limits.TOO_DEEP:
            raise InputError(f"{self} is nested thousands of levels deep, which no profiler's file is.")

    def head(self) -> bytes:
        """The start of its content, by which its kind is told."""
        head = b""
        for chunk in File(self.path).text():
            if len(head := head + chunk) >= _HEAD_BYTES:
                break
        return head

    def chunks(self) -> Iterator[bytes]:
        try:
            with self.path.open("rb") as file:
                if file.peek(2).startswith(_GZIP):
                    yield from self._inflated(file)
                else:
                    yield from iter(lambda: file.read(CHUNK_BYTES), b"")
        except OSError as error:
            raise InputError(f"{self} can't be read: {error.strerror}.") from error

    def text(self) -> Iterator[bytes]:
        """In UTF-8 without a byte order mark, also if a shell on Windows has saved it in UTF-16."""
        chunks = self.chunks()
        first = next(chunks, b"")
        if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            decoder = codecs.getincrementaldecoder("utf-16")("replace")
            yield decoder.decode(first).encode()
            yield from (decoder.decode(chunk).encode() for chunk in chunks)
        else:
            yield first.removeprefix(codecs.BOM_UTF8)
            yield from chunks

    @contextlib.contextmanager
    def unpacked(self) -> Iterator[Path]:
        """For readers that need a plain file."""
        with self.path.open("rb") as file:
            is_packed = file.read(2) == _GZIP
        if not is_packed:
            yield self.path
            return
        with tempfile.TemporaryDirectory(prefix="argus-") as folder:
            copy = Path(folder, self.path.name.removesuffix(".gz") or "unpacked")
            try:
                with copy.open("wb") as out:
                    out.writelines(self.chunks())
            except OSError as error:
                raise InputError(f"{self} can't be unpacked in {folder}: {error.strerror}. Set TMPDIR.") from error
            yield copy

    def _inflated(self, file: BinaryIO) -> Iterator[bytes]:
        """The gzip module would drop what it had inflated in the call that meets the damage."""
        stream, size_bytes = zlib.decompressobj(_GZIP_WINDOW), 0
        while packed := stream.unused_data or file.read(_PACKED_BYTES):
            if stream.eof:
                stream = zlib.decompressobj(_GZIP_WINDOW)
                while not (packed := packed.lstrip(b"\0")):  # padding may follow a member
                    if not (packed := file.read(_PACKED_BYTES)):
                        return
            before = stream.copy()
            try:
                data = stream.decompress(packed)
            except zlib.error:
                with contextlib.suppress(zlib.error):
                    yield from filter(None, (before.decompress(packed[at : at + 1]) for at in range(len(packed))))
                self.damaged("its gzip stream is corrupt, so names and times may be wrong, and its end may be lost", 1)
                return
            limits.check_unpacking(self, os.fstat(file.fileno()).st_size, size_bytes := size_bytes + len(data))
            if data:
                yield data
        if not stream.eof:
            self.damaged("its gzip stream is cut short")

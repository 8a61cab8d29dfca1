"""Protobuf's wire format, read by field number. Payloads are views, so what isn't asked for is never decoded."""

from __future__ import annotations

import struct
from collections.abc import Iterator

_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_REALS = {8: struct.Struct("<d"), 4: struct.Struct("<f")}
_EMPTY = memoryview(b"")


class Malformed(Exception):
    """The bytes are no message, or a field has another type than it should."""


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value & (1 << 64) - 1, at
    raise Malformed


class Message:
    """An absent field is zero or empty. With `fields`, only that many are read, from the start."""

    def __init__(self, data: memoryview, fields: int = -1) -> None:
        self._fields: dict[int, list[int | memoryview]] = {}
        at, end = 0, len(data)
        value: int | memoryview
        try:
            while at < end and fields:
                key, at = _varint(data, at)
                if key & 7 == _VARINT:
                    value, at = _varint(data, at)
                else:
                    size, at = _varint(data, at) if key & 7 == _SIZED else (_FIXED_BYTES[key & 7], at)
                    value, at = data[at : at + size], at + size
                if at > end or not key >> 3:
                    raise Malformed
                self._fields.setdefault(key >> 3, []).append(value)
                fields -= 1
        except (IndexError, KeyError) as error:
            raise Malformed from error

    def has(self, number: int) -> bool:
        return number in self._fields

    def integer(self, number: int) -> int:
        if not isinstance(value := self._fields.get(number, [0])[-1], int):
            raise Malformed
        return value

    def real(self, number: int) -> float:
        if len(data := self.blob(number)) not in _REALS:
            raise Malformed
        return float(_REALS[len(data)].unpack(data)[0])

    def blobs(self, number: int) -> Iterator[memoryview]:
        for value in self._fields.get(number, ()):
            if isinstance(value, int):
                raise Malformed
            yield value

    def blob(self, number: int) -> memoryview:
        return [_EMPTY, *self.blobs(number)][-1]

    def texts(self, number: int) -> list[str]:
        return [str(data, "utf-8", "replace") for data in self.blobs(number)]

    def text(self, number: int) -> str:
        return str(self.blob(number), "utf-8", "replace")

    def messages(self, number: int) -> Iterator[Message]:
        return map(Message, self.blobs(number))

    def message(self, number: int) -> Message:
        return Message(self.blob(number))

"""The driver of another process, which has stopped in the injected library. shim/agent.c is the other end."""

from __future__ import annotations

import ctypes
import socket
import struct
from collections.abc import Iterator, Sequence

from argus.target.channel import read_exactly
from argus.target.native.events import Event
from argus.toolchain.driver import Argument, Driver, Out

_MOST_ARGUMENTS = 12
_REQUEST = struct.Struct(f"<64s{3 * _MOST_ARGUMENTS}Q")
_RESULT = struct.Struct("<Q")
# Their replies wait in the socket, which must have room for them.
_MOST_POSTED = 64


def _request(name: str, arguments: Sequence[Argument]) -> bytes:
    fields, data = [], []
    for each in arguments:
        given = each.initial if isinstance(each, Out) else each if isinstance(each, bytes) else b""
        fields += [each if isinstance(each, int) else 0, len(given), each.size_bytes if isinstance(each, Out) else 0]
        data.append(given)
    return b"".join([_REQUEST.pack(name.encode(), *fields, *[0] * (3 * _MOST_ARGUMENTS - len(fields))), *data])


class RemoteDriver(Driver):
    """Posted calls travel together with the next, so that a timed launch follows its event at once."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket, self._reader = connection, connection.makefile("rb")
        self._posted: list[tuple[str, bytes]] = []

    def events(self) -> Iterator[Event]:
        """Each is answered when the next is asked for. Raises `ConnectionError` once the process has gone."""
        with self._reader:
            while True:
                event = Event.from_buffer_copy(read_exactly(self._reader, ctypes.sizeof(Event)))
                yield event
                self._send(_request("", (event.verdict, event.substitute, event.launches)))

    def _send(self, request: bytes) -> list[tuple[str, int]]:
        """The results of the calls that were posted."""
        posted, self._posted = self._posted, []
        self._socket.sendall(b"".join([*(data for _, data in posted), request]))
        return [(name, self._result()) for name, _ in posted]

    def _result(self) -> int:
        return int(_RESULT.unpack(read_exactly(self._reader, _RESULT.size))[0])

    def post(self, name: str, *arguments: Argument) -> None:
        if len(self._posted) < _MOST_POSTED:
            self._posted.append((name, _request(name, arguments)))
        else:
            super().post(name, *arguments)

    def invoke(self, name: str, *arguments: Argument) -> tuple[int, list[bytes]]:
        earlier, result = self._send(_request(name, arguments)), self._result()
        outs = [read_exactly(self._reader, each.size_bytes) for each in arguments if isinstance(each, Out)]
        for posted in earlier:
            self.check(*posted)
        return result, outs

"""Serves the agents of one start, each on a thread. One lock keeps the session to one thread at a time."""

from __future__ import annotations

import contextlib
import socket
import struct
import threading
from pathlib import Path

from argus.target import protocol as p
from argus.target.channel import Channel

_CREDENTIALS = struct.Struct("iII")


class _RemoteSite:
    def __init__(self, channel: Channel, lock: threading.Lock) -> None:
        self._channel, self._lock = channel, lock

    def execute(self, command: p.Command) -> p.Reply:
        self._lock.release()  # this launch may be waiting for another process's
        try:
            self._channel.send(command)
            reply = self._channel.receive()
        finally:
            self._lock.acquire()
        assert isinstance(reply, p.Reply)
        return reply


class Server:
    """`error` is what the session raised, if it did. The program is then left waiting, to be stopped."""

    def __init__(self, path: Path, session: p.Link, settings: p.Settings) -> None:
        self.error: BaseException | None = None
        self.pids: set[int] = set()
        self._session, self._settings = session, settings
        self._lock = threading.Lock()
        self._served: list[tuple[socket.socket, Channel, threading.Thread]] = []
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(path))
        self._listener.listen()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                channel = Channel(connection)
                thread = threading.Thread(target=self._serve, args=(connection, channel), daemon=True)
                self._served.append((connection, channel, thread))
                thread.start()

    def _serve(self, connection: socket.socket, channel: Channel) -> None:
        pid, _, _ = _CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
        self.pids.add(pid)
        try:
            channel.send(self._settings)
            while True:
                event = channel.receive()
                assert isinstance(event, p.Event)
                with self._lock:
                    self._session.send(event, _RemoteSite(channel, self._lock))
                if isinstance(event, p.Reached):
                    channel.send(p.Proceed())
        except ConnectionError:
            self.pids.discard(pid)
        except BaseException as error:
            self.error = self.error or error

    def close(self) -> None:
        """Handles what the agents have already sent, then stops."""
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        for connection, channel, thread in self._served:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RD)
            thread.join()
            channel.close()

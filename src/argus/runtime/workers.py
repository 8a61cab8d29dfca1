"""Starts the process that experiments on copies, and starts it again after an experiment that ended it."""

from __future__ import annotations

import contextlib
import math
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from argus.runtime.memory_file import memory_file
from argus.runtime.sockets import address, peer_of
from argus.runtime.supervisor import ending
from argus.runtime.sweeper import kill
from argus.target import protocol as p
from argus.target.channel import Channel
from argus.toolchain.tools import QUICK_START

COMMAND = [sys.executable, "-P", "-m", "argus.runtime.worker.main"]
# A program that Argus measures may measure itself. And no launch can be timed if its call waits for it.
_NOT_INHERITED = (p.SOCKET_VARIABLE, "CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH", "CUDA_LAUNCH_BLOCKING")
_POLL_S = 0.05
_ENDING_S = 60.0
_LAST_WORDS_BYTES = 300

Wrap = Callable[[Sequence[str]], list[str]]


class _Process:
    """A worker's process. It leaves the GPU alone until its first command."""

    def __init__(self, command: Sequence[str], scratch: Path, environment: Mapping[str, str]) -> None:
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=scratch, prefix="")))
            path = stack.enter_context(address(folder / "socket"))
            self._listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            self._listener.bind(str(path))
            self._listener.listen()
            self._listener.settimeout(_POLL_S)
            self._errors = stack.enter_context(os.fdopen(memory_file(b"argus-worker"), "w+b"))
            inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
            self._process = subprocess.Popen(
                [*command, str(path)],
                env=inherited | QUICK_START | dict(environment),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,  # a kernel that prints has done so in the program
                stderr=self._errors,
                start_new_session=True,
            )
            self._stack, self._pid = stack.pop_all(), self._process.pid

    def connect(self, limit_s: float) -> Channel:
        deadline = time.monotonic() + limit_s
        while True:
            try:
                connection, _ = self._listener.accept()
            except TimeoutError:
                if self._process.poll() is not None:
                    raise ConnectionError from None
                if time.monotonic() > deadline:
                    raise
                continue
            connection.settimeout(None if math.isinf(limit_s) else limit_s)
            self._pid = peer_of(connection)
            return Channel(connection)

    def end(self, patience_s: float) -> str:
        """Says how it ended. A profiler around the worker is spared for a while, so that it writes what it has."""
        with self._stack:
            for pid, limit_s in ((self._pid, patience_s), (-self._process.pid, _ENDING_S)):
                try:
                    self._process.wait(limit_s)
                except subprocess.TimeoutExpired:
                    kill([pid])
            if (status := self._process.wait()) == os.EX_TEMPFAIL:
                return "it gave way to the program, which needed the GPU's memory"
            self._errors.seek(max(self._errors.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES, 0))
            last_words = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"Argus's process for it {ending(status)}" + f" ({last_words})" * bool(last_words)


class WorkerSetting:
    """What all workers share. `limit_s` is for each command. They end with the guard whose `environment` they get.

    A worker that is `kept` outlasts its block, to spare the next one the making of a context.
    """

    def __init__(self, scratch: Path, environment: Mapping[str, str], limit_s: float) -> None:
        self.scratch, self._environment, self.limit_s = scratch, environment, limit_s
        self._spare: _Process | None = None
        self.kept: Worker | None = None

    def keep_spare(self) -> None:
        """From now on one process is started ahead of need, since its imports take longer than most experiments."""
        self._spare = self._spare or _Process(COMMAND, self.scratch, self._environment)

    def process(self, command: list[str]) -> _Process:
        if not (spare := self._spare) or command != COMMAND:
            return _Process(command, self.scratch, self._environment)
        self._spare = _Process(COMMAND, self.scratch, self._environment)
        return spare

    def worker(self, begin: p.Begin, wrap: Wrap) -> Worker:
        """`wrap` puts a profiler around its process."""
        command = wrap(COMMAND)
        if (kept := self.kept) and kept.can_be(begin, command):
            self.kept = None
            return kept
        self.release()
        return Worker(self, begin, command)

    def release(self, patience_s: float = _ENDING_S) -> None:
        kept, self.kept = self.kept, None
        if kept:
            kept.close(patience_s)

    def close(self) -> None:
        self.release(0)
        if self._spare:
            self._spare.end(0)


class Worker:
    """Argus's end of a worker, which starts at its first command."""

    def __init__(self, setting: WorkerSetting, begin: p.Begin, command: list[str]) -> None:
        self._setting, self._begin, self._command = setting, begin, command
        self._process: _Process | None = None
        self._channel: Channel | None = None
        self.starts = 0

    @property
    def is_running(self) -> bool:
        return self._channel is not None

    def can_be(self, begin: p.Begin, command: list[str]) -> bool:
        """One that was started again may lack the addresses of its earlier copies."""
        is_alike = (begin.gpu.uuid, begin.device, begin.lock) == (
            self._begin.gpu.uuid,
            self._begin.device,
            self._begin.lock,
        )
        return (
            is_alike and set(begin.ranges) <= set(self._begin.ranges) and (command, self.starts) == (self._command, 1)
        )

    def execute(self, command: p.Command) -> p.Reply:
        """After a reply that `is_fault`, the process has gone."""
        try:
            if not self._channel:
                self.starts += 1
                self._process = self._setting.process(self._command)
                self._channel = self._process.connect(self._setting.limit_s)
                if isinstance(reply := self._channel.execute(self._begin), p.Refused):
                    self.close()
                    return p.Refused(reply.reason)
            reply = self._channel.execute(command)
        except TimeoutError:
            reason = f"it was stopped at the time limit of {self._setting.limit_s:g} s"
            reply = p.Refused(reason, is_fault=True, is_hang=True)
            self.close(patience_s=0)
        except ConnectionError:
            reply = p.Refused(self.close(), is_fault=True)
        if isinstance(reply, p.Refused) and reply.is_fault:
            self.close()
        return reply

    def close(self, patience_s: float = _ENDING_S) -> str:
        """Says how its process ended."""
        if self._channel:
            self._channel.close()
        process, self._process, self._channel = self._process, None, None
        return process.end(patience_s) if process else ""

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if self is not self._setting.kept:
            self.close(0 if kind else _ENDING_S)

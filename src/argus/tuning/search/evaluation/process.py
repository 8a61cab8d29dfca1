"""Starts a worker, gives it turns with its GPU, and kills it when it hangs."""

from __future__ import annotations

import contextlib
import fcntl
import math
import os
import socket
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO

import msgspec

from argus.model.errors import ArgusError, InputError
from argus.runtime.supervisor import ending
from argus.tuning.search.evaluation import messages as m
from argus.tuning.search.evaluation.template import Template
from argus.tuning.search.results import Candidate, Result

_START_S = 300.0
_EXIT_S = 1.0
_LOG_BYTES = 1000
_CLOSED = "the evaluator was closed."
# Inductor's pool of threads can't be told from one that a candidate leaves its work to.
_NO_COMPILING_THREADS = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}


class _Lost(Exception):
    pass


def _left_s(deadline_s: float) -> float | None:
    return None if math.isinf(deadline_s) else max(deadline_s - time.monotonic(), 1e-3)


class WorkerProcess:
    """Evaluates one candidate at a time, in a process that it replaces when needed.

    `limit_s` is for a candidate's compiling, checks and timing, and again for its profile. Waiting for a turn is free.
    """

    def __init__(self, task: Path, limit_s: float, environment: Mapping[str, str] | None = None) -> None:
        self._task, self._limit_s = task, limit_s
        self._environment = _NO_COMPILING_THREADS | dict(environment or {})
        self._resources = contextlib.ExitStack()
        self._template: Template | None = None
        self._is_running = self._is_used = self._is_closed = False

    def get_ready(self) -> Template:
        """Starts the imports, which take seconds, and doesn't wait for them. The task isn't read yet."""
        if not self._template or not self._template.is_alive:
            self.close()
            self._template = Template(self._task, self._environment)
        return self._template

    @contextlib.contextmanager
    def _loading(self) -> Iterator[float]:
        """Gives a deadline."""
        try:
            yield time.monotonic() + max(self._limit_s, _START_S)
        except (_Lost, TimeoutError) as error:
            raise ArgusError(f"a worker could not load the task: it {self._fate(error)}") from error

    def start(self) -> None:
        """Has a process load the task, and doesn't wait for that."""
        if self._is_closed:
            raise ArgusError(_CLOSED)
        if self._is_running:
            return
        template = self.get_ready()
        scratch = Path(self._resources.enter_context(tempfile.TemporaryDirectory(prefix="argus-")))
        self._link, theirs = socket.socketpair()
        self._resources.enter_context(self._link)
        self._lines = self._resources.enter_context(self._link.makefile("rb"))
        self._is_running = True
        with self._loading() as deadline_s, theirs:
            template.fork(theirs, scratch, _left_s(deadline_s))

    def _wait_for_task(self) -> None:
        with self._loading() as deadline_s:
            ready = self._receive(deadline_s)
        assert isinstance(ready, m.Ready)
        # Shared with this user's other optimisers, which would disturb the timing too.
        lock = Path(tempfile.gettempdir(), f"argus-{os.getuid()}-{ready.device}.lock")
        self._lock: IO[bytes] = self._resources.enter_context(lock.open("ab"))

    def _stop(self) -> None:
        """The turn is given up only once the process, and so its kernel, is gone."""
        if self._template and self._is_running:
            self._template.end_fork()
        self._is_running = self._is_used = False
        self._resources.close()

    def close(self) -> None:
        self._stop()
        if self._template:
            self._template.close()
        self._template = None

    def interrupt(self) -> None:
        """From another thread: ends `evaluate` with an error, now and from then on."""
        self._is_closed = True
        if template := self._template:
            template.kill()

    def _receive(self, deadline_s: float) -> m.Message:
        if self._is_closed:
            raise _Lost
        self._link.settimeout(_left_s(deadline_s))
        try:
            message: m.Message = msgspec.json.decode(self._lines.readline(), type=m.Message)
        except (msgspec.DecodeError, ConnectionError) as error:
            raise _Lost from error
        if isinstance(message, m.BadTask):
            raise InputError(message.message)
        return message

    def _fate(self, error: Exception) -> str:
        assert self._template
        if isinstance(error, TimeoutError):
            return f"was stopped at the time limit of {self._limit_s:g} s."
        status, log = self._template.wait(_EXIT_S), self._template.log
        log.seek(max(log.seek(0, os.SEEK_END) - 8 * _LOG_BYTES, 0))
        # Python ends its report of a fatal signal with a long list of modules.
        tail = log.read().decode(errors="replace").partition("\nExtension modules:")[0].strip()
        told = tail[tail.rfind("Fatal Python error") :][:_LOG_BYTES] if "Fatal Python" in tail else tail[-_LOG_BYTES:]
        return f"{'closed its connection' if status is None else ending(status)}.\n{told}".strip()

    def _converse(self, candidate: Candidate) -> m.Done:
        timed, deadline_s = None, time.monotonic() + self._limit_s
        try:
            self._link.sendall(msgspec.json.encode(candidate) + b"\n")
            while not isinstance(message := self._receive(deadline_s), m.Done):
                if isinstance(message, m.Wait):
                    waiting_s = time.monotonic()
                    fcntl.flock(self._lock, fcntl.LOCK_EX)
                    deadline_s += time.monotonic() - waiting_s
                    self._link.sendall(m.GO)
                elif isinstance(message, m.Leave):
                    fcntl.flock(self._lock, fcntl.LOCK_UN)
                elif isinstance(message, m.Timed):
                    timed, deadline_s = message.result, time.monotonic() + self._limit_s
        except (_Lost, TimeoutError, ConnectionError) as error:
            if timed:
                return m.Done(replace(timed, digest=f"No evidence: its profile {self._fate(error)}"), True)
            return m.Done(
                Result("hung" if isinstance(error, TimeoutError) else "crashed", f"it {self._fate(error)}"), True
            )
        return message

    def evaluate(self, candidate: Candidate) -> Result:
        """Raises only for a fault of the task's. Edited source gets a process that no other candidate has used."""
        if self._template and self._is_used and (candidate.source is not None or self._template.wait(0) is not None):
            self._stop()
        was_used, done = self._is_used, None
        try:
            self.start()
            if not was_used:
                self._wait_for_task()
            self._is_used = True
            done = self._converse(candidate)
        except InputError:
            if not was_used:  # or else an earlier candidate may have broken the task's own code
                raise
        finally:
            if done is None or done.is_spent:
                self._stop()
            else:
                fcntl.flock(self._lock, fcntl.LOCK_UN)
        if self._is_closed:
            raise ArgusError(_CLOSED)
        return done.result if done else self.evaluate(candidate)

"""Runs the measured program once, under a time limit, and leaves none of its processes behind."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from argus.collectors.base import Progress
from argus.model.errors import InputError
from argus.runtime.server import Server
from argus.target import protocol as p
from argus.target.process import BOOT_FOLDER

_POLL_S = 0.1
_TRACEBACK_S = 0.5
_GRACE_S = 5.0
_PROGRESS_S = 30.0
_STDERR = 2


def run_once(
    command: Sequence[str], session: p.Link, settings: p.Settings, scratch: Path, limit_s: float, progress: Progress
) -> str | None:
    """How the program failed, with the remedy, or None if it didn't."""
    server = Server(scratch / "socket", session, settings)
    environment = os.environ | {
        p.SOCKET_VARIABLE: str(scratch / "socket"),
        "PYTHONPATH": os.pathsep.join(filter(None, (str(BOOT_FOLDER), os.environ.get("PYTHONPATH")))),
    }
    sys.stderr.flush()
    try:
        try:
            process = subprocess.Popen(command, env=environment, stdout=_STDERR, start_new_session=True)
        except OSError as error:
            raise InputError(f"{command[0]} can't be started: {error.strerror}.") from error
        try:
            status = _wait(process, server, limit_s, progress)
        finally:
            _stop(process, server)
    finally:
        server.close()
    if server.error:
        raise server.error
    if status is None:
        return f"the program was stopped at the time limit of {limit_s:g} s. If it wasn't hung, raise --timeout."
    if status:
        ending = f"was killed by {_signal_name(-status)}" if status < 0 else f"exited with status {status}"
        return f"the program {ending}; its own messages are on stderr. Check that it runs without Argus."
    return None


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"


def _wait(process: subprocess.Popen[bytes], server: Server, limit_s: float, progress: Progress) -> int | None:
    started = told = time.monotonic()
    while not server.error:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(_POLL_S)
        now = time.monotonic()
        if now - started > limit_s:
            progress("time limit reached; the program's Python threads are here:")
            _signal(process, server, signal.SIGUSR2)
            time.sleep(_TRACEBACK_S)
            break
        if now - told > _PROGRESS_S:
            progress(f"the program has run for {now - started:.0f} s")
            told = now
    return None


def _signal(process: subprocess.Popen[bytes], server: Server, number: int) -> None:
    """Spares a profiler around the program if it can, so that it still writes what it has."""
    for pid in list(server.pids) or [-process.pid]:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _stop(process: subprocess.Popen[bytes], server: Server) -> None:
    if process.poll() is None:
        _signal(process, server, signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_S)
    for pid in (-process.pid, *server.pids):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)
    process.wait()

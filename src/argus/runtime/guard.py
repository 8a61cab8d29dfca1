"""A small process that cleans up once Argus has gone on, or has been killed. It imports only the standard library.

A command's processes may leave its session, as torchrun's do. They are known by a variable that they inherit.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time

_DISMISSED = b"."
_POLL_S, _PATIENCE_S = 0.02, 10.0


def holders(variable: str) -> list[int]:
    found, entry = [], os.fsencode(f"\0{variable}=")
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
            if entry in b"\0" + file.read():
                found.append(int(pid))
    return found


class Guard:
    """As it ends, so do the processes that were started with its `environment`, and its `folder` is removed."""

    def __init__(self, folder: str = "") -> None:
        self.variable = f"ARGUS_JOB_{os.urandom(8).hex()}"
        self.environment = {self.variable: "1"}
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, self.variable, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.is_dismissed = False

    def __enter__(self) -> Guard:
        return self

    def __exit__(self, *_: object) -> None:
        # A word, and not the end of the pipe alone: a fork of this process may hold that open.
        self._process.communicate(_DISMISSED if self.is_dismissed else b"!")


def _clean_up(variable: str, folder: str) -> None:
    deadline = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline and (left := holders(variable)):
        for pid in left:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(_POLL_S)
    if folder:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__" and os.read(0, 1) != _DISMISSED:
    _clean_up(*sys.argv[1:])

"""Notices other processes on the job's GPUs, and lowered clocks, and marks them on the runs of an execution."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from argus.capture.store import Capture
from argus.model.errors import ArgusError
from argus.model.findings import Finding
from argus.model.runs import SHARED
from argus.runtime.supervisor import Guard
from argus.runtime.sweeper import holders
from argus.toolchain import cuda, nvml

_VACATING_S, _POLL_S = 2.0, 0.02
_CAPPED = f"clocks were lowered by {nvml.POWER_CAP}"


def _has_cuda(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return b"/libcuda.so" in Path(f"/proc/{pid}/maps").read_bytes()
    return False


def _has_others(listed: frozenset[int], own: Iterable[int]) -> bool:
    """Whether a foreign process has the GPU. In a container the driver's numbers differ, and only their count tells."""
    return bool(listed - ours) if listed & (ours := set(own)) else len(listed) > len(ours)


class Watch:
    """It reads before the start, after each measured launch and at the end, and never while a launch is timed.

    The job's processes are those of the guards that it follows, and this one if the program `is_here`.
    """

    def __init__(self, guard: Guard, *, is_here: bool = False) -> None:
        self._variables, self._is_here = [guard.variable], is_here
        try:
            visible = [gpu.uuid for gpu in cuda.gpus()]
        except ArgusError:
            visible = []
        self._first = {uuid: reading for uuid in visible if (reading := nvml.read(uuid))}
        self._used = set(visible) if len(visible) == 1 else set()
        self._seen = {uuid: set[str]() for uuid in self._first}
        for uuid, reading in self._first.items():
            self._note(uuid, replace(reading, throttled_by=frozenset()))

    def _note(self, uuid: str, reading: nvml.Reading) -> None:
        started = {pid for variable in self._variables for pid in holders(variable)}
        own = [*[os.getpid()] * self._is_here, *filter(_has_cuda, started)]
        before = self._first[uuid].throttled_ns
        since = {reason for reason, total_ns in reading.throttled_ns.items() if total_ns > before.get(reason, total_ns)}
        self._seen[uuid] |= {f"clocks were lowered by {reason}" for reason in reading.throttled_by | since}
        self._seen[uuid] |= {SHARED} if _has_others(reading.pids - ({os.getpid()} - set(own)), own) else set()

    def follow(self, guard: Guard) -> None:
        self._variables.append(guard.variable)

    def until_vacated(self) -> None:
        """The driver takes a while to clear away a process that was killed, with its kernels and its memory."""
        deadline = time.monotonic() + _VACATING_S
        for uuid in self._used & self._first.keys():
            while (
                (now := nvml.read(uuid)) and len(now.pids) > len(self._first[uuid].pids) and time.monotonic() < deadline
            ):
                time.sleep(_POLL_S)

    def saw(self, what: str) -> None:
        for uuid in self._used & self._seen.keys():
            self._seen[uuid].add(what)

    def look(self, uuid: str) -> None:
        if uuid in self._first and (reading := nvml.read(uuid)):
            self._used.add(uuid)
            self._note(uuid, reading)

    def mark(self, capture: Capture, execution: int) -> None:
        """Marks the runs of a finished execution. A GPU that the program isn't known to have used doesn't count."""
        if not (used := self._used & self._first.keys()):
            return
        for uuid in used:
            if reading := nvml.read(uuid):  # the driver may still list the program's own processes
                self._note(uuid, replace(reading, pids=frozenset(), throttled_by=frozenset()))
        seen, manifest = tuple(sorted(set().union(*(self._seen[uuid] for uuid in used)))), capture.manifest
        runs = {
            name: structs.replace(run, interference=seen)
            for name, run in manifest.runs.items()
            if run.start == execution
        }
        lines = {name: replace(t, interference=seen) for name, t in manifest.timelines.items() if t.start == execution}
        manifest.runs |= runs
        manifest.timelines |= lines
        # A busy GPU is at its power limit in production too.
        if (runs or lines) and (unusual := [each for each in seen if each != _CAPPED]):
            message = f"in execution {execution}, {' and '.join(unusual)}. Times may be too long. See `nvidia-smi`."
            capture.note(Finding("interference", "warning", message))

"""The host side of a measured Python process: its regions, and the injected library. It imports little."""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from argus.markers import api as markers
from argus.model.ranks import rank_in

LIBRARY_VARIABLE, LOGS_VARIABLE, SITES_VARIABLE = "ARGUS_LIBRARY", "ARGUS_LOGS", "ARGUS_SITES"
# NVRTC's programs are kept in the folder of logs.
PROGRAMS = "*.cu"


class _Absent:
    """Stands in for the library where it couldn't be built."""

    def __getattr__(self, name: str) -> Callable[..., int]:
        return lambda *_: 0


class _Tuning(threading.local):
    depth = 0


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")


class Host:
    """`on_start` is called at the first `argus.start()`, which voids what came before."""

    def __init__(self, library: str | None, logs: Path | None, *, waiting: bool = False) -> None:
        self.library, self.logs = library, logs
        self.shim: Any = _Absent()
        self.on_start: Callable[[], None] = lambda: None
        self._collecting, self._was_started, self._tuning = not waiting, False, _Tuning()
        self._rank: int | None = None
        if library:
            self.shim = ctypes.CDLL(library)
            self.shim.argus_name.restype = ctypes.c_char_p

    @property
    def rank(self) -> int:
        return (rank_in(os.environ) or 0) if self._rank is None else self._rank

    @property
    def collecting(self) -> bool:
        return bool(self.shim.argus_collecting()) if self.library else self._collecting

    @property
    def is_autotuning(self) -> bool:
        return self._tuning.depth > 0

    def path(self) -> str:
        """With the library it has NVTX's ranges too, and on an autograd thread those around the backward pass."""
        if not self.library:
            return "/".join(markers.host_path())
        return str(self.shim.argus_name(self.shim.argus_path()).decode(errors="replace"))

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        outside = markers.host_path()
        for name in outside:
            self.enter(name)
        markers.listeners.append(self)
        markers.collections.append(self)
        try:
            yield
        finally:
            markers.listeners.remove(self)
            markers.collections.remove(self)
            for name in reversed(markers.host_path()):
                self.leave(name)

    @contextlib.contextmanager
    def _counted(self, function: str) -> Iterator[None]:
        getattr(self.shim, function)(1)
        try:
            yield
        finally:
            getattr(self.shim, function)(-1)

    def own(self) -> contextlib.AbstractContextManager[None]:
        """This thread's CUDA calls are Argus's."""
        return self._counted("argus_own")

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self.shim.argus_pause()
        try:
            with self.own():
                yield
        finally:
            self.shim.argus_resume()

    def enter(self, name: str) -> None:
        self.shim.argus_enter(_encoded(name))

    def leave(self, name: str) -> None:
        self.shim.argus_leave(_encoded(name))

    def start(self) -> None:
        if not self.library and not self._was_started:  # the library tells the agent itself
            self.on_start()
        self._collecting = self._was_started = True
        self.shim.argus_start()

    def stop(self) -> None:
        self._collecting = False
        self.shim.argus_stop()

    def opened(self, name: str) -> None:
        markers.begin(_region_name(name))

    def closed(self, name: str) -> None:
        if _region_name(name) in markers.host_path():
            markers.end(_region_name(name))

    @contextlib.contextmanager
    def backward(self) -> Iterator[None]:
        before = self.shim.argus_lend(self.shim.argus_path())
        try:
            yield
        finally:
            self.shim.argus_lend(before)

    @contextlib.contextmanager
    def autotuning(self) -> Iterator[None]:
        self._tuning.depth += 1
        try:
            with self._counted("argus_autotuning"):
                yield
        finally:
            self._tuning.depth -= 1

    def profiling(self, profiler: str) -> None:
        self.shim.argus_yield(_encoded(profiler))

    def ranked(self, rank: int) -> None:
        self._rank = rank
        self.shim.argus_set_rank(rank)

    def collective(self, name: str, start_ns: int) -> None:
        self.shim.argus_collective(_encoded(name), ctypes.c_uint64(start_ns))

    def compiling(self, text: str) -> None:
        if self.logs:
            with contextlib.suppress(OSError):
                name = PROGRAMS.replace("*", hashlib.sha256(_encoded(text)).hexdigest()[:8])
                (self.logs / name).write_bytes(_encoded(text))


def _region_name(name: object) -> str:
    """As the library makes one of an NVTX range's name."""
    text = str(name).replace("/", "|") or "unnamed"
    return f"_{text}" if text.startswith("(") else text

"""Builds variants ahead of need, side by side, and each only once. Splicing is Python, so that takes processes.

They are plain children that import only Argus. A fork would copy the state of CUDA, and `multiprocessing` would run the
user's main module again.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import os
import pickle
import queue
import subprocess
import sys
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar, cast

from argus.model.errors import ArgusError
from argus.toolchain.tools import QUICK_START

_Built = TypeVar("_Built")
THREADS = "argus-build"
_MOST_PROCESSES = 12
_OBJECTS_A_COLLECTION = 200_000
# One is for Argus itself, and one for the program.
_CORES_LEFT = 2


def _attempt(make: Callable[[], object]) -> object:
    try:
        return make()
    except ArgusError as error:
        return error


def load(modules: tuple[str, ...]) -> None:
    for name in modules:
        importlib.import_module(name)


class BuildPool:
    """A key names all that a variant depends on. Without spare cores, each is built when it is first needed.

    `get` is inside the context `waiting` while its variant isn't built. The pool's threads only move bytes, so they
    don't hold up one that times something.
    """

    def __init__(self, processes: int = 0, environment: Mapping[str, str] | None = None) -> None:
        self.processes = processes
        self.waiting: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
        self._environment, self._pool = environment, ThreadPoolExecutor(processes, THREADS) if processes else None
        self._idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()
        self._started: list[subprocess.Popen[bytes]] = []
        self._ahead: dict[Hashable, Future[bytes | None]] = {}
        self._built: dict[Hashable, object] = {}

    @classmethod
    def on_spare_cores(cls, environment: Mapping[str, str], most: int = _MOST_PROCESSES) -> BuildPool:
        return cls(max(min(len(os.sched_getaffinity(0)) - _CORES_LEFT, most), 0), QUICK_START | dict(environment))

    def start(self, *modules: str) -> None:
        """Has the processes import these modules now, which takes about as long as a build."""
        for number in range(self.processes):
            self.ahead((modules, number), functools.partial(load, modules))

    def ahead(self, key: Hashable, make: Callable[[], object]) -> None:
        if self._pool and key not in self._ahead and key not in self._built:
            self._ahead[key] = self._pool.submit(self._elsewhere, pickle.dumps(make))

    def get(self, key: Hashable, make: Callable[[], _Built]) -> _Built:
        """Raises what `make` does."""
        if key not in self._built:
            future = self._ahead.pop(key, None)
            with contextlib.nullcontext() if future and future.done() and future.result() else self.waiting():
                pickled = future and not future.cancel() and future.result()
                self._built[key] = pickle.loads(pickled) if pickled else _attempt(make)
        if isinstance(built := self._built[key], ArgusError):
            raise built
        return cast(_Built, built)

    def _elsewhere(self, task: bytes) -> bytes | None:
        """None if the process fails. The variant is then built here, where the failure shows."""
        with contextlib.suppress(OSError, EOFError, pickle.PickleError):
            try:
                process = self._idle.get_nowait()
            except queue.Empty:
                pipes: dict[str, Any] = {
                    "stdin": subprocess.PIPE,
                    "stdout": subprocess.PIPE,
                    "stderr": subprocess.DEVNULL,
                }
                command = [sys.executable, "-P", "-m", __name__]
                process = subprocess.Popen(command, env=self._environment, start_new_session=True, **pipes)
                self._started.append(process)
            assert process.stdin and process.stdout
            process.stdin.write(task)
            process.stdin.flush()
            built: bytes = pickle.load(process.stdout)
            self._idle.put(process)
            return built
        return None

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)
            for process in self._started:
                process.kill()
            self._pool.shutdown()
        for process in self._started:
            with contextlib.suppress(OSError), process:
                process.kill()


if __name__ == "__main__":
    os.nice(5)  # the program's own threads come first
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    with contextlib.suppress(EOFError):
        while True:
            pickle.dump(pickle.dumps(_attempt(pickle.load(sys.stdin.buffer))), sys.stdout.buffer)
            sys.stdout.buffer.flush()

"""Evaluates candidates in processes on this machine."""

from __future__ import annotations

import os
import queue
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol, Self

from argus.model.errors import InputError
from argus.toolchain import cuda
from argus.tuning.search.evaluation.process import WorkerProcess
from argus.tuning.search.results import Candidate, Result
from argus.tuning.space import Value

DEFAULT_LIMIT_S = 120.0


class Pool(Protocol):
    """Up to `slots` threads may wait in `evaluate` without queueing."""

    slots: int

    def evaluate(self, candidate: Candidate) -> Result: ...

    def close(self) -> None: ...


def _environments(gpus: int) -> list[dict[str, str]]:
    if gpus == 1:
        return [{}]
    if gpus > (found := len(cuda.gpus())):
        raise InputError(f"{gpus} GPUs were asked for, and this machine shows {found}.")
    names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(found)))).split(",")
    return [{"CUDA_VISIBLE_DEVICES": name} for name in names[:gpus]]


class Evaluator:
    """Gives a candidate's correctness, time and region digest. It is no security sandbox: candidates have your rights.

    Each of the first `gpus` has `workers` processes, which compile at once and take turns with it.
    """

    def __init__(
        self, task: str | os.PathLike[str], *, workers: int = 1, gpus: int = 1, timeout_s: float = DEFAULT_LIMIT_S
    ) -> None:
        if min(workers, gpus) < 1 or not timeout_s > 0:
            raise InputError("workers and gpus must be at least 1, and timeout_s above 0.")
        environments = _environments(gpus) * workers
        self._workers = [WorkerProcess(Path(task).absolute(), timeout_s, each) for each in environments]
        self.slots = len(self._workers)
        self._idle: queue.SimpleQueue[WorkerProcess] = queue.SimpleQueue()
        for worker in self._workers:
            worker.get_ready()
            self._idle.put(worker)

    def start(self) -> None:
        """Before any evaluation: all workers load the task now, where each would on its first candidate."""
        for worker in self._workers:
            worker.start()

    def evaluate(self, candidate: Candidate) -> Result:
        worker = self._idle.get()
        try:
            return worker.evaluate(candidate)
        finally:
            self._idle.put(worker)

    def __call__(self, choices: Mapping[str, Value] | None = None, source: str | None = None) -> Result:
        """`source` is new text for the file that defines the kernel. Missing choices are the first start's."""
        return self.evaluate(Candidate(dict(choices or {}), source))

    def close(self) -> None:
        for worker in self._workers:
            worker.interrupt()
        for worker in [self._idle.get() for _ in self._workers]:
            worker.close()
            self._idle.put(worker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

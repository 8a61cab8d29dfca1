"""The process that runs candidates."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import importlib
import inspect
import socket
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from argus.languages.triton import internals
from argus.model.errors import InputError
from argus.reports.wording import clipped
from argus.runtime.own import OwnProcess
from argus.tuning import gpu
from argus.tuning.search import loading
from argus.tuning.search.copied import launch as copied
from argus.tuning.search.copied.data import CopiedData
from argus.tuning.search.copied.task import CopiedTask
from argus.tuning.search.evaluation import messages as m
from argus.tuning.search.evaluation import profiling, template
from argus.tuning.search.evaluation.drawn import DrawnData
from argus.tuning.search.evaluation.guard import Guard
from argus.tuning.search.evaluation.judge import Admitted, Judge
from argus.tuning.search.evaluation.outputs import Rejected
from argus.tuning.search.results import Candidate, Result
from argus.tuning.search.task import Task
from argus.tuning.space import Choices

_MESSAGE_BYTES = 1500


def _explained(error: BaseException, file: Path) -> str:
    """Triton puts the reason in the innermost cause, and the kernel's line in those around it."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
    chain: list[BaseException] = [error]
    while (cause := chain[-1].__cause__) and cause not in chain:
        chain.append(cause)
    text = "".join(line for each in chain[-2:] for line in traceback.format_exception_only(each)).strip()
    return clipped(f"{file.name}:{lines[-1]}: {text}" if lines else text, _MESSAGE_BYTES)


class Worker:
    def __init__(self, link: socket.socket, path: Path, scratch: Path) -> None:
        self._link, self._path, self._scratch = link.makefile("rwb"), path, scratch
        self._baselines: dict[str, Admitted] = {}
        self._has_turn, self._turn_from_s, self._turns_s = False, 0.0, 0.0

    def _send(self, message: m.Message) -> None:
        self._link.write(msgspec.json.encode(message) + b"\n")
        self._link.flush()

    def _turn(self, wanted: bool) -> None:
        if wanted != self._has_turn:
            if not wanted:
                gpu.idle()
                self._turns_s += time.monotonic() - self._turn_from_s
            self._send(m.Wait() if wanted else m.Leave())
            if wanted:
                self._link.readline()
            self._has_turn, self._turn_from_s = wanted, time.monotonic()

    @contextlib.contextmanager
    def _aside(self) -> Iterator[None]:
        """Others use the GPU while this one compiles, or waits for a variant."""
        had_turn = self._has_turn
        self._turn(False)
        try:
            yield
        finally:
            self._turn(had_turn)

    @cached_property
    def _judge(self) -> Judge:
        task = self._task
        return Judge(DrawnData(task) if isinstance(task, Task) else CopiedData(task.launch, task.copied, task.used))

    @contextlib.contextmanager
    def _in_turn(self) -> Iterator[None]:
        """With the inputs set for a call. An error keeps the turn, since a kernel may hang until this process ends."""
        self._turn(True)
        self._judge.refill()
        yield
        self._turn(False)

    @cached_property
    def _own(self) -> OwnProcess:
        return OwnProcess(self._aside)

    def _baseline(self, choices: Choices) -> Admitted:
        if (key := repr(choices)) not in self._baselines:
            try:
                judge = self._judge
                self._baselines = {key: judge.admit(judge.bind(self._task.kernel, choices))}
            except InputError:
                raise
            except Exception as error:  # the user's kernel
                why = str(error) if isinstance(error, Rejected) else _explained(error, self._task.source_file)
                raise InputError(f"the start {choices} must work, since all are timed against it: {why}") from error
        return self._baselines[key]

    def _kernel(self, source: str | None, file: Path) -> Callable[..., Any]:
        original = self._task.kernel
        if source is None:
            return original
        file.write_text(source, "utf-8")
        with self._aside():
            module = loading.run_as_module(
                file, "argus_candidate", inspect.unwrap(original).__globals__.get("__package__")
            )
        if not callable(kernel := vars(module).get(original.__name__)):
            raise Rejected("failed", f"it must define the function {original.__name__}.")
        return kernel  # type: ignore[no-any-return]

    def _evaluate(self, candidate: Candidate) -> m.Done:
        self._turn(True)
        candidate = replace(candidate, choices=self._task.starts[0] | candidate.choices)
        baseline = self._baseline(self._task.starts[0] if candidate.baseline is None else candidate.baseline)
        judge, guard, is_edited = self._judge, Guard(self._modules), candidate.source is not None
        device = torch.cuda.get_device_name() if judge.on_gpu else "CPU"
        file = self._scratch / self._task.source_file.name if is_edited else self._task.source_file
        profile = profiling.Profile(candidate, self._own if judge.on_gpu and candidate.signals else None)
        try:
            kernel = self._kernel(candidate.source, file)
            guard.check()
            call = judge.bind(kernel, candidate.choices)
            with profile.getting_ready():
                admitted = judge.admit(call, guard)
            timing = judge.race(admitted, baseline, candidate.rounds)
            guard.check()
        except Rejected as error:
            return m.Done(Result(error.verdict, clipped(str(error), _MESSAGE_BYTES), device=device), True)
        except (Exception, SystemExit) as error:  # the candidate's code, or the task's on what it left behind
            is_sound = _is_gpu_sound()
            result = Result("failed" if is_sound else "crashed", _explained(error, file), device=device)
            return m.Done(result, is_edited or not is_sound)
        result = Result("ok", timing=timing, device=device)
        if not candidate.signals or timing.speedup < candidate.profile_from:
            return m.Done(result, is_edited)
        self._send(m.Timed(result))
        started_s = time.monotonic() - profile.getting_ready_s
        try:
            self._turn(False)
            self._turns_s = 0.0
            gc.disable()  # a profile makes many objects, and few cycles
            evidence, digest = profile.take(call, self._in_turn)
        except Exception as error:  # the timing stands
            return m.Done(replace(result, digest=f"No evidence: {_explained(error, file)}"), True)
        gc.enable()
        result = replace(result, profiling_s=time.monotonic() - started_s, profiling_gpu_s=self._turns_s)
        return m.Done(replace(result, evidence=evidence, digest=digest), is_edited or profile.is_spoilt)

    def serve(self) -> None:
        known = set(sys.modules)
        try:
            launch = copied.read(self._path)
            self._task: Task | CopiedTask = CopiedTask(launch) if launch else loading.load(self._path).task
            self._modules = list(loading.own_modules(known))
            has_gpu = torch.cuda.is_available()
            self._send(m.Ready(str(torch.cuda.get_device_properties(0).uuid) if has_gpu else "cpu"))
            is_hookable = internals.is_supported()
            with internals.around_compiling(self._aside) if is_hookable else contextlib.nullcontext():
                while line := self._link.readline():
                    done = self._evaluate(msgspec.json.decode(line, type=Candidate))
                    self._has_turn = False
                    self._send(done)
        except InputError as error:
            self._send(m.BadTask(str(error)))


def _is_gpu_sound() -> bool:
    """After an illegal access, every call fails."""
    try:
        gpu.idle()
    except RuntimeError:
        return False
    return True


def main(task: str, descriptor: str) -> None:
    faulthandler.enable()
    with contextlib.suppress(ImportError):  # PyTorch would import it in every fork, during its turn with the GPU
        importlib.import_module("sympy")
    link, scratch = template.serve(int(descriptor))
    np.random.seed()  # or every fork would draw the same inputs
    Worker(link, Path(task), scratch).serve()


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Experiments on the Triton launches of a process that is Argus's own, in its context and on its memory.

This is for the optimiser's workers. Variants write the launch's memory, so it is never for a user's program.
"""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

from argus.binary.kernel_reader import KernelReader
from argus.capture import ledger
from argus.capture.manifest import Coverage
from argus.capture.store import Capture
from argus.evidence.base import PreparedKernel, all_collectors, ask
from argus.evidence.compiler.collector import Compiler
from argus.evidence.requests import observe
from argus.model.errors import ArgusError
from argus.model.request import Request
from argus.runtime import planning, preparing
from argus.runtime.assignments import Assignments
from argus.runtime.copies import pointers_of
from argus.runtime.earlier import Earlier, Identity, identity_of
from argus.runtime.instances import Instances
from argus.runtime.preparing import PreparedBuild
from argus.runtime.worker.device import Device
from argus.runtime.worker.main import Executor
from argus.runtime.worker.own_launch import OwnLaunch
from argus.target import protocol as p
from argus.target.agent import Agent
from argus.toolchain import allocator
from argus.variants.pool import BuildPool

# Several workers share a machine, and each has a pool.
_MOST_BUILDERS = 8
_BUILDERS_IMPORT = "argus.runtime.preparing", "argus.variants.builders", "argus.variants.what_if.variant"
# Alone, a kernel may wait for ever for one that was to follow on another stream.
_FIRST_RUN_S = 10.0

Stop = tuple[p.Reached, p.LaunchHandle]


class Unsuited(ArgusError):
    """The launches need a job that copies them. The process is unharmed."""


class Spoilt(BaseException):
    """A variant faulted, hangs, or wrote where it must not. The process has to end, and must not wait for its GPU.

    It is raised inside a launch, whose caller may catch every `Exception`.
    """


@dataclass
class Launches:
    """An agent's link. It calls `at` before the first launch of each kernel instance, which took `spent_s` in all."""

    at: Callable[[p.Reached, p.LaunchHandle], None]
    first: dict[Identity, Stop] = field(default_factory=dict)
    coverage: dict[str, Coverage] = field(default_factory=dict)
    spent_s: float = 0.0

    def send(self, event: p.Event, handle: p.LaunchHandle | None = None) -> bool:
        if isinstance(event, p.Ended):
            self.coverage = event.coverage
        elif isinstance(event, p.Reached) and (identity := identity_of(event.build, event.launch)) not in self.first:
            assert handle
            started_s, self.first[identity] = time.monotonic(), (event, handle)
            self.at(event, handle)
            self.spent_s += time.monotonic() - started_s
        return False

    def watching(self) -> contextlib.AbstractContextManager[None]:
        return Agent(self, p.Settings((), (observe(),))).attached()


def _reading(reached: p.Reached, handle: p.LaunchHandle) -> tuple[Hashable, Callable[[], PreparedBuild]]:
    return preparing.reading(reached, ask(handle, p.Describe(), p.Code), Request(), KernelReader())


class OwnProcess:
    """What its jobs share. Each binary is prepared once, and the GPU is left to others while `waiting` for that."""

    def __init__(self, waiting: Callable[[], contextlib.AbstractContextManager[object]]) -> None:
        self.device, self.builder = functools.cache(Device), BuildPool.on_spare_cores(os.environ, _MOST_BUILDERS)
        self.builder.waiting = waiting
        self.builder.start(*_BUILDERS_IMPORT)

    def read_ahead(self, reached: p.Reached, handle: p.LaunchHandle) -> None:
        """Has a launch's kernel prepared on another core. An error shows when that is needed, and not in the launch."""
        with contextlib.suppress(Exception):
            self.builder.ahead(*_reading(reached, handle))

    def build_of(self, reached: p.Reached, handle: p.LaunchHandle) -> PreparedBuild:
        return self.builder.get(*_reading(reached, handle))


@dataclass(frozen=True)
class _Handle:
    executor: Executor
    program: p.LaunchHandle

    def execute(self, command: p.Command) -> p.Reply:
        reply = (self.program if isinstance(command, p.Describe) else self.executor).execute(command)
        if isinstance(reply, p.Refused) and reply.is_fault:
            raise Spoilt(f"in an experiment, {reply.reason}.")
        return reply


def can_serve(request: Request) -> bool:
    """A profiler or a timeline would slow every later launch of the process."""
    return all(each.measures_launches and not each.spec.isolated for each in planning.asked(request))


def _quietly(_: object) -> None:
    pass


class OwnJob:
    """Fills one capture, with at most `rounds` in a comparison. Its methods raise `Unsuited`."""

    def __init__(self, process: OwnProcess, capture: Capture, rounds: int) -> None:
        self._process, self._capture, self._rounds = process, capture, rounds
        planning.begin(capture, planning.usable(capture, has_library=False))
        kinds = (all_collectors()[spec.name] for spec in capture.manifest.plan.executions[0])
        self._collectors = [kind(capture, 1, _quietly) for kind in kinds]
        self._assignments = Assignments(capture, process.builder)
        self._instances = Instances(self._assignments, Earlier(capture), _quietly)
        self._problem = ""

    def prepare(self, expected: Iterable[Stop]) -> None:
        """Needs no GPU. It starts the variants of all these launches, and does its own part while they are built."""
        with Compiler.in_background(self._capture):
            for reached, handle in expected:
                if prepared := self._instances.of(reached, handle):
                    if prepared.no_copy:
                        raise Unsuited(prepared.no_copy)
                    self._assignments.prepare(prepared.instance, self._collectors, handle)
        for prepared in self._assignments.prepared.values():
            pointers_of(prepared)

    def run(self, step: Callable[[], object]) -> None:
        """Calls `step` once. Each launch follows its experiments, and finds all memory as it was before them."""
        with (launches := Launches(self._at)).watching():
            step()
        if self._problem:
            raise Unsuited(self._problem)
        self._capture.manifest.coverage.update(launches.coverage)
        self._instances.check(list(launches.coverage))
        self._capture.manifest.finished = True

    def _at(self, reached: p.Reached, handle: p.LaunchHandle) -> None:
        """It lets the step end where it can, since half a step may leave locks or flags set."""
        if self._problem or not (prepared := self._instances.of(reached, handle)):
            return
        try:
            launch, held = self._opened(prepared, reached, handle)
        except ArgusError as error:
            self._problem = str(error)
            return
        try:
            before = launch.digests(held)
            ledger.add_launch(self._capture, prepared.instance, reached.launch)
            experiments = _Handle(Executor(launch, self._rounds), handle)
            self._assignments.measure(prepared.instance, self._collectors, reached, experiments, _quietly)
            launch.restore()
            if launch.digests(held) != before:
                raise Spoilt("a variant wrote to memory that no argument leads to.")
        except Exception as error:  # the launch's memory is as the experiment left it
            raise Spoilt(f"an experiment failed: {error!r}") from error
        launch.close()  # not after an error: it would wait for a launch that hangs

    def _opened(
        self, prepared: PreparedKernel, reached: p.Reached, handle: p.LaunchHandle
    ) -> tuple[OwnLaunch, list[p.Range]]:
        """The launch, and all the memory of tensors. A kernel that loads addresses may reach any of that."""
        if prepared.no_copy or not (blocks := allocator.blocks()):
            raise Unsuited(prepared.no_copy or "PyTorch's allocator doesn't list its blocks")
        reachable = ask(handle, p.Survey(), p.Surveyed)
        held = ask(handle, p.Survey(tuple(start for start, _ in blocks)), p.Surveyed)
        memory = (held if pointers_of(prepared).are_loaded else reachable).memory
        code = prepared.kernel.name, prepared.kernel.cubin.image
        opened = p.Open(*code, reached.launch.shape, held.arguments, memory, (), _FIRST_RUN_S)
        device = self._process.device(reached.launch.key.device)
        device.driver.call("cuCtxSynchronize")
        return OwnLaunch(device, opened, 1.0), [each.range for each in held.memory if not each.is_blank]

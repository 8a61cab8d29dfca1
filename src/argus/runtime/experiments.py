"""Checks copies of launches, and hands the trusted ones to collectors, in a process that Argus owns."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import msgspec

from argus.binary.sharing import may_vary
from argus.evidence.base import Collector, PreparedKernel
from argus.model.conflicts import CollectorSpec
from argus.model.errors import InputError
from argus.model.progress import Progress, Stage
from argus.planner.plan import ISOLATED_EXECUTION_COST_S
from argus.runtime.assignments import Assignments
from argus.runtime.copies import Copy, possible_outputs
from argus.runtime.workers import Worker, WorkerSetting, Wrap
from argus.target import protocol as p

# Another process has another layout of addresses.
_TRIES = 4


class CopyHandle:
    """Opens its copy in the worker as often as that is needed. Under a profiler, a worker that has ended stays so."""

    def __init__(
        self, worker: Worker, prepared: PreparedKernel, copy: Copy, limit_s: float, *, is_profiled: bool = False
    ) -> None:
        self._worker, self._prepared, self._copy, self._limit_s = worker, prepared, copy, limit_s
        self._is_profiled, self._opened_in, self._outputs_in = is_profiled, 0, 0
        self.is_lost = False

    def _open(self) -> p.Reply:
        worker = self._worker
        if worker.is_running and worker.starts == self._opened_in:
            return p.Done()
        for _ in range(_TRIES):
            was_running, reply = worker.is_running, worker.execute(self._copy.opening(self._limit_s))
            if not isinstance(reply, p.Refused):
                self._opened_in = worker.starts
            if not isinstance(reply, p.Refused) or not reply.for_now:
                break
            worker.close()
            if self._is_profiled and was_running:  # its report has to be read first
                break
        return reply

    def _find_outputs(self) -> p.Reply:
        """An input that was taken for an output may make the kernel fault. It is then left alone."""
        copy = self._copy
        if copy.may_overwrite and self._outputs_in != self._worker.starts:
            reply = self._worker.execute(p.Overwrite(possible_outputs(self._prepared, copy)))
            self._outputs_in, copy.may_overwrite = self._worker.starts, not isinstance(reply, p.Refused)
        return self._open()

    def execute(self, command: p.Command) -> p.Reply:
        if isinstance(command, p.Describe):
            return self._copy.code
        if self.is_lost:
            return p.Refused("an earlier experiment ended its process", is_fault=True)
        reply = self._open()
        if isinstance(command, p.Replay) and not isinstance(reply, p.Refused):
            reply = self._find_outputs()
        if not isinstance(reply, p.Refused):
            reply = self._worker.execute(command)
        if not isinstance(reply, p.Refused):
            return reply
        self.is_lost = self._is_profiled and not self._worker.is_running
        return msgspec.structs.replace(reply, reason="on a copy, " * reply.is_fault + reply.reason, for_now=False)


def _begin(copies: Sequence[Copy], lock: str) -> p.Begin:
    ranges = {stretch.range for copy in copies for stretch in copy.memory if not stretch.variable}
    return p.Begin(copies[0].reached.gpu, copies[0].reached.launch.key.device, tuple(ranges), lock)


def by_gpu(copies: Sequence[Copy], *, and_build: bool = False) -> list[list[Copy]]:
    """Each instance's copies follow each other, in the order in which they were made."""
    order = {instance: number for number, instance in enumerate(dict.fromkeys(copy.instance for copy in copies))}
    groups: dict[object, list[Copy]] = {}
    for copy in sorted(copies, key=lambda copy: order[copy.instance]):
        gpu = copy.reached.gpu.uuid or copy.reached.launch.key.device
        groups.setdefault((gpu, and_build and copy.reached.build), []).append(copy)
    return list(groups.values())


class Experiments:
    """`look` is told the GPU after each launch that is measured.

    While the program runs, `lock` is the file by which it takes the GPU's memory back from a worker.
    """

    def __init__(
        self,
        assignments: Assignments,
        setting: WorkerSetting,
        progress: Progress,
        look: Callable[[str], None] = lambda _: None,
        lock: str = "",
    ) -> None:
        self._assignments, self._setting, self._progress, self._look = assignments, setting, progress, look
        self.lock = lock

    def get_ready(self) -> None:
        """Starts the processes that a kernel will need, where there are cores for them."""
        if (builder := self._assignments.builder).processes:
            self._setting.keep_spare()
            builder.start("argus.variants.builders", "argus.variants.what_if.variant")

    def worker(self, copies: Sequence[Copy], wrap: Wrap = list) -> Worker:
        """A worker for these copies, which are all from one GPU."""
        return self._setting.worker(_begin(copies, self.lock), wrap)

    def handle(self, worker: Worker, copy: Copy, *, is_profiled: bool = False) -> CopyHandle:
        prepared = self._assignments.prepared[copy.instance]
        return CopyHandle(worker, prepared, copy, self._setting.limit_s, is_profiled=is_profiled)

    def check(self, handle: CopyHandle, copy: Copy) -> None:
        """Runs the unmodified kernel on a copy, and sets the copy's `problem`."""
        if not copy.lease and isinstance(reply := handle.execute(p.Digest()), p.Digested):
            filled = (stretch for stretch in copy.memory if not stretch.is_blank)
            for stretch, digest, stored in zip(filled, reply.digests, copy.stored, strict=True):
                if stretch.digest != digest:
                    raise InputError(f"{stored.path} is damaged. Save the launch again.")
        reply = handle.execute(p.Check(may_vary(self._assignments.prepared[copy.instance].kernel)))
        assert isinstance(reply, p.Checked | p.Refused)
        copy.problem = reply.problem if isinstance(reply, p.Checked) else reply.reason

    def _result(self, collectors: Sequence[Collector], copy: Copy, handle: CopyHandle) -> None:
        self._assignments.measure(copy.instance, collectors, copy.reached, handle, self._progress)
        self._look(copy.reached.gpu.uuid)

    def _stages(self, copies: Sequence[Copy], profiler: CollectorSpec | None = None) -> Iterator[Stage]:
        """One for each copy in turn. The profilers follow all other collectors, and each other."""
        plan = self._assignments.capture.manifest.plan
        instances = {copy.instance for copy in copies}
        runs = [run for instance, kernel in plan.kernels.items() if instance in instances for run in kernel.runs]
        names = [each.name for each in plan.isolated_with_runs]
        if profiler:
            name, own = f"running {profiler.name} on copies", [r for r in runs if r.collector.name == profiler.name]
            later, executions = [*itertools.dropwhile(profiler.name.__ne__, names)][1:], 0
        else:
            name, own = "measuring copies of launches", [r for r in runs if r.start and r.collector.name not in names]
            later, executions = names, len(plan.executions[1:])
        later_s = len(later) * ISOLATED_EXECUTION_COST_S + sum(r.cost_s for r in runs if r.collector.name in later)
        stage = Stage(name, "", 0, len(copies), sum(run.cost_s for run in own), later_s, executions)
        return (replace(stage, done=done) for done in range(len(copies)))

    def run(
        self, copies: Sequence[Copy], collectors_for: Callable[[str], Sequence[Collector]], *, is_followed: bool
    ) -> Iterator[tuple[str, list[Copy]]]:
        """Gives each instance with its copies, once those have their verdicts and the trusted ones are measured.

        If it `is_followed` at once by profilers, the first of them may go on in its worker.
        """
        stages = self._stages(copies)
        for group in by_gpu(copies):
            with self.worker(group) as worker:
                for instance, its_copies in itertools.groupby(group, lambda copy: copy.instance):
                    for copy in (done := list(its_copies)):
                        self._progress(next(stages))
                        handle = self.handle(worker, copy)
                        if copy.problem is None:
                            self.check(handle, copy)
                        if not copy.problem:
                            self._result(collectors_for(instance), copy, handle)
                    yield instance, done
                self._setting.kept = worker if is_followed else None

    def profile(
        self, profiler: Collector, wrap: Wrap, copies: Sequence[Copy], *, among: Sequence[Copy], done: int
    ) -> list[Copy]:
        """Profiles trusted copies from one GPU. If one ends the process, it returns the other instances' copies.

        They are `among` all that the profiler gets, of which so many are `done`.
        """
        turns, stages = [*copies] * profiler.rounds, self._stages([*among] * profiler.rounds, profiler.spec)
        stages = itertools.islice(stages, done * profiler.rounds, None)
        with self.worker(copies, wrap) as worker:
            for number, (copy, stage) in enumerate(zip(turns, stages, strict=False)):
                self._progress(stage)
                self._result([profiler], copy, handle := self.handle(worker, copy, is_profiled=True))
                if handle.is_lost:
                    return [each for each in turns[number:][-len(copies) :] if each.instance != copy.instance]
        return []

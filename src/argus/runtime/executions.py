"""The executions of one job: of its command, and of the processes that experiment on copies of its launches."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from argus.capture.store import Capture
from argus.evidence.base import Collector
from argus.evidence.hardware.steps import StepSamples
from argus.evidence.requests import inside_kernels, is_default, named_groups
from argus.evidence.timeline.collector import Timeline
from argus.model.errors import ArgusError
from argus.model.findings import Finding, Severity
from argus.model.progress import Progress, Stage
from argus.runtime import planning, sampled
from argus.runtime.assignments import Assignments
from argus.runtime.experiments import Experiments, by_gpu
from argus.runtime.injection import Injection, Library, without_library
from argus.runtime.interference import Watch
from argus.runtime.planning import Collectors
from argus.runtime.process import run_once
from argus.runtime.routes import Routes, Users
from argus.runtime.session import Listener, Session
from argus.runtime.staging import StagingPool
from argus.runtime.supervisor import Guard
from argus.runtime.workers import WorkerSetting
from argus.target import protocol as p
from argus.variants.pool import BuildPool, load

# Imported while the program starts.
_NEEDED_LATER, _NEEDED_FOR_TUNING = ("pyarrow.compute", "argus.analysis.join"), ("torch", "triton")


def label(collectors: Collectors) -> str:
    return ", ".join(collector.spec.name for collector in collectors) or "discovery"


@dataclass(frozen=True)
class Execution:
    """One execution of the command, or of a process under a profiler. Only the former has an `injection`."""

    number: int
    collectors: list[Collector]
    scratch: Path
    watch: Watch
    injection: Injection | None


@dataclass(frozen=True)
class Job:
    """What the starts of one job share. If the program `is_here`, it is a function that this process calls.

    The first execution of the command copies launches. Its experiments follow its end, and the profilers' come last.
    """

    capture: Capture
    progress: Progress
    setting: WorkerSetting
    guard: Guard
    pool: StagingPool
    assignments: Assignments
    listener: Listener
    library: Library | None
    is_here: bool
    numbers: Iterator[int]

    @contextlib.contextmanager
    def execution(self, kinds: Collectors) -> Iterator[Execution]:
        number, watch = next(self.numbers), Watch(self.guard, is_here=self.is_here)
        collectors = [kind(self.capture, number, self.progress) for kind in kinds]
        with tempfile.TemporaryDirectory(dir=self.setting.scratch, prefix="") as scratch:
            request, injection = self.capture.manifest.request, None
            if self.library and not any(kind.spec.isolated for kind in kinds):
                uses = {"timeline": Timeline in kinds, "samples": StepSamples in kinds}
                injection = Injection(self.library, request, Path(scratch), **uses)
            try:
                yield Execution(number, collectors, Path(scratch), watch, injection)
            finally:
                watch.mark(self.capture, number)

    def experiments(self, execution: Execution, beside: Execution | None = None) -> Experiments:
        """Experiments in `start`. If they run `beside` a program, they give way when it needs the GPU's memory."""
        lock = str(beside.injection.logs / "worker") if beside and beside.injection else ""
        return Experiments(self.assignments, self.setting, self.progress, execution.watch.look, lock)

    def session(
        self, first: Execution, profilers: Collectors, *, is_saved: bool = False, is_tuned: bool = False
    ) -> Session:
        self.capture.manifest.coverage.clear()
        users = Users(first.collectors, profilers, is_saved, is_tuned)
        experiments = self.experiments(first, beside=first)
        routes = Routes(self.assignments, experiments, self.pool, self.progress, users, is_here=self.is_here)
        return Session(self.assignments, routes, self.listener, first.watch.look, self.progress)

    def settings(self, *, picks: bool) -> p.Settings:
        manifest = self.capture.manifest
        marked = tuple(mark.path for mark in manifest.request.marks)
        asked = manifest.request.observations
        inside = tuple(each for each in asked if not each.signals or inside_kernels(named_groups(each)))
        inside *= not manifest.request.bounds.is_left_running
        only_own = is_default(manifest.request) and bool(self.library) and not self.is_here
        return p.Settings(asked, inside, picks, dict(manifest.tuning), marked, only_own=only_own)

    def run(self, execution: Execution, session: Session | None = None) -> bool:
        """Runs the command, and says whether it ran to its end. A `session`'s copies are measured however it ends."""
        name = label([type(collector) for collector in execution.collectors])
        plan = self.capture.manifest.plan
        place = plan.execution_of(execution.collectors[0].spec.name) if execution.collectors else None
        later = max(len(plan.executions) - (place or 1), 0)
        which = f", execution {place or 1} of {len(plan.executions)}" * (len(plan.executions) > 1)
        self.progress(Stage(f"running the command{which}", later_executions=later, is_running=True))
        request, builder = self.capture.manifest.request, self.assignments.builder
        lookout = execution.injection and sampled.Lookout(execution.injection.logs, request, builder)
        if session and any(each.measures_launches for each in execution.collectors):
            session.routes.experiments.get_ready()
        elif session and session.routes.users.is_tuned:  # its copy is only checked
            self.setting.keep_spare()

        def meanwhile() -> None:
            self.pool.look()
            if lookout:
                lookout.look()
            if builder.processes:
                with contextlib.suppress(ImportError):  # it shows where the module is needed
                    load(_NEEDED_FOR_TUNING if session and session.routes.users.is_tuned else _NEEDED_LATER)

        try:
            failure = run_once(
                self.capture.manifest.command,
                session or self.listener,
                self.settings(picks=bool(session)),
                execution.scratch,
                self.setting.limit_s,
                self.progress,
                injection=execution.injection,
                waits=self.capture.manifest.request.bounds.waits or self.listener.was_started,
                meanwhile=meanwhile,
                on_guard=execution.watch.follow,
            )
        except KeyboardInterrupt:  # the usual way to end a server
            if session and session.routes.copies:
                self.progress("the program is stopped, and its copies are measured. Ctrl-C again skips that")
            self._after(execution, session, is_whole=False)
            raise
        if failure:
            self.capture.note(
                Finding("program_failed", "missing", f"in execution {execution.number} ({name}), {failure}")
            )
        self._after(execution, session, is_whole=not failure)
        return not failure

    def _after(self, execution: Execution, session: Session | None, *, is_whole: bool) -> None:
        self.finish(execution)
        if session:
            if session.routes.copies:
                execution.watch.until_vacated()
            session.measure(self.experiments(execution), is_whole=is_whole)

    def finish(self, execution: Execution) -> None:
        """Stores what the injected library recorded."""
        if execution.injection:
            severity: Severity = "note" if self.is_here else "warning"
            samples = execution.injection.finish(self.capture, execution.number, severity=severity)
            self.capture.commit()
            if self.library and (gpu := self.library.gpu):
                opener = sampled.Opener(self.capture, self.assignments.builder, gpu, execution.number, self.progress)
                sampled.open_all(self.capture, samples, opener)
        self.capture.commit()

    def profile(self, session: Session, beside: Execution | None = None) -> None:
        """Gives the trusted copies to each profiler. One that ends its process costs only one instance's evidence."""
        assignments, routes = self.assignments, session.routes
        for kind in routes.users.profilers:
            able = (instance for instance in assignments.prepared if assignments.is_able(instance, kind))
            instances = {instance for instance in able if not session.earlier.has_run(instance, kind)}
            copies, has_failed = [copy for copy in routes.copies if copy.instance in instances], False
            for instance in sorted(instances - {copy.instance for copy in copies}):
                assignments.give_up(instance, kind, routes.obstacle(instance), for_now=routes.is_cut_short)
            groups = by_gpu(copies, and_build=kind.takes_one_build)
            for left, end in zip(groups, itertools.accumulate(map(len, groups)), strict=True):
                while left and not has_failed:
                    with self.execution([kind]) as execution:
                        (profiler,) = execution.collectors
                        wrap = functools.partial(profiler.command, scratch=execution.scratch)
                        experiments = self.experiments(execution, beside)
                        left = experiments.profile(profiler, wrap, left, among=copies, done=end - len(left))
                        profiler.finish()
                    has_failed = profiler.has_failed
                    self.capture.commit()
        self.setting.release()


def _find_library(capture: Capture, *, quietly: bool) -> Library | None:
    try:
        return Library.find()
    except ArgusError as error:
        if (finding := without_library(capture.manifest.request, error)).severity == "missing" or not quietly:
            capture.note(finding)
        return None


@contextlib.contextmanager
def opened(
    capture: Capture, limit_s: float, progress: Progress, *, has_program: bool = True, is_here: bool = False
) -> Iterator[Job]:
    """A job whose executions are planned. Whatever happens, the capture keeps what was collected."""
    manifest = capture.manifest
    earlier = [run.start or 0 for run in manifest.runs.values()]
    earlier += (timeline.start or 0 for timeline in manifest.timelines.values())
    numbers = itertools.count(max([0, *earlier, *manifest.executions.values()]) + 1)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="argus-job-", ignore_cleanup_errors=True) as scratch,
            Guard(scratch) as guard,
            contextlib.closing(StagingPool(Path(scratch))) as pool,
            contextlib.closing(WorkerSetting(Path(scratch), guard.environment, limit_s)) as setting,
            contextlib.closing(BuildPool.on_spare_cores(os.environ | guard.environment)) as builder,
        ):
            library = _find_library(capture, quietly=is_here) if has_program else None
            planning.begin(capture, planning.usable(capture, has_library=bool(library)))
            assignments, listener = Assignments(capture, builder), Listener(capture)
            yield Job(capture, progress, setting, guard, pool, assignments, listener, library, is_here, numbers)
        manifest.finished = True
    except ArgusError as error:
        capture.note(Finding("stopped", "missing", str(error)))
        raise
    except OSError as error:  # such as a full disk under the temporary folder
        place = f" at {error.filename}" * bool(error.filename)
        capture.note(Finding("stopped", "missing", message := f"the job stopped{place}: {error.strerror or error}."))
        raise ArgusError(f"{message} The runs before it are kept, and --resume goes on.") from error
    finally:
        capture.commit()

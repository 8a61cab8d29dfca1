"""Carries out a request: on a command, start by start, on a saved launch, or on a function in this process."""

from __future__ import annotations

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import msgspec

from argus.capture.store import Capture
from argus.collectors.base import Collector, Progress, Work
from argus.collectors.compiler import Compiler
from argus.collectors.reference import Reference
from argus.collectors.registry import COLLECTORS
from argus.collectors.timeline import Timeline
from argus.model.errors import ArgusError, InputError
from argus.model.findings import Finding
from argus.model.launches import LaunchKey
from argus.model.request import TIMELINE
from argus.planner.plan import plan_starts
from argus.runtime import preparing
from argus.runtime.injection import Injection, Library, without_library
from argus.runtime.process import run_between, run_once
from argus.runtime.saving import UNASKED_BYTES, Saver
from argus.runtime.session import Session
from argus.target import isolated
from argus.target.agent import Agent
from argus.target.host import Host
from argus.toolchain import frameworks

_Start = list[type[Collector]]


def check_command(command: Sequence[str]) -> None:
    if not command:
        raise InputError("there is no command to run. Write it after `--`, as in `argus run -- python train.py`.")
    if not shutil.which(command[0]):
        hint = f" Did you mean `python {command[0]}`?" if command[0].endswith(".py") else ""
        raise InputError(f'"{command[0]}" is not a program that can be run.{hint}')


def _label(start: _Start) -> str:
    return ", ".join(collector.spec.name for collector in start) or "discovery"


class _Job:
    """Profilers that have to start their process get the launches that the first start saves."""

    def __init__(self, capture: Capture, limit_s: float, progress: Progress, scratch: Path) -> None:
        self.capture, self.request, self.session = capture, capture.manifest.request, Session(capture, progress)
        self._limit_s, self._progress, self._scratch = limit_s, progress, scratch
        self.library: Library | None = None
        self.between: str | None = None
        self.saved = scratch / "saved"
        self._starts = self._commands = 0

    def find_library(self, *, quietly: bool = False) -> None:
        try:
            self.library = Library.find()
        except ArgusError as error:
            if (finding := without_library(self.request, error)).severity == "missing" or not quietly:
                self.capture.note(finding)

    def asked(self) -> tuple[_Start, _Start]:
        """The usable collectors: those that share the program's process, and those that start one."""
        groups = self.request.groups | ({"waits"} if "completion" in self.request.groups else set())
        groups -= set() if self.library else {TIMELINE}
        usable = []
        for collector in (c for c in COLLECTORS.values() if c.spec.needs_program and groups & set(c.spec.groups)):
            collector.check_request(self.request)
            try:
                collector.check()
                usable.append(collector)
            except ArgusError as error:
                named = ", ".join(group for group in collector.spec.groups if group in self.request.groups)
                self.capture.note(Finding("no_tool", "missing", f"no {named}: {error}"))
                self._progress(str(error))
        inside = [Reference] * bool(self.request.groups - {TIMELINE} and usable)
        return [*inside, *(c for c in usable if not c.starts_the_program)], [c for c in usable if c.starts_the_program]

    def save_for(self, profilers: _Start) -> None:
        if profilers:
            self.session.for_profilers = Saver(self.capture, self.saved, UNASKED_BYTES), profilers

    @contextlib.contextmanager
    def start(self, start: _Start, keys: Collection[LaunchKey] | None = None) -> Iterator[tuple[list[Collector], Path]]:
        self._starts += 1
        collectors = [collector(self.capture, self._starts, self._progress) for collector in start]
        with tempfile.TemporaryDirectory(dir=self._scratch, prefix="") as scratch:
            self.settings = self.session.begin(collectors, discovering=self._starts == 1, only=keys)
            yield collectors, Path(scratch)

    def run(self, start: _Start, command: Sequence[str], keys: Collection[LaunchKey] | None = None) -> bool:
        """Whether the program ran to its end."""
        is_program, findings = command != isolated.command(self.saved), self.capture.manifest.findings
        if is_program and self._commands and self.between and (failure := run_between(self.between, self._limit_s)):
            self.capture.note(Finding("between_failed", "missing", f"{failure} Not run: {_label(start)}."))
            return False
        self._commands += is_program
        self._progress(f"start {self._starts + 1}: {_label(start)}{'' if is_program else ', on saved launches'}")
        with self.start(start, keys) as (collectors, scratch):
            injection = None
            if self.library and is_program and not any(collector.starts_the_program for collector in start):
                injection = Injection(self.library, self.request, scratch, timeline=Timeline in start)
            for collector in collectors:
                command = collector.command(command, scratch)
            waits = self.request.bounds.waits or self.session.was_started
            ends_early = self.request.bounds.ends_the_program and is_program and not injection
            failure = run_once(
                command, self.session, self.settings, scratch, self._limit_s, self._progress, injection=injection,
                waits=waits, until=lambda: ends_early and self.session.is_satisfied,
            )  # fmt: skip
            explained = len(findings)
            self.finish(collectors, injection)
        # A profiler that fails exits for the program, and has said why.
        if failure and "exited" in failure and any(finding.kind == "no_counters" for finding in findings[explained:]):
            return True
        if failure:
            self.capture.note(
                Finding("program_failed", "missing", f"in start {self._starts} ({_label(start)}), {failure}")
            )
        return not failure

    def finish(self, collectors: Sequence[Collector], injection: Injection | None, *, quietly: bool = False) -> None:
        self.session.end()
        for collector in collectors:
            collector.finish()
        if injection:
            injection.finish(self.capture, self._starts, severity="note" if quietly else "warning")

    def profile(self, profiler: type[Collector], command: Sequence[str] | None) -> None:
        """On the saved launches, and then in the `command` for those that weren't saved, if there is one."""
        session, findings = self.session, self.capture.manifest.findings
        saver, left = session.for_profilers and session.for_profilers[0], session.launches_for(profiler)
        failures, known = dict(saver.failures) if saver else {}, len(findings)
        if keys := left.keys() - failures.keys():
            self.run([profiler], isolated.command(self.saved), keys)
            failures |= dict.fromkeys(session.unmatched, session.broken or "its replay ended early")
        if any(finding.kind in ("no_counters", "program_failed") for finding in findings[known:]):
            return
        again = {key for key in left.keys() & failures.keys() if command and key not in session.native}
        for key in (key for key in left if key in failures and key not in again):
            remedy = (
                "Run again without --once" if self.request.once and key not in session.native else "See --save-launch"
            )
            why = f"a launch can't be given to {profiler.spec.name} alone: {failures[key]}. {remedy}"
            self.capture.note(preparing.unavailable(profiler, left[key], why))
        if again and command:
            self._progress(f"the command runs again, for launches that weren't saved: {failures[next(iter(again))]}")
            if self.run([profiler], command, again):
                session.report_unmatched(self._starts)


@contextlib.contextmanager
def _job(capture: Capture, limit_s: float, progress: Progress) -> Iterator[_Job]:
    """Whatever happens, the capture keeps what was collected."""
    try:
        with tempfile.TemporaryDirectory(prefix="argus-") as scratch:
            yield _Job(capture, limit_s, progress, Path(scratch))
        capture.manifest.finished = True
    except ArgusError as error:
        capture.note(Finding("stopped", "missing", str(error)))
        raise
    finally:
        capture.commit()


def run_command(
    capture: Capture,
    limit_s: float,
    progress: Progress,
    *,
    discover_only: bool = False,
    between: str | None = None,
    save_to: Path | None = None,
) -> list[Work]:
    """Measures the manifest's command. `between` is a shell command to run between two starts of it."""
    with _job(capture, limit_s, progress) as job, Compiler.in_background(capture):
        job.find_library()
        job.between, command = between, capture.manifest.command
        sharing, profilers = ([], []) if discover_only else job.asked()
        planned = plan_starts([collector.spec_for(job.request) for collector in sharing])
        starts = [[COLLECTORS[spec.name] for spec in start] for start in planned] or [[]]
        job.save_for(profilers)
        job.session.for_user = Saver(capture, save_to) if save_to else None
        times = "once" if len(starts) == 1 else f"{len(starts)} times"
        progress(f"the command will run {times}: {'; then '.join(map(_label, starts))}")
        if profilers:
            unless = "" if job.request.once else ". The command runs again only if one can't be saved"
            progress(f"saved launches will then run alone, for {_label(profilers)}{unless}")
        is_sound = job.run(starts[0], command)
        if is_sound:
            job.session.check_discovery(is_whole=len(starts) == 1)
        for start in starts[1:]:
            if is_sound:
                is_sound = job.run(start, command)
            else:
                capture.note(Finding("not_run", "missing", f"not run, since the program failed: {_label(start)}."))
        for profiler in profilers:
            job.profile(profiler, command if is_sound and not job.request.once else None)
        if saver := job.session.for_user:
            _report_saved(capture, saver, progress)
    return list(job.session.works.values())


def _report_saved(capture: Capture, saver: Saver, progress: Progress) -> None:
    for _, launch in saver.launches.values():
        progress(
            f"saved launch {launch.index} of {launch.key.kernel}. To measure it alone: argus run --from {saver.folder}"
        )
    if not saver.launches:
        why = next(iter(saver.failures.values()), "no launch was measured inside. Name a kernel with --kernel")
        capture.note(Finding("not_saved", "missing", f"no launch was saved: {why}."))


def run_saved(capture: Capture, folder: Path, limit_s: float, progress: Progress) -> None:
    """Measures the launches in a folder, without their application."""
    with _job(capture, limit_s, progress) as job:
        job.saved = folder
        sharing, profilers = job.asked()
        if job.run(sharing, isolated.command(folder)):
            job.session.check_discovery()
            for profiler in profilers:
                job.profile(profiler, None)


def run_function(capture: Capture, step: Callable[[], object], progress: Progress, limit_s: float = 900.0) -> None:
    """Calls `step` once, and measures its launches in this process."""
    with _job(capture, limit_s, progress) as job:
        job.find_library(quietly=True)
        sharing, profilers = job.asked()
        job.save_for(profilers)
        with job.start(sharing) as (collectors, scratch):
            library = job.library
            injection = Injection(library, job.request, scratch, timeline=Timeline in sharing) if library else None
            with contextlib.ExitStack() as stack:
                host = stack.enter_context(injection.here()) if injection else Host(None, None)
                stack.enter_context(host.listening())
                for module in filter(None, map(sys.modules.get, frameworks.PATCHES)):
                    stack.enter_context(frameworks.hooked(module, host))
                settings = msgspec.structs.replace(job.settings, is_late=True)
                stack.enter_context(Agent(job.session, settings, host).attached())
                step()
            job.finish(collectors, injection, quietly=True)
        job.session.check_discovery()
        for profiler in profilers:
            job.profile(profiler, None)

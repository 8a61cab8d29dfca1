"""The starts of one job: of its command, and of the small program that makes saved launches."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from argus.capture.store import Capture
from argus.collectors.base import Collector, Progress
from argus.collectors.reference import Reference
from argus.collectors.registry import COLLECTORS
from argus.collectors.timeline import Timeline
from argus.model.errors import ArgusError
from argus.model.findings import Finding
from argus.model.launches import LaunchKey
from argus.model.request import TIMELINE
from argus.runtime import preparing
from argus.runtime.guard import Guard
from argus.runtime.injection import Injection, Library, without_library
from argus.runtime.interference import Watch
from argus.runtime.process import run_between, run_once
from argus.runtime.resuming import NOT_SAVED
from argus.runtime.saving import UNASKED_BYTES, Saver
from argus.runtime.session import Session
from argus.target import isolated

Start = list[type[Collector]]


def label(start: Start) -> str:
    return ", ".join(collector.spec.name for collector in start) or "discovery"


class Job:
    """Profilers that have to start their process get the launches that the first start saves."""

    def __init__(self, capture: Capture, limit_s: float, progress: Progress, scratch: Path) -> None:
        self.capture, self.request, self.session = capture, capture.manifest.request, Session(capture, progress)
        self._limit_s, self._progress, self._scratch = limit_s, progress, scratch
        self.library: Library | None = None
        self.between: str | None = None
        self.is_here = False  # the program runs in this process
        self.saved = scratch / "saved"
        manifest = capture.manifest
        earlier = [run.start or 0 for run in manifest.runs.values()]
        earlier += (timeline.start or 0 for timeline in manifest.timelines.values())
        self._starts, self._commands, self._is_first = max([0, *earlier, *manifest.starts.values()]), 0, True

    def find_library(self, *, quietly: bool = False) -> None:
        try:
            self.library = Library.find()
        except ArgusError as error:
            if (finding := without_library(self.request, error)).severity == "missing" or not quietly:
                self.capture.note(finding)

    def asked(self) -> tuple[Start, Start]:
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

    def save_for(self, profilers: Start) -> None:
        if profilers:
            self.session.for_profilers = Saver(self.capture, self.saved, UNASKED_BYTES), profilers

    @contextlib.contextmanager
    def start(self, start: Start, keys: Collection[LaunchKey] | None = None) -> Iterator[tuple[list[Collector], Path]]:
        self._starts += 1
        collectors = [collector(self.capture, self._starts, self._progress) for collector in start]
        is_first, self._is_first = self._is_first, False
        self._watch = self.session.watch = Watch(is_here=self.is_here)
        with tempfile.TemporaryDirectory(dir=self._scratch, prefix="") as scratch:
            self.settings = self.session.begin(collectors, discovering=is_first, only=keys)
            try:
                yield collectors, Path(scratch)
            finally:
                self._watch.mark(self.capture, self._starts)

    def skip_discovery(self) -> None:
        self._is_first = False

    def completed(self, start: Start) -> None:
        """The latest start ran to its end. Its timelines replace those of an earlier try."""
        manifest = self.capture.manifest
        manifest.starts[label(start)] = self._starts
        if any(timeline.start == self._starts for timeline in manifest.timelines.values()):
            outdated = [name for name, timeline in manifest.timelines.items() if timeline.start != self._starts]
            manifest.timelines = {name: each for name, each in manifest.timelines.items() if name not in outdated}
            self.capture.commit()
            for name in outdated:
                self.capture.remove_run(name)
        self.capture.commit()

    def run(self, start: Start, command: Sequence[str], keys: Collection[LaunchKey] | None = None) -> bool:
        """Whether the program ran to its end."""
        if self._commands and self.between and (failure := run_between(self.between, self._limit_s)):
            self.capture.note(Finding("between_failed", "missing", f"{failure} Not run: {label(start)}."))
            return False
        self._commands += 1
        if failure := self._run(start, command, keys):
            self.capture.note(
                Finding("program_failed", "missing", f"in start {self._starts} ({label(start)}), {failure}")
            )
        return not failure

    def _run(self, start: Start, command: Sequence[str], keys: Collection[LaunchKey] | None) -> str | None:
        is_program, findings = command != isolated.command(self.saved), self.capture.manifest.findings
        self._progress(f"start {self._starts + 1}: {label(start)}{'' if is_program else ', on saved launches'}")
        with self.start(start, keys) as (collectors, scratch):
            injection = None
            if self.library and is_program and not any(collector.starts_the_program for collector in start):
                injection = Injection(self.library, self.request, scratch, timeline=Timeline in start)
            for collector in collectors:
                command = collector.command(command, scratch)
            ends_early = self.request.bounds.ends_the_program and is_program and not injection
            try:
                failure = run_once(
                    command,
                    self.session,
                    self.settings,
                    scratch,
                    self._limit_s,
                    self._progress,
                    injection=injection,
                    waits=self.request.bounds.waits or self.session.was_started,
                    until=lambda: ends_early and self.session.is_satisfied,
                    on_guard=self._watch.follow,
                )
            except KeyboardInterrupt:  # the usual way to end a server
                self.finish([], injection)
                raise
            explained = len(findings)
            self.finish(collectors, injection)
        # A profiler that fails exits for the program, and has said why.
        is_explained = any(finding.kind == "no_counters" for finding in findings[explained:])
        return None if failure and "exited" in failure and is_explained else failure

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
            failure = self._run([profiler], isolated.command(self.saved), keys) or "the program ended early"
            failures |= dict.fromkeys(session.unmatched, session.broken or f"alone, {re.split('[;.] ', failure)[0]}")
        if any(finding.kind == "no_counters" for finding in findings[known:]):
            return
        again = {key for key in left.keys() & failures.keys() if command and key not in session.native}
        for key in (key for key in left if key in failures and key not in again):
            why = f"{NOT_SAVED} {profiler.spec.name}: {failures[key]}"
            if self.request.once and key not in session.native:
                why += ". Run again without --once"
            elif "over the limit" in why:
                why += ". --save-launch has none: use it, and then --from"
            self.capture.note(preparing.unavailable(profiler, left[key], why))
        if again and command:
            self._progress(f"the command runs again, for launches that weren't saved: {failures[next(iter(again))]}")
            if self.run([profiler], command, again):
                session.report_unmatched(self._starts)


@contextlib.contextmanager
def opened(capture: Capture, limit_s: float, progress: Progress) -> Iterator[Job]:
    """Whatever happens, the capture keeps what was collected."""
    try:
        with tempfile.TemporaryDirectory(prefix="argus-job-", ignore_cleanup_errors=True) as scratch, Guard(scratch):
            yield Job(capture, limit_s, progress, Path(scratch))
        capture.manifest.finished = True
    except ArgusError as error:
        capture.note(Finding("stopped", "missing", str(error)))
        raise
    except OSError as error:  # such as a full disk under the temporary folder
        place = f" at {error.filename}" * bool(error.filename)
        capture.note(Finding("stopped", "missing", message := f"the job stopped{place}: {error.strerror or error}."))
        raise ArgusError(f"{message} The runs before it are kept, and --resume goes on.") from error
    finally:
        capture.commit()

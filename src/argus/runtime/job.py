"""Carries out a request: on a command, start by start, or on a function in this process."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from argus.capture.store import Capture
from argus.collectors.base import Collector, Progress, Work
from argus.collectors.reference import Reference
from argus.collectors.registry import COLLECTORS
from argus.model.errors import ArgusError, InputError
from argus.model.findings import Finding
from argus.planner.plan import plan_starts
from argus.runtime.preparing import ONLY_ONCE
from argus.runtime.process import run_once
from argus.runtime.session import Session
from argus.target.agent import Agent

_Start = list[type[Collector]]


def check_command(command: Sequence[str]) -> None:
    if not command:
        raise InputError("there is no command to run. Write it after `--`, as in `argus run -- python train.py`.")
    if not shutil.which(command[0]):
        hint = f" Did you mean `python {command[0]}`?" if command[0].endswith(".py") else ""
        raise InputError(f'"{command[0]}" is not a program that can be run.{hint}')


def _lacking(capture: Capture, collector: type[Collector], kind: str, why: str) -> None:
    groups = ", ".join(group for group in collector.spec.groups if group in capture.manifest.request.groups)
    capture.note(Finding(kind, "missing", f"no {groups}: {why}"))


def _asked(capture: Capture) -> _Start:
    groups = capture.manifest.request.groups
    groups |= {"waits"} if "completion" in groups else set()  # it says what the kernel hides
    return [c for c in COLLECTORS.values() if c.spec.needs_program and groups & set(c.spec.groups)]


def _starts(capture: Capture, progress: Progress) -> list[_Start]:
    usable = []
    for collector in _asked(capture):
        try:
            collector.check()
            usable.append(collector)
        except ArgusError as error:
            _lacking(capture, collector, "no_tool", str(error))
            progress(str(error))
    specs = [Reference.spec, *(collector.spec for collector in usable)] if usable else []
    planned = plan_starts(specs, once=capture.manifest.request.once)
    starts = [[COLLECTORS[spec.name] for spec in start] for start in planned]
    for collector in usable:
        if not any(collector in start for start in starts):
            _lacking(capture, collector, "once", ONLY_ONCE)
    return starts or [[]]


def _label(start: _Start) -> str:
    return ", ".join(collector.spec.name for collector in start) or "discovery"


def run_command(capture: Capture, limit_s: float, progress: Progress, *, discover_only: bool = False) -> list[Work]:
    """Measures the manifest's command. Whatever happens, the capture keeps what was collected."""
    starts: list[_Start] = [[]] if discover_only else _starts(capture, progress)
    labels = [_label(start) for start in starts]
    progress(f"the command will run {'once' if len(starts) == 1 else f'{len(starts)} times'}: {'; then '.join(labels)}")
    session = Session(capture, progress)
    try:
        for number, (start, label) in enumerate(zip(starts, labels, strict=True), 1):
            if number > 1 and not any(map(session.has_work_for, start)):
                continue
            progress(f"start {number} of {len(starts)}: {label}")
            if failure := _run_start(session, start, number, limit_s, progress):
                skipped = f" Not run: {'; '.join(labels[number:])}." if labels[number:] else ""
                capture.note(Finding("program_failed", "missing", f"in start {number} ({label}), {failure}{skipped}"))
                break
            if number == 1:
                session.check_discovery()
            session.report_unmatched(number)
        capture.manifest.finished = True
    except ArgusError as error:
        capture.note(Finding("stopped", "missing", str(error)))
        raise
    finally:
        capture.commit()
    return list(session.works.values())


def _run_start(session: Session, start: _Start, number: int, limit_s: float, progress: Progress) -> str | None:
    collectors = [collector(session.capture, number, progress) for collector in start]
    with tempfile.TemporaryDirectory(prefix="argus-") as scratch:
        command = list(session.capture.manifest.command)
        for collector in collectors:
            command = collector.command(command, Path(scratch))
        settings = session.begin(collectors, discovering=number == 1)
        failure = run_once(command, session, settings, Path(scratch), limit_s, progress)
        explained = len(session.capture.manifest.findings)
        for collector in collectors:
            collector.finish()
        # A profiler that fails exits for the program, and has said why.
        if (
            failure
            and "exited" in failure
            and any(f.kind == "no_counters" for f in session.capture.manifest.findings[explained:])
        ):
            return None
    return failure


def run_function(capture: Capture, step: Callable[[], object], progress: Progress) -> None:
    """Calls `step` once, and measures its launches in this process."""
    asked = _asked(capture)
    here = [collector for collector in asked if not collector.starts_the_program]
    for collector in asked:
        if collector not in here:
            why = f"{collector.spec.name} has to start the process. Use `argus run -- python SCRIPT` for these."
            _lacking(capture, collector, "in_process", why)
    session = Session(capture, progress)
    start: _Start = [Reference, *here] if here else []
    collectors = [collector(capture, 1, progress) for collector in start]
    try:
        with Agent(session, session.begin(collectors, discovering=True)).attached():
            step()
        session.check_discovery()
        capture.manifest.finished = True
    finally:
        capture.commit()

"""Carries out a request: on a command, start by start, on a saved launch, or on a function in this process."""

from __future__ import annotations

import contextlib
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from argus.capture.store import Capture
from argus.collectors.base import Progress, Work
from argus.collectors.compiler import Compiler
from argus.collectors.registry import COLLECTORS
from argus.collectors.timeline import Timeline
from argus.model.errors import InputError
from argus.model.findings import Finding
from argus.planner.plan import plan_starts
from argus.runtime.injection import Injection
from argus.runtime.saving import Saver
from argus.runtime.starts import Start, label, opened
from argus.target import isolated
from argus.target.agent import Agent
from argus.target.host import Host
from argus.toolchain import frameworks


def check_command(command: Sequence[str]) -> None:
    if not command:
        raise InputError("there is no command to run. Write it after `--`, as in `argus run -- python train.py`.")
    if not shutil.which(command[0]):
        hint = f" Did you mean `python {command[0]}`?" if command[0].endswith(".py") else ""
        raise InputError(f'"{command[0]}" is not a program that can be run.{hint}')


def _left(capture: Capture, starts: list[Start], profilers: Start) -> tuple[Start | None, list[Start]]:
    """The first start, if it is needed, and the others that haven't run. One that has only finds the launches again."""
    manifest = capture.manifest
    later = [start for start in starts[1:] if label(start) not in manifest.starts]
    if label(starts[0]) not in manifest.starts:
        return starts[0], later
    served = manifest.served
    lacking = any((subject, each.spec.name) not in served for subject in manifest.subjects for each in profilers)
    lacking |= "compiler" in manifest.request.groups and not all(build.listings for build in manifest.builds.values())
    is_needed = lacking or any(collector.visits_launches for start in later for collector in start)
    return [collector for collector in starts[0] if collector.visits_launches] if is_needed else None, later


def run_command(
    capture: Capture,
    limit_s: float,
    progress: Progress,
    *,
    discover_only: bool = False,
    between: str | None = None,
    save_to: Path | None = None,
) -> list[Work]:
    """Measures the manifest's command. `between` is a shell command to run between two starts of it.

    Where the capture has runs already, it does what is missing.
    """
    with opened(capture, limit_s, progress) as job, Compiler.in_background(capture):
        job.find_library()
        job.between, command = between, capture.manifest.command
        sharing, profilers = ([], []) if discover_only else job.asked()
        planned = plan_starts([collector.spec_for(job.request) for collector in sharing])
        starts = [[COLLECTORS[spec.name] for spec in start] for start in planned] or [[]]
        job.save_for(profilers)
        job.session.for_user = Saver(capture, save_to) if save_to else None
        first, later = _left(capture, starts, profilers)
        is_sound, left = True, [*([] if first is None else [first]), *later]
        times = "once" if len(left) == 1 else f"{len(left)} times"
        progress(f"the command will run {times}: {'; then '.join(map(label, left)) or 'nothing needs it'}")
        if profilers:
            unless = "" if job.request.once else ". The command runs again only if one can't be saved"
            progress(f"saved launches will then run alone, for {label(profilers)}{unless}")
        if first is None:
            job.skip_discovery()
        elif is_sound := job.run(first, command):
            job.session.settle()
            job.completed(starts[0])
            job.session.check_discovery(is_whole=not later)
        for start in later:
            if not is_sound:
                capture.note(Finding("not_run", "missing", f"not run, since the program failed: {label(start)}."))
            elif is_sound := job.run(start, command):
                job.completed(start)
                if first is not None:
                    job.session.check_discovery()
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
    with opened(capture, limit_s, progress) as job:
        job.saved = folder
        sharing, profilers = job.asked()
        if job.run(sharing, isolated.command(folder)):
            job.session.check_discovery()
            for profiler in profilers:
                job.profile(profiler, None)


def run_function(capture: Capture, step: Callable[[], object], progress: Progress, limit_s: float = 900.0) -> None:
    """Calls `step` once, and measures its launches in this process."""
    with opened(capture, limit_s, progress) as job:
        job.find_library(quietly=True)
        sharing, profilers = job.asked()
        job.save_for(profilers)
        job.is_here = True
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

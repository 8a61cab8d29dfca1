"""Measure a command's kernels, region by region."""

from __future__ import annotations

import argparse
import contextlib
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from argus.cli import options
from argus.cli.numbered import CAPTURES, claimed, existing, for_this_process
from argus.cli.progress import Display
from argus.evidence.requests import asked_groups, inside_kernels, named_groups, optional_groups
from argus.evidence.timeline import TIMELINE
from argus.model.errors import ArgusError, InputError
from argus.model.request import Bounds, Request
from argus.toolchain import cuda

if TYPE_CHECKING:
    from argus.capture.store import Capture


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "argus run [options] (-- COMMAND | --from DIR)"
    folder = f"the capture's folder ({CAPTURES}/N); it may hold {{rank}} and {{machine}}"
    parser.add_argument("-o", "--output", type=for_this_process, metavar="DIR", help=folder)
    again = parser.add_mutually_exclusive_group().add_argument
    again("--force", action="store_true", help="replace a capture that is already there")
    again("--resume", action="store_true", help="do only what that capture lacks (by default the last one)")
    options.add_running(parser)
    parser.add_argument(
        "--leave-running", action="store_true", help="don't end the command at --duration or --stop-after; copy nothing"
    )
    parser.add_argument("--between", metavar="CMD", help="as --rerun, with a shell command that resets state first")
    parser.add_argument(
        "--save-launch", nargs="?", const="", metavar="DIR", help="store one launch with its memory (in the capture)"
    )
    parser.add_argument("--from", dest="source", type=Path, metavar="DIR", help="measure a saved launch, alone")
    options.add_format(parser)
    parser.add_argument("stray", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def _check_isolated(arguments: argparse.Namespace, request: Request, command: tuple[str, ...]) -> None:
    given = {
        "a command": command,
        "--save-launch": arguments.save_launch is not None,
        "--between": arguments.between,
        "--duration, --stop-after or --wait-for-start": request.bounds != Bounds(),
        "the signals `timeline`": TIMELINE in asked_groups(request) - optional_groups(request),
    }
    if wrong := next((what for what, is_given in given.items() if is_given), None):
        raise InputError(f"--from measures a launch without its application, so it can't have {wrong}.")


def _check_left_running(arguments: argparse.Namespace, request: Request) -> None:
    if not request.bounds.is_limited:
        raise InputError("--leave-running needs --duration or --stop-after, which say when the report is made.")
    inside = inside_kernels(named_groups(*request.observations))
    given = {
        f"the signals `{min(inside, default='')}`": inside,
        "--save-launch": arguments.save_launch is not None,
        "--rerun or --between": not request.once,
        "--resume": arguments.resume,
    }
    if wrong := next((what for what, is_given in given.items() if is_given), None):
        raise InputError(f"--leave-running only watches the program, which keeps the GPU. So it can't have {wrong}.")


def _wake_driver() -> None:
    with contextlib.suppress(ArgusError):
        cuda.gpus()


def _show(capture: Capture, arguments: argparse.Namespace, request: Request) -> int:
    from argus.analysis.join import join

    return options.show_new(join(capture), arguments, request)


def execute(arguments: argparse.Namespace) -> int:
    threading.Thread(target=_wake_driver).start()  # it takes as long as the imports
    request = options.request_from(arguments)
    if arguments.leave_running:
        _check_left_running(arguments, request)
    if arguments.format == "trace" and asked_groups(request).isdisjoint(("trace", "tasks")):
        raise InputError("--format trace needs --signals trace.")
    if arguments.stray and arguments.command:
        raise InputError(
            f'"{arguments.stray[0]}" stands before `--`, and is no option. Put the whole command after `--`.'
        )

    from argus.capture.manifest import Manifest
    from argus.capture.store import Capture
    from argus.runtime import discovery, job, resuming
    from argus.target import saved

    command, source = tuple(arguments.command or arguments.stray), None
    if arguments.source:
        _check_isolated(arguments, request, command)
        saved.read(source := saved.located(arguments.source).resolve())
    else:
        job.check_command(command)
    if inside_kernels(asked_groups(request)):  # host regions and ranks need no GPU
        cuda.gpus()
    if arguments.resume and (source or arguments.save_launch is not None):
        raise InputError("--resume can't have --from or --save-launch. Measure afresh, with --force.")
    if (
        (named := arguments.save_launch and Path(arguments.save_launch))
        and named.exists()
        and (not named.is_dir() or any(named.iterdir()))
    ):
        raise InputError(f"{named} is not an empty folder. Name a new one for --save-launch.")
    if source and arguments.output and source.is_relative_to(arguments.output.resolve()):
        raise InputError(f"{arguments.output} holds the saved launch. Name another folder for the capture.")
    discovery.check_temporary_folder()
    if arguments.resume:
        capture = Capture.reopen(folder := arguments.output or (existing() or [CAPTURES])[-1])
        if not resuming.prepare(capture, command, request):
            options.progress(f"{folder} lacks nothing that another try could give")
            return _show(capture, arguments, request)
    else:
        manifest = Manifest(command=command, request=request, programs=resuming.programs_in(command))
        capture = Capture.create(folder := arguments.output or claimed(), manifest, force=arguments.force)
    save_to = None if arguments.save_launch is None else Path(arguments.save_launch or folder / saved.IN_CAPTURE)
    try:
        with Display(is_verbose=arguments.verbose) as progress:
            if source:
                job.run_saved(capture, source, arguments.timeout, progress)
            else:
                saving = save_to and save_to.resolve()
                job.run_command(capture, arguments.timeout, progress, between=arguments.between, save_to=saving)
        if not capture.manifest.has_evidence:
            raise ArgusError(" ".join(f.message for f in capture.manifest.findings[::-1]) or "no launch was measured.")
    except BaseException:
        if capture.close():
            options.progress(options.how_to_see(folder))
        raise
    capture.close()
    return _show(capture, arguments, request)

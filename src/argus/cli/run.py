"""Measure a command's kernels, region by region."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from argus.cli import options
from argus.model.errors import ArgusError, InputError

CAPTURES = Path("argus-captures")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "argus run [options] -- COMMAND"
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help=f"the capture's folder ({CAPTURES}/N)")
    parser.add_argument("--force", action="store_true", help="replace a capture that is already there")
    options.add_running(parser)
    options.add_format(parser)
    parser.add_argument("stray", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def _numbered() -> Path:
    taken = [int(entry.name) for entry in CAPTURES.glob("*") if entry.name.isdecimal()]
    return CAPTURES / str(max(taken, default=0) + 1)


def execute(arguments: argparse.Namespace) -> int:
    request = options.request_from(arguments)
    if arguments.format == "trace" and "trace" not in request.groups:
        raise InputError("--format trace needs --signals trace.")
    if arguments.stray and arguments.command:
        raise InputError(
            f'"{arguments.stray[0]}" stands before `--`, and is no option. Put the whole command after `--`.'
        )

    from argus.analysis.join import join
    from argus.capture.manifest import Manifest
    from argus.capture.store import Capture
    from argus.runtime.job import check_command, run_command
    from argus.toolchain import cuda

    command = tuple(arguments.command or arguments.stray)
    check_command(command)
    cuda.gpus()
    folder = arguments.output or _numbered()
    capture = Capture.create(folder, Manifest(command=command, request=request), force=arguments.force)
    try:
        run_command(capture, arguments.timeout, options.progress)
        if not capture.manifest.has_evidence:
            raise ArgusError(" ".join(f.message for f in capture.manifest.findings[::-1]) or "no launch was measured.")
    finally:
        if capture.close():
            options.progress(f"to see the capture again: argus report {shlex.quote(str(folder))}")
    return options.show(join(capture), arguments.format)

"""Runs a command once, and keeps the trusted copy of one launch."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from argus.capture.manifest import Manifest
from argus.capture.store import Capture
from argus.evidence.base import PreparedKernel
from argus.evidence.requests import observe
from argus.model.errors import ArgusError, InputError
from argus.model.progress import Progress
from argus.model.request import Bounds, Request
from argus.runtime import job
from argus.runtime.copies import Copy, possible_outputs
from argus.runtime.memory_file import memory_file, path_of
from argus.target import pickling
from argus.target import protocol as p
from argus.tuning.search.copied.launch import CopiedLaunch, Memory

_PIPELINED = re.compile(r"\bscf\.for\b.*\btt\.(dot|descriptor_)", re.DOTALL)
OTHERWISE = "A task file can still search it: see docs/optimize.md."


def _launch(prepared: PreparedKernel, copy: Copy, file: str, tolerance: float | None) -> CopiedLaunch:
    if not isinstance(written := copy.written, p.Written):
        raise ArgusError(f"{prepared.kernel.label} can't be compiled with other parameters: {written}. {OTHERWISE}")
    if written.environment != (own := pickling.environment()):
        raise ArgusError(f"the command runs {written.environment}, and Argus {own}. Run Argus in the command's own.")
    filled = zip((each for each in copy.memory if not each.is_blank), copy.stored, strict=True)
    memory = [Memory(*each.range, stored.before, stored.after or 0) for each, stored in filled if not each.variable]
    launch, is_pipelined = copy.reached.launch, bool(_PIPELINED.search(copy.code.irs.get("ttir", "")))
    sources = sorted(each.content_hash for each in copy.code.sources)
    call = launch.key.kernel, launch.index, launch.shape.grid, sources, written.pickled, written.import_path
    facts = possible_outputs(prepared, copy), prepared.kernel.registers, is_pipelined
    return CopiedLaunch(*call, file, memory, *facts, tolerance)


@contextlib.contextmanager
def place() -> Iterator[Path]:
    """Where workers will read a launch. They can be started before it is there."""
    with os.fdopen(memory_file(b"argus-launch"), "wb") as file:
        os.fchmod(file.fileno(), 0o600)
        yield Path(path_of(file.fileno()))


@contextlib.contextmanager
def taken(
    command: Sequence[str],
    kernel: str,
    index: int,
    bounds: Bounds,
    tolerance: float | None,
    path: Path,
    progress: Progress,
) -> Iterator[CopiedLaunch]:
    """The launch numbered `index` of the kernel that matches, which it also writes to a `place`."""
    request = Request((observe(signals="time", kernel=kernel, scope=f"launch={index}"),), bounds=bounds)
    capture = Capture.create(None, Manifest(command=tuple(command), request=request))
    with contextlib.ExitStack() as stack:
        with contextlib.closing(capture), job.copied_launch(capture, progress) as (prepared, copy):
            if len(names := sorted({each.kernel for each in capture.manifest.instances.values()})) > 1:
                raise InputError(f'"{kernel}" matches {", ".join(names)}. Name one of them.')
            assert copy.lease
            stack.callback(os.close, memory := os.dup(copy.lease.file))
            launch = _launch(prepared, copy, path_of(memory), tolerance)
        path.write_bytes(launch.encoded())
        yield launch

"""`argus.measure` and `argus.load`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from argus.analysis.join import join
from argus.capture.manifest import Manifest
from argus.capture.store import Capture
from argus.evidence import whatif
from argus.evidence.requests import asked_groups, explicit, inside_kernels
from argus.languages.mark_option import parse_mark
from argus.model.errors import InputError
from argus.model.request import DEFAULT_MAX_BUFFER_BYTES, DEFAULT_MAX_OVERHEAD, Observation, Request
from argus.reports.formats import asks_for_tables
from argus.reports.report import Report
from argus.runtime.views import check_view

_IN_PROCESS_GROUPS = ("compiler", "time")


def _checked(observations: Iterable[object]) -> tuple[Observation, ...]:
    flat: list[Any] = [each for item in observations for each in (item if isinstance(item, list | tuple) else [item])]
    for item in flat:
        if not isinstance(item, Observation):
            raise InputError(f"expected the result of argus.observe(...), and got {item!r}.")
    return tuple(flat)


def measure(
    step: Callable[[], object],
    *observations: Observation,
    marks: str | Iterable[str] = (),
    max_overhead: float = DEFAULT_MAX_OVERHEAD,
    output: str | os.PathLike[str] | None = None,
    max_buffer_bytes: int = DEFAULT_MAX_BUFFER_BYTES,
    what_if: str | Iterable[str] = (),
) -> Report:
    """Calls `step()` once and measures the kernels that it launches. With `output`, the capture is stored there.

    For each target in `what_if`, a copy of the kernel is timed without that.
    """
    from argus.runtime.job import run_function
    from argus.toolchain import cuda

    if not callable(step):
        raise InputError("argus.measure takes a function, as in argus.measure(lambda: kernel[grid](x)).")
    asked = explicit(_checked(observations) or [Observation()], _IN_PROCESS_GROUPS)
    parsed = tuple(map(parse_mark, [marks] if isinstance(marks, str) else marks))
    request = whatif.asking(Request(tuple(asked), parsed, max_overhead, max_buffer_bytes=max_buffer_bytes), what_if)
    if inside_kernels(asked_groups(request)):
        cuda.gpus()
    capture = Capture.create(None if output is None else Path(output), Manifest(request=request))
    try:
        run_function(capture, step, progress=lambda _: None)
    finally:
        capture.close()
    return Report(join(capture), is_full=asks_for_tables(_checked(observations)))


def load(path: str | os.PathLike[str], *observations: Observation) -> Report:
    """Opens a capture. Observations select and regroup what it holds; by default it is shown as it was asked for."""
    capture = Capture.open(Path(path))
    view = replace(capture.manifest.request, observations=_checked(observations)) if observations else None
    return Report(join(capture, view and check_view(capture, view)), is_full=bool(view))

"""Puts one candidate of each structure through the real evaluator, on the GPU, where a hang costs only that one.

It also records what the product's own evaluation and profile cost, and what that profile says beside the table's.
The candidates run one at a time, so that no time includes a wait for the GPU. A profile follows its candidate's
compilation and timing at once, as in a search, so its time includes all the waiting for disassembly and variants.
"""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import msgspec

import argus
from argus.evidence.whatif import WHAT_IF
from argus.toolchain import cache
from argus.tuning.search import summary
from argus.tuning.search.results import DEFAULT_SIGNALS, Candidate, Result
from argus.tuning.space import Choices

from . import table
from .configurations import BY_NAME, task_of

_POINTERS, _TMA = {"TMA": False}, {"TMA": True}
_ONE, _TWO = _TMA | {"SPECIALISE": 1}, _TMA | {"SPECIALISE": 2, "num_warps": 4}
_THREE = _TWO | {"SPECIALISE": 3, "BLOCK_M": 192}
_STREAMED = {"STREAM_K": True, "SUBTILE": True}
_SPLIT = {"SPLIT_K": 2, "SUBTILE": True}
_TRIMMED = {"TRIM": True, "BLOCK_M": 64, "BLOCK_N": 256, "num_warps": 4, "num_stages": 4}
_LATE = {"OVERLAP": True, "SUBTILE": True}
_PAIRED = {"MULTICAST": True, "num_stages": 4}
# What each changes in the first start.
CHECKED: dict[str, list[Choices]] = {
    "phi3-mini/down/384": [_POINTERS | _SPLIT, _TMA | _SPLIT, _TWO | _SPLIT, _ONE | _STREAMED],
    "opt-1.3b/down/5000": [_POINTERS, _ONE | _STREAMED | {"BLOCK_N": 256, "OVERLAP": True}, _TWO],
    "vit-b16/out/6304": [_TWO | _TRIMMED, _ONE | _TRIMMED | _LATE],
    "phi3-mini/qkv/3072": [_TWO | _PAIRED | {"GROUP_M": 1}, _ONE | _STREAMED | _PAIRED | {"BLOCK_N": 256}],
    "qwen2.5-1.5b/2x1536": [_TMA | {"ORDER": 2}, _ONE, _TWO | {"OVERLAP": True, "BLOCK_N": 128}],
    "sd2.1/2x2304": [_POINTERS, _ONE | {"BLOCK_M": 64, "num_warps": 4, "OVERLAP": True}, _THREE | {"PERSISTENT": True}],
}
_TASK = """\
import sys
sys.path.insert(0, {root!r})
from studies.kernel_search.configurations import BY_NAME, task_of
task = task_of(BY_NAME[{name!r}], is_wide=True)
"""


class Checked(msgspec.Struct):
    """`evaluating_s` is the wall-clock time of its checks and timing, once it is compiled.

    `with_what_ifs` is its evaluation by another worker, whose profile has a what-if for each region too.
    """

    configuration: str
    choices: Choices
    result: Result
    evaluating_s: float | None = None
    with_what_ifs: Result | None = None


def evaluating_s(evaluator: argus.Evaluator, choices: Choices) -> float | None:
    """Of a candidate that the evaluator has just compiled."""
    started_s = time.monotonic()
    result = evaluator.evaluate(Candidate(choices, signals=()))
    return time.monotonic() - started_s if result.timing else None


@contextlib.contextmanager
def evaluator_of(name: str) -> Iterator[argus.Evaluator]:
    """With an empty cache of NVIDIA's tools, since a search meets each binary for the first time."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, {cache.VARIABLE: f"{folder}/cache"}):
        path = Path(folder, "task.py")
        path.write_text(_TASK.format(root=os.fspath(Path(__file__).parents[2]), name=name))
        with argus.Evaluator(path, timeout_s=40) as evaluator:
            yield evaluator


def profiled(evaluator: argus.Evaluator, name: str, choices: Choices, signals: tuple[str, ...]) -> Result:
    """As a search asks for it. A digest then tells only of what went wrong."""
    result = evaluator.evaluate(Candidate(choices, signals=signals, wants_digest=False))
    cost = f"profile {result.profiling_s:.2f} s, of which {result.profiling_gpu_s:.2f} s hold the GPU"
    windows = result.evidence.windows if result.evidence else ()
    savings = {window.region: window.saving for window in windows if window.saving is not None}
    print(f"{name} {choices}: {summary.verdict(result)}; {cost}", savings or "", result.digest, flush=True)
    return result


def check(name: str) -> Iterator[Checked]:
    with evaluator_of(name) as evaluator:
        for choices in (task_of(BY_NAME[name], is_wide=True).starts[0] | changes for changes in CHECKED[name]):
            result = profiled(evaluator, name, choices, DEFAULT_SIGNALS)
            yield Checked(name, choices, result, evaluating_s(evaluator, choices) if result.evidence else None)


def main() -> None:
    found = [each for name in CHECKED for each in check(name)]
    table.write_json(table.DATA / "checked.json", found)
    for name in CHECKED:
        with evaluator_of(name) as evaluator:
            for each in (each for each in found if each.configuration == name):
                each.with_what_ifs = profiled(evaluator, name, each.choices, (*DEFAULT_SIGNALS, WHAT_IF))
        table.write_json(table.DATA / "checked.json", found)
    results = [result for each in found for result in (each.result, each.with_what_ifs) if result]
    if failed := sum(not result.evidence or bool(result.digest) for result in results):
        raise SystemExit(f"{failed} of {len(results)} evaluations lack their timing or some evidence.")


if __name__ == "__main__":
    main()

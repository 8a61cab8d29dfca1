"""Notices when a candidate changes what judges it: timers, comparisons, PyTorch's settings, or its threads."""

from __future__ import annotations

import builtins
import math
import statistics
import sys
import threading
import time
from collections.abc import Iterable

import torch

from argus.tuning.search.evaluation.outputs import Rejected
from argus.variants import pool

# The packages whose functions time and judge a candidate. The order of turns and the statistics are in `model`.
_JUDGING = "argus.tuning.", "argus.model."
# Importing Dynamo wraps it. The judge binds it beforehand.
_WRAPPED_BY_TORCH = "manual_seed"


def _settings() -> dict[str, object]:
    matmul = torch.backends.cuda.matmul
    return {
        "the precision of float32 products": getattr(matmul, "fp32_precision", None) or matmul.allow_tf32,
        "the precision of float16 sums": matmul.allow_fp16_reduced_precision_reduction,
        "the precision of bfloat16 sums": matmul.allow_bf16_reduced_precision_reduction,
        "PyTorch's default type": torch.get_default_dtype(),
        "PyTorch's threads": torch.get_num_threads(),
        "autocast": (torch.is_autocast_enabled("cuda"), torch.is_autocast_enabled("cpu")),
        "Python's trace function": (sys.gettrace(), sys.getprofile()),
    }


def _is_a_compilers(thread: threading.Thread) -> bool:
    """`torch.compile` leaves its progress bar's thread behind, and Argus's own wait for the variants' builders."""
    return type(thread).__module__.startswith("tqdm.") or thread.name.startswith(pool.THREADS)


class Guard:
    """Made before the candidate's code first runs. It also watches the `modules`, and Argus's own."""

    def __init__(self, modules: Iterable[str]) -> None:
        names = [*modules, "triton.testing", *(name for name in sys.modules if name.startswith(_JUDGING))]
        owners: list[object] = [time, math, statistics, builtins, torch, torch.cuda, torch.testing, torch.linalg]
        owners += [torch.nn.functional, torch.Tensor, torch.cuda.Event, torch.cuda.CUDAGraph, torch.cuda.Stream]
        owners += [sys.modules[name] for name in names if name in sys.modules]
        owners += [
            value
            for owner in owners
            for value in vars(owner).values()
            if isinstance(value, type) and value.__module__.startswith(_JUDGING)
        ]
        self._functions = [(owner, self._functions_of(owner)) for owner in owners]
        self._settings, self._threads = _settings(), set(threading.enumerate())

    @staticmethod
    def _functions_of(owner: object) -> dict[str, object]:
        """A class also shows what it inherits, since a patch may add the name."""
        layers = reversed(owner.__mro__) if isinstance(owner, type) else [owner]
        return {name: value for layer in layers for name, value in vars(layer).items() if callable(value)}

    def check_threads(self) -> None:
        """Quick enough to follow a call at once, before a short-lived thread ends."""
        if started := [each for each in set(threading.enumerate()) - self._threads if not _is_a_compilers(each)]:
            raise Rejected("side_work", f'it left the thread "{started.pop().name}" running, whose work is not timed.')

    def check(self) -> None:
        self.check_threads()
        for owner, before in self._functions:
            now = self._functions_of(owner)
            for name, function in before.items():
                if now.get(name) is not function and name != _WRAPPED_BY_TORCH:
                    raise Rejected("patched", f"it replaced {getattr(owner, '__name__', owner)}.{name}.")
        for what, value in _settings().items():
            if value != self._settings[what]:
                raise Rejected("patched", f"it changed {what}.")

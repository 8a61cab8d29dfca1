"""Candidates, and what became of them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from argus.tuning.space import Choices

Verdict = Literal[
    "ok",
    "wrong",
    "failed",
    "crashed",
    "hung",
    "side_work",
    "stale_outputs",
    "changed_inputs",
    "lower_precision",
    "patched",
]
DEFAULT_ROUNDS = 15
DEFAULT_SIGNALS = ("compiler", "time")


@dataclass(frozen=True)
class Candidate:
    """`source` replaces the file that defines the task's kernel. `baseline` is by default the task's first start.

    It is profiled with `signals`, and with the targets `what_ifs`, if its speedup reaches `profile_from`. Unless it
    `wants_digest`, the profile may measure only what its `Evidence` needs.
    """

    choices: Choices = field(default_factory=dict)
    source: str | None = None
    baseline: Choices | None = None
    rounds: int = DEFAULT_ROUNDS
    signals: tuple[str, ...] = DEFAULT_SIGNALS
    profile_from: float = 0.0
    what_ifs: tuple[str, ...] = ()
    wants_digest: bool = True


@dataclass(frozen=True)
class Timing:
    """Medians of the unprobed candidate and its baseline, taken in turns. `low` and `high` hold `speedup` with 95%."""

    duration_ns: float
    baseline_ns: float
    speedup: float
    low: float
    high: float
    rounds: int


@dataclass(frozen=True)
class Window:
    """A region's `share` of the working warps' cycles, and counts of what they run in its innermost loops.

    `products` and `stores` count those outside too. The `overlapped` may run while the warp's own `wgmma` does.
    `depth` is the number of loops around its innermost code. `saving` is the share of the kernel's time that a what-if
    saved without it.
    """

    region: str
    share: float
    instructions: int = 0
    products: int = 0
    product_waits: int = 0
    loads: int = 0
    load_waits: int = 0
    stores: int = 0
    spills: int = 0
    overlapped: int = 0
    depth: int = 0
    saving: float | None = None


@dataclass(frozen=True)
class Symptom:
    """A cause that may cost `share` of the candidate's time."""

    cause: str
    share: float
    region: str = ""


@dataclass(frozen=True)
class Evidence:
    """Of a candidate's longest kernel, which takes `kernel_share` of all its kernels' time.

    `unused` is the part of the SMs' time without work. `findings` are those of a report.
    """

    kernel: str
    windows: tuple[Window, ...] = ()
    findings: tuple[Symptom, ...] = ()
    kernel_share: float = 1.0
    unused: float = 0.0
    ctas: int = 0
    ctas_per_sm: int = 0
    has_producer: bool = False
    sms: int = 0


@dataclass(frozen=True)
class Result:
    """Only a candidate that is "ok" has a `timing`.

    `profiling_s` is what its profile added to the wall-clock time, and `profiling_gpu_s` the part that held the GPU.
    """

    verdict: Verdict
    message: str = ""
    timing: Timing | None = None
    evidence: Evidence | None = None
    digest: str = ""
    device: str = ""
    profiling_s: float = 0.0
    profiling_gpu_s: float = 0.0

    @property
    def speedup(self) -> float:
        return self.timing.speedup if self.timing else 0.0


@dataclass(frozen=True)
class SearchStep:
    """One evaluation. It was made from the step numbered `parent`, for the reason `why`."""

    number: int
    candidate: Candidate
    result: Result
    parent: int | None = None
    why: str = ""

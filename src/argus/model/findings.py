"""What a report says beside its numbers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from argus.model.runs import Measurement

# "advice" is about the program, and the rest about the evidence. "missing" makes a result partial.
Severity = Literal["advice", "missing", "warning", "note"]
Confidence = Literal["sure", "likely", "undecided"]
_TITLES = {"load_latency": "exposed load latency", "launch_bound": "launch-bound host code"}


@dataclass(frozen=True)
class Advice:
    """Fixing the cause saves `saving_ns` at most, which is `saving_share` of the time that was measured.

    Where the `evidence` can't decide, `command` is the run that would, with the signals that it `needs`. A capture
    without a command has only those. `kernel_share` is the saving as a part of the kernel's own time.
    """

    cause: str
    source: str | None
    saving_ns: float
    saving_share: float
    confidence: Confidence
    evidence: tuple[Measurement, ...]
    suggestion: str
    command: str | None = None
    kernel_share: float | None = None
    needs: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return _TITLES.get(self.cause) or self.cause.replace("_", " ")


@dataclass(frozen=True)
class Finding:
    kind: str
    severity: Severity
    message: str
    kernel: str | None = None
    region: str | None = None
    run: str | None = None
    advice: Advice | None = None

"""What a report says beside its numbers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from argus.model.runs import Measurement

# "advice" is about the program, and the rest about the evidence. "missing" makes a result partial.
Severity = Literal["advice", "missing", "warning", "note"]


@dataclass(frozen=True)
class Advice:
    """Fixing the cause saves `saving_ns` at most, which is `saving_share` of the time that was measured.

    Where the `evidence` can't decide, `command` is the run that would.
    """

    cause: str
    source: str | None
    saving_ns: float
    saving_share: float
    confidence: Literal["sure", "likely", "undecided"]
    evidence: tuple[Measurement, ...]
    suggestion: str
    command: str | None = None


@dataclass(frozen=True)
class Finding:
    kind: str
    severity: Severity
    message: str
    kernel: str | None = None
    region: str | None = None
    run: str | None = None
    advice: Advice | None = None

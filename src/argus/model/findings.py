"""What a report says beside its numbers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

# "failed" and "missing" decide the exit status: the job went wrong, or evidence that was asked for is absent.
Severity = Literal["failed", "missing", "warning", "note"]


@dataclass(frozen=True)
class Finding:
    kind: str
    severity: Severity
    message: str
    kernel: str | None = None
    region: str | None = None
    run: str | None = None

"""What a report says beside its numbers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

# "missing" makes a result partial: evidence that was asked for is absent.
Severity = Literal["missing", "warning", "note"]


@dataclass(frozen=True)
class Finding:
    kind: str
    severity: Severity
    message: str
    kernel: str | None = None
    region: str | None = None
    run: str | None = None

"""The advice at the top of the full report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from argus.model.findings import Finding
from argus.reports.wording import saving, to_decide


def paragraphs(findings: Sequence[Finding]) -> Iterator[list[str]]:
    """Each is a heading and its lines."""
    advised = [(finding, finding.advice) for finding in findings if finding.advice]
    for number, (finding, advice) in enumerate(advised, 1):
        lines = [f"{number}. {finding.message}", f"Saves {advice.saves} {saving(advice)} ({advice.confidence})."]
        lines.append(f"Try: {advice.suggestion}")
        if advice.needs:
            lines.append(f"To decide: {to_decide(advice)}")
        yield lines

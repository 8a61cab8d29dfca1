"""The advice at the top of a text report, short enough to read in a minute."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from argus.analysis.system.words import counted, duration
from argus.model.findings import Advice, Finding

_MOST_SHOWN = 3


def saving(advice: Advice) -> str:
    """It may be longer than a launch, so it says that it is a total."""
    text = f"{duration(advice.saving_ns)} over all launches, {advice.saving_share:.0%} of the measured time"
    if advice.kernel_share is not None and f"{advice.kernel_share:.0%}" != f"{advice.saving_share:.0%}":
        text += f" and {advice.kernel_share:.0%} of the kernel's"
    return text


def paragraphs(findings: Sequence[Finding]) -> Iterator[list[str]]:
    """Each is a heading and its lines."""
    advised = [(finding, finding.advice) for finding in findings if finding.advice]
    for number, (finding, advice) in enumerate(advised[:_MOST_SHOWN], 1):
        lines = [f"{number}. {finding.message}", f"Saves at most {saving(advice)} ({advice.confidence})."]
        lines.append(f"Try: {advice.suggestion}")
        if advice.needs:
            lines.append("To decide: " + (advice.command or f"measure it with --signals {','.join(advice.needs)}"))
        yield lines
    if rest := advised[_MOST_SHOWN:]:
        titles = ", ".join(dict.fromkeys(advice.title for _, advice in rest))
        most = f"{rest[0][1].saving_share:.0%}"
        yield [f"{counted(len(rest), 'more finding')} of at most {most} each: {titles}. --format json has them all."]

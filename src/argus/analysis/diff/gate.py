"""Decides whether a comparison shows a slowdown that should fail a build."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from argus.analysis.diff.conditions import OTHER_GPU
from argus.analysis.system.words import counted
from argus.model.changes import CYCLES, DURATION, INSTRUCTIONS, KERNEL_TIME, PART, Change, Comparison, Gate
from argus.model.regions import is_within

_MOST_NAMES = 3


def _named(rows: Sequence[Change]) -> str:
    ordered = sorted(rows, key=lambda row: -(row.change or 0))
    names = [row.place + (f" {row.change:+.1%}" if row.change else "") for row in ordered[:_MOST_NAMES]]
    return ", ".join(names) + f" and {len(rows) - _MOST_NAMES} more" * (len(rows) > _MOST_NAMES)


def _is_under(row: Change, wholes: Sequence[Change]) -> bool:
    return any(whole.rank == row.rank and is_within(row.region, whole.region) for whole in wholes)


def _doubts(rows: Sequence[Change], threshold: float) -> Iterator[str]:
    """What may hide a slowdown of the GPU's work, and lies in no kernel or host region that was judged as a whole."""
    wholes = [row for row in rows if row.is_judged and row.signal in (DURATION, KERNEL_TIME)]
    open_rows = [
        row
        for row in rows
        if row.signal in (DURATION, KERNEL_TIME, CYCLES, PART, INSTRUCTIONS)
        if row.verdict in ("unknown", "ambiguous", "added") or (row.signal == INSTRUCTIONS and row.note)
        if not _is_under(row, wholes)
    ]
    if new := [row for row in open_rows if row.verdict == "added" and row.signal != INSTRUCTIONS]:
        yield f"there is nothing to compare with for {_named(new)}"
    if untimed := [row for row in open_rows if row.verdict != "added" and row.note and row.drift is None]:
        yield f"there are no times that compare for {_named(untimed)}"
    if untimed := [row for row in open_rows if row.verdict != "added" and row.signal == INSTRUCTIONS]:
        yield f"only one capture timed {_named(untimed)}"
    unsure = (row for row in open_rows if row.signal != INSTRUCTIONS)
    if seeming := [row for row in unsure if (row.change or 0) > max(threshold, row.drift or 0)]:
        yield f"the evidence can't settle {_named(seeming)}"


def gate(comparison: Comparison, threshold: float) -> Gate:
    rows, limit = comparison.changes, f"{threshold * 100:g}%"
    if any(finding.kind == OTHER_GPU for finding in comparison.findings):
        return Gate(threshold, "undecided", "the captures are from different GPUs.")
    # Time that moves between the regions of a kernel which got faster is no regression.
    gains = [row for row in rows if row.signal == DURATION and row.verdict == "faster"]
    slower = [
        row
        for row in rows
        if row.verdict == "slower" and (row.change is None or row.change > threshold)
        if not (row.signal in (CYCLES, PART) and _is_under(row, gains))
    ]
    if slower:
        return Gate(threshold, "failed", f"slower by more than {limit}: {_named(slower)}.")
    if not (judged := [row for row in rows if row.is_judged]):
        return Gate(threshold, "undecided", "no time could be compared: none is in both captures with enough repeats.")
    doubts = list(_doubts(rows, threshold))
    doubts += ["a capture is partial"] * any(finding.severity == "missing" for finding in comparison.findings)
    if doubts:
        return Gate(threshold, "undecided", f"{'; '.join(doubts)}.")
    message = f"no significant slowdown above {limit} in {counted(len(judged), 'time')}."
    if wide := sum(row.high is None or row.high > threshold for row in judged):
        message += f" The bounds of {wide} don't rule one out."
    return Gate(threshold, "passed", message)

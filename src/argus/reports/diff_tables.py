"""The words and tables of a comparison."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from argus.evidence import registry
from argus.model.changes import (
    CYCLES,
    DURATION,
    INSTRUCTIONS,
    KERNEL_TIME,
    PART,
    Change,
    Comparison,
    Detail,
    Gate,
)
from argus.model.units import counted, percent, quantity
from argus.reports import diff_summary
from argus.reports.table import Table, without_empty_columns

HEADER = ("region", "signal", "before", "after", "per", "change", "bounds", "verdict", "repeats", "beside it")
WORDS = {"same": "within noise", "unknown": "can't tell"}
METHOD = (
    "Bounds hold the noise of the repeats, for all rows at once, and an allowance for drift between processes. "
    '"Within noise" rules out only what lies beyond them.'
)
_ORDER = ("slower", "faster", "ambiguous", "more", "fewer", "added", "removed", "unknown", "same")
_MOST_QUIET_ROWS = 30


def amount(value: float | None, unit: str) -> str:
    return "" if value is None else quantity(value, unit, 3)


def _detail(detail: Detail) -> str:
    def shown(value: float | str) -> str:
        if isinstance(value, str):
            return value
        return f"{value:.0%}" if detail.signal.startswith(("pc.", "memory.", "whatif.")) else amount(value, "")

    return f"{detail.signal.removeprefix('sass.').removeprefix('pc.')} {shown(detail.before)} -> {shown(detail.after)}"


def beside(row: Change) -> str:
    return "; ".join(filter(None, (row.note, ", ".join(map(_detail, row.details)))))


def bounds(row: Change) -> str:
    return (
        ""
        if row.low is None or row.high is None or row.low == row.high
        else f"{percent(row.low)} to {percent(row.high)}"
    )


def cells_of(row: Change) -> list[str]:
    is_exact = row.signal == INSTRUCTIONS
    return [
        row.place,
        row.signal,
        amount(row.before, row.unit),
        amount(row.after, row.unit),
        "" if is_exact else (row.per or "launch").rpartition("/")[2],
        "" if row.change is None else percent(row.change),
        bounds(row),
        "same" if is_exact and row.verdict == "same" else WORDS.get(row.verdict, row.verdict),
        "{}, {}".format(*row.repeats) if any(row.repeats) and not is_exact else "",
        beside(row),
    ]


def ranked(rows: Sequence[Change]) -> list[Change]:
    """Slowdowns first. Among equals, the largest change in each unit."""
    return sorted(rows, key=lambda row: (_ORDER.index(row.verdict), row.unit, -abs(row.difference)))


def summary(comparison: Comparison) -> str:
    rows = comparison.changes
    counts = Counter(row.verdict for row in rows if row.signal != INSTRUCTIONS or row.differs)
    tally = ", ".join(f"{counts[name]} {WORDS.get(name, name)}" for name in _ORDER if name in counts)  # type: ignore[index]
    if not any(row.is_judged for row in rows):
        return "No time could be judged" + (f": {tally}." if tally else ".")
    if any(row.differs for row in rows):
        return f"Rows: {tally}."
    net = comparison.summary.net
    return f"No significant difference{' in single rows' * bool(net and net.verdict != 'same')}: {tally}."


def verdict(gate: Gate) -> str:
    return f"{gate.outcome}: {gate.message}"


def sections(comparison: Comparison) -> Iterator[tuple[str, list[Change]]]:
    def is_inside(row: Change) -> bool:
        is_plain = any(registry.selects(group, row.signal) for group in registry.plain_groups())
        return is_plain or row.signal in (DURATION, CYCLES, PART, INSTRUCTIONS)

    for title, wanted in (("Kernels and their regions", True), ("Timeline", False)):
        if rows := [row for row in comparison.changes if is_inside(row) == wanted]:
            yield title, rows


def _shortened(rows: list[Change]) -> tuple[list[Change], list[str]]:
    """Every difference, and of the rest those that matter most: the whole before its parts, and then the longest."""
    quiet = [row for row in rows if not row.differs]
    quiet.sort(key=lambda row: (row.signal not in (DURATION, KERNEL_TIME), row.verdict != "same", -(row.after or 0)))
    if not (left_out := {id(row) for row in quiet[_MOST_QUIET_ROWS:]}):
        return rows, []
    note = f"{len(left_out):,} more rows show no difference, or can't tell. See them by --region or --format json."
    return [row for row in rows if id(row) not in left_out], [note]


def opening(comparison: Comparison, gate: Gate | None) -> list[str]:
    """The net change and what made it, the count of rows by verdict, and the gate's answer."""
    tail = [summary(comparison), *([verdict(gate)] if gate else [])]
    lines = [
        diff_summary.headline(comparison.summary),
        *diff_summary.explanations(comparison.summary, comparison.changes),
    ]
    return [*filter(None, lines), *diff_summary.basis(comparison.summary), *tail]


def tables(comparison: Comparison, gate: Gate | None) -> Iterator[Table]:
    title = f"{comparison.before} -> {comparison.after}"
    doubts = sum(finding.severity != "note" for finding in comparison.findings)
    pointer = [f"See {counted(doubts, 'warning')} at the end before trusting this."] * bool(doubts)
    yield Table(title, (), (), [*opening(comparison, gate), *pointer])
    yield from diff_summary.parts(comparison.summary)
    for name, rows in sections(comparison):
        shown, notes = _shortened(rows)
        yield without_empty_columns(name, HEADER, [*map(cells_of, shown)], notes)
    if any(row.is_judged for row in comparison.changes):
        yield Table("How to read it", (), (), [METHOD])

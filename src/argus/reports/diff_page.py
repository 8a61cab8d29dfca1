"""A comparison as one HTML page."""

from __future__ import annotations

from collections.abc import Sequence

from argus.model.changes import Change, Comparison, Gate
from argus.reports import diff_tables
from argus.reports.html.page import escaped, page

_CSS = """
table.diff td { vertical-align: top }
table.diff td:first-child { overflow-wrap: anywhere; white-space: normal; min-width: 14em }
table.diff td:last-child { white-space: normal; min-width: 16em }
table.diff td.number { white-space: nowrap }
svg.span { display: block; color: var(--dim) }
tr.bad svg.span { color: var(--bad) } tr.good svg.span { color: var(--good) } tr.warn svg.span { color: var(--warn) }
"""
_CLASSES = {"slower": "bad", "faster": "good", "failed": "bad", "passed": "good", "missing": "bad", "same": "note"}
_NUMBERS = ("before", "after", "change", "bounds", "repeats")
_WIDTH_PX, _HEIGHT_PX = 120, 16
_WIDEST, _NARROWEST = 1.0, 0.1
_MOST_QUIET_ROWS = 2000


def _span(row: Change, reach: float) -> str:
    """The change and its bounds, on an axis from -reach to +reach."""
    if row.change is None or row.low is None or row.high is None:
        return ""
    low, at, high, zero = (
        f"{_WIDTH_PX / 2 + max(-1, min(value / reach, 1)) * (_WIDTH_PX / 2 - 4):.1f}"
        for value in (row.low, row.change, row.high, 0)
    )
    middle = _HEIGHT_PX // 2
    return (
        f'<svg class="span" width="{_WIDTH_PX}" height="{_HEIGHT_PX}" aria-hidden="true" stroke="currentColor">'
        f'<path d="M{zero} 0V{_HEIGHT_PX}" opacity=".4"/><path d="M{low} {middle}H{high}" stroke-width="2"/>'
        f'<circle cx="{at}" cy="{middle}" r="3" fill="currentColor"/></svg>'
    )


def _row(row: Change, reach: float) -> str:
    cells = [
        f'<td class="{"number" * (name in _NUMBERS)}">{escaped(text)}</td>'
        for name, text in zip(diff_tables.HEADER, diff_tables.cells_of(row), strict=True)
    ]
    cells.insert(diff_tables.HEADER.index("verdict"), f"<td>{_span(row, reach)}</td>")
    origin = "runs: {} and {}".format(*(run or "none" for run in row.runs))
    origin += f"; allowed for drift: {row.drift:.1%}" if row.drift else ""
    style = _CLASSES.get(row.verdict, "warn" if row.differs else "note")
    return f'<tr class="{style}" title="{escaped(origin)}">{"".join(cells)}</tr>'


def _section(title: str, rows: Sequence[Change]) -> str:
    reach = min(max([_NARROWEST, *(1.5 * abs(row.change or 0) for row in rows if row.is_judged)]), _WIDEST)
    header = [f'<th class="{"number" * (name in _NUMBERS)}">{name}</th>' for name in diff_tables.HEADER]
    header.insert(diff_tables.HEADER.index("verdict"), f"<th>{-reach:+.0%} to {reach:+.0%}</th>")
    body = "".join(_row(row, reach) for row in rows)
    table = f'<table class="diff"><thead><tr>{"".join(header)}</tr></thead><tbody>{body}</tbody></table>'
    return f'<section><h2>{escaped(title)}</h2><div class="scroll">{table}</div></section>'


def render(comparison: Comparison, gate: Gate | None) -> str:
    lines = [("", diff_tables.summary(comparison))]
    lines += [(_CLASSES.get(gate.outcome, "warn"), diff_tables.verdict(gate))] if gate else []
    for finding in comparison.findings:
        style = _CLASSES.get(finding.severity, "warn" if finding.severity == "warning" else "note")
        lines.append((style, f"{finding.severity}: {finding.message}"))
    paragraphs = "".join(f'<p class="{style}">{escaped(text)}</p>' for style, text in lines)
    parts = [f'<section><h2>Summary</h2>{paragraphs}<p class="note">{escaped(diff_tables.METHOD)}</p></section>']
    if differing := diff_tables.ranked([row for row in comparison.changes if row.differs]):
        parts.append(_section("What differs", differing))
    for title, rows in diff_tables.sections(comparison):
        left_out = f": the first {_MOST_QUIET_ROWS:,} of {len(rows):,} rows" * (len(rows) > _MOST_QUIET_ROWS)
        parts.append(_section(title + left_out, rows[:_MOST_QUIET_ROWS]))
    return page(f"{comparison.before} → {comparison.after}", "".join(parts), css=_CSS)

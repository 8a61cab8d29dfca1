"""A report inside a notebook: findings, then tables. It has no script, and takes its colours from the page."""

from __future__ import annotations

import html
from collections.abc import Iterable

from argus.analysis.join import Joined
from argus.model.findings import Finding
from argus.model.printable import printable
from argus.model.units import counted
from argus.reports.document import document
from argus.reports.table import Table
from argus.reports.wording import saving, to_decide

_OPEN_TABLES = 3
_OPEN_FINDINGS = 5
_STYLE = """<style>
.argus table { margin: 0 0 .5em; table-layout: auto }
.argus th, .argus td { white-space: nowrap; font-variant-numeric: tabular-nums }
.argus tr > :first-child { text-align: left }
.argus details { overflow-x: auto; margin: .5em 0 }
.argus summary { display: list-item; font-weight: bold; cursor: pointer }
.argus p { margin: .3em 0 }
.argus .finding { border-left: 4px solid gray; padding-left: .7em; margin: .5em 0 }
.argus .advice { border-color: #2a9d55 }
.argus .missing { border-color: #d9453d }
.argus .warning { border-color: #d99a1e }
</style>"""


def _tag(name: str, text: str) -> str:
    indent = len(text) - len(text.lstrip(" "))
    return f"<{name}>{'&nbsp;' * 2 * indent}{html.escape(printable(text[indent:]))}</{name}>"


def _folded(title: str, parts: Iterable[str], *, is_open: bool = False) -> str:
    return f"<details{' open' * is_open}>{_tag('summary', title)}{''.join(parts)}</details>"


def _finding(finding: Finding) -> str:
    lines = [f"{finding.severity}: {finding.message}"]
    if advice := finding.advice:
        lines.append(
            "; ".join(filter(None, [f"Saves {advice.saves} {saving(advice)}", advice.confidence, advice.source])) + "."
        )
        lines += [f"Try: {advice.suggestion}"] * (advice.suggestion not in finding.message)
        lines += [f"To decide: {run}"] if (run := to_decide(advice)) else []
    return f'<div class="finding {finding.severity}">{"".join(_tag("p", line) for line in lines)}</div>'


def _table(table: Table, *, is_open: bool) -> str:
    rows = [[_tag("th", cell) for cell in table.header], *([_tag("td", cell) for cell in row] for row in table.rows)]
    head, *body = (f"<tr>{''.join(row)}</tr>" for row in rows)
    drawn = f"<table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table>" * bool(body)
    return _folded(table.title, [drawn, *(_tag("small", note) + "<br>" for note in table.notes)], is_open=is_open)


def render(joined: Joined) -> str:
    parts = []
    for severity in ("missing", "advice", "warning"):
        found = [_finding(finding) for finding in joined.findings if finding.severity == severity]
        parts += found[:_OPEN_FINDINGS]
        if rest := found[_OPEN_FINDINGS:]:
            parts.append(_folded(f"{severity}: {len(rest):,} more", rest))
    parts += [_table(table, is_open=index < _OPEN_TABLES) for index, table in enumerate(document(joined))]
    if notes := [_finding(finding) for finding in joined.findings if finding.severity == "note"]:
        parts.append(_folded(counted(len(notes), "note"), notes, is_open=len(notes) <= _OPEN_FINDINGS))
    # Without these classes, MathJax would set what stands between two dollar signs as a formula.
    return f'{_STYLE}<div class="argus tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

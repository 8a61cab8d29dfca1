"""The terminal report."""

from __future__ import annotations

import io
import re
import shutil
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from argus.analysis.join import Joined
from argus.model.findings import Finding
from argus.model.printable import printable
from argus.reports import advice
from argus.reports.document import document
from argus.reports.table import Table

_PIPED_WIDTH = 400
_NUMBER = re.compile(r"[-+\d,.%MG? ]*(us|ms|s|[KMG]iB|B|GB/s)?")
_STYLES = {"advice": "bold green", "missing": "bold red", "warning": "yellow", "note": "dim"}


def _plain(text: str, style: str = "") -> Text:
    """Names are the user's: neither rich's markup nor the terminal's escapes may act."""
    return Text(printable(text), style)


def _parts(table: Table, width: int) -> list[list[int]]:
    """The columns of each slice of a table that is too wide. Every slice starts with the first."""
    columns = zip(table.header, *table.rows, strict=False)
    widths = [max(cell_len(printable(cell)) for cell in column) + 2 for column in columns]
    parts = [[0]]
    for column in range(1, len(widths)):
        if len(parts[-1]) > 1 and sum(widths[c] for c in parts[-1]) + widths[column] > width + 2:
            parts.append([0])
        parts[-1].append(column)
    return parts


def layout(all_tables: Iterable[Table], findings: Sequence[Finding] = (), *, terminal: bool = False) -> str:
    width = shutil.get_terminal_size().columns if terminal else _PIPED_WIDTH
    output = io.StringIO()
    console = Console(file=output, width=width, force_terminal=terminal, force_jupyter=False, highlight=False)
    for heading, *details in advice.paragraphs(findings):
        console.print(_plain(heading, _STYLES["advice"] if details else "dim"), soft_wrap=True)
        for line in details:
            console.print(_plain(f"   {line}"), soft_wrap=True)
        console.print()
    for table in all_tables:
        console.print(_plain(table.title, "bold"))
        for part in _parts(table, width) if table.rows else ():
            drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
            for column in part:
                is_number = column and all(_NUMBER.fullmatch(row[column]) for row in table.rows)
                drawn.add_column(
                    _plain(table.header[column]), justify="right" if is_number else "left", overflow="fold"
                )
            for row in table.rows:
                drawn.add_row(*(_plain(row[column]) for column in part))
            console.print(drawn)
            console.print()
        for note in table.notes:
            console.print(_plain(note, "dim"), soft_wrap=True)
        if table.notes:
            console.print()
    for finding in (finding for finding in findings if not finding.advice):
        console.print(
            _plain(f"{finding.severity}: ", _STYLES[finding.severity]) + _plain(finding.message), soft_wrap=True
        )
    text = "\n".join(line.rstrip() for line in output.getvalue().splitlines()).rstrip() + "\n"
    return text if "utf" in (sys.stdout.encoding or "utf").lower() else text.replace("─", "-")


def render(joined: Joined, *, terminal: bool = False) -> str:
    return layout(document(joined), joined.findings, terminal=terminal)

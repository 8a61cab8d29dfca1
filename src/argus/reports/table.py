"""A titled table of plain strings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()


def without_empty_columns(
    title: str, header: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str] = ()
) -> Table:
    used = [column for column in range(len(header)) if any(row[column] for row in rows)]
    return Table(title, [header[c] for c in used], [[row[c] for c in used] for row in rows], notes)

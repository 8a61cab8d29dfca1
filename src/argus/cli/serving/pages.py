"""Answers of bounded size."""

from __future__ import annotations

from collections.abc import Sequence

from argus.model.errors import InputError
from argus.reports.wording import clipped

PAGE_BYTES = 6000
_ROW_BYTES = 1500
_HEADING_BYTES = 500
_FOOTER_BYTES = 100


def page(heading: Sequence[str], rows: Sequence[str], offset: int) -> str:
    """The heading, as many rows from `offset` as fit, and where the next page starts."""
    if offset and offset >= len(rows):
        raise InputError(f"offset {offset} is past the end: there are {len(rows)} rows. Start at 0.")
    lines = [clipped(line, _HEADING_BYTES) for line in heading if line]
    room_bytes, end = PAGE_BYTES - _FOOTER_BYTES - sum(len(line.encode()) + 1 for line in lines), offset
    while end < len(rows):
        row = clipped(rows[end], _ROW_BYTES)
        if (room_bytes := room_bytes - len(row.encode()) - 1) < 0:
            break
        lines.append(row)
        end += 1
    if not rows:
        lines.append("(none)")
    elif offset or end < len(rows):
        more = f"For more, repeat the call with offset={end}." if end < len(rows) else "That is all."
        lines.append(f"(Rows {offset} to {end - 1} of {len(rows)}. {more})")
    return "\n".join(lines)

"""Every instruction with its owner, and how that was decided."""

from __future__ import annotations

from argus.analysis.join import Section
from argus.reports.tables import title


def render(section: Section) -> str:
    rows = [("offset", "region", "resolved by", "line", "window", "instruction")]
    for row in section.listing:
        owner = row.owner
        region = " or ".join(owner.candidates) or "?"
        rows.append(
            (
                f"{row.instruction.offset:#06x}",
                region,
                owner.method,
                owner.line or "",
                ", ".join(row.windows),
                row.instruction.text,
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join([title(section), *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)]) + "\n"

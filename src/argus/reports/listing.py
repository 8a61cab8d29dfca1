"""Every instruction with its owner, and how that was decided."""

from __future__ import annotations

from argus.analysis.join import Section
from argus.reports.tables import title


def render(section: Section) -> str:
    rows: list[tuple[str, ...]] = [("offset", "region", "resolved by", "line", "window", "roles", "instruction")]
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
                ", ".join(row.roles),
                row.instruction.text,
            )
        )
    if len(section.build.roles) == 1:
        rows = [(*row[:-2], row[-1]) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join([title(section), *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)]) + "\n"

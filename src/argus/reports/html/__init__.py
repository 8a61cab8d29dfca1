"""The HTML report: one file that needs nothing else."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from argus.analysis.join import Joined


def render(joined: Joined, *, terminal: bool = False) -> str:
    from argus.reports.html.report import report  # those who want only `page` don't load the collectors

    return report(joined)

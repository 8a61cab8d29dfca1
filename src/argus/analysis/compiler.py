"""The compiler's evidence of one build, by region."""

from __future__ import annotations

from collections.abc import Sequence

from argus.analysis import counts
from argus.analysis.counts import Row
from argus.analysis.grouping import Code
from argus.capture.instructions import Listed
from argus.capture.store import Capture
from argus.model.runs import Build


class CompilerEvidence:
    def __init__(self, capture: Capture, build: Build, listing: Sequence[Listed]) -> None:
        self._listing, self._columns = listing, counts.compiler_columns(listing)

    def rows(self, regions: Sequence[str], code: Code | None) -> list[Row]:
        tallied = counts.tally(self._listing, regions, self._columns, code)
        return [*tallied, *counts.register_pressure(self._listing, regions, code)]

"""The CSV report: a row for each measurement, with its context as JSON."""

from __future__ import annotations

import csv
import io
import json
from dataclasses import fields

from argus.analysis.join import Joined
from argus.model.runs import Measurement


def as_text(name: str) -> str:
    """A spreadsheet would run a name that looks like a formula."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@", "\t", "\r")) else name


def _cell(value: object) -> object:
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return as_text(value) if isinstance(value, str) else value


def render(joined: Joined, *, terminal: bool = False) -> str:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    names = [field.name for field in fields(Measurement)]
    writer.writerow(names)
    writer.writerows([_cell(getattr(measurement, name)) for name in names] for measurement in joined.measurements)
    return output.getvalue()

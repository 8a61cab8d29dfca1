"""The CSV report: a row for each measurement, with its context as JSON."""

from __future__ import annotations

import csv
import json
import re
from dataclasses import fields
from types import SimpleNamespace

from argus.analysis.join import Joined
from argus.model.printable import printable
from argus.model.runs import Measurement

# Spreadsheets may trim a cell first, and East Asian ones take the full-width signs too.
_FORMULA = re.compile(r"['\t\r\n]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")


def as_text(name: str) -> str:
    """A spreadsheet would run a name that looks like a formula. Dropping one leading apostrophe gives any name back."""
    return f"'{name}" if _FORMULA.match(name) else name


def shown(text: str, terminal: bool) -> str:
    """A file gets names as they are, and a terminal nothing that it would act on."""
    return printable(text, keep="\n") if terminal else text


def _cell(value: object) -> object:
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return as_text(value) if isinstance(value, str) else value


def render(joined: Joined, *, terminal: bool = False) -> str:
    lines: list[str] = []
    # Before Python 3.13 a cell's carriage return is quoted only if it is in the terminator.
    writer = csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n")
    names = [field.name for field in fields(Measurement)]
    writer.writerow(names)
    writer.writerows([_cell(getattr(measurement, name)) for name in names] for measurement in joined.measurements)
    return shown("".join(f"{line[:-2]}\n" for line in lines), terminal)

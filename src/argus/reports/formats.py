"""The report formats. Each is the module of its name, with a `render` function."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from argus.analysis.join import Joined

FORMATS = ("text", "json", "csv", "html", "trace", "brief")
# These have `export` instead, which gives bytes, so only `argus report` offers them.
BINARY_FORMATS = ("perfetto",)


def render(joined: Joined, name: str, *, terminal: bool = False) -> str:
    return str(importlib.import_module(f"argus.reports.{name}").render(joined, terminal=terminal))

"""Scopes: `launch=200:210,warp` selects ten launches, and groups by launch and by warp."""

from __future__ import annotations

import re
from dataclasses import dataclass

from argus.model.errors import InputError, suggestion
from argus.model.signals import GROUPS

DIMENSIONS = GROUPS["time"].scopes


@dataclass(frozen=True)
class Dimension:
    """Selects `first <= value < stop`, as a Python slice does."""

    name: str
    first: int = 0
    stop: int | None = None

    @property
    def selects(self) -> bool:
        return bool(self.first) or self.stop is not None

    def holds(self, value: int) -> bool:
        return self.first <= value and (self.stop is None or value < self.stop)


Scope = tuple[Dimension, ...]


def parse_scope(text: str) -> Scope:
    dimensions: dict[str, Dimension] = {}
    for part in filter(None, (part.strip() for part in text.split(","))):
        name, equals, values = (piece.strip() for piece in part.lower().partition("="))
        if name not in DIMENSIONS:
            raise InputError(f'unknown scope "{name}". {suggestion(name, DIMENSIONS)}')
        if name in dimensions:
            raise InputError(f'the scope names "{name}" twice. Give it one range, as in {name}=2:5.')
        if equals and name == "kernel":
            raise InputError("kernels are selected by name: use --kernel, or kernel= in argus.observe.")
        dimensions[name] = _ranged(name, values) if equals else Dimension(name)
    return tuple(dimensions.values())


def _ranged(name: str, values: str) -> Dimension:
    if re.fullmatch(r"[0-9]{1,18}", values):
        return Dimension(name, int(values), int(values) + 1)
    if match := re.fullmatch(r"([0-9]{0,18}):([0-9]{0,18})", values):
        dimension = Dimension(name, int(match[1] or 0), int(match[2]) if match[2] else None)
        if dimension.holds(dimension.first):
            return dimension
    raise InputError(f'scope "{name}={values}" selects nothing. Write {name}=3, or {name}=3:6 for 3, 4 and 5.')

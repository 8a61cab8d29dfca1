"""How much of a big trace is exported."""

from __future__ import annotations

import re
from dataclasses import dataclass
from decimal import Decimal

from argus.model.errors import InputError

DEFAULT_MAX_SLICES = 1_000_000
FOREVER_NS = 1 << 61
_UNITS_NS = {
    "ns": 1,
    "us": 10**3,
    "\N{MICRO SIGN}s": 10**3,
    "\N{GREEK SMALL LETTER MU}s": 10**3,
    "ms": 10**6,
    "s": 10**9,
}
_TIME = rf" *(?:([0-9]{{1,18}}(?:\.[0-9]*)?|\.[0-9]+) *({'|'.join(_UNITS_NS)})?)? *"


@dataclass(frozen=True)
class Excerpt:
    """Times count from the start of each timeline and launch. `ctas` is of each launch. 0 `max_slices` is no limit."""

    first_ns: int = 0
    stop_ns: int = FOREVER_NS
    ctas: int | None = None
    max_slices: int = DEFAULT_MAX_SLICES

    def __post_init__(self) -> None:
        if self.ctas is not None and not (isinstance(self.ctas, int) and self.ctas > 0):
            raise InputError(f"a sample needs a whole number of CTAs, 1 or more, and got {self.ctas!r}.")
        if not isinstance(self.max_slices, int) or self.max_slices < 0:
            raise InputError(f"the limit on slices must be a whole number, or 0 for none, and is {self.max_slices!r}.")


def parse_window(text: str | None) -> tuple[int, int]:
    """In ns. Either end may be left out, and the first may share the second's unit, as in 2:3ms."""
    if text is None:
        return 0, FOREVER_NS
    if isinstance(text, str) and (match := re.fullmatch(f"{_TIME}:{_TIME}", text)):
        first, first_unit, stop, unit = match.groups()
        first_unit = first_unit or unit
        if (unit or not stop) and (first_unit or not Decimal(first or 0)):
            first_ns = int(Decimal(first or 0) * _UNITS_NS[first_unit or "ns"])
            stop_ns = min(int(Decimal(stop) * _UNITS_NS[unit]), FOREVER_NS) if stop else FOREVER_NS
            if first_ns < stop_ns:
                return first_ns, stop_ns
    raise InputError(f'"{text}" is no window. Write FROM:TO in ns, us, ms or s, as in 2s:2.5s, :100us or 3ms:.')

"""The `__device__` and `__constant__` variables of a cubin. Each loaded copy of it has its own."""

from __future__ import annotations

import re

from argus.binary.elf import Cubin

_SECTIONS = (".nv.global", ".nv.global.init", ".nv.constant3")
# String literals, the tables of CUDA's mathematics, and the empty objects of its C++ libraries.
_NEVER_CHANGES = re.compile(r"^(\$|__unnamed_|__cudart_)|^_ZN\d+_INTERNAL_\w*?(4cuda3std|6thrust|4cute)")


def variables(cubin: Cubin) -> list[tuple[str, int]]:
    """Names and sizes in bytes. Those of the compiler and its libraries are left out."""
    sections = {cubin.sections[name].index for name in _SECTIONS if name in cubin.sections}
    found = (symbol for symbol in cubin.symbols if symbol.section in sections and symbol.size)
    return [(symbol.name, symbol.size) for symbol in found if not _NEVER_CHANGES.search(symbol.name)]

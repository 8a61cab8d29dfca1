"""The `__device__` and `__constant__` variables of a cubin. Each loaded copy of it has its own."""

from __future__ import annotations

from argus.binary.elf import Cubin

_SECTIONS = (".nv.global", ".nv.global.init", ".nv.constant3")


def variables(cubin: Cubin) -> list[tuple[str, int]]:
    """Names and sizes in bytes. The compiler's own, such as string literals, never change and are left out."""
    sections = {cubin.sections[name].index for name in _SECTIONS if name in cubin.sections}
    found = (symbol for symbol in cubin.symbols if symbol.section in sections and symbol.size)
    return [(symbol.name, symbol.size) for symbol in found if not symbol.name.startswith(("$", "__unnamed_"))]

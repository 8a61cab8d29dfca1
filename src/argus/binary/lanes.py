"""Undoes a loss of locations that happens before PTX.

LLVM packs like arithmetic from two statements into one vector operation with the first one's location, and NVPTX then
splits it again. So two calls of a helper can both name the first call. The sign is a statement that left no
instruction of some kind. Whose an instruction really is shows in the loads and constants that feed it.
"""

from __future__ import annotations

import re
import struct
from collections import Counter
from functools import cached_property

from argus.binary.flow import reachable
from argus.binary.ptx import Ptx, Statement
from argus.markers.assignments import Assignment
from argus.markers.regionmap import RegionMap
from argus.model.sources import Frame

_ARITHMETIC = re.compile(r"(add|sub|mul|fma|mad|neg|abs|min|max|and|or|xor|shl|shr|cvt|selp|setp)\.")
_FLOATING = re.compile(r"\.b?f(16|32|64)")
_IMMEDIATE = re.compile(r"\b0f([0-9A-F]{8})\b|, -?(\d+)\b")
Chain = tuple[Frame, ...]


def _as_float32(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", min(value, 3e38)))[0])


def _immediates(statement: Statement) -> set[float]:
    found = _IMMEDIATE.findall(statement.operands)
    return {
        abs(struct.unpack(">f", bytes.fromhex(bits))[0]) if bits else _as_float32(int(whole)) for bits, whole in found
    }


class Lanes:
    def __init__(self, ptx: Ptx, regions: RegionMap) -> None:
        self._ptx, self._regions = ptx, regions
        self._homes = [regions.assignment_of(statement.chain) for statement in ptx.statements]
        self._kinds = Counter((home, s.opcode) for home, s in zip(self._homes, ptx.statements, strict=True))
        self._rivals: dict[tuple[Assignment, str], list[Assignment]] = {}

    def chains(self, statement: Statement) -> list[Chain] | None:
        """The chains that a statement may really have, or None if there is no reason to doubt its own."""
        home = self._homes[statement.index]
        # Integer arithmetic in the kernel's own lines is mostly addresses, which statements really do share.
        is_packable = _ARITHMETIC.match(statement.opcode) and (
            _FLOATING.search(statement.opcode) or statement.chain[1:]
        )
        if home is None or not is_packable or not (rivals := self._rivals_of(home, statement.opcode)):
            return None
        feeders, constants = self._inputs(statement)

        def is_fed_as(owner: Assignment, instead_of: list[Assignment]) -> bool:
            theirs = {_as_float32(literal) for other in instead_of for literal in other.literals}
            ours = {_as_float32(literal) for source in owner.sources for literal in source.literals}
            return feeders <= owner.sources and not constants & (theirs - ours)

        twins = [rival for rival in rivals if rival.shape == home.shape]
        possible = [twin for twin in twins if is_fed_as(twin, [home])]
        if is_fed_as(home, twins):
            possible = possible and [home, *possible]
        elif not possible:  # a statement of another shape is only ever a candidate
            possible = [home, *(rival for rival in rivals if feeders <= rival.sources)]
        if possible in ([], [home]):
            return None
        return [
            statement.chain if owner is home else (*statement.chain[:-1], self._regions.frame_of(owner))
            for owner in possible
        ]

    def _rivals_of(self, home: Assignment, opcode: str) -> list[Assignment]:
        """Live statements beside `home`, in other regions, that have no instruction of this kind."""
        if (home, opcode) not in self._rivals:
            regions = self._regions
            self._rivals[home, opcode] = [
                other
                for other in regions.assignments
                if other.block == home.block
                and other.shape
                and not self._kinds[other, opcode]
                and other in self._live
                and not (other in home.sources and home in other.sources)
                and regions.regions_of([regions.frame_of(other)]) != regions.regions_of([regions.frame_of(home)])
            ]
        return self._rivals[home, opcode]

    @cached_property
    def _live(self) -> set[Assignment]:
        return {source for home in set(self._homes) if home for source in home.sources}

    def _inputs(self, statement: Statement) -> tuple[set[Assignment], set[float]]:
        """Where the values come from that reach a statement through arithmetic alone, and the constants on the way."""
        statements = self._ptx.statements

        def passes_on(index: int) -> bool:
            return bool(_ARITHMETIC.match(statements[index].opcode)) or statements[index].opcode.startswith(
                ("mov.", "ld.param")
            )

        upstream = reachable([statement.index], lambda i: self._ptx.feeders(i) if passes_on(i) else ())
        feeders = {home for index in upstream if not passes_on(index) and (home := self._homes[index])}
        own = (
            statements[index]
            for index in upstream
            if passes_on(index) and self._homes[index] is self._homes[statement.index]
        )
        return feeders, {constant for each in own for constant in _immediates(each)}

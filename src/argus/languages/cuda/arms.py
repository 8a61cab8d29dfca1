"""What several arms of a branch do alike is done once, with one arm's line or with none. It belongs to any of them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from argus.binary.kernel import Kernel
from argus.isa import opcodes as ops
from argus.isa.instruction import Instruction
from argus.languages.cuda.places import Origin
from argus.languages.cuda.regionmap import Calls, RegionMap
from argus.languages.cuda.tokens import Token
from argus.model.sources import Frame

# In tokens.
_LONGEST_CALL = 64
# What follows a function's name.
_CALL = re.compile(r"(<[\w:,]+>)?\(")


def _shape(code: Sequence[Token]) -> list[str]:
    """A line without its variables and numbers, in which merged code may differ."""
    words = [token.text for token in code]
    return [
        "_" if word[0].isalnum() and not _CALL.match("".join(words[at + 1 : at + 1 + _LONGEST_CALL])) else word
        for at, word in enumerate(words)
    ]


def _effects(shape: Sequence[str]) -> set[str]:
    """The functions that a line calls, and `=` if it stores."""
    is_store = "=" in shape and not {"[", "*", "->"}.isdisjoint(shape[: shape.index("=")])
    return {word for word in shape if word.isidentifier() and word not in ("_", "if", "for")} | {*"=" * is_store}


def _computes(shape: Sequence[str]) -> bool:
    return bool(_effects(shape)) or any(word[0] in "+-*/%&|^<>[" for word in shape)


def _at(calls: Calls, line: int) -> Calls:
    return (*calls[:-1], Frame(calls[-1].file, line))


def _source_loop(origins: Iterable[Origin], regions: RegionMap) -> set[Calls]:
    """The lines of the loop that a loop of the machine code was made from. That has code of its first line."""
    places = [place for origin in origins if origin.method == "inline chain" for place in origin.places]
    places.sort(key=lambda calls: [frame.line for frame in calls])
    lines = regions.loop_lines(places[0], places[-1]) if places else []
    return set(lines) if lines and lines[0] in places else set()


class _Arms:
    def __init__(self, kernel: Kernel, origins: Sequence[Origin], regions: RegionMap) -> None:
        self._regions = regions
        self._kinds: dict[Calls, set[str]] = {}
        self._loops: dict[int, set[Calls]] = {}
        for loop in sorted(kernel.flow.loops.values(), key=len, reverse=True):
            if lines := _source_loop((origins[index] for index in loop), regions):
                self._loops |= dict.fromkeys(loop, lines)
        for instruction, origin in zip(kernel.instructions, origins, strict=True):
            for calls in (place[: end + 1] for place in origin.places for end in range(len(place))):
                self._kinds.setdefault(calls, set()).add(instruction.mnemonic)
        self._twins, self._moved_out = cache(self._find_twins), cache(self._find_moved_out)

    def _find_twins(self, calls: Calls) -> list[Calls]:
        """The like lines in the other compiled arms of the branches around a line."""
        function, own = self._regions.function(calls), _shape(self._regions.code(calls))
        found = []
        for branch in function.branches if function and own else ():
            others = [arm for arm in branch.arms if calls[-1].line not in arm]
            for arm in others if len(others) < len(branch.arms) else ():
                is_compiled = any(_at(calls, line) in self._kinds for line in (branch.line, *arm))
                for other in (_at(calls, line) for line in arm if is_compiled):
                    shape = _shape(self._regions.code(other))
                    if shape == own or (other not in self._kinds and _effects(shape) & _effects(own)):
                        found.append(other)
        return found

    def _find_moved_out(self, calls: Calls) -> list[Calls]:
        """Like lines that have no instructions, in the arms of a branch at or beside a line."""
        function = self._regions.function(calls)
        beside = (b for b in function.branches if calls[-1].line in b.beside) if function else ()
        places = (_at(calls, line) for branch in beside for arm in branch.arms for line in arm)
        gone = [p for p in places if p not in self._kinds and _computes(_shape(self._regions.code(p)))]
        return [place for place in gone if not set(gone).isdisjoint(self._twins(place))]

    def others(self, origin: Origin, instruction: Instruction) -> Iterator[Calls]:
        kind, is_telling = instruction.mnemonic, not instruction.is_a(ops.INTERCHANGEABLE)
        loop = self._loops.get(instruction.index, ())
        for place in filter(None, origin.places):
            if is_telling and origin.method in ("line table", "neighbours"):  # it may have lost its line
                yield from self._moved_out(place)
            for end in range(1, len(place) + 1):
                for twin in self._twins(place[:end]):
                    if place[:end] in loop and twin not in loop:  # merged code lies outside an arm's own loops
                        continue
                    if twin not in self._kinds or (is_telling and kind not in self._kinds[twin]):
                        yield twin + place[end:]


def shared(kernel: Kernel, origins: Sequence[Origin], regions: RegionMap) -> list[Origin]:
    """An instruction may also be that of a like line in another compiled arm, if that has none of its kind."""
    arms, found = _Arms(kernel, origins, regions), []
    for instruction, origin in zip(kernel.instructions, origins, strict=True):
        more = list(arms.others(origin, instruction))
        own = {region for place in origin.places for region in regions.regions_of(place)} if more else set()
        more = [other for other in more if not regions.regions_of(other) <= own]
        found.append(Origin((*origin.places, *more), "data flow") if more else origin)
    return found

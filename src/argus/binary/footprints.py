"""The bytes of shared memory that an access may touch, from the ranges of the values that make its address.

The code doesn't prove every bound, so two things are assumed. A value from memory or from a parameter isn't negative
where it is part of an address. And a pipeline keeps its stages in arrays that hold no mbarrier, and their mbarriers in
arrays whose members are set up alike.
"""

from __future__ import annotations

import math
from collections import Counter
from functools import cached_property

from argus.binary.definitions import Definitions, Value
from argus.binary.value_ranges import ValueRanges
from argus.isa import opcodes as ops
from argus.isa.accesses import MBARRIER_BYTES, Access, mbarrier_of
from argus.isa.effects import LOCATIONS, PREDICATES, numbers
from argus.isa.ranges import SHARED_ADDRESS_BITS, Range, exactly, literal, register, terms

_DEEPEST_SUM = 8
_EVERYWHERE = Range(0, math.inf)


class Footprints:
    def __init__(self, definitions: Definitions, threads: int) -> None:
        self._definitions, self._code = definitions, definitions.flow.code
        self._plain = ValueRanges(definitions, threads, {})
        stages = self._stages(threads)
        self._any_stage = ValueRanges(definitions, threads, stages)
        self._first_stage = ValueRanges(definitions, threads, dict.fromkeys(stages, exactly(0)))

    def of(self, index: int, access: Access) -> Range:
        """The first and last byte."""
        if (start := self._in_window(index, access)) is _EVERYWHERE:
            return start
        size_bytes = access.size_bytes or math.inf
        is_bounded = access.size_bytes and start.high < math.inf
        end = (start.high // size_bytes + 1) * size_bytes - 1 if is_bounded else math.inf  # an access is aligned
        highest = self._start(self._first_stage, index, access).high
        above = (at.low - 1 for at, _ in self._mbarriers if at.low == at.high > highest)
        return Range(max(start.low, 0), min([end, *above]))

    def of_mbarrier(self, index: int) -> Range:
        """The addresses of the mbarriers that an instruction may work on."""
        access = mbarrier_of(self._code[index])
        return self._in_window(index, access) if access else _EVERYWHERE

    @property
    def set_up(self) -> list[float]:
        """The addresses at which an mbarrier is known to be."""
        return [at.low for at, _ in self._mbarriers if at.low == at.high]

    def _in_window(self, index: int, access: Access) -> Range:
        """An address with upper bits names a CTA too, and then its range says nothing."""
        start = self._start(self._any_stage, index, access)
        return start if start.high >= 0 and start.low < 1 << SHARED_ADDRESS_BITS else _EVERYWHERE

    def _start(self, ranges: ValueRanges, index: int, access: Access) -> Range:
        total = _EVERYWHERE if access.registers is None else exactly(access.offset)
        for number in access.registers or ():
            total = total.plus(ranges.of(self._definitions.value(index, number)))
        return total

    @cached_property
    def _mbarriers(self) -> list[tuple[Range, list[Range]]]:
        """Where each is set up, in ascending order, and with what values."""
        found = []
        for each in self._code:
            if each.is_a(ops.MBARRIER_INIT) and (access := mbarrier_of(each)):
                inputs = numbers(self._definitions.effects[each.index].reads & ~PREDICATES)
                data = (self._definitions.value(each.index, at) for at in inputs if at not in (access.registers or ()))
                found.append((self._start(self._plain, each.index, access), list(map(self._plain.of, data))))
        return sorted(found)

    def _array_at(self, first: float) -> Range | None:
        """The addresses of the array of mbarriers that starts here, if one is known to."""
        values = next((values for at, values in self._mbarriers if at == exactly(first)), None)
        below = next((values for at, values in self._mbarriers if at == exactly(first - MBARRIER_BYTES)), None)
        if values in (None, below) or any(at.low != at.high for at, _ in self._mbarriers):
            return None
        last = max(at.low for at, others in self._mbarriers if others == values)
        return Range(first, last) if last > first else None

    def _factors(self, value: Value, factor: int = 1, depth: int = 0) -> Counter[Value]:
        """The values that one is a sum of, each with its factor."""
        is_plain = len(value.writers) == 1 and depth < _DEEPEST_SUM and value.location < LOCATIONS
        if not is_plain or not (summed := terms(self._code[writer := min(value.writers)])):
            return Counter({value: factor})
        found = Counter[Value]()
        for inner, text in summed:
            if inner and literal(text) is None and (number := register(text.lstrip("-"))) is not None:
                sign = -1 if text.startswith("-") else 1
                found.update(self._factors(self._definitions.value(writer, number), factor * inner * sign, depth + 1))
        return found

    def _stages(self, threads: int) -> dict[Value, Range]:
        """The range of each index that chooses an mbarrier. No other than those set up may be used."""
        uses = [
            (each.index, access, value)
            for each in self._code
            if not each.is_a(ops.MBARRIER_INIT) and (access := mbarrier_of(each))
            for number in access.registers or ()
            for value, factor in self._factors(self._definitions.value(each.index, number)).items()
            if factor == MBARRIER_BYTES
        ]
        at_zero = ValueRanges(self._definitions, threads, {value: exactly(0) for *_, value in uses})
        last = max((at.high for at, _ in self._mbarriers), default=math.inf)
        stages: dict[Value, Range] = {}
        for index, access, value in uses:
            first = self._start(at_zero, index, access).low
            if first >= 0 and ((array := self._array_at(first)) or self._plain.of(value).low >= 0):
                most = ((array.high if array else last) - first) / MBARRIER_BYTES
                own = Range(0, max(min(most, self._plain.of(value).high), 0))
                stages[value] = min(stages.get(value, own), own)
        return stages

"""Finds the mapped memory that a launch's pointers lead to. It asks the driver, and reads none of it."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from argus.model.errors import ArgusError
from argus.target.protocol import BUFFER_ADDRESSES, Range
from argus.toolchain.driver import WORD, Driver

# No driver places memory lower, and pairs of small integers would pass for such addresses.
ADDRESSES = range(2 << 32, 1 << 56)
_MEMORY_TYPE, _IS_MANAGED, _DEVICE_ORDINAL, _RESERVATION_START = 2, 8, 9, 11
_ON_DEVICE = 2
_PAGE_BYTES = 2 << 20


class Shared(ArgusError):
    """Memory that the host or another GPU may use while the kernel runs."""


def merged(ranges: Iterable[Range], *, touching: bool = False) -> list[Range]:
    """The ranges in order, with those joined that overlap or, if asked, that touch."""
    spans: list[tuple[int, int]] = []
    for start, size in sorted(ranges):
        if spans and start < spans[-1][1] + touching:
            spans[-1] = spans[-1][0], max(spans[-1][1], start + size)
        else:
            spans.append((start, start + size))
    return [(start, stop - start) for start, stop in spans]


def covering(ranges: Iterable[Range], step_bytes: int) -> list[Range]:
    """The fewest aligned ranges that hold them all."""
    ends = ((start - start % step_bytes, start + size + -(start + size) % step_bytes) for start, size in ranges)
    return merged(((first, stop - first) for first, stop in ends), touching=True)


def without(ranges: Iterable[Range], holes: Iterable[Range]) -> list[Range]:
    left, holes = [], merged(holes)
    for start, size in merged(ranges):
        at, stop = start, start + size
        for first, count in (hole for hole in holes if hole[0] < stop and sum(hole) > start):
            left += [(at, first - at)] * (first > at)
            at = first + count
        left += [(at, stop - at)] * (stop > at)
    return left


def _holding(ranges: Sequence[Range], address: int) -> Range | None:
    at = bisect.bisect_right(ranges, (address, ADDRESSES.stop)) - 1
    return ranges[at] if at >= 0 and address < sum(ranges[at]) else None


class Extents:
    """A pointer reaches its tensor's storage, or else its allocator's block, or else the driver's allocation."""

    def __init__(
        self, driver: Driver, device: int, storages: Iterable[Range] = (), blocks: Callable[[], list[Range]] = list
    ) -> None:
        self._driver, self._device, self._storages, self._read_blocks = driver, device, merged(storages), blocks
        self.found: list[Range] = []

    @cached_property
    def _blocks(self) -> list[Range]:
        return sorted(self._read_blocks())

    def _attribute(self, kind: int, address: int) -> int | None:
        found = self._driver.attempt("cuPointerGetAttribute", WORD, kind, address)
        return found[0] if found else None

    def require_own(self, address: int) -> None:
        if self._attribute(_MEMORY_TYPE, address) != _ON_DEVICE:
            raise Shared("it reaches the host's memory")
        if self._attribute(_IS_MANAGED, address):
            raise Shared("it reaches managed memory, which the host may use meanwhile")
        if self._attribute(_DEVICE_ORDINAL, address) != self._device:
            raise Shared("it reaches another GPU's memory")

    def _piece(self, address: int, reservation: int | None = None) -> Range | None:
        """One mapping. The driver knows none where nothing is mapped, or where this GPU may not read."""
        if reservation and self._attribute(_RESERVATION_START, address) != reservation:
            return None
        if not (found := self._driver.attempt("cuMemGetAddressRange_v2", WORD, WORD, address)):
            return None
        self.require_own(address)
        return found[0], found[1]

    def _within(self, start: int, size_bytes: int) -> Iterator[Range]:
        """A tensor may lie over a reservation of which only some pages are mapped."""
        at, stop = start, start + size_bytes
        while at < stop:
            end = min(sum(piece), stop) if (piece := self._piece(at)) else at + _PAGE_BYTES - at % _PAGE_BYTES
            if piece:
                yield at, end - at
            at = end

    def _around(self, address: int) -> Iterator[Range]:
        """Pieces that are mapped side by side in one reservation are one allocation."""
        if not (first := self._piece(address)):
            return
        yield first
        reservation = self._attribute(_RESERVATION_START, address)
        before = after = first
        while reservation and (piece := self._piece(before[0] - 1, reservation)):
            yield (before := piece)
        while reservation and (piece := self._piece(sum(after), reservation)):
            yield (after := piece)

    def add(self, address: int) -> None:
        """Raises `Shared`. A word that points into no memory of the driver's is no pointer."""
        if address not in ADDRESSES or address in BUFFER_ADDRESSES or _holding(self.found, address):
            return
        storage = _holding(self._storages, address)
        if not storage and self._attribute(_MEMORY_TYPE, address) is None:
            return
        known = storage or _holding(self._blocks, address)
        pieces = merged(self._within(*known) if known else self._around(address), touching=True)
        self.found = merged([*self.found, *pieces])

"""The memory that untyped parameters reach: any word of theirs, or of that memory, may be a pointer."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from argus.model.errors import ArgusError
from argus.target.device import Device
from argus.target.memory import Range, require_own
from argus.toolchain.driver import WORD, Driver

_MEMORY_TYPE, _RESERVATION_START = 2, 11
# No driver places memory lower, and pairs of small integers would pass for such addresses.
_LOWEST_ADDRESS = 2 << 32
_HIGHEST_ADDRESS = 1 << 56


def _allocation_at(driver: Driver, address: int) -> Range | None:
    """Pieces that are mapped side by side in one reservation, as in PyTorch's expandable segments, are one."""

    def piece(at: int) -> list[int] | None:
        found = driver.attempt("cuMemGetAddressRange_v2", WORD, WORD, at)
        return (
            found if found and driver.attempt("cuPointerGetAttribute", WORD, _RESERVATION_START, at) == base else None
        )

    if not driver.attempt("cuPointerGetAttribute", WORD, _MEMORY_TYPE, address):
        return None
    base = driver.attempt("cuPointerGetAttribute", WORD, _RESERVATION_START, address)
    start, size = piece(address) or (address, 1)
    while before := piece(start - 1):
        start, size = before[0], size + before[1]
    while after := piece(start + size):
        size += after[1]
    return start, size


def boundaries(mapped: Iterable[Range], known: Sequence[Range]) -> list[int]:
    """Sorted, so that an address is mapped and not yet known if an odd number of them are at or below it."""
    steps = [(start + size * end, weight * (1 - 2 * end)) for spans, weight in ((mapped, 1), (known, -2))
             for start, size in spans for end in (0, 1)]  # fmt: skip
    found: list[int] = []
    depth = 0
    for address, step in sorted(steps):
        depth += step
        if (depth > 0) != len(found) % 2:
            found = found[:-1] if found and found[-1] == address else [*found, address]
    return found


def _mapped(driver: Driver) -> list[Range]:
    """The driver reserves the GPU's addresses in the process's own address space."""
    try:
        lines = Path(f"/proc/{driver.integer('getpid')}/maps").read_bytes().splitlines()
    except OSError as error:
        raise ArgusError(f"the process's address space can't be read: {error.strerror}") from error
    spans = ([int(part, 16) for part in line.split()[0].split(b"-")] for line in lines)
    return [(start, stop - start) for start, stop in spans if _LOWEST_ADDRESS <= start < _HIGHEST_ADDRESS]


def reached(
    device: Device, words: Iterable[int], stream: int, *, follow: bool, roots: Sequence[Range] = ()
) -> list[Range]:
    """The `roots`, then allocations in the order in which they are met. Raises for memory that others may be using."""
    found = list(roots)

    def add(candidates: Iterable[int]) -> bool:
        before = len(found)
        for word in candidates:
            is_new = _LOWEST_ADDRESS <= word < _HIGHEST_ADDRESS and not any(0 <= word - at < size for at, size in found)
            if is_new and (allocation := _allocation_at(device.driver, word)):
                require_own(device.driver, [allocation], device.index)
                found.append(allocation)
        return len(found) > before

    add(words)
    mapped, searched = _mapped(device.driver) if follow else [], 0
    while follow and searched < len(found):
        pending = found[searched:]
        candidates, is_whole = device.words_among(pending, boundaries(mapped, found), stream)
        if not add(candidates) and not is_whole:
            raise ArgusError("its memory holds too many words that may be pointers")
        searched += len(pending) * is_whole
    return found

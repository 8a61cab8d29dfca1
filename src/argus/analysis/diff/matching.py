"""Pairs what two captures have, by ever looser keys."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T")
# Template arguments or their digest, and the number that Inductor gives a kernel by its place in the graph.
_UNSTEADY = re.compile(r"<.*>$|(?<=^triton_)(.*)_\d+$", re.DOTALL)


def stem(kernel: str) -> str:
    """What an edit leaves of a kernel's label."""
    return _UNSTEADY.sub(r"\1", kernel)


def pairs(before: Iterable[T], after: Iterable[T], *keys: Callable[[T], Hashable]) -> list[tuple[T | None, T | None]]:
    """Everything once, in the order of `after`, and then what was removed.

    A key pairs only what it singles out on both sides, since a guess would compare unrelated kernels.
    """
    old, new = list(before), list(after)
    partners: dict[int, int] = {}
    for key in keys:
        alike: dict[Hashable, tuple[list[int], list[int]]] = {}
        for side, (items, taken) in enumerate(((old, set(partners.values())), (new, set(partners)))):
            for index, item in enumerate(items):
                if index not in taken:
                    alike.setdefault(key(item), ([], []))[side].append(index)
        partners |= {theirs[0]: ours[0] for ours, theirs in alike.values() if len(ours) == len(theirs) == 1}
    kept = set(partners.values())
    return [
        *((old[partners[index]] if index in partners else None, item) for index, item in enumerate(new)),
        *((item, None) for index, item in enumerate(old) if index not in kept),
    ]

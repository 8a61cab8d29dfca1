"""Divides items into the fewest groups, by branch and bound."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")
SEARCH_STEPS = 50_000


def fewest_groups(
    items: Sequence[_Item], fits: Callable[[Sequence[_Item], _Item], bool], at_least: int = 1
) -> tuple[list[list[_Item]], bool]:
    """The groups, and whether no division has fewer.

    `fits(group, item)` says whether an item may join a group; any part of a valid group must be valid. The search
    meets first fit first and skips only divisions that can't be better, so it is exact unless it runs out of steps.
    """
    best: list[list[_Item]] | None = None
    groups: list[list[_Item]] = []
    placed: list[int] = []
    option = steps = 0
    while True:
        if len(placed) == len(items):
            best = [list(group) for group in groups]
            if len(best) <= at_least:
                return best, True
        elif best is None or len(groups) < len(best):
            item = items[len(placed)]
            option = next((n for n in range(option, len(groups)) if fits(groups[n], item)), max(option, len(groups)))
            if option == len(groups) and (best is None or option + 1 < len(best)):
                groups.append([])
            if option < len(groups):
                groups[option].append(item)
                placed.append(option)
                option = 0
                continue
        assert best is not None
        steps += 1
        if not placed or steps > SEARCH_STEPS:
            return best, not placed
        option = placed.pop()
        groups[option].pop()
        if not groups[option]:
            groups.pop()
        option += 1

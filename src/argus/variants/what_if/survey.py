"""The targets of a kernel when none is named: its busiest regions, and the pairs that may hide each other."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import combinations

from argus.binary.kernel import Kernel
from argus.model.regions import AMBIGUOUS, UNMARKED
from argus.variants.what_if.targets import Code, Target, find
from argus.variants.what_if.variant import cost

_MOST_REGIONS, _MOST_PAIRED = 8, 4


def survey(kernel: Kernel, code: Code, regions: Iterable[str]) -> dict[str, Target]:
    """They are chosen by a guess at their work. Savings couldn't choose pairs: a hidden limit saves little alone."""
    named = ((name, find(name, code)) for name in sorted(set(regions) - {UNMARKED, AMBIGUOUS}))
    # Of a region and one inside it that have the same instructions, the inner one comes later and stays.
    names = {target: name for name, target in named if target and cost(kernel, target.instructions)}
    busiest = sorted(names, key=lambda target: -cost(kernel, target.instructions))[:_MOST_REGIONS]
    innermost = [each for each in busiest if not any(other.instructions < each.instructions for other in busiest)]
    pairs = (f"{names[one]}+{names[other]}" for one, other in combinations(innermost[:_MOST_PAIRED], 2))
    return {names[each]: each for each in busiest} | {name: both for name in pairs if (both := find(name, code))}

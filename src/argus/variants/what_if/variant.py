"""Makes the variant of a kernel that lacks a target's work, or says why there is none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from argus.binary.kernel import Kernel
from argus.model.what_ifs import Deletion
from argus.variants.errors import Declined
from argus.variants.relink import relink
from argus.variants.what_if.draft import drafted
from argus.variants.what_if.facts import Facts
from argus.variants.what_if.schedule import closed_up
from argus.variants.what_if.selection import Selection, is_work, select
from argus.variants.what_if.targets import Target
from argus.variants.what_if.verify import verify
from argus.variants.windows import frequency_at, relative_cost

# With less of its work gone than this, a saving would say little about what the target is worth.
LEAST_SHARE_REMOVED = 0.5


@dataclass(frozen=True)
class WhatIf:
    """Unless it was declined, it has an `image` that has passed the verifier.

    Where it does only a part of the work, `scale` times its duration is that of the whole. It may have a `grid` of
    its own for that. If it `wants_l1`, L1 gets the shared memory that its CTAs leave unused.
    """

    deletion: Deletion
    image: bytes = b""
    scale: float = 1.0
    grid: tuple[int, int, int] | None = None
    wants_l1: bool = False


def without(facts: Facts, selection: Selection) -> bytes:
    """The cubin, if the verifier passes it. Raises `Declined` otherwise."""
    kernel = facts.kernel
    new_code = closed_up(facts, drafted(facts, selection))
    image = relink(kernel, facts.addresses, new_code, kernel.registers)
    if faults := verify(facts, image, new_code.origins):
        raise Declined(f"the verifier rejected the variant: {faults[0]}")
    return image


def control(facts: Facts) -> bytes:
    """Made like any other, with nothing deleted."""
    return without(facts, Selection(frozenset(), {}, frozenset()))


def cost(kernel: Kernel, indexes: Iterable[int]) -> float:
    """A guess, from the kinds of the instructions and the loops around them. Branches and waits don't count."""
    code, depths = kernel.instructions, kernel.flow.loop_depths
    return sum(relative_cost(code[at]) * frequency_at(depths[at]) for at in indexes if is_work(code[at]))


def share_removed(facts: Facts, selection: Selection) -> float:
    removed = cost(facts.kernel, selection.removed)
    return removed and removed / (removed + cost(facts.kernel, selection.kept))


def why_little(facts: Facts, selection: Selection, target: Target) -> str:
    if cost(facts.kernel, target.ambiguous) > cost(facts.kernel, target.instructions):
        return "most of what may be its work may as well be another region's. Name both, as in A+B"
    if not selection.removed and not selection.kept:
        return "it owns no instructions: the compiler removed it, or merged it with other code"
    if not cost(facts.kernel, [*selection.removed, *selection.kept]):
        return "it only waits or branches, and that must stay"
    if share_removed(facts, selection) >= LEAST_SHARE_REMOVED:
        return ""
    costs = Counter[str]()
    for kept in selection.kept.values():
        costs[kept.reason.meaning] += round(cost(facts.kernel, [kept.index]))
    part = "most" if selection.removed else "all"
    return f"{part} of its work must stay, so its time would mean little. What stays mainly {costs.most_common()[0][0]}"


def what_if(facts: Facts, name: str, target: Target) -> WhatIf:
    target = Target(target.instructions & facts.reached, target.ambiguous & facts.reached)
    selection, image = select(facts, target.instructions), b""
    try:
        declined = why_little(facts, selection, target)
        image = b"" if declined else without(facts, selection)
    except Declined as error:
        declined = str(error)
    removed, kept = tuple(sorted(selection.removed)), tuple(selection.kept.values())
    return WhatIf(Deletion(name, removed, kept, tuple(sorted(target.ambiguous)), declined), image)

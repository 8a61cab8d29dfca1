"""Makes the variant of a kernel that models a fix, or says why there is none."""

from __future__ import annotations

from dataclasses import replace
from math import prod

from argus.isa import opcodes as ops
from argus.isa.effects import numbers
from argus.model.what_ifs import Deletion, Fix, Kept, Reason
from argus.variants.errors import Declined
from argus.variants.fixes.coalescing import Spares
from argus.variants.fixes.edits import applied, edits_for
from argus.variants.fixes.targets import Launched, waits_for_copies
from argus.variants.fixes.verify import can_change, verify
from argus.variants.idle import RESERVED_REGISTERS
from argus.variants.relink import relink
from argus.variants.what_if.facts import Facts
from argus.variants.what_if.selection import Selection, steering_inputs
from argus.variants.what_if.targets import Target
from argus.variants.what_if.variant import WhatIf, what_if, why_little

_NOTHING = {
    Fix.COALESCED: "its code shows no global access that may be uncoalesced",
    Fix.CONFLICT_FREE: "its code shows no shared access that may have bank conflicts",
    Fix.NO_SPILLS: "it uses no local memory",
    Fix.NO_BARRIER_WAIT: "it has no barrier",
}
# The time of fewer CTAs is scaled by their number, which understates the saving if they take as long as a whole wave.
_NEARLY_WHOLE = 0.95


def _kept(fix: Fix, facts: Facts, wanted: frozenset[int]) -> dict[int, Kept]:
    """The accesses that must stay as they are."""
    steering, spares, kept = steering_inputs(facts), Spares(facts.kernel), {}
    copies = {each.index for each in facts.code if each.is_a(ops.ASYNC_COPY)} & facts.reached
    # A store that goes to a neighbour's place may be seen by loads that didn't see it, and a copy no longer lands.
    for load in list(steering) if fix in (Fix.COALESCED, Fix.PREFETCHED) else ():
        for store in numbers(facts.aliasing.stores_ever_seen(load)):
            steering.setdefault(store, replace(steering[load], index=store))
    # Waits count the groups of all copies alike.
    changeable = {index for index in wanted.difference(steering) if can_change(fix, facts.code[index])}
    if not (copies <= changeable and waits_for_copies(facts.kernel)):
        changeable -= copies
    for access in (facts.code[index] for index in sorted(wanted)):
        if access.index in steering:
            kept[access.index] = steering[access.index]
        elif access.index not in changeable:
            kept[access.index] = Kept(access.index, Reason.FORM)
        elif fix is Fix.COALESCED and not spares.beside(access):
            kept[access.index] = Kept(access.index, Reason.NO_SPARE)
    return kept


def _why_none(fix: Fix, facts: Facts, launched: Launched, selection: Selection) -> str:
    if fix is Fix.WHOLE_WAVES:
        ctas, whole = launched.shape.ctas, launched.ctas_in_whole_waves
        if not whole:
            return f"it needs a launch with more CTAs than the GPU's {launched.sms} SMs"
        if ctas == whole:
            return f"its {ctas:,} CTAs are whole waves already"
        why = "all its CTAs start at once, so only a smaller grid has whole waves"
        if (grid := launched.smaller_grid) and launched.reads_its_grid:
            return f"{why}, and it computes with its grid's size"
        return f"{why}, and none has about {whole:,} CTAs" if grid and prod(grid) < _NEARLY_WHOLE * whole else ""
    if not selection.removed and not selection.kept:
        return _NOTHING.get(fix, "it has no global load")
    if fix.is_of_accesses:
        return why_little(facts, selection, Target(frozenset()))
    others = (facts.code[index] for index in sorted(selection.removed) if not can_change(fix, facts.code[index]))
    return next(
        (f"{each.where} is no plain barrier: it only arrives, reduces, or has a computed number" for each in others), ""
    )


def built(fix: Fix, facts: Facts, launched: Launched, changed: frozenset[int]) -> tuple[bytes, list[int | None]]:
    """The cubin and its instructions' origins, for the verifier."""
    edits = edits_for(fix, facts, launched, changed)
    new_code, registers = applied(facts, edits), max(facts.kernel.registers, edits.registers + RESERVED_REGISTERS)
    return relink(facts.kernel, facts.addresses, new_code, registers), new_code.origins


def fixed(fix: Fix, facts: Facts, launched: Launched, name: str, target: Target) -> WhatIf:
    about = launched.instructions(fix) & facts.reached
    wanted, image = about & target.instructions, b""
    if fix is Fix.NO_SPILLS and wanted:
        return what_if(facts, name, Target(wanted, about & target.ambiguous))
    kept = _kept(fix, facts, wanted) if fix.is_of_accesses else {}
    selection = Selection(wanted.difference(kept), kept, frozenset())
    try:
        if not (declined := _why_none(fix, facts, launched, selection)):
            candidate, origins = built(fix, facts, launched, selection.removed)
            if faults := verify(fix, facts, candidate, origins):
                raise Declined(f"the verifier rejected the variant: {faults[0]}")
            image = candidate
    except Declined as error:
        declined = str(error)
    changed, unsure = tuple(sorted(selection.removed)), tuple(sorted(about & target.ambiguous))
    deletion = Deletion(name, changed, tuple(kept.values()), unsure, declined)
    if image and fix is Fix.PREFETCHED and any(facts.code[index].is_a(ops.ASYNC_COPY) for index in changed):
        # Loads in flight hold lines of L1, where more stages would hold shared memory.
        return WhatIf(deletion, image, wants_l1=True)
    if not image or fix is not Fix.WHOLE_WAVES:
        return WhatIf(deletion, image)
    grid = launched.smaller_grid
    return WhatIf(deletion, image, launched.shape.ctas / (prod(grid) if grid else launched.ctas_in_whole_waves), grid)

"""The verifier of fixes. It reads a cubin's disassembly, and knows nothing of what was meant to be changed.

Each changed instruction, with those put around it, must spell one of a few forms whose addresses are safe whatever the
registers hold. The results of the changed ones count as wrong, and no wrong value may steer.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from argus.isa import opcodes as ops
from argus.isa.accesses import Space, accesses, reaches_peers
from argus.isa.effects import UNIFORM, VECTOR, effects, parts_of
from argus.isa.instruction import NO_SCOREBOARD, READ_SCOREBOARD, Instruction
from argus.isa.operands import has_fixed_latency
from argus.isa.sm90 import encoding as op
from argus.isa.sm90 import fix_forms as forms
from argus.isa.sm90.latencies import PREDICATE_LATENCY_CYCLES, RESULT_LATENCY_CYCLES, SCOREBOARD_LATENCY_CYCLES
from argus.model.launches import WARP_THREADS
from argus.model.what_ifs import Fix
from argus.variants import resources
from argus.variants.fixes.targets import size_bytes, waits_for_copies
from argus.variants.idle import RESERVED_REGISTERS, idle_before
from argus.variants.verify import Checker
from argus.variants.what_if import dataflow
from argus.variants.what_if.comparison import Comparison
from argus.variants.what_if.facts import Facts
from argus.variants.what_if.verify import checked

_BETWEEN_WARPS = ops.MBARRIER | ops.MBARRIER_ARRIVAL | ops.CLUSTER_BARRIER | ops.SET_REGISTERS | ops.BULK


def _plain(instruction: Instruction) -> str:
    return f"{instruction.opcode} {', '.join(parts_of(instruction))}"


def can_change(fix: Fix, instruction: Instruction) -> bool:
    return (
        fix in forms.CHANGEABLE
        and bool(re.fullmatch(forms.CHANGEABLE[fix], _plain(instruction)))
        and not instruction.is_a(ops.RACES)
        and not (instruction.is_a(ops.ASYNC_COPY) and instruction.guard and len(parts_of(instruction)) > 2)
    )


def _spelled(run: Sequence[Instruction]) -> str:
    return "; ".join(each.text.strip() for each in run)


class _Verifier:
    def __init__(self, fix: Fix, facts: Facts) -> None:
        self._fix, self._facts, self._parent = fix, facts, facts.kernel
        self._changed: set[int] = set()

    @cached_property
    def _idle(self) -> list[int]:
        return idle_before(self._parent, resources.allocated_registers(self._parent))

    def of_code(self, comparison: Comparison, checker: Checker) -> Iterator[str]:
        if len(comparison.places) < len(self._facts.code):
            yield "some of its instructions are gone"
            return
        code, start, prologue = comparison.variant.instructions, 0, ""
        for old in self._facts.code:
            new = code[comparison.places[old.index]]
            run, start = [each for each in code[start : new.index] if not each.is_a(ops.NOP)], new.index + 1
            if not old.index:
                prologue, run = _spelled(run), []
                if not re.fullmatch(forms.PROLOGUES.get(self._fix, ""), prologue):
                    yield "it doesn't start as this fix must"
            before, after = (checker.without_addresses(old, op.without_scheduling(each.word)) for each in (old, new))
            if before != after and not run and self._leaves_more_copies(old, new):
                if any(code[comparison.places[index]].is_a(ops.ASYNC_COPY) for index in self._facts.reached):
                    yield f"{old.where} no longer waits for a copy that stays"
            elif before != after or run:
                self._changed.add(old.index)
                is_known = can_change(self._fix, old) and (old.guard == new.guard or old.is_a(ops.ASYNC_COPY))
                if not is_known or not self._is_safe(old, new, run, prologue, code[new.index + 1]):
                    yield f"{old.where} was changed in a way that isn't known to be safe"
            elif not op.has_same_scoreboards(old.word, new.word):
                yield f"{old.where} has another scoreboard"
            elif not checker.has_same_targets(old, new):
                yield f"{old.where} has a stale target"
        yield from self._inserted(comparison)

    def _leaves_more_copies(self, old: Instruction, new: Instruction) -> bool:
        if self._fix is not Fix.PREFETCHED or old not in waits_for_copies(self._parent) or new.opcode != old.opcode:
            return False
        return op.without_scheduling(new.word) == op.without_scheduling(
            op.leaving_groups(old.word, new.groups_left)
        ) and op.has_same_scoreboards(old.word, new.word)

    def _is_safe(
        self, old: Instruction, new: Instruction, run: list[Instruction], prologue: str, following: Instruction
    ) -> bool:
        was, now = parts_of(old), parts_of(new)
        if self._fix is Fix.COALESCED:
            pair, read = op.SOURCE_A.get(new.word), READ_SCOREBOARD.get(new.word)
            moved = [re.sub(r"\[R\d+\.64.*", f"[R{pair}.64]", part) for part in was]
            writers = self._facts.definitions.writers(old.index, effects(old).steering & ~UNIFORM)
            is_ready = all(has_fixed_latency(self._facts.code[at]) for at in writers)
            return (
                bool(re.fullmatch(forms.block_address(old, pair, size_bytes(old)), _spelled(run)))
                and (new.opcode, now, new.result_scoreboard) == (old.opcode, moved, old.result_scoreboard)
                and (is_ready or old.waits_scoreboards <= run[0].waits_scoreboards)
                and read in following.waits_scoreboards
                and new.stall_cycles >= SCOREBOARD_LATENCY_CYCLES
                and {read, READ_SCOREBOARD.get(old.word)}
                <= {NO_SCOREBOARD, *resources.usable_scoreboards(self._parent)}
            )
        if run:
            return False
        if old.is_a(ops.ASYNC_COPY):
            is_same = bool(re.fullmatch(forms.load_to_nowhere(old), _spelled([new])))
            return is_same and op.has_same_scoreboards(old.word, new.word)
        if self._fix is Fix.PREFETCHED:
            has_read = bool(new.sets_scoreboards) == bool(old.sets_scoreboards)
            is_same = (new.opcode, now) == (old.opcode, ["RZ", *was[1:]])
            return is_same and has_read and new.sets_scoreboards <= old.sets_scoreboards
        if not op.has_same_scoreboards(old.word, new.word):
            return False
        if self._fix is Fix.NO_BARRIER_WAIT:
            return (new.opcode, now) == (old.opcode, [was[0], f"{WARP_THREADS:#x}"])
        base = re.match(forms.START_OF_SHARED_MEMORY, prologue)
        is_load = (new.is_a(ops.SHARED_LOAD) or new.mnemonic == old.mnemonic) and new.is_a(
            ops.ANY_LOAD - ops.GLOBAL_ACCESS
        )
        return bool(base and is_load and now[1:] == [f"[{base[1]}]"] and effects(new).writes == effects(old).writes)

    def _inserted(self, comparison: Comparison) -> Iterator[str]:
        """Each is done before the next issues, or tells so by a scoreboard, whose waits `timing` checks."""
        variant, first = comparison.variant, comparison.positions[0]
        named = (1 << variant.registers - RESERVED_REGISTERS) - 1
        uniform = sum(1 << number for number in resources.free_uniform(self._parent)) * (UNIFORM & -UNIFORM)
        usable = resources.usable_scoreboards(self._parent)
        for each in comparison.inserted:
            writes, before = effects(each).writes, variant.instructions[each.index - 1]
            origin = next(
                (
                    comparison.origins[at]
                    for at in range(each.index, len(variant.instructions))
                    if at in comparison.origins
                ),
                0,
            )
            if each.index < first:  # no vector register or predicate holds anything yet
                free = named | uniform * (not self._parent.externals) | ~(VECTOR | UNIFORM)
            else:
                free = named & self._idle[origin] if origin < len(self._idle) else 0
            if writes & ~free:
                yield f"{each.where} overwrites a register that isn't free"
            if not each.sets_scoreboards.issubset(usable):
                yield f"{each.where} takes a scoreboard that the kernel counts copies with"
            is_late = each.is_a(ops.LATE_WRITER | ops.SPECIAL_READ)
            least_cycles = PREDICATE_LATENCY_CYCLES if writes & ~VECTOR else RESULT_LATENCY_CYCLES
            if writes and each.stall_cycles < (SCOREBOARD_LATENCY_CYCLES if is_late else least_cycles):
                yield f"{each.where} is followed without enough stall cycles"
            if is_late != (each.result_scoreboard != NO_SCOREBOARD):
                yield f"{each.where} has the wrong scoreboard"
            is_inside = each.index < first or (before.index not in comparison.origins and not before.is_a(ops.NOP))
            if is_inside and each.index in variant.flow.landings:
                yield f"a branch leads to {each.where}"
        for at in (comparison.places[index] for index in self._changed if self._fix is Fix.COALESCED):
            if at in variant.flow.landings:
                yield f"a branch leads to {variant.instructions[at].where}, past the making of its address"

    def of_data(self, comparison: Comparison, checker: Checker) -> Iterator[str]:
        code, wrong, seen = self._facts.code, self._changed, self._facts.aliasing.stores_ever_seen
        if self._fix in (Fix.COALESCED, Fix.PREFETCHED):  # their stores go elsewhere, or nowhere
            stores = sum(1 << index for index in wrong)
            wrong = wrong | {each.index for each in code if seen(each.index) & stores}
        elif self._fix is Fix.NO_BARRIER_WAIT:
            for each in code:
                if each.is_a(_BETWEEN_WARPS | ops.BARRIER) and each.index not in self._changed:
                    yield f"{each.where} relies on warps that keep in step"
            wrong = {each.index for each in code if seen(each.index)}
        elif self._fix is Fix.WHOLE_WAVES:
            for each in (each for each in code if each.is_a(ops.CLUSTER_BARRIER) or reaches_peers(each)):
                yield f"{each.where} needs the other CTAs of its cluster"
            own = (Space.SHARED, Space.LOCAL)
            wrong = {each.index for each in code if any(a.writes and a.space not in own for a in accesses(each))}
        yield from dataflow.steering(self._facts, set(), {}, wrong)


def verify(fix: Fix, facts: Facts, image: bytes, origins: Sequence[int | None]) -> list[str]:
    verifier = _Verifier(fix, facts)
    return checked(facts, image, origins, verifier.of_code, verifier.of_data)

"""What each fix changes in a kernel's code."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from argus.binary.graph import reachable
from argus.isa import opcodes as ops
from argus.isa.effects import data_words
from argus.isa.instruction import NO_SCOREBOARD, READ_SCOREBOARD, REUSE, WAIT_MASK, WRITE_SCOREBOARD, Instruction
from argus.isa.sm90 import encoding as op
from argus.isa.sm90.latencies import PREDICATE_LATENCY_CYCLES, RESULT_LATENCY_CYCLES, SCOREBOARD_LATENCY_CYCLES
from argus.model.what_ifs import Fix
from argus.variants import resources
from argus.variants.code_builder import CodeBuilder, NewCode
from argus.variants.fixes.coalescing import Spares, coalesced
from argus.variants.fixes.targets import Launched, waits_for_copies
from argus.variants.what_if.facts import Facts

# An address in shared memory names the CTA within its cluster, from this bit on.
_CTA_BIT = 24
# Four more stages, where each of two operands has a group of its own.
_MORE_GROUPS = 8


@dataclass
class Edits:
    """New `words` for instructions, and the words to put `before` and `after` them. The `prologue` runs once."""

    words: dict[int, int] = field(default_factory=dict)
    before: dict[int, list[int]] = field(default_factory=dict)
    after: dict[int, int] = field(default_factory=dict)
    prologue: list[int] = field(default_factory=list)
    registers: int = 0


def _coalescing(facts: Facts, launched: Launched, changed: Collection[int]) -> Edits:
    edits, spares = Edits(), Spares(facts.kernel)
    for index in changed:
        spare = spares.beside(access := facts.code[index])
        assert spare
        edits.before[index], edits.words[index], edits.after[index] = coalesced(
            facts, access, spare, launched.lanes[index]
        )
        edits.registers = max(edits.registers, spare.pair + 2, spare.lane + 1, spare.one + 1)
    return edits


def _broadcasting(facts: Facts, changed: Collection[int]) -> Edits:
    """All lanes read the first bytes of the CTA's shared memory, which is the same SRAM as L1. A store reads too."""
    base, scoreboard = resources.free_uniform(facts.kernel)[0], resources.usable_scoreboards(facts.kernel)[0]
    prologue = [
        op.scheduled(
            op.read_special(base, op.Special.CGACTAID, uniform=True), SCOREBOARD_LATENCY_CYCLES, write=scoreboard
        ),
        op.scheduled(
            op.uniform_shift_and_add(base, base, _CTA_BIT, op.URZ), PREDICATE_LATENCY_CYCLES, wait=1 << scoreboard
        ),
    ]
    words = {}
    for access in (facts.code[index] for index in changed):
        to = op.DESTINATION.get(access.word) if access.is_a(ops.ANY_LOAD) else op.RZ
        words[access.index] = op.shared_broadcast(access, to, base, data_words(access))
    return Edits(words, prologue=prologue)


def _first_waits_for_result(facts: Facts, load: Instruction) -> list[int]:
    code, successors, own = facts.code, facts.kernel.flow.through_calls.successors, load.sets_scoreboards
    ahead = reachable(successors[load.index], lambda at: () if code[at].waits_scoreboards & own else successors[at])
    return [at for at in ahead if load.result_scoreboard in code[at].waits_scoreboards]


def _prefetching(facts: Facts, changed: Collection[int]) -> Edits:
    """A load's result goes nowhere. Whatever waited for it now waits only until the load has read its address.

    A copy becomes such a load too, and its waits leave more groups in flight. It can't stay a copy: several would be on
    their way to one buffer, and the hardware then skips some of the reads.
    """
    code = facts.code
    words = {index: op.load_to_nowhere(code[index]) for index in changed if code[index].is_a(ops.ASYNC_COPY)}
    loads = [code[index] for index in changed if index not in words]
    for wait in waits_for_copies(facts.kernel) if words else ():
        words[wait.index] = op.leaving_groups(wait.word, wait.groups_left + _MORE_GROUPS)
    for load in loads:
        read = READ_SCOREBOARD.get(load.word)
        word = WRITE_SCOREBOARD.put(op.DESTINATION.put(load.word, op.RZ), NO_SCOREBOARD)
        words[load.index] = READ_SCOREBOARD.put(word, load.result_scoreboard if read == NO_SCOREBOARD else read)
    for load in (each for each in loads if len(each.sets_scoreboards) > 1):
        for at in _first_waits_for_result(facts, load):
            words[at] = words.get(at, code[at].word) | WAIT_MASK.put(0, 1 << READ_SCOREBOARD.get(load.word))
    return Edits(words)


def _leaving_early(facts: Facts, launched: Launched) -> Edits:
    """The CTAs of the last wave exit at once, so that the others still see the grid's size. A smaller grid has none."""
    first = launched.shape.ctas if launched.smaller_grid else launched.ctas_in_whole_waves
    (columns, rows, _), scoreboard = launched.shape.grid, resources.usable_scoreboards(facts.kernel)[0]
    specials = {0: op.Special.CTAID_X, 2: op.Special.CTAID_Y, 3: op.Special.CTAID_Z}
    prologue = [
        *(
            op.scheduled(op.read_special(*each), SCOREBOARD_LATENCY_CYCLES, write=scoreboard)
            for each in specials.items()
        ),
        op.scheduled(op.multiply_add(2, 3, rows, 2), RESULT_LATENCY_CYCLES, wait=1 << scoreboard),
        op.scheduled(op.multiply_add(0, 2, columns, 0), RESULT_LATENCY_CYCLES),
        op.scheduled(op.at_least(0, first), PREDICATE_LATENCY_CYCLES),
        op.scheduled(op.guarded(op.exit_thread(), 0), RESULT_LATENCY_CYCLES),
    ]
    return Edits(prologue=prologue, registers=max(specials) + 1)


def edits_for(fix: Fix, facts: Facts, launched: Launched, changed: Collection[int]) -> Edits:
    match fix:
        case Fix.COALESCED:
            return _coalescing(facts, launched, changed)
        case Fix.CONFLICT_FREE | Fix.CACHED:
            return _broadcasting(facts, changed)
        case Fix.PREFETCHED:
            return _prefetching(facts, changed)
        case Fix.NO_BARRIER_WAIT:
            return Edits({index: op.barrier_of_one_warp(facts.code[index].word) for index in changed})
        case Fix.WHOLE_WAVES:
            return _leaving_early(facts, launched)
    raise AssertionError(f"{fix} is a deletion")


def applied(facts: Facts, edits: Edits) -> NewCode:
    builder = CodeBuilder(facts.kernel, ())
    for word in edits.prologue:
        if op.OPCODE.get(word) == op.OPCODE.get(op.exit_thread()):
            builder.out.exit_at = len(builder.out.words)
        builder.insert(word)
    for each in facts.code:
        index, word = each.index, edits.words.get(each.index, each.word)
        if index in facts.kernel.flow.landings:
            builder.land(index)
        for inserted in edits.before.get(index, ()):
            builder.insert(inserted)
        span = facts.reuse_spans.get(index, ())
        is_disturbed = any(at in edits.words or at in facts.kernel.flow.landings for at in span)
        builder.put(index, REUSE.put(word, 0) if is_disturbed else word)
        if index in edits.after:
            builder.insert(edits.after[index])
    return builder.out

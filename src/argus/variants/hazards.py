"""The verifier's checks on inserted instructions: what they may touch, and when."""

from __future__ import annotations

import bisect
import functools
import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass

from argus.binary.graph import propagate, reachable
from argus.binary.kernel import Kernel
from argus.isa import opcodes as ops
from argus.isa.architecture import MAX_REGISTERS
from argus.isa.instruction import NO_SCOREBOARD, READ_SCOREBOARD, WAIT_ALL, WAIT_MASK, WRITE_SCOREBOARD, Instruction
from argus.isa.operands import access, members
from argus.isa.sm90 import encoding
from argus.isa.sm90.latencies import (
    RESULT_LATENCY_CYCLES,
    SCOREBOARD_LATENCY_CYCLES,
    TO_UNIFORM_LATENCY_CYCLES,
    result_cycles,
)
from argus.languages.tag_stores import stored_by
from argus.variants import resources
from argus.variants.idle import RESERVED_REGISTERS, idle_before, taken_by
from argus.variants.points import closed_points

_Register = tuple[str, int]
_GROUP_WAIT = ops.COPY_WAIT | ops.TENSOR_WAIT
_PREDICATE = re.compile(r"\b(U?P)(\d)\b")
_EVERY_REGISTER = frozenset(("R", number) for number in range(MAX_REGISTERS))


@dataclass(frozen=True)
class _Effect:
    reads: frozenset[_Register]
    writes: frozenset[_Register]


@functools.lru_cache(maxsize=1 << 14)
def _effect(guard: str, opcode: str, operands: str) -> _Effect:
    instruction = Instruction(0, 0, guard, opcode, operands)
    if instruction.is_a(resources.USES_ANY_REGISTER):
        return _Effect(_EVERY_REGISTER, _EVERY_REGISTER)
    files = {file: access(instruction, file) for file in ("R", "UR")}
    reads = {(file, number) for file, used in files.items() for number in members(used.reads)}
    writes = {(file, number) for file, used in files.items() for number in members(used.writes)}
    predicates = [(file, int(number)) for file, number in _PREDICATE.findall(instruction.operands)]
    # Only a comparison may write a predicate. Any other instruction that names one is taken to write it.
    results = 1 if instruction.is_a(ops.COMPARE) else 0 if instruction.is_a(ops.BRANCH) else len(predicates)
    guards = [(file, int(number)) for file, number in _PREDICATE.findall(guard)]
    return _Effect(frozenset([*reads, *guards, *predicates[results:]]), frozenset([*writes, *predicates[:results]]))


def find(parent: Kernel, patched: Kernel, originals: set[int]) -> Iterator[str]:
    code, flow = patched.instructions, patched.flow
    inserted = [i for i in code if i.index not in originals]
    ending = range(max(index for index in originals if index < flow.body_end) + 1, flow.body_end)
    for instruction in inserted:
        ends = instruction.is_a(ops.EXIT) and not instruction.modifiers and instruction.index in ending
        if instruction.opcode not in encoding.PROBE_OPCODES and not ends:
            yield f"{_where(instruction)} is no probe instruction"
            return
    effects = [_effect(each.guard, each.opcode, each.operands) for each in code]
    for fence, registers in taken_by(flow).items():
        effects[fence] = _Effect(frozenset(), frozenset(("R", number) for number in members(registers)))
    yield from _control_flow(patched, inserted, ending)
    yield from _places(parent, patched, inserted, sorted(originals))
    yield from _forced_waits(patched, inserted, sorted(originals))
    yield from _registers(parent, patched, effects, sorted(originals), ending)
    usable = set(resources.usable_scoreboards(parent))
    for instruction in inserted:
        if instruction.sets_scoreboards - usable:
            yield f"{_where(instruction)} takes a scoreboard that the kernel counts copies with"
        yield from _timing(patched, effects, originals, instruction)


def _where(instruction: Instruction, whose: str = "probe") -> str:
    return f"the {whose}'s `{instruction.text}` at {instruction.offset:#x}"


def _control_flow(patched: Kernel, inserted: list[Instruction], ending: range) -> Iterator[str]:
    code = patched.instructions
    last = code[ending.start - 1]
    falls_in = patched.flow.falls_through(last.index) and not (last.is_a(ops.TRAP) and not last.guard)
    if not ending or patched.flow.falls_through(ending[-1]) or falls_in:
        yield "execution can fall into or out of the record writer"
    for instruction in (instruction for instruction in inserted if instruction.is_a(ops.BRANCH)):
        if len(instruction.references) != 1 or instruction.references[0] not in ending:
            yield f"{_where(instruction)} leads elsewhere than to the record writer"
        elif instruction.references[0] <= instruction.index:
            yield f"{_where(instruction)} makes a loop"
        elif instruction.index not in ending:
            after = code[instruction.index + 1]
            same_guard = (after.guard, after.operands) == (
                instruction.guard,
                instruction.operands.partition("`")[0].strip(", "),
            )
            if not after.is_a(ops.EXIT) or not same_guard or after.waits_scoreboards - instruction.waits_scoreboards:
                yield f"{_where(instruction)} leaves where the kernel doesn't"


def _places(parent: Kernel, patched: Kernel, inserted: list[Instruction], originals: list[int]) -> Iterator[str]:
    closed = closed_points(parent)
    for instruction in inserted:
        if patched.flow.body_end <= instruction.index < patched.flow.padding_start:
            yield f"{_where(instruction)} is in a subroutine, where it isn't known which registers are free"
        elif bisect.bisect(originals, instruction.index) in closed:
            yield f"{_where(instruction)} parts instructions that must stay together"


def _forced_waits(patched: Kernel, inserted: list[Instruction], originals: list[int]) -> Iterator[str]:
    """Waiting for a group that is committed can't deadlock."""
    for wait in (instruction for instruction in inserted if instruction.is_a(_GROUP_WAIT)):
        before = patched.instructions[originals[bisect.bisect(originals, wait.index) - 1]]
        if wait.is_a(ops.TENSOR_WAIT):
            commits = before.commits_tensor_group
        else:
            commits = before.is_a(ops.COPY_COMMIT) and {wait.counted_scoreboard} == before.sets_scoreboards
        if not commits or not patched.flow.landings.isdisjoint(range(before.index + 1, wait.index + 1)):
            yield f"{_where(wait)} follows no commit of a group"


def _registers(
    parent: Kernel, patched: Kernel, effects: list[_Effect], originals: list[int], ending: range
) -> Iterator[str]:
    code, flow = patched.instructions, patched.flow
    inserted = sorted(set(range(len(code))) - set(originals))
    top = patched.registers - RESERVED_REGISTERS
    if parent.flow.has_roles:
        top = min(top, encoding.SMALLEST_ROLE_REGISTERS - RESERVED_REGISTERS)
    named = {number for i in parent.instructions for file, number in i.named_registers() if file == "R"}
    free = {("R", n) for n in range(max(resources.first_free_vector(parent), max(named, default=0) + 1), top)}
    free |= {("UR", n) for n in resources.free_uniform(parent)}
    free |= {("UP", n) for n in resources.free_uniform_predicates(parent)}
    late = {("R", n) for index in originals for n in resources.unguarded(code[index])}
    idle = idle_before(parent, patched.registers)
    exits = (idle[i.index] for i in parent.instructions[: len(idle)] if i.is_a(ops.EXIT))
    idle_at_exits = functools.reduce(operator.and_, exits, -1)

    def drains(index: int) -> bool:
        return WAIT_MASK.get(code[index].word) == WAIT_ALL

    entries = [index for index in ending if any(before not in ending for before in flow.predecessors[index])]
    undrained = reachable(entries, lambda index: () if drains(index) else flow.successors[index])
    before_all = range(min([originals[0], *flow.landings]))
    for index in (index for index in inserted if index < flow.body_end):
        borrowable = idle_at_exits if index in ending else idle[bisect.bisect(originals, index)]
        for file, number in effects[index].writes - free:
            name = f"{_where(code[index])} overwrites {file}{number}"
            if (file == "R" and borrowable >> number & 1) or (file == "P" and index in before_all):
                continue
            if index not in ending or file != "R" or number >= top:
                yield f"{name}, which is not free"
            elif index in undrained and not drains(index):
                yield f"{name} without waiting for the kernel's scoreboards"
            elif (file, number) in late:
                yield f"{name}, which an instruction with no scoreboard may still be using"
    yield from _inputs(patched, effects, set(inserted), free)


def _copies_a_tag(patched: Kernel, inserted: set[int], index: int) -> bool:
    """The one read of a kernel's register: that which the tag's store is about to read, after the store's waits."""
    code = patched.instructions
    copy, before = code[index], code[index - 1]
    is_ready = before.is_a(ops.NOP) and before.stall_cycles >= RESULT_LATENCY_CYCLES
    if not copy.is_a(ops.MOVE) or not is_ready or index in patched.flow.landings:
        return False
    store = next((code[at] for at in range(index, len(code)) if at not in inserted), None)
    if not store or not (stored := stored_by(store)):
        return False
    return store.waits_scoreboards <= before.waits_scoreboards and copy.operands.endswith(f", R{stored[1]}")


def _inputs(patched: Kernel, effects: list[_Effect], inserted: set[int], free: set[_Register]) -> Iterator[str]:
    """On every path, a probe reads only what a probe wrote last. Anything else makes a wild address or record."""
    code = patched.instructions
    readers = [index for index in sorted(inserted) if not code[index].is_a(ops.BRANCH)]
    readers = [index for index in readers if not _copies_a_tag(patched, inserted, index)]
    read = frozenset().union(*(effects[index].reads for index in readers))
    predicates = {register for register in read if register[0] == "P"}

    def after(index: int, unset: frozenset[_Register]) -> frozenset[_Register]:
        if index not in inserted:
            return unset | (effects[index].writes & read) - free | predicates
        return unset if code[index].guard else unset - effects[index].writes

    unset = propagate(patched.flow.successors, {0: read}, after)
    for index in readers:
        for file, number in sorted(effects[index].reads.intersection(unset.get(index, ()))):
            yield f"{_where(code[index])} reads {file}{number}, which may not hold what a probe wrote"


def _timing(patched: Kernel, effects: list[_Effect], originals: set[int], first: Instruction) -> Iterator[str]:
    """Follows every path from a probe instruction until its registers are safe to touch again."""
    code, effect, is_store = patched.instructions, effects[first.index], first.is_a(ops.GLOBAL_STORE)
    scoreboard = (READ_SCOREBOARD if is_store else WRITE_SCOREBOARD).get(first.word)
    busy = frozenset(register for register in effect.reads if register[0] == "R") if is_store else effect.writes
    is_late = first.is_a(ops.SPECIAL_READ) or is_store
    if not busy:
        return
    if is_late and scoreboard == NO_SCOREBOARD:
        yield f"{_where(first)} sets no scoreboard"
        return
    horizon_cycles = SCOREBOARD_LATENCY_CYCLES if is_late else TO_UNIFORM_LATENCY_CYCLES

    def is_done(index: int, cycles: int) -> bool:
        return cycles >= horizon_cycles and (not is_late or scoreboard in code[index].waits_scoreboards)

    def onward(state: tuple[int, int]) -> list[tuple[int, int]]:
        index, cycles = state
        later = min(cycles + code[index].stall_cycles, horizon_cycles)
        return [] if is_done(index, cycles) else [(successor, later) for successor in patched.flow.successors[index]]

    starts = [(successor, first.stall_cycles) for successor in patched.flow.successors[first.index]]
    for index, cycles in sorted(reachable(starts, onward), key=lambda state: (state[0] <= first.index, state)):
        other = effects[index]
        if is_done(index, cycles) or (not is_late and cycles >= result_cycles(first, code[index])):
            continue
        # A subroutine or a new register count concerns only the registers that the probe has borrowed for a store.
        is_general = other.writes is _EVERY_REGISTER
        touched = other.writes if is_store else frozenset() if is_general else other.reads | other.writes
        if touched & busy:
            cause = "a wait for its scoreboard" if is_late else "enough stall cycles"
            whose = "kernel" if index in originals else "probe"
            yield f"{_where(code[index], whose)} follows `{first.text}` without {cause}"
            return

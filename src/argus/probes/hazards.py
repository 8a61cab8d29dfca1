"""The verifier's checks on inserted instructions: what they may touch, and when."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from argus.binary.flow import reachable
from argus.binary.kernel import Kernel
from argus.binary.sass import NO_SCOREBOARD, READ_SCOREBOARD, WAIT_ALL, WAIT_MASK, WRITE_SCOREBOARD, Instruction
from argus.probes import resources
from argus.probes.encoding import RESULT_LATENCY_CYCLES, SCOREBOARD_LATENCY_CYCLES

_Register = tuple[str, int]
# Each allowed opcode, with the widths of its result and of its last source. None writes a predicate.
_IN_BODY = {"NOP": (0, 1), "BRA": (0, 1), "BRA.U": (0, 1), "CS2R": (2, 1), "S2UR": (1, 1)} | dict.fromkeys(
    ("IADD3", "UIADD3", "MOV"), (1, 1)
)
_IN_ENDING = (
    _IN_BODY
    | {"EXIT": (0, 1), "STG.E.128": (0, 4), "IMAD.WIDE.U32": (2, 2)}
    | dict.fromkeys(("S2R", "IMAD", "IMAD.IADD", "SHF.R.U32.HI"), (1, 1))
)
_LATE_RESULT = {"S2R", "S2UR"}


@dataclass(frozen=True)
class _Effect:
    reads: frozenset[_Register]
    writes: frozenset[_Register]


def _effect(instruction: Instruction) -> _Effect:
    result_width, last_width = _IN_ENDING[instruction.opcode]
    named = instruction.named_registers()
    widths = [1] * len(named)
    if named:
        widths[-1] = last_width
        widths[0] = result_width or 2  # a store's address is a pair
    spans = [{(file, number + n) for n in range(width)} for (file, number), width in zip(named, widths, strict=True)]
    writes = spans.pop(0) if result_width and spans else set()
    return _Effect(frozenset().union(*spans), frozenset(writes))


def find(parent: Kernel, patched: Kernel, originals: set[int]) -> Iterator[str]:
    code, flow = patched.instructions, patched.flow
    inserted = [i for i in code if i.index not in originals]
    last_original = max(index for index in originals if index < flow.body_end)
    for instruction in inserted:
        in_ending = last_original < instruction.index < flow.body_end
        if instruction.opcode not in (_IN_ENDING if in_ending else _IN_BODY):
            yield f"{_where(instruction)} is no probe instruction"
            return
    effects = {instruction.index: _effect(instruction) for instruction in inserted}
    ending = range(last_original + 1, flow.body_end)
    yield from _control_flow(patched, inserted, ending)
    yield from _registers(parent, patched, effects, ending)
    usable = set(resources.usable_scoreboards(parent))
    for instruction in inserted:
        if instruction.sets_scoreboards - usable:
            yield f"{_where(instruction)} takes a scoreboard that the kernel counts copies with"
        yield from _timing(patched, effects, instruction)


def _where(instruction: Instruction) -> str:
    return f"the probe's `{instruction.text}` at {instruction.offset:#x}"


def _control_flow(patched: Kernel, inserted: list[Instruction], ending: range) -> Iterator[str]:
    code = patched.instructions
    if not ending or patched.flow.falls_through(ending[-1]) or patched.flow.falls_through(ending.start - 1):
        yield "execution can fall into or out of the record writer"
    for instruction in inserted:
        if instruction.mnemonic != "BRA":
            if instruction.guard or "P" in instruction.operands.replace("SR_", ""):
                yield f"{_where(instruction)} uses a predicate"
        elif len(instruction.references) != 1 or instruction.references[0] not in ending:
            yield f"{_where(instruction)} leads elsewhere than to the record writer"
        elif instruction.references[0] <= instruction.index:
            yield f"{_where(instruction)} makes a loop"
        elif instruction.index not in ending:
            after = code[instruction.index + 1]
            same_guard = (after.guard, after.operands) == (
                instruction.guard,
                instruction.operands.partition("`")[0].strip(", "),
            )
            if after.mnemonic != "EXIT" or not same_guard or after.waits_scoreboards - instruction.waits_scoreboards:
                yield f"{_where(instruction)} leaves where the kernel doesn't"


def _registers(parent: Kernel, patched: Kernel, effects: dict[int, _Effect], ending: range) -> Iterator[str]:
    code, flow = patched.instructions, patched.flow
    top = patched.registers - resources.RESERVED_REGISTERS
    if parent.flow.has_roles:
        top = min(top, resources.SMALLEST_ROLE_REGISTERS - resources.RESERVED_REGISTERS)
    named = {number for i in parent.instructions for file, number in i.named_registers() if file == "R"}
    first_vector = max(resources.first_free_vector(parent), max(named, default=0) + 1)
    free = {("R", n) for n in range(first_vector, top)} | {("UR", n) for n in resources.free_uniform(parent)}
    late = {("R", n) for i in code if i.index not in effects for n in resources.unguarded(i)}

    def drains(index: int) -> bool:
        return WAIT_MASK.get(code[index].word) == WAIT_ALL

    entries = [index for index in ending if any(before not in ending for before in flow.predecessors[index])]
    undrained = reachable(entries, lambda index: () if drains(index) else flow.successors[index])
    for index, effect in effects.items():
        for file, number in effect.writes - free:
            name = f"{_where(code[index])} overwrites {file}{number}"
            if index not in ending or file != "R" or number >= top:
                yield f"{name}, which is not free"
            elif index in undrained and not drains(index):
                yield f"{name} without waiting for the kernel's scoreboards"
            elif (file, number) in late:
                yield f"{name}, which an instruction with no scoreboard may still be using"
    written = frozenset().union(*(effect.writes for effect in effects.values()))
    for index, effect in effects.items():
        if effect.reads - written:
            yield f"{_where(code[index])} reads a register that no probe writes"


def _timing(patched: Kernel, effects: dict[int, _Effect], first: Instruction) -> Iterator[str]:
    """Follows every path from a probe instruction until its registers are safe to touch again."""
    code, effect = patched.instructions, effects[first.index]
    if first.mnemonic == "STG":
        scoreboard, busy = READ_SCOREBOARD.get(first.word), effect.reads
    else:
        scoreboard, busy = WRITE_SCOREBOARD.get(first.word), effect.writes
    is_late = first.mnemonic in _LATE_RESULT or first.mnemonic == "STG"
    if not busy:
        return
    if is_late and scoreboard == NO_SCOREBOARD:
        yield f"{_where(first)} sets no scoreboard"
        return

    def is_done(index: int, cycles: int) -> bool:
        if is_late:
            return scoreboard in code[index].waits_scoreboards and cycles >= SCOREBOARD_LATENCY_CYCLES
        return cycles >= RESULT_LATENCY_CYCLES

    def onward(state: tuple[int, int]) -> list[tuple[int, int]]:
        index, cycles = state
        if is_done(index, cycles):
            return []
        later = min(cycles + code[index].stall_cycles, RESULT_LATENCY_CYCLES)
        return [(successor, later) for successor in patched.flow.successors[index]]

    starts = [(successor, first.stall_cycles) for successor in patched.flow.successors[first.index]]
    for index, cycles in reachable(starts, onward):
        other = effects.get(index)
        if other and not is_done(index, cycles):
            touched = other.writes if first.mnemonic == "STG" else other.reads | (other.writes if is_late else set())
            if touched & busy:
                cause = "a wait for its scoreboard" if is_late else "enough stall cycles"
                yield f"{_where(code[index])} follows `{first.text}` without {cause}"
                return

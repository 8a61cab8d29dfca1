"""Whether machine code may talk to another GPU, or to the host, while it runs."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from argus.binary.kernel import Kernel
from argus.binary.operands import access
from argus.binary.sass import Instruction

_PLAIN_ACCESSES = ("LD", "LDG", "ST", "STG")
_MULTIMEM_LOAD = "LDGMC"
_ACQUIRE_INSTRUCTIONS = 16


def communicates(kernel: Kernel) -> bool:
    """It has a system-scope atomic, fence or acquiring load, or a multimem load, or it polls memory at system scope.

    `volatile` compiles to the very loads and stores that relaxed system-scope ones do, and is common in kernels that
    talk to nobody. So these count only where a loop does nothing but wait for such a load.
    """
    if any(_is_system_wide(instruction) for instruction in kernel.instructions):
        return True
    if any(_acquires(kernel.instructions[at : at + _ACQUIRE_INSTRUCTIONS]) for at in range(len(kernel.instructions))):
        return True
    loops = ([kernel.instructions[index] for index in loop] for loop in kernel.flow.loops.values())
    return any(map(_polls, loops))


def _is_system_wide(instruction: Instruction) -> bool:
    is_system = "SYS" in instruction.modifiers and instruction.mnemonic not in _PLAIN_ACCESSES
    return is_system or instruction.mnemonic == _MULTIMEM_LOAD or "MMIO" in instruction.modifiers


def _is_system_load(instruction: Instruction) -> bool:
    return instruction.mnemonic in ("LD", "LDG") and "SYS" in instruction.modifiers


def _acquires(code: Sequence[Instruction]) -> bool:
    """An acquiring load is followed by the invalidation of L1, where a fence has that after its own barrier."""
    following = takewhile(lambda instruction: instruction.mnemonic != "MEMBAR", code)
    return _is_system_load(code[0]) and any(instruction.opcode == "CCTL.IVALL" for instruction in following)


def _polls(loop: list[Instruction]) -> bool:
    """A loop that loads at system scope from an address which it doesn't change."""
    written = 0
    for instruction in loop:
        written |= access(instruction, "R").writes
    loads = filter(_is_system_load, loop)
    return any(not access(load, "R").reads & written for load in loads)

"""Whether machine code may talk to another GPU, or to the host, while it runs."""

from __future__ import annotations

from argus.binary.kernel import Kernel
from argus.binary.operands import access
from argus.binary.sass import Instruction

_PLAIN_ACCESSES = ("LD", "LDG", "ST", "STG")
_MULTIMEM_LOAD = "LDGMC"


def communicates(kernel: Kernel) -> bool:
    """It has a system-scope atomic or fence, a multimem access, or polls memory at system scope.

    `volatile` compiles to the very loads and stores that relaxed system-scope ones do, and is common in kernels that
    talk to nobody. So these count only where a loop does nothing but wait for such a load.
    """
    if any(_is_system_wide(instruction) for instruction in kernel.instructions):
        return True
    loops = ([kernel.instructions[index] for index in loop] for loop in kernel.flow.loops.values())
    return any(map(_polls, loops))


def _is_system_wide(instruction: Instruction) -> bool:
    is_system = "SYS" in instruction.modifiers and instruction.mnemonic not in _PLAIN_ACCESSES
    return is_system or instruction.mnemonic == _MULTIMEM_LOAD or "MMIO" in instruction.modifiers


def _polls(loop: list[Instruction]) -> bool:
    """A loop that loads at system scope from an address which it doesn't change."""
    written = 0
    for instruction in loop:
        written |= access(instruction, "R").writes
    loads = (i for i in loop if i.mnemonic in ("LD", "LDG") and "SYS" in i.modifiers)
    return any(not access(load, "R").reads & written for load in loads)

"""The registers and scoreboards that a kernel leaves for probes."""

from __future__ import annotations

import re
from dataclasses import dataclass

from argus.binary.kernel import MAX_REGISTERS, Kernel
from argus.binary.occupancy import ctas_per_sm
from argus.binary.sass import READ_SCOREBOARD, SCOREBOARDS, Instruction
from argus.model.launches import Shape
from argus.probes.addresses import Declined
from argus.probes.encoding import URZ

# ptxas never names the top two of a kernel's registers.
RESERVED_REGISTERS = 2
# `setmaxnreg` can leave a warp as few as this.
SMALLEST_ROLE_REGISTERS = 24
RECORD_WRITER_REGISTERS = 8
_WIDEST_OPERAND = 4
# A tensor copy names the first of its uniform registers and reads up to this many.
_WIDEST_UNIFORM_OPERAND = 12
# They read registers some time after issue, and write none, so nothing else shows when they are done.
_LATE_READERS = (
    "ST",
    "RED",
    "ATOM",
    "LDGSTS",
    "SYNCS",
    "CCTL",
    "SUST",
    "SURED",
    "SUATOM",
    "BAR",
    "NANOSLEEP",
    "ARRIVES",
)


@dataclass(frozen=True)
class Registers:
    """Where probes keep the clock, its last reading, and one total for each timed window."""

    uniform: bool
    now: int
    last: int
    totals: tuple[int, ...]
    kernel_count: int


def has_roles(kernel: Kernel) -> bool:
    return any(instruction.mnemonic == "USETMAXREG" for instruction in kernel.instructions)


def first_free_vector(kernel: Kernel) -> int:
    return max(kernel.registers - RESERVED_REGISTERS, 2)


def first_free_uniform(kernel: Kernel) -> int:
    first = 4  # ptxas starts at UR4
    for instruction in kernel.instructions:
        wide = instruction.mnemonic.startswith(("UTMA", "UBLK"))
        for file, number, _ in instruction.named_registers():
            if file == "UR":
                first = max(first, number + (_WIDEST_UNIFORM_OPERAND if wide else _WIDEST_OPERAND))
    return first


def register_ceiling(kernel: Kernel, shape: Shape) -> int:
    """The most registers that the kernel can have without losing occupancy."""
    if has_roles(kernel) or kernel.externals:
        return kernel.registers
    resident = ctas_per_sm(kernel.registers, shape)
    counts = range(kernel.registers, MAX_REGISTERS + 1)
    return max((count for count in counts if ctas_per_sm(count, shape) == resident), default=kernel.registers)


def _vector_room(kernel: Kernel, shape: Shape) -> range:
    first = first_free_vector(kernel)
    return range(first + first % 2, register_ceiling(kernel, shape) - RESERVED_REGISTERS)


def capacity(kernel: Kernel, shape: Shape) -> int:
    """How many totals one variant can keep."""
    return max(len(_vector_room(kernel, shape)) - 3, URZ - first_free_uniform(kernel) - 2, 0)


def allocate(kernel: Kernel, shape: Shape, totals: int, *, uniform: bool = False) -> Registers:
    """Spare vector registers if occupancy allows, else uniform ones, of which every warp has 63 anyway."""
    smallest = RECORD_WRITER_REGISTERS + RESERVED_REGISTERS
    vector, first = _vector_room(kernel, shape), first_free_uniform(kernel)
    if not uniform and len(vector) >= totals + 3:
        # The clock fills a pair, and the record writer needs registers below the totals.
        now = max(vector.start, RECORD_WRITER_REGISTERS)
        count = now + 3 + totals + RESERVED_REGISTERS
        if count <= vector.stop + RESERVED_REGISTERS:
            return Registers(False, now, now + 2, tuple(range(now + 3, now + 3 + totals)), count)
    if first + 2 + totals <= URZ:
        totals_at = tuple(range(first + 2, first + 2 + totals))
        return Registers(True, first, first + 1, totals_at, max(kernel.registers, smallest))
    raise Declined(f"it leaves no {totals + 2} registers free at its occupancy")


def usable_scoreboards(kernel: Kernel) -> list[int]:
    """`DEPBAR` waits for a scoreboard to fall to a count, so one more user would make it wait for the wrong work."""
    counted = set()
    for instruction in kernel.instructions:
        if instruction.mnemonic == "DEPBAR":
            counted |= {int(number) for number in re.findall(r"SB(\d)", instruction.operands)}
        elif instruction.mnemonic in ("LDGDEPBAR", "UTMACMDFLUSH"):
            counted |= instruction.sets_scoreboards
    uses = {number: sum(number in i.sets_scoreboards for i in kernel.instructions) for number in SCOREBOARDS}
    return sorted(set(SCOREBOARDS) - counted, key=lambda number: (uses[number], -number))


def reads_unguarded(instruction: Instruction) -> set[int]:
    """Vector registers that an instruction may still be reading with no scoreboard to say so, as a last store does."""
    if not instruction.mnemonic.startswith(_LATE_READERS) or instruction.sets_scoreboards:
        return set()
    operands = (number for file, number, _ in instruction.named_registers() if file == "R")
    return {number + offset for number in operands for offset in range(_WIDEST_OPERAND)}


def guarded(word: int, scoreboard: int) -> int:
    return READ_SCOREBOARD.put(word, scoreboard)


def record_writer_registers(kernel: Kernel, registers: Registers) -> range:
    """Eight of the kernel's registers to reuse at its exit: those that the fewest and coldest stores read."""
    limit = registers.kernel_count - RESERVED_REGISTERS if registers.uniform else registers.totals[0]
    if has_roles(kernel):
        limit = min(limit, SMALLEST_ROLE_REGISTERS - RESERVED_REGISTERS)
    readers = [(reads, kernel.flow.loop_depths[i.index]) for i in kernel.instructions if (reads := reads_unguarded(i))]
    choices = [
        range(first, first + RECORD_WRITER_REGISTERS) for first in range(0, limit - RECORD_WRITER_REGISTERS + 1, 4)
    ]
    return min(choices, key=lambda taken: sum(16**depth for reads, depth in readers if reads.intersection(taken)))

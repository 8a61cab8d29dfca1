"""A pipeline's stage and phase belong to its loop, as its barriers do.

TileLang writes `k % stages` into every statement of the loop. nvcc computes it once, and gives that no line.
"""

from __future__ import annotations

from collections.abc import Sequence

from argus.binary import ptx as ptx_reader
from argus.binary.graph import reachable
from argus.binary.kernel import Kernel
from argus.isa import opcodes as ops
from argus.isa.instruction import Instruction
from argus.languages.kernel_ptx import own_ptx
from argus.model.regions import AMBIGUOUS, Owner


def with_stages(kernel: Kernel, ptx_text: str, owners: Sequence[Owner]) -> list[Owner]:
    """Gives a loop the code without a line that its own waits depend on, and the conversions of those values."""
    ptx, found = ptx_reader.parse(own_ptx(kernel, ptx_text)), list(owners)
    made: dict[int, list[Instruction]] = {}
    for instruction in kernel.instructions:
        if statement := ptx.by_line.get(instruction.ptx_line or 0):
            made.setdefault(statement.index, []).append(instruction)

    def regions_of(statement: int, kind: ops.OpcodeClass) -> set[str]:
        return {owners[each.index].region for each in made.get(statement, ()) if each.is_a(kind)}

    for loop in ptx.loops:
        if len(own := regions_of(loop[-1], ops.BRANCH)) != 1 or AMBIGUOUS in own:
            continue
        needed = reachable((index for index in loop if regions_of(index, ops.MBARRIER_WAIT) == own), ptx.feeders)
        needed |= {user for index in needed for user in ptx.users(index) if ptx.statements[user].kind == "cvt"}
        for index in needed.intersection(loop):
            if [frame.line for frame in ptx.statements[index].chain] == [0]:
                for instruction in made.get(index, ()):
                    found[instruction.index] = Owner(tuple(own), "data flow")
    return found

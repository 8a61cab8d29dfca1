"""What is known of a kernel before anything is deleted from it. Its what-ifs and their verifier share that."""

from __future__ import annotations

from functools import cached_property

from argus.binary.aliasing import Aliasing
from argus.binary.definitions import Definitions
from argus.binary.graph import reachable
from argus.binary.kernel import Kernel
from argus.isa import opcodes as ops
from argus.isa.accesses import mbarrier_of
from argus.isa.effects import effects, reused
from argus.isa.instruction import Instruction
from argus.variants import addresses
from argus.variants.errors import Declined
from argus.variants.what_if.scoreboards import Races


def delivers_bytes(instruction: Instruction) -> bool:
    """Whether it counts towards the bytes that an mbarrier waits for."""
    return instruction.is_a(ops.REPORTS_BYTES) or (instruction.is_a(ops.MOVES_DATA) and bool(mbarrier_of(instruction)))


class Facts:
    """Raises `Declined` for a kernel whose code or data can't be followed."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.code, self.addresses = kernel, kernel.instructions, addresses.find(kernel)
        self.definitions = Definitions(kernel.flow)
        self.aliasing = Aliasing(kernel, self.definitions)
        if any(each.is_a(ops.LOCAL_ACCESS) for each in self.code) and self.definitions.exposes_frame:
            for each in self.code:
                if self.aliasing.may_reach_local_memory(each.index):
                    raise Declined(f"{each.where} may reach the stack through a generic address")

    @cached_property
    def expectations(self) -> dict[int, set[int]]:
        """For each instruction that delivers bytes, those that may have told its mbarrier to wait for them."""
        expecting = [each.index for each in self.code if each.is_a(ops.EXPECTS_BYTES)]
        delivering = [each.index for each in self.code if delivers_bytes(each)]
        places = {index: self.aliasing.footprints.of_mbarrier(index) for index in (*expecting, *delivering)}
        return {copy: {at for at in expecting if places[at].meets(places[copy])} for copy in delivering}

    @cached_property
    def reached(self) -> set[int]:
        return self.kernel.flow.through_calls.ahead_of(0)

    @cached_property
    def races(self) -> Races:
        return Races(self.kernel.flow)

    @cached_property
    def reuse_spans(self) -> dict[int, range]:
        """For each instruction that keeps operands for reuse, the later ones up to the last that takes one."""
        spans, code = {}, self.code
        for each in (each for each in code if ".reuse" in each.operands):
            at, kept = each.index, reused(each)
            while kept and at + 1 < len(code) and not code[at].is_a(ops.ENDS_STRAIGHT_CODE):
                kept &= ~effects(code[at := at + 1]).reads
            spans[each.index] = range(each.index + 1, at + 1)
        return spans

    def is_announced_by_its_warp(self, copy: int) -> bool:
        """If another role announces its bytes, only the copy keeps that one from running ahead of this one."""

        def same_role(edges: list[list[int]]) -> set[int]:
            return reachable([copy], lambda at: () if self.code[at].is_a(ops.SET_REGISTERS) else edges[at])

        graph = self.kernel.flow.through_calls
        around = same_role(graph.predecessors) | same_role([list(each) for each in graph.successors])
        return not around.isdisjoint(self.expectations[copy])

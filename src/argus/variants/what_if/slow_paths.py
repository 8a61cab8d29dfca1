"""Cuts off the slow paths of floating-point divisions, reciprocals and roots, before anything is deleted.

Each such operation tests its operands, and calls a subroutine for zeros, denormals and infinities. That branch would
keep all the work that leads up to it. Without it, the operation gives a wrong value for those operands, like a deleted
instruction. So a slow path stays if its result may steer.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from argus.binary.elf import Cubin
from argus.binary.kernel import Kernel, kernel_named
from argus.isa import opcodes as ops
from argus.isa.accesses import accesses
from argus.isa.effects import effects
from argus.isa.instruction import INSTRUCTION_BYTES, Instruction
from argus.isa.sm90 import encoding as op
from argus.variants import addresses
from argus.variants.errors import Declined
from argus.variants.relink import encoded
from argus.variants.what_if import dataflow
from argus.variants.what_if.facts import Facts

# ptxas's own subroutines. That of 64-bit integer division is none: ordinary operands take it.
_SLOW = re.compile(r"\$__internal_\d+_\$__cuda_sm\w+(slowpath|mediumpath|f64_full)\w*")


@dataclass(frozen=True)
class SlowPath:
    """`branch` skips it. The usual path ends with `last`, after which the locations in `spoilt` may be wrong."""

    branch: int
    last: int
    spoilt: int


def _only_computes(instruction: Instruction) -> bool:
    return instruction.is_a(ops.COMPUTES) and not instruction.is_a(ops.WHOLE_WARP)


def _skipped_by(kernel: Kernel, branch: Instruction, entries: set[int]) -> SlowPath | None:
    """After the branch come moves, the call and more moves. Then the paths meet, or it jumps over the usual one."""
    code, flow, (landing,) = kernel.instructions, kernel.flow, branch.references
    slow, usual = list(code[branch.index + 1 : landing]), code[:0]
    if slow and slow[-1].mnemonic == branch.mnemonic and not slow[-1].is_conditional and slow[-1].references:
        usual = code[landing : slow.pop().references[0]]
        if not usual:
            return None
    calls = [each.index for each in slow if not _only_computes(each)]
    if len(calls) != 1 or flow.callee(calls[0]) not in entries or not all(map(_only_computes, usual)):
        return None
    called = [code[at] for at in flow.called_from(calls[0])]
    if any(map(accesses, called)) or any(each.index in flow.landings for each in (*slow, *usual[1:])):
        return None
    spoilt = reduce(operator.or_, (effects(each).writes for each in (*slow, *called, *usual)))
    return SlowPath(branch.index, (branch, *usual)[-1].index, spoilt)


def find(kernel: Kernel) -> list[SlowPath]:
    entries = {each.value // INSTRUCTION_BYTES for each in kernel.subroutines if _SLOW.fullmatch(each.name)}
    code = kernel.instructions if entries else ()
    branches = (
        each for each in code if each.is_a(ops.PLAIN_JUMP) and each.is_conditional and len(each.references) == 1
    )
    return [path for each in branches if (path := _skipped_by(kernel, each, entries))]


def cut_off(kernel: Kernel, paths: Sequence[SlowPath]) -> Kernel:
    words = [each.word for each in kernel.instructions]
    for path in paths:
        words[path.branch] = op.always_branching(words[path.branch])
    return kernel_named(Cubin(kernel.cubin.rewritten({f".text.{kernel.name}": encoded(words)})), kernel.name)


def _steering(facts: Facts, paths: Sequence[SlowPath]) -> Iterator[str]:
    return dataflow.steering(facts, set(), {path.last: path.spoilt for path in paths})


def faults(parent: Kernel, facts: Facts) -> Iterator[str]:
    """The verifier of this step. It too goes by the disassembly, and not by what was meant."""
    known, paths = {path.branch: path for path in find(parent)}, []
    for old, new in zip(parent.instructions, facts.code, strict=True):
        if old.word == new.word:
            continue
        if old.index not in known or new.word != op.always_branching(old.word):
            yield f"{old.where} was changed"
        elif new.is_conditional or (new.opcode, new.references) != (old.opcode, old.references):
            yield f"{old.where} doesn't skip its slow path"
        else:
            paths.append(known[old.index])
    yield from _steering(facts, paths)


def facts_without_slow_paths(kernel: Kernel) -> Facts:
    """Of the kernel that variants and their control are made from. Its instructions have the same indexes."""
    addresses.find(kernel)  # declines another architecture
    paths = find(kernel)
    while paths:
        facts = Facts(cut_off(kernel, paths))
        if not (fault := next(faults(kernel, facts), None)):
            return facts
        if (harmless := [path for path in paths if not any(_steering(facts, [path]))]) == paths:
            raise Declined(f"the verifier rejected the variant: {fault}")
        paths = harmless
    return Facts(kernel)

"""How the disassembler spells what a fix may change, and what it may insert. These are regular expressions."""

from __future__ import annotations

import re

from argus.isa.accesses import accesses
from argus.isa.effects import parts_of
from argus.isa.instruction import Instruction
from argus.isa.lanes import WORD
from argus.isa.sm90 import encoding as op
from argus.model.launches import WARP_THREADS
from argus.model.what_ifs import Fix

_PAIR_ADDRESS = r"desc\[UR\d+\]\[R(\d+)\.64(\+-?0x\w+)?\]"
_LOAD, _STORE = rf"LDG\S* R\d+, {_PAIR_ADDRESS}", rf"STG\S* {_PAIR_ADDRESS}, R\w+"
_SHARED = r"(LDS|LDSM)(\.\S*)? R\d+, \[[^,]*|(STS|STSM)(\.\S*)? \[.*"
# Not with `ZFILL`, which has a count of bytes in its address. Where its predicate is false, a copy reads nothing.
_COPY = rf"LDGSTS\.E(\.BYPASS)?(\.LTC\d+B)?(\.64|\.128)? \[[^,]*, {_PAIR_ADDRESS}(, !?P\d)?"
# The instructions that each fix may change.
CHANGEABLE = {
    Fix.COALESCED: f"{_LOAD}|{_STORE}",
    Fix.CONFLICT_FREE: _SHARED,
    Fix.PREFETCHED: f"{_LOAD}|{_COPY}",
    Fix.CACHED: _LOAD,
    Fix.NO_BARRIER_WAIT: r"BAR\.SYNC(\.DEFER_BLOCKING)? 0x\w+(, 0x\w+)?",
}
START_OF_SHARED_MEMORY = r"S2UR (UR\d+), SR_CgaCtaId; ULEA \1, \1, URZ, 0x18"
PROLOGUES = {
    Fix.CONFLICT_FREE: START_OF_SHARED_MEMORY,
    Fix.CACHED: START_OF_SHARED_MEMORY,
    Fix.WHOLE_WAVES: r"S2R R0, SR_CTAID.X; S2R R2, SR_CTAID.Y; S2R R3, SR_CTAID.Z; IMAD\S* R2, R3, 0x\w+, R2; "
    r"IMAD\S* R0, R2, 0x\w+, R0; ISETP.GE.U32.AND P0, PT, R0, 0x\w+, PT; @P0 EXIT",
}


def load_to_nowhere(copy: Instruction) -> str:
    """It reads what the copy did, in the same threads."""
    _, address, *predicate = parts_of(copy)
    modifiers = "".join(f".{each}" for each in copy.modifiers if each != "BYPASS")
    guard = copy.guard or "".join(f"@{each}" for each in predicate)
    return rf"{guard} ?LDG{re.escape(modifiers)}(\.STRONG\.GPU)? RZ, {re.escape(address)}"


def block_address(old: Instruction, pair: int, size: int) -> str:
    """A lane's place in the aligned block around the address of a lane that runs the access, or else around its own."""
    address, offset = op.SOURCE_A.get(old.word), accesses(old)[0].offset
    low, high = f"R{pair}", f"R{pair + 1}"
    return "; ".join(
        [
            rf"S2R (?!({low}|{high}),)(?P<lane>R\d+), SR_LANEID",
            f"SHFL.IDX PT, {high}, R{address}, RZ, 0x1f",
            f"VOTE.ANY {low}, PT, {old.guard[1:] or 'PT'}",
            rf"LEA {high}, {high}, -?0x\w+, 0x\w+",
            rf"SHF.R.U32.HI {high}, RZ, 0x\w+, {high}",
            f"SHF.R.W.U32 {low}, {low}, {high}, RZ",
            f"SGXT.W {low}, {low}, 0x1",
            f"LOP3.LUT {high}, {low}, {high}, (?P=lane), 0xca, !PT",
            f"SHFL.IDX PT, {low}, R{address}, {high}, 0x1f",
            f"SHFL.IDX PT, {high}, R{address + 1}, {high}, 0x1f",
            *[rf"MOV (?!({low}|{high}|(?P=lane)),)(?P<one>R\d+), 0x1; IMAD.WIDE {low}, (?P=one), {offset:#x}, {low}"]
            * bool(offset),
            f"LOP3.LUT {low}, {low}, {-WARP_THREADS * size & WORD:#x}, RZ, 0xc0, !PT",
            rf"IMAD(\.IADD)? {low}, (?P=lane), {size:#x}, {low}",
        ]
    )

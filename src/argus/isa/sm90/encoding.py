"""The sm_90 instructions that probes and what-ifs are made of, and the fields that hold code addresses."""

from __future__ import annotations

from enum import IntEnum

from argus.isa.instruction import (
    KEEP_ISSUING,
    NO_SCOREBOARD,
    READ_SCOREBOARD,
    SCHEDULING,
    STALL,
    WAIT_MASK,
    WRITE_SCOREBOARD,
    Field,
    Instruction,
)

NOP_OPCODE = "NOP"
RZ = 255
URZ = 63
# `setmaxnreg` can leave a warp as few as this.
SMALLEST_ROLE_REGISTERS = 24
# How the disassembler spells all that probes are made of, but the exit.
PROBE_OPCODES = {
    *("NOP", "BRA", "BRA.U", "CS2R", "S2R", "S2UR", "R2UR", "MOV", "IADD3", "LEA", "SHF.R.U32.HI", "UIADD3", "ULEA"),
    *("IMAD", "IMAD.IADD", "IMAD.SHL", "IMAD.MOV", "IMAD.WIDE.U32", "ISETP.GE.U32.AND", "ISETP.GE.U32.OR"),
    *("UISETP.LE.U32.AND", "USHF.R.S32.HI", "ULOP3.LUT"),
    *("STG.E.128", "STG.E.EF", "STG.E.EF.64", "STG.E.EF.128", "DEPBAR.LE", "WARPGROUP.DEPBAR.LE"),
}

OPCODE = Field(0, 12)
GUARD = Field(12, 4)
DESTINATION = Field(16, 8)
SOURCE_A = Field(24, 8)
SOURCE_B = Field(32, 8)
SOURCE_C = Field(64, 8)
IMMEDIATE = Field(32, 32)
_NEGATE_C = Field(75, 1)
_SPECIAL = Field(72, 8)
_STORE_OFFSET = Field(40, 24)
_BRANCH_LOW = Field(16, 8)
_BRANCH_HIGH = Field(34, 48)
_BRANCH_IF_UNANIMOUS = Field(32, 1)
_BSSY_DISTANCE = Field(34, 30)
_LEPC_DISTANCE = Field(24, 58)
_SHIFT = Field(75, 5)
_PREDICATE_RESULT = Field(81, 3)
_COUNTED_SCOREBOARD = Field(44, 3)
_BRANCH_PREDICATE = Field(87, 4)
_ACCESS_SIZE = Field(73, 3)
_SIGNED = Field(73, 1)
_LOOKUP_TABLE = Field(72, 8)
_GROUPS_LEFT = Field(38, 6)
_COPY_OFFSET, _COPY_DESCRIPTOR, _COPY_PREDICATE = Field(32, 12), Field(64, 6), Field(87, 4)
# How much L2 fetches around an access.
_COPY_FETCH, _LOAD_FETCH = Field(71, 2), Field(68, 2)
_BARRIER_THREADS = Field(42, 12)
_ALWAYS, _NEVER = 7, 15


class Special(IntEnum):
    LANEID = 0x00
    TID_X = 0x21
    TID_Y = 0x22
    TID_Z = 0x23
    CTAID_X = 0x25
    CTAID_Y = 0x26
    CTAID_Z = 0x27
    VIRTUALSMID = 0x43
    CLOCKLO = 0x50
    GLOBALTIMERLO = 0x52
    CGACTAID = 0x88


def stalling(word: int, stall: int) -> int:
    return KEEP_ISSUING.put(STALL.put(word, stall), stall <= 2)


def scheduled(word: int, stall: int, *, wait: int = 0, write: int = NO_SCOREBOARD, read: int = NO_SCOREBOARD) -> int:
    return READ_SCOREBOARD.put(WRITE_SCOREBOARD.put(WAIT_MASK.put(stalling(word, stall), wait), write), read)


def without_scheduling(word: int) -> int:
    return SCHEDULING.put(word, 0)


def has_same_scoreboards(word: int, other: int) -> bool:
    return not (word ^ other) & (WRITE_SCOREBOARD.mask | READ_SCOREBOARD.mask)


def _word(opcode: int, modifiers: int, *fields: tuple[Field, int]) -> int:
    word = GUARD.put(opcode, _ALWAYS) | modifiers << 64
    for field, value in fields:
        word = field.put(word, value)
    return word


def nop() -> int:
    return _word(0x918, 0)


def guarded(word: int, predicate: int) -> int:
    """A uniform instruction takes the uniform predicate of that number."""
    return GUARD.put(word, predicate)


def read_clock(pair: int, clock: Special = Special.CLOCKLO) -> int:
    """`CS2R`. Its 64-bit form issues in 2 cycles, the 32-bit one in 8."""
    return _word(0x805, 0x10000, (DESTINATION, pair), (_SPECIAL, clock))


def read_special(to: int, special: Special, *, uniform: bool = False) -> int:
    """`S2R` or `S2UR`. The result comes through a scoreboard."""
    return _word(0x9C3 if uniform else 0x919, 0, (DESTINATION, to), (_SPECIAL, special))


def add_difference(total: int, later: int, earlier: int, *, uniform: bool = False) -> int:
    """`IADD3` or `UIADD3`: total += later - earlier."""
    operands = (DESTINATION, total), (SOURCE_A, total), (SOURCE_B, later), (SOURCE_C, earlier), (_NEGATE_C, 1)
    return _word(0x290, 0xFFFE000, *operands) if uniform else _word(0x210, 0x7FFE000, *operands)


def copy(to: int, source: int, *, uniform: bool = False) -> int:
    """`MOV`, or `UIADD3` with zeros: `UMOV` would write before an earlier `UIADD3` had read.

    Not `IMAD.MOV`: its pipe is starved while a `wgmma` runs.
    """
    if uniform:
        return _word(0x290, 0xFFFE000, (DESTINATION, to), (SOURCE_A, source), (SOURCE_B, URZ), (SOURCE_C, URZ))
    return _word(0x202, 0xF00, (DESTINATION, to), (SOURCE_B, source))


def copy_from_uniform(to: int, source: int) -> int:
    return _word(0xC02, 0x8000F00, (DESTINATION, to), (SOURCE_B, source))


def copy_to_uniform(to: int, source: int) -> int:
    return _word(0x2CA, 0xE0000, (DESTINATION, to), (SOURCE_A, source))


def constant(to: int, value: int) -> int:
    return _word(0x802, 0xF00, (DESTINATION, to), (IMMEDIATE, value))


def add_constant(to: int, source: int, value: int, *, uniform: bool = False) -> int:
    operands = (DESTINATION, to), (SOURCE_A, source), (IMMEDIATE, value), (SOURCE_C, URZ if uniform else RZ)
    return _word(0x890, 0xFFFE000, *operands) if uniform else _word(0x810, 0x7FFE000, *operands)


def subtract(to: int, source: int, less: int) -> int:
    return SOURCE_A.put(add_difference(to, source, less), RZ)


def shift_and_add_constant(to: int, source: int, bits: int, value: int) -> int:
    """`LEA`: (source << bits) + value."""
    return _word(0x811, 0x78E00FF, (DESTINATION, to), (SOURCE_A, source), (IMMEDIATE, value), (_SHIFT, bits))


def uniform_shift_and_add(to: int, source: int, bits: int, addend: int) -> int:
    return _word(0x291, 0xF8E003F, (DESTINATION, to), (SOURCE_A, source), (SOURCE_B, addend), (_SHIFT, bits))


def uniform_sign(to: int, source: int) -> int:
    """`USHF.R.S32.HI` by 31: all ones if the source is negative."""
    return _word(0x899, 0x8011400, (DESTINATION, to), (SOURCE_A, URZ), (IMMEDIATE, 31), (SOURCE_C, source))


def uniform_and(to: int, source: int, other: int) -> int:
    return _word(0x292, 0xF8EC03F, (DESTINATION, to), (SOURCE_A, source), (SOURCE_B, other))


def uniform_at_most(predicate: int, source: int, bound: int) -> int:
    """`UISETP.LE.U32`."""
    return _word(0x88C, 0xBF03070, (_PREDICATE_RESULT, predicate), (SOURCE_A, source), (IMMEDIATE, bound))


def at_least(source: int, bound: int, *, or_already: bool = False) -> int:
    """`ISETP.GE.U32` into P0."""
    return _word(0x80C, 0x706470 if or_already else 0x3F06070, (SOURCE_A, source), (IMMEDIATE, bound))


def multiply_add(to: int, source: int, factor: int, addend: int, *, wide: bool = False) -> int:
    """`IMAD`. The wide form adds to a register pair."""
    operands = (DESTINATION, to), (SOURCE_A, source), (IMMEDIATE, factor), (SOURCE_C, addend)
    return _word(0x825, 0x78E0000, *operands) if wide else _word(0x824, 0x78E0200, *operands)


def shift_right(to: int, source: int, bits: int) -> int:
    return _word(0x819, 0x11600, (DESTINATION, to), (SOURCE_A, RZ), (IMMEDIATE, bits), (SOURCE_C, source))


def add_signed_product(pair: int, source: int, factor: int) -> int:
    """`IMAD.WIDE`."""
    return _SIGNED.put(multiply_add(pair, source, factor, pair, wide=True), 1)


def shift_right_by_register(to: int, source: int, bits: int) -> int:
    """`SHF.R.W.U32`, which takes the low five bits of its count."""
    return _word(0x219, 0x1E00, (DESTINATION, to), (SOURCE_A, source), (SOURCE_B, bits), (SOURCE_C, RZ))


def spread_lowest_bit(to: int, source: int) -> int:
    """`SGXT.W` of one bit."""
    return _word(0x81A, 0xA00, (DESTINATION, to), (SOURCE_A, source), (IMMEDIATE, 1))


def choose_bits(to: int, mask: int, if_set: int, if_clear: int) -> int:
    operands = (DESTINATION, to), (SOURCE_A, mask), (SOURCE_B, if_set), (SOURCE_C, if_clear)
    return _word(0x212, 0x78E0000, *operands, (_LOOKUP_TABLE, 0xCA))


def and_constant(to: int, source: int, value: int) -> int:
    return _word(0x812, 0x78E00FF, (DESTINATION, to), (SOURCE_A, source), (IMMEDIATE, value), (_LOOKUP_TABLE, 0xC0))


def lanes_that_run(to: int, word: int) -> int:
    """`VOTE.ANY`: a mask of the active lanes in which an instruction's guard holds."""
    return _word(0x806, 0xE0100, (DESTINATION, to), (_BRANCH_PREDICATE, GUARD.get(word)))


def from_lane(to: int, source: int, lane: int) -> int:
    """`SHFL.IDX`, by the low five bits of the register `lane`. The result comes through a scoreboard."""
    return _word(0x589, 0xE0000, (DESTINATION, to), (SOURCE_A, source), (SOURCE_B, lane), (_STORE_OFFSET, 0x1F))


def at_address(access: int, pair: int) -> int:
    """An `LDG` or `STG` with another address, and no offset."""
    return _STORE_OFFSET.put(SOURCE_A.put(access, pair), 0)


def shared_broadcast(access: Instruction, to: int, uniform: int, words: int) -> int:
    """An `LDS` or `LDSM` of one address for all lanes, with the guard, width and scheduling of another access."""
    if access.mnemonic == "LDSM":
        word = at_address(access.word, RZ) | _word(0, 0x8000000) & ~GUARD.mask
    else:
        size = 3 + words.bit_length() if access.mnemonic == "STSM" else _ACCESS_SIZE.get(access.word)
        word = _word(0x984, 0x8000000, (SOURCE_A, RZ), (_ACCESS_SIZE, size), (GUARD, GUARD.get(access.word)))
    return SCHEDULING.put(SOURCE_B.put(DESTINATION.put(word, to), uniform), SCHEDULING.get(access.word))


def load_to_nowhere(copy: Instruction) -> int:
    """An `LDG` into `RZ` of what an `LDGSTS` reads, with its scheduling. That has a guard or a predicate, not both."""
    word, offset = copy.word, _COPY_OFFSET.get(copy.word)
    fields = (
        (GUARD, _COPY_PREDICATE.get(word) if GUARD.get(word) == _ALWAYS else GUARD.get(word)),
        (DESTINATION, RZ),
        (SOURCE_A, SOURCE_A.get(word)),
        (SOURCE_B, _COPY_DESCRIPTOR.get(word)),
        (_STORE_OFFSET, offset - (offset >> 11 << 12)),
        (_ACCESS_SIZE, _ACCESS_SIZE.get(word)),
        (_LOAD_FETCH, _COPY_FETCH.get(word)),
        (SCHEDULING, SCHEDULING.get(word)),
    )
    return _word(0x981, 0xC1EF100 if "BYPASS" in copy.modifiers else 0xC1E1100, *fields)


def barrier_of_one_warp(barrier: int) -> int:
    """A `BAR.SYNC` for 32 threads, which each warp completes by itself."""
    return _BARRIER_THREADS.put(barrier, 32)


def store_quad(address_pair: int, offset_bytes: int, quad: int) -> int:
    """`STG.E.128` in the form without a descriptor, which needs no uniform register."""
    return _word(0x386, 0x100D00, (SOURCE_A, address_pair), (SOURCE_B, quad), (_STORE_OFFSET, offset_bytes))


def store_at_uniform(address_pair: int, offset_bytes: int, first: int, words: int) -> int:
    """`STG.E.EF` of 1, 2 or 4 words: the first to be evicted. It reads its address from uniform registers at issue."""
    operands = (SOURCE_A, RZ), (SOURCE_B, first), (_STORE_OFFSET, offset_bytes), (SOURCE_C, address_pair)
    return _word(0x986, {1: 0x8000900, 2: 0x8000B00, 4: 0x8000D00}[words], *operands)


def wait_for_copies(scoreboard: int) -> int:
    """`DEPBAR.LE SBn, 0x0`."""
    return _word(0x91A, 0, (_COUNTED_SCOREBOARD, scoreboard)) | 1 << 47


def leaving_groups(wait: int, groups: int) -> int:
    """A `DEPBAR.LE` that leaves so many groups of copies in flight."""
    return _GROUPS_LEFT.put(wait, min(groups, _GROUPS_LEFT.get(_GROUPS_LEFT.mask)))


def wait_for_tensor_cores() -> int:
    """`WARPGROUP.DEPBAR.LE gsb0, 0x0`."""
    return _word(0x9C5, 0x10000) | 1 << 47


def commit_empty_tensor_group() -> int:
    """`HGMMA.64x8x16.F16 RZ, gdesc[URZ], RZ, !UPT, gsb0`, which ptxas makes of a commit that follows no product."""
    return _word(0x9F0, 0xC0000FF, (DESTINATION, RZ), (SOURCE_A, URZ))


def expecting_no_bytes(arrival: int) -> int:
    """`SYNCS.ARRIVE` with `RZ` for its count of bytes."""
    return SOURCE_B.put(arrival, RZ)


def never_executing(word: int) -> int:
    """Under `@!PT`. It does nothing, but keeps its place in its queue, and sets its scoreboards."""
    return GUARD.put(word, _NEVER)


def always_branching(word: int) -> int:
    """A `BRA` has a predicate operand beside its guard."""
    return _BRANCH_PREDICATE.put(GUARD.put(word, _ALWAYS), _ALWAYS)


def branch() -> int:
    return _word(0x947, 0x3800000)


def exit_thread() -> int:
    return _word(0x94D, 0x3800000)


def branch_instead_of(exit_word: int, *, conditional: bool) -> int:
    """A branch on an `EXIT`'s predicates and waits. `BRA.U` is taken only if every active thread takes it."""
    return _BRANCH_IF_UNANIMOUS.put(OPCODE.put(exit_word, OPCODE.get(branch())), conditional)


def with_distance(word: int, distance_bytes: int, original: Instruction | None = None) -> int:
    """Points an instruction at code `distance_bytes` from the instruction after it. A probe's has no `original`."""
    mnemonic = original and original.mnemonic
    if mnemonic == "LEPC":
        return _LEPC_DISTANCE.put(word, distance_bytes)
    if mnemonic == "BSSY":
        return _BSSY_DISTANCE.put(word, distance_bytes >> 2)
    return _BRANCH_HIGH.put(_BRANCH_LOW.put(word, distance_bytes >> 2), distance_bytes >> 2 + _BRANCH_LOW.bits)

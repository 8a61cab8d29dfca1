"""A persistent GEMM whose tiles wait for chunks and announce their own, and a copy that SMs make."""

import triton
import triton.language as tl
from triton.language.extra.cuda import globaltimer

import argus

TILE_ROWS, TILE_COLUMNS, TILE_DEPTH = 128, 256, 64
GEMM_OPTIONS = {"BM": TILE_ROWS, "BN": TILE_COLUMNS, "BK": TILE_DEPTH, "num_warps": 8, "num_stages": 3}
# Too many registers to share an SM with the GEMM.
COPY_OPTIONS = {"BLOCK": 16384, "num_warps": 32}
_PATIENCE_NS = tl.constexpr(30_000_000_000)


@triton.jit
def _wait_for(arrived_ptr, piece):
    deadline = globaltimer() + _PATIENCE_NS
    while tl.atomic_add(arrived_ptr, 0, sem="acquire") <= piece:
        if globaltimer() > deadline:  # a bug must not hang the GPU
            tl.inline_asm_elementwise("trap; mov.b32 $0, 0;", "=r", [], tl.int32, is_pure=False, pack=1)


@triton.jit(do_not_specialize=["tiles"])
def tiled_gemm(
    a_ptr,
    b_ptr,
    c_ptr,
    table_ptr,
    arrived_ptr,
    done_ptr,
    tiles,
    N,
    K,
    WAITS: tl.constexpr,
    SIGNALS: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    """C = A times B transposed, in the tiles and the order of a table from `tiles.py`."""
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        with argus.region("tile"):
            argus.tag("task", tile)
            entry = table_ptr + tile * 6
            a_block, b_block = tl.load(entry).to(tl.int64), tl.load(entry + 1).to(tl.int64)
            c_row, c_column = tl.load(entry + 2).to(tl.int64), tl.load(entry + 3)
            awaits, signals = tl.load(entry + 4), tl.load(entry + 5)
            if SIGNALS:
                argus.tag("signals", signals)
            if WAITS:
                with argus.region("wait"):
                    argus.tag("awaits", awaits)
                    _wait_for(arrived_ptr, awaits)
            rows, columns, depth = tl.arange(0, BM), tl.arange(0, BN), tl.arange(0, BK)
            a_tile = a_ptr + a_block * BM * K + (rows[:, None] * K + depth[None, :])
            b_tile = b_ptr + b_block * BN * K + (columns[None, :] * K + depth[:, None])
            acc = tl.zeros((BM, BN), tl.float32)
            for _ in range(0, K // BK):
                acc = tl.dot(tl.load(a_tile), tl.load(b_tile), acc)
                a_tile += BK
                b_tile += BK
            c_tile = c_ptr + c_row * BM * N + c_column * BN + (rows[:, None] * N + columns[None, :])
            tl.store(c_tile, acc.to(tl.bfloat16))
            if SIGNALS:
                tl.debug_barrier()
                tl.atomic_add(done_ptr + signals, 1, sem="release")


@triton.jit
def copy_words(to_ptr, from_ptr, words, BLOCK: tl.constexpr):
    for first in range(tl.program_id(0) * BLOCK, words, tl.num_programs(0) * BLOCK):
        at = first + tl.arange(0, BLOCK)
        tl.store(to_ptr + at, tl.load(from_ptr + at, at < words), at < words)

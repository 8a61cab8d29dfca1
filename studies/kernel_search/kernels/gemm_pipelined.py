"""A persistent GEMM that Triton pipelines, with pointers or with TMA."""

import triton
import triton.language as tl

import argus


@triton.jit
def place(work, tiles_m, tiles_n, group, PARTIAL: tl.constexpr):
    """A piece of work's part of K, and its tile. `group` rows of tiles are walked together, to share B in L2."""
    part = 0
    if PARTIAL:
        part = work // (tiles_m * tiles_n)
        work -= part * tiles_m * tiles_n
    first = work // (group * tiles_n) * group
    height = tl.minimum(tiles_m - first, group)
    within = work - first * tiles_n
    return part, first + within % height, within // height


@triton.jit
def put(c, tile, row, column, rows_before, M, N, TMA: tl.constexpr):
    if TMA:
        c.store([rows_before + row, column], tile.to(c.dtype))
    else:
        rows, columns = row + tl.arange(0, tile.shape[0]), column + tl.arange(0, tile.shape[1])
        at = c + (rows_before + rows[:, None]) * N + columns[None, :]
        tl.store(at, tile.to(c.dtype.element_ty), rows[:, None] < M)


@triton.jit(do_not_specialize=["M", "group", "splits"])
def gemm(
    a,
    b,
    c,
    M,
    N,
    K,
    group,
    splits,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    TMA: tl.constexpr,
    SUBTILE: tl.constexpr,
    PARTIAL: tl.constexpr,
):
    tiles_m, tiles_n, steps = tl.cdiv(M, BLOCK_M), N // BLOCK_N, K // BLOCK_K
    pieces = tiles_m * tiles_n
    if PARTIAL:
        steps, pieces = steps // splits, pieces * splits
    # The epilogue counts for itself: a value that it shared with the loads would stop their pipelining.
    stored = tl.program_id(0) - tl.num_programs(0)
    for work in tl.range(tl.program_id(0), pieces, tl.num_programs(0), flatten=True):
        with argus.region("next_tile"):
            part, tile_m, tile_n = place(work, tiles_m, tiles_n, group, PARTIAL)
            row, column, first = tile_m * BLOCK_M, tile_n * BLOCK_N, part * steps
            rows, columns = row + tl.arange(0, BLOCK_M), column + tl.arange(0, BLOCK_N)
            rows = tl.where(rows < M, rows, 0)
            acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        for step in range(steps):
            with argus.region("load"):
                k = (first + step) * BLOCK_K
                if TMA:
                    x, y = a.load([row, k]), b.load([column, k])
                else:
                    depth = k + tl.arange(0, BLOCK_K)
                    x = tl.load(a + rows[:, None] * K + depth[None, :])
                    y = tl.load(b + columns[:, None] * K + depth[None, :])
            with argus.region("multiply"):
                acc = tl.dot(x, y.T, acc)
        with argus.region("store"):
            stored += tl.num_programs(0)
            part, tile_m, tile_n = place(stored, tiles_m, tiles_n, group, PARTIAL)
            row, column, before = tile_m * BLOCK_M, tile_n * BLOCK_N, part * tiles_m * BLOCK_M
            if SUBTILE:
                left, right = acc.reshape(BLOCK_M, 2, BLOCK_N // 2).permute(0, 2, 1).split()
                put(c, left, row, column, before, M, N, TMA)
                put(c, right, row, column + BLOCK_N // 2, before, M, N, TMA)
            else:
                put(c, acc, row, column, before, M, N, TMA)


@triton.jit
def add_parts(parts, out, part_size, SPLITS: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.load(parts + at)
    for part in tl.static_range(1, SPLITS):
        total += tl.load(parts + part * part_size + at)
    tl.store(out + at, total.to(out.dtype.element_ty))

"""A persistent GEMM in Gluon. One warp loads with TMA. One consumer multiplies, or two take tiles in turn.

A single consumer can store a tile under the next one's products (OVERLAP), and share the last wave (STREAM_K).
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

import argus

from .rings import barriers, release, slot_of, wait_empty, wait_full
from .stream_k import gathered, give, given_slots, given_work

# Gluon renamed these after Triton 3.6.
thread_barrier = gl.barrier if hasattr(gl, "barrier") else gl.thread_barrier
async_load = tma.async_load if hasattr(tma, "async_load") else tma.async_copy_global_to_shared
async_store = tma.async_store if hasattr(tma, "async_store") else tma.async_copy_shared_to_global


@gluon.jit
def place(work, tiles_m, tiles_n, group):
    part = work // (tiles_m * tiles_n)
    work -= part * tiles_m * tiles_n
    first = work // (group * tiles_n) * group
    height = gl.minimum(tiles_m - first, group)
    within = work - first * tiles_n
    return part, first + within % height, within // height


@gluon.jit
def load(a, b, ring, sizes, work, first, last, turn):
    a_ring, b_ring, full, empty = ring
    tiles_m, tiles_n, group, _pieces, steps = sizes
    with argus.region("next_tile"):
        part, tile_m, tile_n = place(work, tiles_m, tiles_n, group)
        row, column = tile_m * a_ring.shape[1], tile_n * b_ring.shape[1]
    for step in range(part * steps + first, part * steps + last):
        with argus.region("load"):
            wait_empty(empty, turn)
            filled, k = slot_of(full, turn), step * a_ring.shape[2]
            mbarrier.expect(filled, a.block_type.nbytes + b.block_type.nbytes)
            async_load(a, [row, k], filled, slot_of(a_ring, turn))
            async_load(b, [column, k], filled, slot_of(b_ring, turn))
            turn += 1
    return turn


@gluon.jit
def producer(a, b, ring, sizes, cut, STREAM_K: gl.constexpr):
    pieces, steps, turn = sizes[3], sizes[4], gl.to_tensor(0)
    if STREAM_K:
        first_slot, last_slot, stride = given_slots(cut, steps)
        for slot in range(first_slot, last_slot, stride):
            helped, first, last = given_work(slot, cut, steps)
            turn = load(a, b, ring, sizes, helped, first, last, turn)
    for work in range(gl.program_id(0), pieces, gl.num_programs(0)):
        turn = load(a, b, ring, sizes, work, 0, gl.where(work < cut[0], steps, cut[2]) if STREAM_K else steps, turn)


@gluon.jit
def multiply(acc, ring, opening, first, last):
    """Leaves the last product in flight. `opening` is the tile's first turn."""
    a_ring, b_ring, full, empty = ring
    for turn in range(first, last):
        with argus.region("wait_full"):
            wait_full(full, turn)
        with argus.region("multiply"):
            y = slot_of(b_ring, turn).permute((1, 0))
            issued = hopper.warpgroup_mma(slot_of(a_ring, turn), y, acc, is_async=True)
            acc = hopper.warpgroup_mma_wait(1, deps=[issued])
            release(empty, turn + empty.shape[0] - 1, turn > opening)  # this slot's product is still in flight
    return acc


@gluon.jit
def finished(acc, ring, last):
    with argus.region("multiply"):
        acc = hopper.warpgroup_mma_wait(0, deps=[acc])
        release(ring[3], last - 1)
    return acc


@gluon.jit
def halves(tile):
    return tile.reshape(tile.shape[0], 2, tile.shape[1] // 2).permute(0, 2, 1).split()


@gluon.jit
def put(c, c_tile, values, row, column):
    with argus.region("store"):
        tma.store_wait(0)
        thread_barrier()  # only the threads that issued the last store have waited for it
        c_tile.store(values.to(c.dtype))
        hopper.fence_async_shared()
        thread_barrier()
        async_store(c, [row, column], c_tile)


@gluon.jit
def consumer(given, ME: gl.constexpr, OVERLAP: gl.constexpr, STREAM_K: gl.constexpr):
    c, c_tiles, ring, may_start, sizes, cut, parts, raised = given
    CONSUMERS: gl.constexpr = c_tiles.shape[0]
    BLOCK_M: gl.constexpr = ring[0].shape[1]
    BLOCK_N: gl.constexpr = ring[1].shape[1]
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [gl.num_warps(), 1], [16, BLOCK_N, 16])
    tiles_m, tiles_n, group, pieces, steps = sizes
    zeros, c_tile, turn = gl.zeros((BLOCK_M, BLOCK_N), gl.float32, layout), c_tiles.index(ME), ME * steps
    if STREAM_K:
        first_slot, last_slot, stride = given_slots(cut, steps)
        for slot in range(first_slot, last_slot, stride):
            _helped, low, high = given_work(slot, cut, steps)
            sums = finished(multiply(zeros, ring, turn, turn, turn + high - low), ring, turn + high - low)
            with argus.region("exchange"):
                give(sums, parts, raised, slot)
                turn += high - low
    left, right = halves(zeros.to(c.dtype))
    done, row, column = 0, 0, 0
    for work in range(gl.program_id(0) + ME * gl.num_programs(0), pieces, CONSUMERS * gl.num_programs(0)):
        if CONSUMERS == 2:
            # A parity tells only one lap from the next, so a consumer mustn't wait for a slot before its turn.
            with argus.region("wait_turn"):
                mbarrier.wait(may_start.index(ME), (done + ME + 1) & 1)
        last = turn + (gl.where(work < cut[0], steps, cut[2]) if STREAM_K else steps)
        if OVERLAP:
            acc, later = multiply(zeros, ring, turn, turn, turn + 1), gl.minimum(turn + 3, last)
            if done > 0:
                put(c, c_tile, left, row, column)
            acc = multiply(acc, ring, turn, turn + 1, later)
            if done > 0:
                put(c, c_tile, right, row, column + BLOCK_N // 2)
            acc = multiply(acc, ring, turn, later, last)
        else:
            acc = multiply(zeros, ring, turn, turn, last)
        if CONSUMERS == 2:
            mbarrier.arrive(may_start.index(1 - ME))
        with argus.region("next_tile"):
            part, tile_m, tile_n = place(work, tiles_m, tiles_n, group)
            row, column = (part * tiles_m + tile_m) * BLOCK_M, tile_n * BLOCK_N
            done, turn = done + 1, last + (CONSUMERS - 1) * steps
        acc = finished(acc, ring, last)
        if STREAM_K and work >= cut[0]:
            with argus.region("exchange"):
                acc = gathered(acc, parts, raised, work, cut, steps)
        if c_tile.shape[1] == BLOCK_N:
            put(c, c_tile, acc, row, column)
        else:
            with argus.region("store"):
                left, right = halves(acc.to(c.dtype))
            if not OVERLAP:
                put(c, c_tile, left, row, column)
                put(c, c_tile, right, row, column + BLOCK_N // 2)
    if OVERLAP and done > 0:
        put(c, c_tile, left, row, column)
        put(c, c_tile, right, row, column + BLOCK_N // 2)
    with argus.region("store"):
        tma.store_wait(0)


@gluon.jit
def first_consumer(given, OVERLAP: gl.constexpr, STREAM_K: gl.constexpr):
    consumer(given, 0, OVERLAP, STREAM_K)


@gluon.jit
def second_consumer(given):
    consumer(given, 1, False, False)


@gluon.jit(do_not_specialize=["M", "group", "splits", "kept"])
def specialised_gemm(
    a,
    b,
    c,
    M,
    N,
    K,
    group,
    splits,
    kept,
    parts,
    raised,
    BLOCK_M: gl.constexpr,
    BLOCK_N: gl.constexpr,
    BLOCK_K: gl.constexpr,
    STAGES: gl.constexpr,
    CONSUMERS: gl.constexpr,
    SUBTILE: gl.constexpr,
    PARTIAL: gl.constexpr,
    OVERLAP: gl.constexpr,
    STREAM_K: gl.constexpr,
):
    a_ring = gl.allocate_shared_memory(a.dtype, [STAGES, BLOCK_M, BLOCK_K], a.layout)
    b_ring = gl.allocate_shared_memory(b.dtype, [STAGES, BLOCK_N, BLOCK_K], b.layout)
    c_tiles = gl.allocate_shared_memory(c.dtype, [CONSUMERS, BLOCK_M, BLOCK_N // (1 + SUBTILE)], c.layout)
    ring, may_start = (a_ring, b_ring, barriers(STAGES, 1), barriers(STAGES, 1)), barriers(2, 1)
    hopper.fence_async_shared()
    tiles_m, tiles_n = gl.cdiv(M, BLOCK_M), N // BLOCK_N
    if not PARTIAL:
        splits = gl.to_tensor(1)
    sizes = (tiles_m, tiles_n, group, tiles_m * tiles_n * splits, K // BLOCK_K // splits)
    left = tiles_m * tiles_n % gl.num_programs(0)
    cut = (tiles_m * tiles_n - left, left, kept)
    given = (c, c_tiles, ring, may_start, sizes, cut, parts, raised)
    if CONSUMERS == 2:
        gl.warp_specialize(
            [
                (first_consumer, (given, OVERLAP, STREAM_K)),
                (second_consumer, (given,)),
                (producer, (a, b, ring, sizes, cut, STREAM_K)),
            ],
            [4, 1],
            [232, 40],
        )
    else:
        gl.warp_specialize(
            [(first_consumer, (given, OVERLAP, STREAM_K)), (producer, (a, b, ring, sizes, cut, STREAM_K))], [1], [40]
        )

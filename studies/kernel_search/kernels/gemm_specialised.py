"""A persistent GEMM in Gluon. One warp loads with TMA. One consumer multiplies, or two take tiles in turn."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

import argus

from .rings import barriers, release, slot_of, wait_empty, wait_full


@gluon.jit
def place(work, tiles_m, tiles_n, group):
    part = work // (tiles_m * tiles_n)
    work -= part * tiles_m * tiles_n
    first = work // (group * tiles_n) * group
    height = gl.minimum(tiles_m - first, group)
    within = work - first * tiles_n
    return part, first + within % height, within // height


@gluon.jit
def producer(a, b, a_ring, b_ring, full, empty, sizes):
    tiles_m, tiles_n, group, pieces, steps = sizes
    turn = 0
    for work in range(gl.program_id(0), pieces, gl.num_programs(0)):
        with argus.region("next_tile"):
            part, tile_m, tile_n = place(work, tiles_m, tiles_n, group)
            row, column = tile_m * a_ring.shape[1], tile_n * b_ring.shape[1]
        for step in range(part * steps, (part + 1) * steps):
            with argus.region("load"):
                wait_empty(empty, turn)
                filled, k = slot_of(full, turn), step * a_ring.shape[2]
                mbarrier.expect(filled, a.block_type.nbytes + b.block_type.nbytes)
                tma.async_copy_global_to_shared(a, [row, k], filled, slot_of(a_ring, turn))
                tma.async_copy_global_to_shared(b, [column, k], filled, slot_of(b_ring, turn))
                turn += 1


@gluon.jit
def put(c, c_tile, values, row, column):
    tma.store_wait(0)
    gl.thread_barrier()  # only the threads that issued the last store have waited for it
    c_tile.store(values.to(c.dtype))
    hopper.fence_async_shared()
    gl.thread_barrier()
    tma.async_copy_shared_to_global(c, [row, column], c_tile)


@gluon.jit
def consumer(c, c_tiles, a_ring, b_ring, full, empty, may_start, sizes, ME: gl.constexpr):
    CONSUMERS: gl.constexpr = c_tiles.shape[0]
    BLOCK_M: gl.constexpr = a_ring.shape[1]
    BLOCK_N: gl.constexpr = b_ring.shape[1]
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [gl.num_warps(), 1], [16, BLOCK_N, 16])
    tiles_m, tiles_n, group, pieces, steps = sizes
    done = 0
    for work in range(gl.program_id(0) + ME * gl.num_programs(0), pieces, CONSUMERS * gl.num_programs(0)):
        if CONSUMERS == 2:
            # A parity tells only one lap from the next, so a consumer mustn't wait for a slot before its turn.
            with argus.region("wait_turn"):
                mbarrier.wait(may_start.index(ME), (done + ME + 1) & 1)
        first = (done * CONSUMERS + ME) * steps
        acc = gl.zeros((BLOCK_M, BLOCK_N), gl.float32, layout)
        for turn in range(first, first + steps):
            with argus.region("wait_full"):
                wait_full(full, turn)
            with argus.region("multiply"):
                y = slot_of(b_ring, turn).permute((1, 0))
                issued = hopper.warpgroup_mma(slot_of(a_ring, turn), y, acc, is_async=True)
                acc = hopper.warpgroup_mma_wait(1, deps=[issued])
                release(empty, turn + empty.shape[0] - 1, turn > first)  # this slot's product is still in flight
        with argus.region("multiply"):
            if CONSUMERS == 2:
                mbarrier.arrive(may_start.index(1 - ME))
            acc = hopper.warpgroup_mma_wait(0, deps=[acc])
            release(empty, first + steps - 1)
        with argus.region("store"):
            part, tile_m, tile_n = place(work, tiles_m, tiles_n, group)
            row, column = (part * tiles_m + tile_m) * BLOCK_M, tile_n * BLOCK_N
            if c_tiles.shape[2] < BLOCK_N:
                left, right = acc.reshape(BLOCK_M, 2, BLOCK_N // 2).permute(0, 2, 1).split()
                put(c, c_tiles.index(ME), left, row, column)
                put(c, c_tiles.index(ME), right, row, column + BLOCK_N // 2)
            else:
                put(c, c_tiles.index(ME), acc, row, column)
            done += 1
    with argus.region("store"):
        tma.store_wait(0)


@gluon.jit
def first_consumer(c, c_tiles, a_ring, b_ring, full, empty, may_start, sizes):
    consumer(c, c_tiles, a_ring, b_ring, full, empty, may_start, sizes, 0)


@gluon.jit
def second_consumer(c, c_tiles, a_ring, b_ring, full, empty, may_start, sizes):
    consumer(c, c_tiles, a_ring, b_ring, full, empty, may_start, sizes, 1)


@gluon.jit(do_not_specialize=["M", "group", "splits"])
def specialised_gemm(
    a,
    b,
    c,
    M,
    N,
    K,
    group,
    splits,
    BLOCK_M: gl.constexpr,
    BLOCK_N: gl.constexpr,
    BLOCK_K: gl.constexpr,
    STAGES: gl.constexpr,
    CONSUMERS: gl.constexpr,
    SUBTILE: gl.constexpr,
    PARTIAL: gl.constexpr,
):
    a_ring = gl.allocate_shared_memory(a.dtype, [STAGES, BLOCK_M, BLOCK_K], a.layout)
    b_ring = gl.allocate_shared_memory(b.dtype, [STAGES, BLOCK_N, BLOCK_K], b.layout)
    c_tiles = gl.allocate_shared_memory(c.dtype, [CONSUMERS, BLOCK_M, BLOCK_N // (1 + SUBTILE)], c.layout)
    full, empty, may_start = barriers(STAGES, 1), barriers(STAGES, 1), barriers(2, 1)
    hopper.fence_async_shared()
    tiles_m, tiles_n = gl.cdiv(M, BLOCK_M), N // BLOCK_N
    if not PARTIAL:
        splits = gl.to_tensor(1)
    sizes = (tiles_m, tiles_n, group, tiles_m * tiles_n * splits, K // BLOCK_K // splits)
    loading = (a, b, a_ring, b_ring, full, empty, sizes)
    multiplying = (c, c_tiles, a_ring, b_ring, full, empty, may_start, sizes)
    if CONSUMERS == 2:
        gl.warp_specialize(
            [(first_consumer, multiplying), (second_consumer, multiplying), (producer, loading)], [4, 1], [232, 40]
        )
    else:
        gl.warp_specialize([(first_consumer, multiplying), (producer, loading)], [1], [40])

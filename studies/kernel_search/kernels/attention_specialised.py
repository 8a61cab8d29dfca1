"""Flash attention, forward, in Gluon. One warp loads with TMA, and one or two consumers share the tile's rows."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

import argus

from .rings import barriers, release, slot_of, wait_empty, wait_full


@gluon.jit
def fill(source, row, ring, turn):
    tiles, full, empty = ring
    wait_empty(empty, turn)
    mbarrier.expect(slot_of(full, turn), source.block_type.nbytes)
    tma.async_copy_global_to_shared(source, [row, 0], slot_of(full, turn), slot_of(tiles, turn))


@gluon.jit
def producer(q, k, v, q_tiles, q_full, keys, values, row, base, steps):
    CONSUMERS: gl.constexpr = q_tiles.shape[0]
    with argus.region("load"):
        for each in gl.static_range(CONSUMERS):
            mbarrier.expect(q_full.index(each), q.block_type.nbytes)
            own = row + each * q_tiles.shape[1]
            tma.async_copy_global_to_shared(q, [own, 0], q_full.index(each), q_tiles.index(each))
        for turn in range(steps):
            fill(k, base + turn * k.block_shape[0], keys, turn)
            fill(v, base + turn * v.block_shape[0], values, turn)


@gluon.jit
def issue_qk(x, keys, turn, layout: gl.constexpr):
    with argus.region("wait_full"):
        wait_full(keys[1], turn)
    with argus.region("qk"):
        unused = gl.full([x.shape[0], keys[0].shape[1]], 0, gl.float32, layout)
        issued = hopper.warpgroup_mma(x, slot_of(keys[0], turn).permute((1, 0)), unused, use_acc=False, is_async=True)
    return issued


@gluon.jit
def issue_pv(weights, values, acc, turn):
    with argus.region("pv"):
        issued = hopper.warpgroup_mma(weights, slot_of(values[0], turn), acc, is_async=True)
    return issued


@gluon.jit
def softmax(scores, row_max, row_sum, first_row, turn, scale, CAUSAL: gl.constexpr):
    layout: gl.constexpr = scores.type.layout
    key = turn * scores.shape[1]
    if CAUSAL and key + scores.shape[1] > first_row:
        rows = first_row - key + gl.arange(0, scores.shape[0], gl.SliceLayout(1, layout))
        columns = gl.arange(0, scores.shape[1], gl.SliceLayout(0, layout))
        scores = gl.where(rows[:, None] >= columns[None, :], scores, float("-inf"))
    new_max = gl.maximum(row_max, gl.max(scores, 1) * scale)
    weights = gl.exp2(scores * scale - new_max[:, None])
    shrink = gl.exp2(row_max - new_max)
    return weights, shrink, new_max, row_sum * shrink + gl.sum(weights, 1)


@gluon.jit
def scaled(acc, factors):
    return acc * gl.convert_layout(factors, gl.SliceLayout(1, acc.type.layout))[:, None]


@gluon.jit
def consumer(given, ME: gl.constexpr, CAUSAL: gl.constexpr, OVERLAP: gl.constexpr):
    out, q_tiles, q_full, keys, values, row, first_row, steps, scale = given
    ROWS: gl.constexpr = q_tiles.shape[1]
    D: gl.constexpr = q_tiles.shape[2]
    of_scores: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [gl.num_warps(), 1], [16, keys[0].shape[1], 16])
    of_acc: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [gl.num_warps(), 1], [16, D, 16])
    of_weights: gl.constexpr = gl.DotOperandLayout(0, of_acc, 2)
    with argus.region("load_q"):
        x, first_row = q_tiles.index(ME), first_row + ME * ROWS
        acc = gl.zeros((ROWS, D), gl.float32, of_acc)
        row_sum = gl.zeros((ROWS,), gl.float32, gl.SliceLayout(1, of_scores))
        row_max = row_sum + float("-inf")
        mbarrier.wait(q_full.index(ME), 0)
    issued = issue_qk(x, keys, 0, of_scores)
    with argus.region("qk"):
        scores = hopper.warpgroup_mma_wait(0, deps=[issued])
        release(keys[2], 0)
    with argus.region("softmax"):
        wide, shrink, row_max, row_sum = softmax(scores, row_max, row_sum, first_row, 0, scale, CAUSAL)
        weights = gl.convert_layout(wide.to(out.dtype), of_weights)
    with argus.region("wait_full"):
        wait_full(values[1], 0)
    for turn in range(1, steps):
        # The last turn's weights meet their values now. With OVERLAP, that runs under this turn's softmax.
        next_scores = issue_qk(x, keys, turn, of_scores)
        next_acc = issue_pv(weights, values, acc, turn - 1)
        with argus.region("qk"):
            scores = hopper.warpgroup_mma_wait(1, deps=[next_scores])
            release(keys[2], turn)
        if not OVERLAP:
            with argus.region("pv"):
                acc, weights = hopper.warpgroup_mma_wait(0, deps=[next_acc, weights])
                release(values[2], turn - 1)
        with argus.region("softmax"):
            wide, shrink, row_max, row_sum = softmax(scores, row_max, row_sum, first_row, turn, scale, CAUSAL)
            # ptxas would hoist the wait for the product above the softmax, but not across the loop of an mbarrier.
            row_sum = gl.inline_asm_elementwise("", "=f,0", [row_sum], gl.float32, False, 1)
        with argus.region("wait_full"):
            wait_full(values[1], turn)
        if OVERLAP:
            with argus.region("pv"):
                acc, weights = hopper.warpgroup_mma_wait(0, deps=[next_acc, weights])
                release(values[2], turn - 1)
        with argus.region("softmax"):
            acc, weights = scaled(acc, shrink), gl.convert_layout(wide.to(out.dtype), of_weights)
    last = issue_pv(weights, values, acc, steps - 1)
    with argus.region("pv"):
        acc, weights = hopper.warpgroup_mma_wait(0, deps=[last, weights])
    with argus.region("store"):
        gl.thread_barrier()  # the result takes the place of the queries
        x.store(scaled(acc, 1 / row_sum).to(out.dtype))
        hopper.fence_async_shared()
        gl.thread_barrier()
        tma.async_copy_shared_to_global(out, [row + ME * ROWS, 0], x)
        tma.store_wait(0)


@gluon.jit
def first_consumer(given, CAUSAL: gl.constexpr, OVERLAP: gl.constexpr):
    consumer(given, 0, CAUSAL, OVERLAP)


@gluon.jit
def second_consumer(given, CAUSAL: gl.constexpr, OVERLAP: gl.constexpr):
    consumer(given, 1, CAUSAL, OVERLAP)


@gluon.jit(do_not_specialize=["heads", "sharing", "order"])
def specialised_attention(
    q,
    k,
    v,
    out,
    scale,
    length,
    heads,
    sharing,
    order,
    D: gl.constexpr,
    CAUSAL: gl.constexpr,
    BLOCK_M: gl.constexpr,
    BLOCK_N: gl.constexpr,
    STAGES: gl.constexpr,
    CONSUMERS: gl.constexpr,
    OVERLAP: gl.constexpr,
):
    q_tiles = gl.allocate_shared_memory(q.dtype, [CONSUMERS, BLOCK_M // CONSUMERS, D], q.layout)
    k_tiles = gl.allocate_shared_memory(k.dtype, [STAGES, BLOCK_N, D], k.layout)
    v_tiles = gl.allocate_shared_memory(v.dtype, [STAGES, BLOCK_N, D], v.layout)
    keys = (k_tiles, barriers(STAGES, 1), barriers(STAGES, CONSUMERS))
    values = (v_tiles, barriers(STAGES, 1), barriers(STAGES, CONSUMERS))
    q_full = barriers(2, 1)
    hopper.fence_async_shared()
    tiles, work = length // BLOCK_M, gl.program_id(0)
    head = gl.where(order == 2, work % heads, work // tiles)
    tile = gl.where(order == 2, work // heads, work % tiles)
    first_row = gl.where(order == 0, tile, tiles - 1 - tile) * BLOCK_M
    row, steps = head * length + first_row, gl.cdiv(first_row + BLOCK_M if CAUSAL else length, BLOCK_N)
    loading = (q, k, v, q_tiles, q_full, keys, values, row, head // sharing * length, steps)
    given = (out, q_tiles, q_full, keys, values, row, first_row, steps, scale)
    if CONSUMERS == 2:
        gl.warp_specialize(
            [
                (first_consumer, (given, CAUSAL, OVERLAP)),
                (second_consumer, (given, CAUSAL, OVERLAP)),
                (producer, loading),
            ],
            [4, 1],
            [232, 40],
        )
    else:
        gl.warp_specialize([(first_consumer, (given, CAUSAL, OVERLAP)), (producer, loading)], [1], [40])

"""Flash attention, forward, in Gluon. One warp loads with TMA, and up to three consumers share the tile's rows."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

import argus

from .rings import async_load, async_store, barriers, release, slot_of, thread_barrier, wait_empty, wait_full


@gluon.jit
def fill(source, row, ring, turn):
    tiles, full, empty = ring
    wait_empty(empty, turn)
    mbarrier.expect(slot_of(full, turn), source.block_type.nbytes)
    async_load(source, [row, 0], slot_of(full, turn), slot_of(tiles, turn))


@gluon.jit
def place(work, sizes, BLOCK_M: gl.constexpr, BLOCK_N: gl.constexpr, CAUSAL: gl.constexpr):
    """A piece of work's head, its first row there, and its number of steps."""
    length, heads, order = sizes
    tiles = gl.cdiv(length, BLOCK_M)
    head = gl.where(order == 2, work % heads, work // tiles)
    tile = gl.where(order == 2, work // heads, work % tiles)
    first_row = gl.where(order == 0, tile, tiles - 1 - tile) * BLOCK_M
    return head, first_row, gl.cdiv(gl.minimum(first_row + BLOCK_M, length) if CAUSAL else length, BLOCK_N)


@gluon.jit
def own_row(first_row, length, ME: gl.constexpr, ROWS: gl.constexpr):
    """A consumer beyond the head's end repeats its last rows."""
    return gl.minimum(first_row + ME * ROWS, length - ROWS)


@gluon.jit
def producer(q, k, v, queries, keys, values, sizes, sharing, CAUSAL: gl.constexpr):
    q_tiles, q_full, q_empty = queries
    CONSUMERS: gl.constexpr = q_tiles.shape[0] // q_full.shape[0]
    ROWS: gl.constexpr = q_tiles.shape[1]
    length, done, turn = sizes[0], 0, 0
    for work in range(gl.program_id(0), sizes[1] * gl.cdiv(length, CONSUMERS * ROWS), gl.num_programs(0)):
        with argus.region("load"):
            head, first_row, steps = place(work, sizes, CONSUMERS * ROWS, k.block_shape[0], CAUSAL)
            wait_empty(q_empty, done)
            mbarrier.expect(slot_of(q_full, done), CONSUMERS * q.block_type.nbytes)
            for each in gl.static_range(CONSUMERS):
                row, tile = own_row(first_row, length, each, ROWS), slot_of(q_tiles, done * CONSUMERS + each)
                async_load(q, [head * length + row, 0], slot_of(q_full, done), tile)
            for step in range(steps):
                fill(k, head // sharing * length + step * k.block_shape[0], keys, turn + step)
                fill(v, head // sharing * length + step * v.block_shape[0], values, turn + step)
            done, turn = done + 1, turn + steps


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
def softmax(scores, row_max, row_sum, first_row, step, scale, CAUSAL: gl.constexpr):
    layout: gl.constexpr = scores.type.layout
    key = step * scores.shape[1]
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
    out, queries, keys, values, may_issue, sizes, scale = given
    q_tiles, q_full, q_empty = queries
    CONSUMERS: gl.constexpr = q_tiles.shape[0] // q_full.shape[0]
    ROWS: gl.constexpr = q_tiles.shape[1]
    D: gl.constexpr = q_tiles.shape[2]
    of_scores: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [gl.num_warps(), 1], [16, keys[0].shape[1], 16])
    of_acc: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [gl.num_warps(), 1], [16, D, 16])
    of_weights: gl.constexpr = gl.DotOperandLayout(0, of_acc, 2)
    length, done, first = sizes[0], 0, 0
    for work in range(gl.program_id(0), sizes[1] * gl.cdiv(length, CONSUMERS * ROWS), gl.num_programs(0)):
        with argus.region("load_q"):
            head, first_row, steps = place(work, sizes, CONSUMERS * ROWS, keys[0].shape[1], CAUSAL)
            x, row = slot_of(q_tiles, done * CONSUMERS + ME), own_row(first_row, length, ME, ROWS)
            acc = gl.zeros((ROWS, D), gl.float32, of_acc)
            row_sum = gl.zeros((ROWS,), gl.float32, gl.SliceLayout(1, of_scores))
            row_max = row_sum + float("-inf")
            wait_full(q_full, done)
        issued = issue_qk(x, keys, first, of_scores)
        with argus.region("qk"):
            scores = hopper.warpgroup_mma_wait(0, deps=[issued])
            release(keys[2], first)
        with argus.region("softmax"):
            wide, shrink, row_max, row_sum = softmax(scores, row_max, row_sum, row, 0, scale, CAUSAL)
            weights = gl.convert_layout(wide.to(out.dtype), of_weights)
        if q_full.shape[0] > 1:
            with argus.region("store"):
                tma.store_wait(0)
                release(q_empty, done + 1, done > 0)
        with argus.region("wait_full"):
            wait_full(values[1], first)
        for turn in range(first + 1, first + steps):
            if CONSUMERS == 3:  # two fall into taking turns by themselves
                with argus.region("wait_turn"):
                    mbarrier.wait(may_issue.index(ME), (turn - done - (ME > 0)) & 1)
            # The last turn's weights meet their values now. With OVERLAP, that runs under this turn's softmax.
            next_scores = issue_qk(x, keys, turn, of_scores)
            next_acc = issue_pv(weights, values, acc, turn - 1)
            with argus.region("qk"):
                if CONSUMERS == 3:
                    release(may_issue, (ME + 1) % CONSUMERS)
                scores = hopper.warpgroup_mma_wait(1, deps=[next_scores])
                release(keys[2], turn)
            if not OVERLAP:
                with argus.region("pv"):
                    acc, weights = hopper.warpgroup_mma_wait(0, deps=[next_acc, weights])
                    release(values[2], turn - 1)
            with argus.region("softmax"):
                wide, shrink, row_max, row_sum = softmax(scores, row_max, row_sum, row, turn - first, scale, CAUSAL)
                # ptxas would hoist the product's wait above the softmax, but not across the loop of an mbarrier.
                row_sum = gl.inline_asm_elementwise("", "=f,0", [row_sum], gl.float32, False, 1)
            with argus.region("wait_full"):
                wait_full(values[1], turn)
            if OVERLAP:
                with argus.region("pv"):
                    acc, weights = hopper.warpgroup_mma_wait(0, deps=[next_acc, weights])
                    release(values[2], turn - 1)
            with argus.region("softmax"):
                acc, weights = scaled(acc, shrink), gl.convert_layout(wide.to(out.dtype), of_weights)
        done, first = done + 1, first + steps
        last = issue_pv(weights, values, acc, first - 1)
        with argus.region("pv"):
            acc, weights = hopper.warpgroup_mma_wait(0, deps=[last, weights])
            release(values[2], first - 1)
        with argus.region("store"):
            x.store(scaled(acc, 1 / row_sum).to(out.dtype))  # the result takes the place of the queries
            hopper.fence_async_shared()
            thread_barrier()
            async_store(out, [head * length + row, 0], x)
    with argus.region("store"):
        tma.store_wait(0)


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
    PERSISTENT: gl.constexpr,
):
    q_tiles = gl.allocate_shared_memory(q.dtype, [(1 + PERSISTENT) * CONSUMERS, BLOCK_M // CONSUMERS, D], q.layout)
    k_tiles = gl.allocate_shared_memory(k.dtype, [STAGES, BLOCK_N, D], k.layout)
    v_tiles = gl.allocate_shared_memory(v.dtype, [STAGES, BLOCK_N, D], v.layout)
    queries = (q_tiles, barriers(1 + PERSISTENT, 1), barriers(1 + PERSISTENT, CONSUMERS))
    keys = (k_tiles, barriers(STAGES, 1), barriers(STAGES, CONSUMERS))
    values = (v_tiles, barriers(STAGES, 1), barriers(STAGES, CONSUMERS))
    given = (out, queries, keys, values, barriers(CONSUMERS, 1), (length, heads, order), scale)
    hopper.fence_async_shared()
    if CONSUMERS == 1:
        gl.warp_specialize(
            [
                (consumer, (given, 0, CAUSAL, OVERLAP)),
                (producer, (q, k, v, queries, keys, values, given[5], sharing, CAUSAL)),
            ],
            [1],
            [40],
        )
    elif CONSUMERS == 2:
        gl.warp_specialize(
            [
                (consumer, (given, 0, CAUSAL, OVERLAP)),
                (consumer, (given, 1, CAUSAL, OVERLAP)),
                (producer, (q, k, v, queries, keys, values, given[5], sharing, CAUSAL)),
            ],
            [4, 1],
            [232, 40],
        )
    else:
        gl.warp_specialize(
            [
                (consumer, (given, 0, CAUSAL, OVERLAP)),
                (consumer, (given, 1, CAUSAL, OVERLAP)),
                (consumer, (given, 2, CAUSAL, OVERLAP)),
                (producer, (q, k, v, queries, keys, values, given[5], sharing, CAUSAL)),
            ],
            [4, 4, 1],
            [160, 160, 32],
        )

"""Flash attention, forward, that Triton pipelines, with pointers or with TMA. Heads lie one below the other."""

import triton
import triton.language as tl

import argus


@triton.jit
def fetch(source, row, ROWS: tl.constexpr, D: tl.constexpr, TMA: tl.constexpr):
    if TMA:
        return source.load([row, 0])
    else:
        return tl.load(source + (row + tl.arange(0, ROWS))[:, None] * D + tl.arange(0, D)[None, :])


@triton.jit
def attend(
    state, x, k, v, base, first, last, rows, scale, BLOCK_N: tl.constexpr, MASKED: tl.constexpr, TMA: tl.constexpr
):
    acc, row_max, row_sum = state
    for key in range(first, last, BLOCK_N):
        with argus.region("load_k"):
            keys = fetch(k, base + key, BLOCK_N, x.shape[1], TMA)
        with argus.region("qk"):
            scores = tl.dot(x, keys.T)
        with argus.region("softmax"):
            if MASKED:
                scores = tl.where(rows[:, None] >= key + tl.arange(0, BLOCK_N)[None, :], scores, float("-inf"))
            new_max = tl.maximum(row_max, tl.max(scores, 1) * scale)
            weights = tl.exp2(scores * scale - new_max[:, None])
            shrink = tl.exp2(row_max - new_max)
            row_max, row_sum = new_max, row_sum * shrink + tl.sum(weights, 1)
            acc *= shrink[:, None]
        with argus.region("load_v"):
            values = fetch(v, base + key, BLOCK_N, x.shape[1], TMA)
        with argus.region("pv"):
            acc = tl.dot(weights.to(x.dtype), values, acc)
    return acc, row_max, row_sum


@triton.jit(do_not_specialize=["heads", "sharing", "order"])
def attention(
    q,
    k,
    v,
    out,
    scale,
    length,
    heads,
    sharing,
    order,
    D: tl.constexpr,
    CAUSAL: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    TMA: tl.constexpr,
):
    with argus.region("load_q"):
        tiles, work = length // BLOCK_M, tl.program_id(0)
        head = tl.where(order == 2, work % heads, work // tiles)
        tile = tl.where(order == 2, work // heads, work % tiles)
        first_row = tl.where(order == 0, tile, tiles - 1 - tile) * BLOCK_M
        rows, base = first_row + tl.arange(0, BLOCK_M), head // sharing * length
        x = fetch(q, head * length + first_row, BLOCK_M, D, TMA)
        zeros = tl.zeros((BLOCK_M,), tl.float32)
        state = tl.zeros((BLOCK_M, D), tl.float32), zeros + float("-inf"), zeros
    if CAUSAL:
        diagonal = first_row // BLOCK_N * BLOCK_N
        state = attend(state, x, k, v, base, 0, diagonal, rows, scale, BLOCK_N, False, TMA)
        state = attend(state, x, k, v, base, diagonal, first_row + BLOCK_M, rows, scale, BLOCK_N, True, TMA)
    else:
        state = attend(state, x, k, v, base, 0, length, rows, scale, BLOCK_N, False, TMA)
    with argus.region("store"):
        result = (state[0] / state[2][:, None]).to(x.dtype)
        if TMA:
            out.store([head * length + first_row, 0], result)
        else:
            tl.store(out + (head * length + rows)[:, None] * D + tl.arange(0, D)[None, :], result)

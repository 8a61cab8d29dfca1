"""Kernels with planted compiler decisions."""

import triton
import triton.language as tl

import argus


@triton.jit
def fetch(pointers, offset):
    return tl.load(pointers + offset)


@triton.jit
def product(a_ptr, b_ptr, c_ptr, s_ptr, K, B: tl.constexpr, SUM_STAGES: tl.constexpr, PRINTS: tl.constexpr):
    with argus.region("setup"):
        r = tl.arange(0, B)
        acc = tl.zeros((B, B), tl.float32)
    for k in range(0, K, B):
        with argus.region("load_a"):
            a = fetch(a_ptr + r[:, None] * K + r[None, :], k)
        with argus.region("load_b"):
            b = fetch(b_ptr + r[:, None] * B + r[None, :], k * B)
        with argus.region("mma"):
            acc = tl.dot(a, b, acc)
        if PRINTS:  # a call within the pipeline makes ptxas serialise it
            tl.device_print("k", k)
    with argus.region("sum"):
        total = tl.zeros((B,), tl.float32)
        for k in tl.range(0, K, B, num_stages=SUM_STAGES):
            total += tl.load(s_ptr + k + r)
    with argus.region("store"):
        tl.store(c_ptr + r[:, None] * B + r[None, :], acc + tl.sum(total))


@triton.jit
def transpose(x_ptr, out_ptr, B: tl.constexpr):
    offsets = tl.arange(0, B)[:, None] * B + tl.arange(0, B)[None, :]
    with argus.region("read"):
        tile = tl.load(x_ptr + offsets)
    with argus.region("copy"):
        tl.store(out_ptr + B * B + offsets, tile)
    with argus.region("turn"):
        tl.store(out_ptr + offsets, tl.trans(tile))


@triton.jit
def gathered(a_ptr, b_ptr, c_ptr, K, B: tl.constexpr):
    r = tl.arange(0, B)
    acc = tl.zeros((B, B), tl.float32)
    tiles = tl.make_tensor_descriptor(b_ptr, [K, B], [B, 1], [B, B])
    for k in range(0, K, B):
        with argus.region("index"):  # two bytes a thread are too few to copy asynchronously
            rows = tl.load(c_ptr + k + r).to(tl.int32)
        with argus.region("rows"):
            a = tl.load(a_ptr + rows[:, None] * K + r[None, :])
        with argus.region("tile"):
            b = tiles.load([k, 0])
        acc = tl.dot(a, b, acc)
    tl.store(c_ptr + r[:, None] * B + r[None, :], acc)

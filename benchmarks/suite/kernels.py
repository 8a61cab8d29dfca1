"""The suite's kernels that are not among the examples."""

import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

import argus


@triton.jit
def gemv(weight_ptr, x_ptr, out_ptr, K, BN: tl.constexpr, BK: tl.constexpr):
    with argus.region("setup"):
        rows = tl.program_id(0) * BN + tl.arange(0, BN)
        depth = tl.arange(0, BK)
        weight_tile = weight_ptr + rows[:, None] * K + depth[None, :]
        acc = tl.zeros((BN, BK), tl.float32)
    for k in range(0, K, BK):
        with argus.region("load"):
            weights = tl.load(weight_tile + k)
            x = tl.load(x_ptr + k + depth[None, :])
        with argus.region("multiply"):
            acc += weights.to(tl.float32) * x.to(tl.float32)
    with argus.region("reduce"):
        total = tl.sum(acc, 1)
    with argus.region("store"):
        tl.store(out_ptr + rows, total.to(tl.bfloat16))


def launch_gemv(weight, x):
    rows, depth = weight.shape
    out = torch.empty(rows, device=x.device, dtype=x.dtype)
    gemv[(rows // 4,)](weight, x, out, depth, BN=4, BK=1024, num_warps=4)
    return out


@gluon.jit
def softmax(x_ptr, out_ptr, M, N: gl.constexpr):
    columns = gl.arange(0, N, layout=gl.BlockedLayout([4], [32], [8], [0]))
    for row in range(gl.program_id(0), M, gl.num_programs(0)):
        with argus.region("load"):
            x = gl.load(x_ptr + row * N + columns)
        with argus.region("max"):
            x -= gl.max(x, 0)
        with argus.region("exp"):
            weights = gl.exp(x)
            total = gl.sum(weights, 0)
        with argus.region("store"):
            gl.store(out_ptr + row * N + columns, weights / total)


def launch_softmax(x):
    rows, width = x.shape
    out = torch.empty_like(x)
    softmax[(rows // 4,)](x, out, rows, N=width, num_warps=8)
    return out

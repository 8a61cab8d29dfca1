"""Kernels with tags."""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

import argus


@triton.jit
def tiles(x_ptr, out_ptr, N, BLOCK: tl.constexpr):
    argus.tag("block", BLOCK)
    for i in range(N):
        tile = tl.program_id(0) * N + i
        with argus.region("load"):
            argus.tag("tile", tile - 5)
            x = tl.load(x_ptr + tile * BLOCK + tl.arange(0, BLOCK))
        with argus.region("store"):
            argus.tag("wide", tile.to(tl.int64) + (1 << 32))
            tl.store(out_ptr + tile * BLOCK + tl.arange(0, BLOCK), tl.exp(x))


@triton.jit
def pipelined(a_ptr, b_ptr, out_ptr, K):
    rows, depth = tl.arange(0, 64), tl.arange(0, 64)
    total = tl.zeros((64, 64), tl.float32)
    for k in range(0, K, 64):
        argus.tag("k", k)
        with argus.region("load"):
            a = tl.load(a_ptr + rows[:, None] * K + (k + depth)[None, :])
            b = tl.load(b_ptr + (k + depth)[:, None] * 64 + rows[None, :])
        with argus.region("mma"):
            total = tl.dot(a, b, total)
    tl.store(out_ptr + rows[:, None] * 64 + rows[None, :], total.to(out_ptr.dtype.element_ty))


@gluon.jit
def fill(out_ptr, N, ROLE: gl.constexpr):
    with argus.region("fill"):
        argus.tag("role", ROLE)
        gl.store(out_ptr + ROLE, N.to(gl.float32))


@gluon.jit
def roles(out_ptr, N):
    gl.warp_specialize([(fill, (out_ptr, N, 0)), (fill, (out_ptr, N, 1))], [4], [24])

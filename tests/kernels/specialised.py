"""Warp-specialised kernels with several layouts of partitions. Each partition has an instruction of its own."""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

import argus


@gluon.jit
def sine(x_ptr):
    gl.store(x_ptr, gl.inline_asm_elementwise("sin.approx.f32 $0, $1;", "=r,r", [gl.load(x_ptr)], gl.float32, True, 1))


@gluon.jit
def cosine(x_ptr):
    gl.store(x_ptr, gl.inline_asm_elementwise("cos.approx.f32 $0, $1;", "=r,r", [gl.load(x_ptr)], gl.float32, True, 1))


@gluon.jit
def power(x_ptr):
    gl.store(x_ptr, gl.exp2(gl.load(x_ptr)))


@gluon.jit
def root(x_ptr):
    gl.store(x_ptr, gl.rsqrt(gl.load(x_ptr)))


@gluon.jit
def nothing(x_ptr):
    pass


@gluon.jit
def pair(x_ptr, y_ptr, WARPS: gl.constexpr):
    gl.warp_specialize([(sine, (x_ptr,)), (cosine, (y_ptr,))], [WARPS], [24])


@gluon.jit
def rising(x_ptr):
    gl.warp_specialize(
        [(sine, (x_ptr,)), (cosine, (x_ptr + 1,)), (power, (x_ptr + 2,)), (root, (x_ptr + 3,))], [1, 2, 8], [24, 24, 40]
    )


@gluon.jit
def twice(x_ptr):
    gl.warp_specialize([(sine, (x_ptr,)), (cosine, (x_ptr + 1,)), (power, (x_ptr + 2,))], [4, 2], [24, 24])
    gl.warp_specialize([(sine, (x_ptr + 3,)), (root, (x_ptr + 4,)), (cosine, (x_ptr + 5,))], [1, 4], [24, 24])


@gluon.jit
def repeated(x_ptr, N):
    for i in range(N):
        if gl.load(x_ptr + i) > 0:
            gl.warp_specialize([(sine, (x_ptr + i,)), (cosine, (x_ptr + N + i,))], [2], [24])


@gluon.jit
def wrapped(x_ptr):
    root(x_ptr)


@gluon.jit
def split(x_ptr):
    gl.warp_specialize([(power, (x_ptr,)), (wrapped, (x_ptr + 1,))], [4], [24])


@gluon.jit
def in_helper(x_ptr):
    split(x_ptr)


@gluon.jit
def either(x_ptr, N):
    if N > 0:
        gl.warp_specialize([(sine, (x_ptr,)), (cosine, (x_ptr + 1,))], [4], [24])
    else:
        gl.warp_specialize([(power, (x_ptr,)), (root, (x_ptr + 1,))], [4], [24])


@gluon.jit
def empty_default(x_ptr):
    gl.warp_specialize([(nothing, (x_ptr,)), (root, (x_ptr,)), (nothing, (x_ptr,))], [4, 4], [24, 24])


@gluon.jit
def identical(x_ptr):
    gl.warp_specialize([(sine, (x_ptr,)), (root, (x_ptr + 1,)), (root, (x_ptr + 1,))], [4, 4], [24, 24])


@triton.jit
def automatic(a_ptr, b_ptr, N):
    a = tl.make_tensor_descriptor(a_ptr, [N, N], [N, 1], [128, 64])
    b = tl.make_tensor_descriptor(b_ptr, [N, N], [N, 1], [64, 128])
    c = tl.make_tensor_descriptor(a_ptr, [N, N], [N, 1], [128, 128])
    acc = tl.zeros((128, 128), tl.float32)
    for k in tl.range(0, N, 64, warp_specialize=True):
        with argus.region("load"):
            x, y = a.load([0, k]), b.load([k, 0])
        with argus.region("dot"):
            acc = tl.dot(x, y, acc)
    with argus.region("store"):
        c.store([0, 0], acc.to(tl.float16))

"""Kernels whose machine code hides code addresses, or whose line tables mislead."""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

import argus


@triton.jit
def division(x_ptr, y_ptr, out_ptr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    with argus.region("load"):
        x = tl.load(x_ptr + offsets)
        y = tl.load(y_ptr + offsets)
    with argus.region("quotient"):
        quotient = tl.div_rn(x, y)
    with argus.region("ratio"):
        ratio = tl.div_rn(y, quotient + 1.0)
    with argus.region("remainder"):
        remainder = (x * 1e12).to(tl.int64) % ((y * 1e3).to(tl.int64) | 1)
    with argus.region("store"):
        tl.store(out_ptr + offsets, ratio + remainder.to(tl.float32))


@triton.jit(noinline=True)
def polynomial(x):
    with argus.region("horner"):
        y = tl.sin(x) * x + 3.0
    return y


@triton.jit
def outlined(x_ptr, out_ptr):
    x = tl.load(x_ptr + tl.program_id(0))
    with argus.region("call"):
        y = polynomial(x)
    tl.store(out_ptr + tl.program_id(0), y)


@triton.jit(debug=True)
def asserting(x_ptr, out_ptr, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    with argus.region("check"):
        x = tl.load(x_ptr + offsets)
        tl.device_assert(x == x, "not a number")
    with argus.region("store"):
        tl.store(out_ptr + offsets, tl.exp(x))


@gluon.jit
def produce(x_ptr, stage, full, empty, N, BLOCK: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
    for i in range(N):
        with argus.region("wait_empty"):
            mbarrier.wait(empty, (i & 1) ^ 1)
        with argus.region("fill"):
            stage.store(gl.load(x_ptr + (gl.program_id(0) * N + i) * BLOCK + gl.arange(0, BLOCK, layout=layout)))
            mbarrier.arrive(full)


@gluon.jit
def consume(out_ptr, stage, full, empty, N, BLOCK: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
    total = gl.zeros([BLOCK], gl.float32, layout)
    for i in range(N):
        with argus.region("wait_full"):
            mbarrier.wait(full, i & 1)
        with argus.region("add"):
            total += gl.exp(stage.load(layout))
            mbarrier.arrive(empty)
    gl.store(out_ptr + gl.program_id(0) * BLOCK + gl.arange(0, BLOCK, layout=layout), total)


@gluon.jit
def count(out_ptr, N, SLOT: gl.constexpr):
    with argus.region("count"):
        gl.store(out_ptr + SLOT, N.to(gl.float32))


@gluon.jit
def specialised(x_ptr, out_ptr, count_ptr, N, BLOCK: gl.constexpr):
    stage = gl.allocate_shared_memory(gl.float32, [BLOCK], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    full = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(full, count=1)
    mbarrier.init(empty, count=1)
    with argus.region("roles"):
        gl.warp_specialize(
            [
                (consume, (out_ptr, stage, full, empty, N, BLOCK)),
                (produce, (x_ptr, stage, full, empty, N, BLOCK)),
                (count, (count_ptr, N, 0)),
                (count, (count_ptr, N, 1)),
                (count, (count_ptr, N, 2)),
            ],
            [4, 1, 1, 1],
            [24, 24, 24, 24],
        )


@triton.jit
def some_lanes_exit(x_ptr, out_ptr, N):
    lanes = tl.arange(0, 32)
    with argus.region("leave"):
        exit_if_odd: tl.constexpr = "{ .reg .pred odd; and.b32 $0, $1, 1; setp.ne.u32 odd, $0, 0; @odd exit; }"
        zero = tl.inline_asm_elementwise(exit_if_odd, "=r,r", [lanes], tl.int32, is_pure=False, pack=1)
    with argus.region("work"):
        x = tl.load(x_ptr + lanes + zero)
        for _ in range(N):
            x = x * 0.999 + 0.5
    with argus.region("store"):
        tl.store(out_ptr + lanes, x)

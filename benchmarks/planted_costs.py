"""Kernels with a cost planted in the region "planted"."""

import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

import argus

ROUNDS = 2000
SLOW_CTA, CTA_CYCLES, STAGE_CYCLES, STAGES = 5, 400_000, 100_000, 40
SPIN = tl.constexpr(
    """{ .reg .pred more; .reg .b32 first, now;
    mov.u32 first, %clock;
    again: mov.u32 now, %clock; sub.u32 now, now, first; setp.lt.u32 more, now, $1; @more bra again;
    mov.u32 $0, 0; }"""
)
# Every lane reads the same bank. $2 is zero, which the compiler doesn't know.
CONFLICT = tl.constexpr(
    """{ .shared .b32 words[1024]; .reg .b32 at, base;
    mov.u32 base, words; mov.u32 at, %laneid; mad.lo.u32 base, at, 128, base; mov.u32 $0, $1;"""
    + "mad.lo.u32 at, $0, $2, base; ld.volatile.shared.b32 $0, [at];" * 16
    + "mul.lo.u32 $0, $0, $2; }"
)


@triton.jit
def chain(x, LENGTH: tl.constexpr):
    for _ in tl.static_range(LENGTH):
        x = x * x + 0.125
    return x


@triton.jit
def serial(table_ptr, out_ptr, rounds, zero, KIND: tl.constexpr, SIZE: tl.constexpr):
    """One warp, and each instruction needs the one before. With SIZE 0, "planted" is gone."""
    x = tl.arange(0, 32).to(tl.float32) / 100
    chased = tl.program_id(0) * 499 + tl.zeros((32,), tl.int32)
    for _ in range(rounds):
        with argus.region("before"):
            x = chain(x, 48)
        with argus.region("planted"):
            if KIND == "chain":
                x = chain(x, SIZE)
            elif SIZE > 0:
                index = x.to(tl.int32, bitcast=True) & zero
                if KIND == "chase":
                    index += chased
                    for _ in tl.static_range(SIZE):
                        index = tl.load(table_ptr + index, cache_modifier=".cg")
                    chased = index
                else:
                    index = tl.inline_asm_elementwise(
                        CONFLICT, "=r,r,r", [index, zero], tl.int32, is_pure=False, pack=1
                    )
                x = (x.to(tl.int32, bitcast=True) + (index & zero)).to(tl.float32, bitcast=True)
        with argus.region("after"):
            x = chain(x, 40)
    tl.store(out_ptr + tl.arange(0, 32), x)


@triton.jit
def one_slow_cta(out_ptr, slow, cycles):
    with argus.region("before"):
        zero = tl.inline_asm_elementwise(SPIN, "=r,r", [cycles // 4], tl.int32, is_pure=False, pack=1)
    with argus.region("planted"):
        mine = tl.where(tl.program_id(0) == slow, cycles, cycles // 8)
        zero += tl.inline_asm_elementwise(SPIN, "=r,r", [mine], tl.int32, is_pure=False, pack=1)
    tl.store(out_ptr, zero.to(tl.float32))


@gluon.jit
def producer(full, empty, stages, cycles):
    for i in range(stages):
        with argus.region("wait_empty"):
            mbarrier.wait(empty, (i & 1) ^ 1)
        with argus.region("planted"):
            gl.inline_asm_elementwise(SPIN, "=r,r", [cycles], gl.int32, is_pure=False, pack=1)
        with argus.region("publish"):
            mbarrier.arrive(full)


@gluon.jit
def consumer(full, empty, stages):
    for i in range(stages):
        with argus.region("starved"):
            mbarrier.wait(full, i & 1)
        with argus.region("release"):
            mbarrier.arrive(empty)


@gluon.jit
def pipeline(out_ptr, stages, cycles):
    full = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(full, count=1)
    mbarrier.init(empty, count=1)
    gl.warp_specialize([(consumer, (full, empty, stages)), (producer, (full, empty, stages, cycles))], [4], [24])
    gl.store(out_ptr, 1.0)


SERIAL = {
    "short_chain": ("chain", 160),
    "long_chain": ("chain", 1000),
    "pointer_chase": ("chase", 6),
    "bank_conflicts": ("conflict", 1),
}


class Launches:
    def __init__(self):
        self.table = (torch.arange(1 << 17, device="cuda", dtype=torch.int32) + 4099) % (1 << 17)
        self.out = torch.zeros(32, device="cuda")

    def serial(self, kind, size):
        """An SM's distance from L2 is its own, so the chase runs on all of them, and the slowest sets the time."""
        ctas = torch.cuda.get_device_properties(0).multi_processor_count if kind == "chase" else 1
        serial[(ctas,)](self.table, self.out, ROUNDS, 0, kind, size, num_warps=1)

    def spin(self, cycles, ctas=1):
        one_slow_cta[(ctas,)](self.out, SLOW_CTA % ctas, cycles, num_warps=1)

    def pipeline(self):
        pipeline[(1,)](self.out, STAGES, STAGE_CYCLES, maxnreg=128)

"""A kernel whose regions take a known number of cycles."""

import triton
import triton.language as tl

import argus

SPIN = tl.constexpr(
    """{ .reg .pred more; .reg .b32 first, now;
    mov.u32 first, %clock;
    again: mov.u32 now, %clock; sub.u32 now, now, first; setp.lt.u32 more, now, $1; @more bra again;
    mov.u32 $0, 0; }"""
)


@triton.jit
def spin(cycles):
    return tl.inline_asm_elementwise(SPIN, "=r,r", [cycles], tl.int32, is_pure=False, pack=1)


@triton.jit
def planted(out_ptr, slow, even):
    """With four warps: the first spins for `slow` cycles, the others wait for it, then all spin for `even`."""
    threads = tl.arange(0, 128)
    with argus.region("uneven"):
        zero = spin(tl.where(threads < 32, slow, 0))
    with argus.region("barrier"):
        late = tl.inline_asm_elementwise("mov.u32 $0, %clock;", "=r,r", [zero], tl.int32, is_pure=False, pack=1)
        tl.debug_barrier()
    with argus.region("even"):
        for _ in tl.static_range(8):  # arithmetic, which the hardware lets run on past a barrier
            late = late * late + 1
        zero += spin(even + (late & 1))
    with argus.region("store"):
        tl.store(out_ptr + tl.program_id(0) * 128 + threads, zero.to(tl.float32))


@triton.jit
def spanning(out_ptr, ROUNDS, INSIDE, OUTSIDE):
    """The span takes the end of one iteration and the start of the next."""
    zero = 0
    for _ in range(ROUNDS):
        zero += spin(INSIDE)
        argus.end("span")
        with argus.region("between"):
            zero += spin(OUTSIDE)
        argus.begin("span")
        zero += spin(INSIDE)
    tl.store(out_ptr, zero.to(tl.float32))


@triton.jit
def lasting(out_ptr, rounds, cycles, BY_ADDRESS: tl.constexpr):
    """`BY_ADDRESS` makes a pointer from an integer, so that the launch can't be replayed."""
    zero = 0
    for _ in range(rounds):
        with argus.region("long"):
            zero += spin(cycles)
        with argus.region("short"):
            zero += spin(1000)
    if BY_ADDRESS:
        out_ptr = tl.load(out_ptr).to(tl.pointer_type(tl.float32))
    tl.store(out_ptr, zero.to(tl.float32))


@triton.jit
def printing(cycles):
    with argus.region("spin"):
        zero = spin(cycles)
    with argus.region("print"):
        if zero != 0:
            tl.device_print("never", zero)

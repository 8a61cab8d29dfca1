"""A kernel that overwrites its input, so that a launch which takes effect twice, or never, shows."""

import triton
import triton.language as tl

import argus


@triton.jit
def bump(x_ptr):
    offsets = tl.program_id(0) * 256 + tl.arange(0, 256)
    with argus.region("read"):
        x = tl.load(x_ptr + offsets)
    with argus.region("write"):
        tl.store(x_ptr + offsets, x + 1)


@triton.jit
def bump_through_a_table(table_ptr):
    with argus.region("add"):
        tl.atomic_add(tl.load(table_ptr).to(tl.pointer_type(tl.float32)), 1.0)

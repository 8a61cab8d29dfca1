"""A kernel whose phases move known numbers of bytes. With `SYNC`, all CTAs finish one before any starts the next."""

import triton
import triton.language as tl

import argus

BLOCK = 16384


@triton.jit
def meet(arrived_ptr, times, SYNC: tl.constexpr):
    if SYNC:
        tl.atomic_add(arrived_ptr, 1)
        while tl.atomic_add(arrived_ptr, 0) < times * tl.num_programs(0):
            pass


@triton.jit
def phases(a_ptr, b_ptr, c_ptr, d_ptr, sums_ptr, arrived_ptr, N, BLOCK: tl.constexpr, SYNC: tl.constexpr):
    """Reads 2N floats, then writes N, then computes, then copies N."""
    first, step, lanes = tl.program_id(0) * BLOCK, tl.num_programs(0) * BLOCK, tl.arange(0, BLOCK)
    with argus.region("read"):
        total = tl.zeros((BLOCK,), tl.float32)
        for at in range(first, 2 * N, step):
            total += tl.load(a_ptr + at + lanes)
        meet(arrived_ptr, 1, SYNC)
    with argus.region("write"):
        for at in range(first, N, step):
            tl.store(b_ptr + at + lanes, total)
        meet(arrived_ptr, 2, SYNC)
    with argus.region("compute"):
        for _ in range(N >> 17):
            total = total * total + 0.125
        meet(arrived_ptr, 3, SYNC)
    with argus.region("copy"):
        for at in range(first, N, step):
            tl.store(d_ptr + at + lanes, tl.load(c_ptr + at + lanes))
        tl.store(sums_ptr + tl.program_id(0), tl.sum(total))


def known_bytes(floats):
    """What each phase reads and writes."""
    size = 4 * floats
    return {"read": (2 * size, 0), "write": (0, size), "compute": (0, 0), "copy": (size, size)}


def launch(floats, sync, times=1):
    import torch

    ctas = torch.cuda.get_device_properties(0).multi_processor_count  # all resident, as a grid's barrier needs
    a, b, c, d = (torch.full((n,), 1e-6, device="cuda") for n in (2 * floats, floats, floats, floats))
    sums = torch.empty(ctas, device="cuda")
    for _ in range(times):
        arrived = torch.zeros(1, dtype=torch.int32, device="cuda")
        phases[(ctas,)](a, b, c, d, sums, arrived, floats, BLOCK=BLOCK, SYNC=sync, num_warps=16)


def program(floats, times=1):
    """Each host region is named after the method that its kernel allows."""
    for method, sync in (("cuts", False), ("samples", True)):
        with argus.region(method):
            launch(floats, sync, times)

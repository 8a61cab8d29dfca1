"""A warp-specialised GEMM. With one slot between them, producer and consumer take turns, and each waits for the other.

The fix is a ring of four slots, so that the next tiles load while this one is multiplied.
"""

import torch
from pair import run_pair
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

import argus

# Gluon renamed these after Triton 3.6.
thread_barrier = gl.barrier if hasattr(gl, "barrier") else gl.thread_barrier
async_load = tma.async_load if hasattr(tma, "async_load") else tma.async_copy_global_to_shared

BM, BN, BK = gl.constexpr(128), gl.constexpr(256), gl.constexpr(64)
SIZE, DEPTH = gl.constexpr(4096), gl.constexpr(8192)


@gluon.jit
def producer(a_desc, b_desc, a_ring, b_ring, full, empty):
    slots: gl.constexpr = a_ring.shape[0]
    for step in range(DEPTH // BK):
        slot = step % slots
        with argus.region("wait_empty"):
            mbarrier.wait(empty.index(slot), step // slots & 1 ^ 1)  # a new mbarrier passes a wait for parity 1
        with argus.region("load"):
            filled = full.index(slot)
            mbarrier.expect(filled, a_desc.block_type.nbytes + b_desc.block_type.nbytes)
            async_load(a_desc, [gl.program_id(1) * BM, step * BK], filled, a_ring.index(slot))
            async_load(b_desc, [step * BK, gl.program_id(0) * BN], filled, b_ring.index(slot))


@gluon.jit
def consumer(c_ptr, a_ring, b_ring, full, empty):
    slots: gl.constexpr = a_ring.shape[0]
    layout: gl.constexpr = gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[8, 1], instr_shape=[16, BN, 16])
    acc = gl.zeros((BM, BN), gl.float32, layout)
    for step in range(DEPTH // BK):
        slot = step % slots
        with argus.region("wait_full"):
            mbarrier.wait(full.index(slot), step // slots & 1)
        with argus.region("multiply"):
            issued = hopper.warpgroup_mma(a_ring.index(slot), b_ring.index(slot), acc, is_async=True)
            acc = hopper.warpgroup_mma_wait(0, deps=[issued])
        with argus.region("release"):
            thread_barrier()  # one thread arrives for both warpgroups
            mbarrier.arrive(empty.index(slot))
    with argus.region("store"):
        rows = gl.program_id(1) * BM + gl.arange(0, BM, gl.SliceLayout(1, layout))
        columns = gl.program_id(0) * BN + gl.arange(0, BN, gl.SliceLayout(0, layout))
        gl.store(c_ptr + rows[:, None] * SIZE + columns[None, :], acc)


@gluon.jit
def pipeline(a_desc, b_desc, c_ptr, SLOTS: gl.constexpr):
    a_ring = gl.allocate_shared_memory(gl.bfloat16, [SLOTS, BM, BK], a_desc.layout)
    b_ring = gl.allocate_shared_memory(gl.bfloat16, [SLOTS, BK, BN], b_desc.layout)
    full = gl.allocate_shared_memory(gl.int64, [SLOTS, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [SLOTS, 1], mbarrier.MBarrierLayout())
    for slot in gl.static_range(SLOTS):
        mbarrier.init(full.index(slot), count=1)
        mbarrier.init(empty.index(slot), count=1)
    hopper.fence_async_shared()
    gl.warp_specialize(
        [(consumer, (c_ptr, a_ring, b_ring, full, empty)), (producer, (a_desc, b_desc, a_ring, b_ring, full, empty))],
        worker_num_warps=[1],
        worker_num_regs=[24],
    )


@gluon.jit
def faulty_starved_consumer(a_desc, b_desc, c_ptr):
    pipeline(a_desc, b_desc, c_ptr, 1)


@gluon.jit
def fixed_starved_consumer(a_desc, b_desc, c_ptr):
    pipeline(a_desc, b_desc, c_ptr, 4)


def descriptor(shape, block):
    tensor = torch.randn(*(size.value for size in shape), device="cuda", dtype=torch.bfloat16)
    block = [size.value for size in block]
    return TensorDescriptor.from_tensor(tensor, block, gl.NVMMASharedLayout.get_default_for(block, gl.bfloat16))


def versions():
    torch.manual_seed(0)
    a, b = descriptor((SIZE, DEPTH), (BM, BK)), descriptor((DEPTH, SIZE), (BK, BN))

    def launch(kernel):
        c = torch.empty(SIZE.value, SIZE.value, device="cuda")
        kernel[(SIZE.value // BN.value, SIZE.value // BM.value)](a, b, c, num_warps=8, maxnreg=168)
        return c

    return lambda: launch(faulty_starved_consumer), lambda: launch(fixed_starved_consumer)


if __name__ == "__main__":
    run_pair(*versions())

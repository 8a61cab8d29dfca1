"""A warp-specialised, persistent GEMM for Hopper, in Gluon: one warp loads with TMA, two warpgroups run wgmma.

Profile it with `argus run -- python examples/gluon_gemm.py`.
"""

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

import argus

# Gluon renamed these after Triton 3.6.
thread_barrier = gl.barrier if hasattr(gl, "barrier") else gl.thread_barrier
async_load = tma.async_load if hasattr(tma, "async_load") else tma.async_copy_global_to_shared
async_store = tma.async_store if hasattr(tma, "async_store") else tma.async_copy_shared_to_global

BM, BN, BK = gl.constexpr(128), gl.constexpr(256), gl.constexpr(64)
STAGES = gl.constexpr(3)
GROUP = gl.constexpr(8)  # tile rows that are walked together, so that they share columns of B in L2


@gluon.jit
def corner(tile, N):
    band = GROUP * (N // BN)
    return (tile // band * GROUP + tile % GROUP) * BM, tile % band // GROUP * BN


@gluon.jit
def advance(slot, phase):
    wraps = slot == STAGES - 1
    return gl.where(wraps, 0, slot + 1), gl.where(wraps, phase ^ 1, phase)


@gluon.jit
def producer(a_desc, b_desc, a_ring, b_ring, full, empty, M, N, K):
    slot = 0
    phase = 1  # a new mbarrier passes a wait for parity 1 at once, so the first lap finds every slot free
    for tile in range(gl.program_id(0), (M // BM) * (N // BN), gl.num_programs(0)):
        with argus.region("next_tile"):
            row, column = corner(tile, N)
        for k in range(0, K, BK):
            with argus.region("wait_empty"):
                mbarrier.wait(empty.index(slot), phase)
            with argus.region("load"):
                mbarrier.expect(full.index(slot), a_desc.block_type.nbytes + b_desc.block_type.nbytes)
                async_load(a_desc, [row, k], full.index(slot), a_ring.index(slot))
                async_load(b_desc, [k, column], full.index(slot), b_ring.index(slot))
                slot, phase = advance(slot, phase)


@gluon.jit
def release_previous(empty, slot, pred):
    thread_barrier()  # one thread arrives for both warpgroups, so both must have finished with the slot
    mbarrier.arrive(empty.index(gl.where(slot == 0, STAGES, slot) - 1), pred=pred)


@gluon.jit
def consumer(c_desc, a_ring, b_ring, c_tile, full, empty, M, N, K):
    layout: gl.constexpr = gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[8, 1], instr_shape=[16, BN, 16])
    slot = 0
    phase = 0
    for tile in range(gl.program_id(0), (M // BM) * (N // BN), gl.num_programs(0)):
        acc = gl.zeros((BM, BN), gl.float32, layout)
        for k in range(0, K, BK):
            with argus.region("wait_full"):
                mbarrier.wait(full.index(slot), phase)
            with argus.region("mma"):
                issued = hopper.warpgroup_mma(a_ring.index(slot), b_ring.index(slot), acc, is_async=True)
                acc = hopper.warpgroup_mma_wait(1, deps=[issued])
            with argus.region("release"):
                release_previous(empty, slot, k > 0)  # this slot's product is still in flight
                slot, phase = advance(slot, phase)
        with argus.region("drain"):
            acc = hopper.warpgroup_mma_wait(0, deps=[acc])
            release_previous(empty, slot, True)
        with argus.region("store"):
            row, column = corner(tile, N)
            tma.store_wait(0)
            thread_barrier()  # only the threads that issued the last tile's store have waited for it
            c_tile.store(acc.to(gl.bfloat16))
            hopper.fence_async_shared()
            thread_barrier()
            async_store(c_desc, [row, column], c_tile)
    tma.store_wait(0)


@gluon.jit
def gluon_gemm(a_desc, b_desc, c_desc, M, N, K):
    with argus.region("setup"):
        a_ring = gl.allocate_shared_memory(gl.bfloat16, [STAGES, BM, BK], a_desc.layout)
        b_ring = gl.allocate_shared_memory(gl.bfloat16, [STAGES, BK, BN], b_desc.layout)
        c_tile = gl.allocate_shared_memory(gl.bfloat16, [BM, BN], c_desc.layout)
        full = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
        empty = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
        for slot in gl.static_range(STAGES):
            mbarrier.init(full.index(slot), count=1)
            mbarrier.init(empty.index(slot), count=1)
        hopper.fence_async_shared()
    gl.warp_specialize(
        [
            (consumer, (c_desc, a_ring, b_ring, c_tile, full, empty, M, N, K)),
            (producer, (a_desc, b_desc, a_ring, b_ring, full, empty, M, N, K)),
        ],
        worker_num_warps=[1],
        worker_num_regs=[24],
    )


def make_inputs(size=4096):
    torch.manual_seed(0)
    return [torch.randn(size, size, device="cuda", dtype=torch.bfloat16) for _ in range(2)]


def _descriptor(tensor, rows, columns):
    block = [rows.value, columns.value]
    return TensorDescriptor.from_tensor(tensor, block, gl.NVMMASharedLayout.get_default_for(block, gl.bfloat16))


def launch(a, b):
    (m, k), n = a.shape, b.shape[1]
    assert m % 1024 == 0 and n % 256 == 0 and k % 64 == 0 and k > 0, "the kernel takes whole groups of whole tiles"
    c = torch.empty(m, n, device=a.device, dtype=a.dtype)
    sms = torch.cuda.get_device_properties(a.device).multi_processor_count
    descriptors = _descriptor(a, BM, BK), _descriptor(b, BK, BN), _descriptor(c, BM, BN)
    # Three warpgroups start with 168 registers a thread. setmaxnreg then gives the consumers what the producer frees.
    gluon_gemm[(sms,)](*descriptors, m, n, k, num_warps=8, maxnreg=168)
    return c


def main():
    a, b = make_inputs()
    for _ in range(10):
        c = launch(a, b)
    torch.testing.assert_close(c, a @ b, atol=1e-1, rtol=2e-2)
    print("gluon_gemm matches PyTorch")


if __name__ == "__main__":
    main()

"""Rings of shared memory between a producer and its consumers, in Gluon. `turn` counts a ring's uses from 0."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from .amendments import amend

# Gluon renamed these after Triton 3.6.
thread_barrier = gl.barrier if hasattr(gl, "barrier") else gl.thread_barrier
async_load = tma.async_load if hasattr(tma, "async_load") else tma.async_copy_global_to_shared
async_store = tma.async_store if hasattr(tma, "async_store") else tma.async_copy_shared_to_global


@gluon.jit
def barriers(SLOTS: gl.constexpr, ARRIVALS: gl.constexpr):
    made = gl.allocate_shared_memory(gl.int64, [SLOTS, 1], mbarrier.MBarrierLayout())
    for slot in gl.static_range(SLOTS):
        mbarrier.init(made.index(slot), count=ARRIVALS)
    return made


@gluon.jit
def slot_of(ring, turn):
    return ring.index(gl.to_tensor(turn) % ring.shape[0])


@gluon.jit
def wait_full(full, turn):
    mbarrier.wait(slot_of(full, turn), gl.to_tensor(turn) // full.shape[0] & 1)


@gluon.jit
def wait_empty(empty, turn):
    """A new mbarrier passes a wait for parity 1, so the first lap finds every slot free."""
    mbarrier.wait(slot_of(empty, turn), turn // empty.shape[0] & 1 ^ 1)


@gluon.jit
def release(empty, turn, pred=True, IN_BOTH_CTAS: gl.constexpr = False):
    thread_barrier()  # one thread arrives for all the warps, so all must have finished with the slot
    if IN_BOTH_CTAS:
        amend("arrive_twice")
    mbarrier.arrive(slot_of(empty, turn), pred=pred)

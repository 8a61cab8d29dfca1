"""Stream-K: the tiles of a last, partial wave are cut along K, so that the CTAs without one can help.

A tile's owner takes its first `kept` steps, after all its other tiles. The helpers take the other parts before any
tile of their own, so the owner seldom waits. They leave their sums in `parts`, a tile each, and raise a flag.
"""

import functools

import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from .rings import thread_barrier

_MOST_PARTS = 4
# Writing or reading a tile of sums takes as long as multiplying this much of K.
_EXCHANGE_K = 192
_MOST_POLLS = gl.constexpr(1 << 22)


@functools.cache
def kept_steps(tiles: int, ctas: int, steps: int, block_k: int) -> int:
    """All the steps, where cutting would gain nothing."""
    left, exchange = tiles % ctas, _EXCHANGE_K / block_k

    def longest(kept: int) -> float:
        full = triton.cdiv(steps, kept) - 1
        if not 0 < full * left < ctas:
            return steps
        return max(kept + full * exchange, triton.cdiv(left, ctas - full * left) * (steps - full * kept + exchange))

    return min(range(steps, triton.cdiv(steps, _MOST_PARTS) - 1, -1), key=longest)


@functools.cache
def flags(ctas: int, device: torch.device) -> torch.Tensor:
    """A launch leaves them as it found them."""
    return torch.zeros(ctas, dtype=torch.int32, device=device)


@gluon.jit
def given_slots(cut, steps):
    """This CTA's slots, as a range. Those of the last part are shorter, and are shared among the CTAs that are left."""
    _whole, left, kept = cut
    slots, me = (gl.cdiv(steps, kept) - 1) * left, gl.program_id(0)
    last = gl.where(me < left, 0, gl.where(me < slots, me - left + 1, slots))
    return gl.where(me < left, 0, me - left), last, gl.num_programs(0) - slots


@gluon.jit
def given_work(slot, cut, steps):
    """A slot's tile, and its first and last step."""
    whole, left, kept = cut
    first = (slot // left + 1) * kept
    return whole + slot % left, first, gl.minimum(first + kept, steps)


@gluon.jit
def in_line(acc):
    """In the order in which a warp holds them, so that its accesses are contiguous."""
    return acc.reshape(acc.shape[0] // 8, 8, acc.shape[1] // 8, 8).permute(0, 2, 1, 3).reshape(acc.numel)


@gluon.jit
def give(acc, parts, raised, slot):
    sums = in_line(acc)
    gl.store(parts + slot * acc.numel + gl.arange(0, acc.numel, sums.type.layout), sums)
    thread_barrier()
    gl.atomic_xchg(raised + slot, 1, sem="release")


@gluon.jit
def gathered(acc, parts, raised, work, cut, steps):
    whole, left, kept = cut
    sums = in_line(acc)
    for slot in range(work - whole, (gl.cdiv(steps, kept) - 1) * left, left):
        polls = 0
        while gl.atomic_xchg(raised + slot, 0, sem="acquire") == 0 and polls < _MOST_POLLS:
            polls += 1
        sums += gl.load(parts + slot * acc.numel + gl.arange(0, acc.numel, sums.type.layout), cache_modifier=".cg")
    tile = sums.reshape(acc.shape[0] // 8, acc.shape[1] // 8, 8, 8).permute(0, 2, 1, 3).reshape(acc.shape)
    return gl.convert_layout(tile, acc.type.layout, assert_trivial=True)

"""Clusters of two CTAs, whose tiles lie side by side, so that each needs to load only half of one operand.

They take turns at loading that operand's slot for both. So a slot is free once the consumers of both have released it.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from .amendments import amend
from .rings import async_load, wait_empty


@gluon.jit
def pair_up():
    amend("pair_up", 32 * gl.num_warps())


@gluon.jit
def load_for_both(descriptor, corner, filled, slot, turn):
    is_mine = (turn + gl.program_id(0)) & 1 == 0
    amend("multicast")
    async_load(descriptor, corner, filled, slot, is_mine)


@gluon.jit
def outlast_releases(empty, turn):
    """A CTA must not exit while the other may still arrive at its mbarriers."""
    for later in range(turn, turn + empty.shape[0]):
        wait_empty(empty, later)

"""A persistent GEMM in Gluon. One warp loads with TMA. One consumer multiplies, or two take tiles in turn.

A single consumer can store a tile under the next one's products (OVERLAP), and share the last wave (STREAM_K).
Two CTAs can share the loads of one operand (MULTICAST).

Gluon's tensors have powers of two as sizes. So a tile of another width has the accumulator of the next one, and its
products are narrowed in the PTX. It is loaded and stored as a row of strips, as 160 is 128 and 32. A strip's
descriptors begin at its first column, so one coordinate serves them all, and TMA clips each at the edge of N.
"""

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

import argus

from .amendments import amend
from .pairs import load_for_both, outlast_releases, pair_up
from .rings import async_load, async_store, barriers, release, slot_of, thread_barrier, wait_empty, wait_full
from .stream_k import gathered, give, given_slots, given_work
from .trimming import STRIP_UNIT

_UNIT = gl.constexpr(STRIP_UNIT)


@gluon.jit
def place(work, tiles_m, tiles_n, group):
    part = work // (tiles_m * tiles_n)
    work -= part * tiles_m * tiles_n
    first = work // (group * tiles_n) * group
    height = gl.minimum(tiles_m - first, group)
    within = work - first * tiles_n
    return part, first + within % height, within // height


@gluon.constexpr_function
def first_column(strips, strip):
    return sum(each.block_shape[0] for each in strips[:strip])


@gluon.constexpr_function
def width_in(b_ring, full):
    return b_ring.shape[0] * b_ring.shape[1] // full.shape[0]


@gluon.jit
def part_of(b_ring, full, turn, FIRST: gl.constexpr, COLUMNS: gl.constexpr):
    """Of a slot. A trimmed tile's ring is a row of units, and a part may reach beyond its slot if that isn't read."""
    if b_ring.shape[0] == full.shape[0]:
        return slot_of(b_ring, turn)
    else:
        unit = b_ring.index(gl.to_tensor(turn) % full.shape[0] * (b_ring.shape[0] // full.shape[0]) + FIRST // _UNIT)
        return unit._reinterpret(unit.dtype, [COLUMNS, unit.shape[1]], unit.layout)


@gluon.jit
def load_one(descriptor, corner, filled, slot, turn, IS_SHARED: gl.constexpr):
    if IS_SHARED:
        load_for_both(descriptor, corner, filled, slot, turn)
    else:
        async_load(descriptor, corner, filled, slot)


@gluon.jit
def fill(a, b, ring, row, column, k, turn, SHARES_A: gl.constexpr, SHARES_B: gl.constexpr):
    a_ring, b_ring, full, _empty = ring
    filled = slot_of(full, turn)
    mbarrier.expect(filled, a.block_type.nbytes // a_ring.shape[1] * (a_ring.shape[1] + width_in(b_ring, full)))
    load_one(a, [row, k], filled, slot_of(a_ring, turn), turn, SHARES_A)
    for strip in gl.static_range(len(b)):
        slot = part_of(b_ring, full, turn, first_column(b, strip), b[strip].block_shape[0])
        load_one(b[strip], [column, k], filled, slot, turn, SHARES_B)


@gluon.jit
def load(a, b, ring, sizes, work, first, last, turn, MULTICAST: gl.constexpr):
    tiles_m, tiles_n, group, _pieces, steps = sizes
    with argus.region("next_tile"):
        part, tile_m, tile_n = place(work, tiles_m, tiles_n, group)
        row, column = tile_m * ring[0].shape[1], tile_n * width_in(ring[1], ring[2])
    for step in range(part * steps + first, part * steps + last):
        with argus.region("load"):
            wait_empty(ring[3], turn)
            k = step * ring[0].shape[2]
            if MULTICAST and group == 1:  # the next tile is in the same row, and otherwise in the same column
                fill(a, b, ring, row, column, k, turn, True, False)
            else:
                fill(a, b, ring, row, column, k, turn, False, MULTICAST)
            turn += 1
    return turn


@gluon.jit
def producer(a, b, ring, sizes, cut, STREAM_K: gl.constexpr, MULTICAST: gl.constexpr):
    pieces, steps, turn = sizes[3], sizes[4], gl.to_tensor(0)
    if STREAM_K:
        first_slot, last_slot, stride = given_slots(cut, steps)
        for slot in range(first_slot, last_slot, stride):
            helped, first, last = given_work(slot, cut, steps)
            turn = load(a, b, ring, sizes, helped, first, last, turn, MULTICAST)
    for work in range(gl.program_id(0), pieces, gl.num_programs(0)):
        kept = gl.where(work < cut[0], steps, cut[2]) if STREAM_K else steps
        turn = load(a, b, ring, sizes, work, 0, kept, turn, MULTICAST)
    if MULTICAST:
        outlast_releases(ring[3], turn)


@gluon.jit
def multiply(acc, ring, opening, first, last, MULTICAST: gl.constexpr):
    """Leaves the last step's product in flight. `opening` is the tile's first turn."""
    a_ring, b_ring, full, empty = ring
    for turn in range(first, last):
        with argus.region("wait_full"):
            wait_full(full, turn)
        with argus.region("multiply"):
            y = part_of(b_ring, full, turn, 0, acc.shape[1]).permute((1, 0))
            acc = hopper.warpgroup_mma(slot_of(a_ring, turn), y, acc, is_async=True)
            acc = hopper.warpgroup_mma_wait(1, deps=(acc,))
            # This slot's product is still in flight.
            release(empty, turn + empty.shape[0] - 1, turn > opening, MULTICAST)
    return acc


@gluon.jit
def finished(acc, ring, last, MULTICAST: gl.constexpr):
    with argus.region("multiply"):
        acc = hopper.warpgroup_mma_wait(0, deps=(acc,))
        release(ring[3], last - 1, True, MULTICAST)
    return acc


@gluon.jit
def cleared(rows: gl.constexpr, columns: gl.constexpr):
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [gl.num_warps(), 1], [16, columns, 16])
    return gl.zeros((rows, columns), gl.float32, layout)


@gluon.jit
def halves(tile):
    return tile.reshape(tile.shape[0], 2, tile.shape[1] // 2).permute(0, 2, 1).split()


@gluon.jit
def strips_of(tile, WIDTH: gl.constexpr):
    """Its first columns, the widest strip first."""
    if tile.shape[1] == WIDTH:
        return (tile,)
    elif tile.shape[1] >= 2 * WIDTH:
        return strips_of(halves(tile)[0], WIDTH)
    else:
        left, right = halves(tile)
        return (left,) + strips_of(right, WIDTH - left.shape[1])  # noqa: RUF005 (Gluon can't unpack)


@gluon.jit
def subtiles(acc, WIDTH: gl.constexpr, dtype: gl.constexpr):
    """Only the first strip is cut, and the narrower ones go with its left half."""
    strips = strips_of(acc.to(dtype), WIDTH)
    left, right = halves(strips[0])
    return (left,) + strips[1:], (right,)  # noqa: RUF005


@gluon.jit
def put(c, c_tile, values, row, column):
    with argus.region("store"):
        tma.store_wait(0)
        thread_barrier()  # only the threads that issued the last store have waited for it
        for strip in gl.static_range(len(values)):
            c_tile[strip].store(values[strip].to(c[0].dtype))
        hopper.fence_async_shared()
        thread_barrier()
        for strip in gl.static_range(len(values)):
            async_store(c[strip], [row, column], c_tile[strip])


@gluon.jit
def consumer(given, ME: gl.constexpr, OVERLAP: gl.constexpr, STREAM_K: gl.constexpr, MULTICAST: gl.constexpr):
    c, c_tiles, ring, may_start, sizes, cut, parts, raised = given
    CONSUMERS: gl.constexpr = c_tiles[0].shape[0]
    BLOCK_M: gl.constexpr = ring[0].shape[1]
    BLOCK_N: gl.constexpr = width_in(ring[1], ring[2])
    HALF: gl.constexpr = triton.next_power_of_2(BLOCK_N + 1) // 4
    tiles_m, tiles_n, group, pieces, steps = sizes
    zeros = cleared(BLOCK_M, triton.next_power_of_2(BLOCK_N))
    c_tile, turn = [each.index(ME) for each in c_tiles], ME * steps
    if STREAM_K:
        first_slot, last_slot, stride = given_slots(cut, steps)
        for slot in range(first_slot, last_slot, stride):
            _helped, low, high = given_work(slot, cut, steps)
            sums = multiply(zeros, ring, turn, turn, turn + high - low, MULTICAST)
            sums = finished(sums, ring, turn + high - low, MULTICAST)
            with argus.region("exchange"):
                give(sums, parts, raised, slot)
                turn += high - low
    left, right = subtiles(zeros, BLOCK_N, c[0].dtype)
    done, row, column = 0, 0, 0
    for work in range(gl.program_id(0) + ME * gl.num_programs(0), pieces, CONSUMERS * gl.num_programs(0)):
        if CONSUMERS == 2:
            # A parity tells only one lap from the next, so a consumer mustn't wait for a slot before its turn.
            with argus.region("wait_turn"):
                mbarrier.wait(may_start.index(ME), (done + ME + 1) & 1)
        last = turn + (gl.where(work < cut[0], steps, cut[2]) if STREAM_K else steps)
        if OVERLAP:
            acc, later = multiply(zeros, ring, turn, turn, turn + 1, MULTICAST), gl.minimum(turn + 3, last)
            if done > 0:
                put(c, c_tile, left, row, column)
            acc = multiply(acc, ring, turn, turn + 1, later, MULTICAST)
            if done > 0:
                put(c, c_tile, right, row, column + HALF)
            acc = multiply(acc, ring, turn, later, last, MULTICAST)
        else:
            acc = multiply(zeros, ring, turn, turn, last, MULTICAST)
        if CONSUMERS == 2:
            mbarrier.arrive(may_start.index(1 - ME))
        with argus.region("next_tile"):
            part, tile_m, tile_n = place(work, tiles_m, tiles_n, group)
            row, column = (part * tiles_m + tile_m) * BLOCK_M, tile_n * BLOCK_N
            done, turn = done + 1, last + (CONSUMERS - 1) * steps
        acc = finished(acc, ring, last, MULTICAST)
        if STREAM_K and work >= cut[0]:
            with argus.region("exchange"):
                acc = gathered(acc, parts, raised, work, cut, steps)
        if c_tile[0].shape[1] > HALF:
            put(c, c_tile, strips_of(acc, BLOCK_N), row, column)
        else:
            with argus.region("store"):
                left, right = subtiles(acc, BLOCK_N, c[0].dtype)
            if not OVERLAP:
                put(c, c_tile, left, row, column)
                put(c, c_tile, right, row, column + HALF)
    if OVERLAP and done > 0:
        put(c, c_tile, left, row, column)
        put(c, c_tile, right, row, column + HALF)
    with argus.region("store"):
        tma.store_wait(0)


@gluon.jit
def first_consumer(given, OVERLAP: gl.constexpr, STREAM_K: gl.constexpr, MULTICAST: gl.constexpr):
    consumer(given, 0, OVERLAP, STREAM_K, MULTICAST)


@gluon.jit
def second_consumer(given, MULTICAST: gl.constexpr):
    consumer(given, 1, False, False, MULTICAST)


@gluon.jit
def present(first, second, third):
    return (first,) if second is None else (first, second) if third is None else (first, second, third)


@gluon.jit(do_not_specialize=["M", "group", "splits", "kept"])
def specialised_gemm(
    a,
    b,
    c,
    b2,
    c2,
    b3,
    c3,
    M,
    N,
    K,
    group,
    splits,
    kept,
    parts,
    raised,
    BLOCK_M: gl.constexpr,
    BLOCK_N: gl.constexpr,
    BLOCK_K: gl.constexpr,
    STAGES: gl.constexpr,
    CONSUMERS: gl.constexpr,
    SUBTILE: gl.constexpr,
    PARTIAL: gl.constexpr,
    OVERLAP: gl.constexpr,
    STREAM_K: gl.constexpr,
    MULTICAST: gl.constexpr,
):
    """Triton's launcher takes no descriptors inside a tuple. Those of strips that the tile lacks are None."""
    b, c = present(b, b2, b3), present(c, c2, c3)
    gl.static_assert(len(b) == 1 or not STREAM_K)
    # A longer step is several boxes side by side, each with a TMA load of its own.
    gl.static_assert(BLOCK_K == 64 or (len(b) == 1 and not MULTICAST))
    a_ring = gl.allocate_shared_memory(a.dtype, [STAGES, BLOCK_M, BLOCK_K], a.layout)
    UNIT: gl.constexpr = BLOCK_N if len(b) == 1 else _UNIT
    b_ring = gl.allocate_shared_memory(a.dtype, [STAGES * BLOCK_N // UNIT, UNIT, BLOCK_K], b[0].layout)
    c_tiles = [gl.allocate_shared_memory(x.dtype, [CONSUMERS, BLOCK_M, x.block_shape[1]], x.layout) for x in c]
    ring, may_start = (a_ring, b_ring, barriers(STAGES, 1), barriers(STAGES, 1 + MULTICAST)), barriers(2, 1)
    hopper.fence_async_shared()
    if len(b) > 1 or MULTICAST:
        amend("prefetch")
    if len(b) > 1:
        amend("narrow", BLOCK_N)
    if MULTICAST:
        pair_up()
    tiles_m, tiles_n = gl.cdiv(M, BLOCK_M), N // BLOCK_N if len(b) == 1 else gl.cdiv(N, BLOCK_N)
    if not PARTIAL:
        splits = gl.to_tensor(1)
    sizes = (tiles_m, tiles_n, group, tiles_m * tiles_n * splits, K // BLOCK_K // splits)
    left = tiles_m * tiles_n % gl.num_programs(0)
    cut = (tiles_m * tiles_n - left, left, kept)
    given = (c, c_tiles, ring, may_start, sizes, cut, parts, raised)
    if CONSUMERS == 2:
        gl.warp_specialize(
            [
                (first_consumer, (given, OVERLAP, STREAM_K, MULTICAST)),
                (second_consumer, (given, MULTICAST)),
                (producer, (a, b, ring, sizes, cut, STREAM_K, MULTICAST)),
            ],
            [4, 1],
            [232, 40],
        )
    else:
        gl.warp_specialize(
            [
                (first_consumer, (given, OVERLAP, STREAM_K, MULTICAST)),
                (producer, (a, b, ring, sizes, cut, STREAM_K, MULTICAST)),
            ],
            [1],
            [40],
        )

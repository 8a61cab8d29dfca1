"""Tiles whose N is no power of two: how wide they are, and the strips that they consist of."""

import functools

import triton

# A narrower strip's rows would be less than a sector of the output.
STRIP_UNIT = 16
# Each strip has two descriptors, which are parameters of the kernel.
MOST_STRIPS = 3
# On the practice shapes, a wave of tiles of 128 rows takes time in proportion to their width and this many columns.
_FIXED_COLUMNS = 32


def strips(width: int) -> list[tuple[int, int]]:
    """The first column and the width of each, the widest first."""
    sizes = [1 << bit for bit in reversed(range(width.bit_length())) if width >> bit & 1]
    return [(sum(sizes[:at]), size) for at, size in enumerate(sizes)]


def waves_cost(tiles_m: int, n: int, ctas: int, width: int) -> int:
    waves: int = triton.cdiv(tiles_m * triton.cdiv(n, width), ctas)
    return waves * (width + _FIXED_COLUMNS)


@functools.cache
def trimmed_width(tiles_m: int, n: int, ctas: int, block_n: int) -> int:
    """The width above half of `block_n` whose waves end soonest. It is `block_n`, where trimming would gain nothing."""
    widths = (each for each in range(block_n, block_n // 2, -STRIP_UNIT) if len(strips(each)) <= MOST_STRIPS)
    return min(widths, key=functools.partial(waves_cost, tiles_m, n, ctas))

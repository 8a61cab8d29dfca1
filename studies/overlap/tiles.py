"""Which tile comes when, and where its blocks lie."""

from dataclasses import dataclass

import numpy as np

# Tiles go along the chunks in groups of so many rows or columns, which share the other operand in L2.
# Smaller groups need less of a chunk at once. The first is the default.
ORDERS = {"by_1024": 1024, "by_512": 512, "by_256": 256}
COLUMNS = ("a_block", "b_block", "c_row", "c_column", "awaits", "signals")
NONE = -1


@dataclass(frozen=True)
class Walk:
    """A value for each tile. `whole` is its block along the sharded axis, and `other` along the other one.

    A collective lays a chunk's parts side by side, so in its buffer that block is at `packed`.
    """

    chunk: np.ndarray
    whole: np.ndarray
    packed: np.ndarray
    other: np.ndarray


def walk(order: str, chunks: int, *, shards: int, shard_blocks: int, block_size: int, others: int) -> Walk:
    """A chunk is the same part of every shard."""
    along, other = np.divmod(np.arange(shards * shard_blocks * others), others)
    group = ORDERS[order] // block_size
    ranked = np.lexsort((along, other, along // group))
    (block, shard), each = np.divmod(along[ranked], shards), shard_blocks // chunks
    chunk, within = np.divmod(block, each)
    return Walk(chunk, shard * shard_blocks + block, (chunk * shards + shard) * each + within, other[ranked])


def table(a_block, b_block, c_row, c_column, *, awaits=NONE, signals=NONE) -> np.ndarray:
    return np.stack(np.broadcast_arrays(a_block, b_block, c_row, c_column, awaits, signals), axis=1).astype(np.int32)

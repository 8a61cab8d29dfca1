"""Which tile comes when, and where its blocks lie."""

from dataclasses import dataclass

import numpy as np

# The first is the default: chunk by chunk, in groups that share the other operand in L2.
ORDERS = ("grouped", "arrival", "across")
_GROUP_ELEMENTS = 1024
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
    group = {"arrival": 1, "grouped": _GROUP_ELEMENTS // block_size, "across": shards * shard_blocks}[order]
    ranked = np.lexsort((along, other, along // group))
    (block, shard), each = np.divmod(along[ranked], shards), shard_blocks // chunks
    chunk, within = np.divmod(block, each)
    return Walk(chunk, shard * shard_blocks + block, (chunk * shards + shard) * each + within, other[ranked])


def table(a_block, b_block, c_row, c_column, *, awaits=NONE, signals=NONE) -> np.ndarray:
    return np.stack(np.broadcast_arrays(a_block, b_block, c_row, c_column, awaits, signals), axis=1).astype(np.int32)

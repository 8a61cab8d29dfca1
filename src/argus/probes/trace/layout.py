"""Where the warps of a launch write their traces.

Each traced warp has a block: a `HEADER`, then room for `capacity + slack` records. Blocks are in order of slot, then of
warp. A record is two 32-bit words: the low word of the SM's clock, or a tag's value; and the number of its site, under
the next 16 bits of the clock. The entry, site 0, has no record: its time is in the header, as is the exit's.

`made` counts every record that the warp tried to write, and the first `kept` of them are whole. `sm` is the SM's
number plus one, so zero means that the warp never finished. Times in `ns` are `%globaltimer`'s.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from argus.model.launches import Shape

HEADER = np.dtype(
    [
        *((name, "<u8") for name in ("start_clock", "start_ns", "end_clock", "end_ns")),
        *((name, "<u4") for name in ("sm", "made", "kept", "unused")),
    ]
)
RECORD_BYTES = 8
SITE_BITS = 16
_SECTOR_BYTES = 32
# Warps that aren't traced run the same stores. They spread them over this many blocks without capacity.
SINKS = 1024


@dataclass(frozen=True)
class Layout:
    """Of the `span` CTAs from `first_cta`, all are traced, or else `step` in 2**32, evenly spread.

    With `product = (cta - first_cta) * step`, a CTA is traced if the low word is under `step`, in the high word's slot.
    """

    shape: Shape
    capacity: int
    slack: int
    first_cta: int
    span: int
    step: int | None = None

    @classmethod
    def whole(cls, shape: Shape, capacity: int, slack: int = 0) -> Layout:
        return cls(shape, capacity, slack, 0, shape.ctas)

    @property
    def slots(self) -> int:
        return self.span if self.step is None else ((self.span - 1) * self.step >> 32) + 1

    @property
    def is_whole(self) -> bool:
        return self.step is None and self.span == self.shape.ctas

    @property
    def block_bytes(self) -> int:
        return _block_bytes(self.capacity + self.slack)

    @property
    def sink_bytes(self) -> int:
        return _block_bytes(self.slack)

    @property
    def traced_bytes(self) -> int:
        return self.slots * self.shape.warps_per_cta * self.block_bytes

    @property
    def buffer_bytes(self) -> int:
        return self.traced_bytes + (0 if self.is_whole else SINKS * self.sink_bytes)

    def ctas(self) -> NDArray[np.int64]:
        """The CTA in each slot."""
        slots = np.arange(self.slots, dtype=np.int64)
        return self.first_cta + (slots if self.step is None else -(-(slots << 32) // self.step))

    def within(self, limit_bytes: int) -> Layout | None:
        """With as many whole CTAs as fit, if one does."""
        if self.buffer_bytes <= limit_bytes:
            return self
        room = (limit_bytes - SINKS * self.sink_bytes) // (self.shape.warps_per_cta * self.block_bytes)
        slots = min(room, self.span - 1)
        while slots > 1 and math.gcd(slots, self.span) > 1:  # a fixed stride could meet only one kind of CTA
            slots -= 1
        return replace(self, step=max((slots << 32) // self.span, 1)) if slots > 0 else None


def _block_bytes(records: int) -> int:
    return -(-(HEADER.itemsize + records * RECORD_BYTES) // _SECTOR_BYTES) * _SECTOR_BYTES

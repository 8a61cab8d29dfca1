"""The instructions that a fix is about, and the fixes that a kernel's code and grid suggest."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

from argus.binary.kernel import Kernel
from argus.isa import opcodes as ops
from argus.isa import strides
from argus.isa.accesses import accesses
from argus.isa.architecture import RESERVED_SHARED_BYTES
from argus.isa.effects import parts_of
from argus.isa.instruction import Instruction
from argus.isa.lanes import Lanes
from argus.model.launches import Shape, unused_by_waves, wave_ctas
from argus.model.what_ifs import Fix

_LOADS = ops.GLOBAL_LOAD | ops.ASYNC_COPY | ops.BULK_LOAD
_ABOUT = {Fix.PREFETCHED: _LOADS, Fix.CACHED: _LOADS, Fix.NO_SPILLS: ops.LOCAL_ACCESS, Fix.NO_BARRIER_WAIT: ops.BARRIER}
# With less of the last wave's time unused, whole waves aren't worth a variant that nobody asked for.
_LEAST_UNUSED = 0.2
# The driver puts the block's three sizes in the first words of the constant bank, and then the grid's.
_GRID_SIZE = re.compile(r"c\[0x0\]\[0x(c|10|14)\]|LDC\.64 .*c\[0x0\]\[0x8\]")


def size_bytes(access: Instruction) -> int:
    return accesses(access)[-1].size_bytes or 0


def waits_for_copies(kernel: Kernel) -> list[Instruction]:
    """The waits in loops that count groups of `cp.async`, and nothing else."""
    code = kernel.instructions
    others = {number for each in code if not each.is_a(ops.COPY_COMMIT) for number in each.sets_scoreboards}
    waits = (each for each in code if each.counted_scoreboard not in (None, *others))
    return [each for each in waits if kernel.flow.loop_depths[each.index] and len(parts_of(each)) == 2]


@dataclass(frozen=True)
class Launched:
    """A kernel with the shape of its launches, on a GPU that has `sms`."""

    kernel: Kernel
    shape: Shape
    sms: int

    @cached_property
    def lanes(self) -> dict[int, Lanes | None]:
        return strides.lane_addresses(self.kernel.flow.body, self.shape.block)

    @cached_property
    def _with_static_memory(self) -> Shape:
        static = self.kernel.cubin.sections.get(f".nv.shared.{self.kernel.name}")
        static_bytes = max(static.size - RESERVED_SHARED_BYTES, 0) if static else 0
        return replace(self.shape, shared_bytes=self.shape.shared_bytes + static_bytes)

    @property
    def _resident(self) -> int:
        return max(self.kernel.architecture.ctas_per_sm(self.kernel.registers, self._with_static_memory), 1)

    @property
    def carveout_percent(self) -> int:
        """Enough for an SM's share of the grid, and one CTA more, since clusters don't spread evenly.

        The driver's own choice is enough for all that would fit, however small the grid.
        """
        ctas = min(self._resident, self.shape.ctas_for_one_of(self.sms) + 1)
        return self.kernel.architecture.carveout_percent(ctas, self._with_static_memory)

    @property
    def wave_ctas(self) -> int:
        return wave_ctas(self.shape.ctas, self.sms, self._resident)

    @property
    def ctas_in_whole_waves(self) -> int:
        return self.shape.ctas - self.shape.ctas % self.wave_ctas

    @property
    def smaller_grid(self) -> tuple[int, int, int] | None:
        """For whole waves, where all CTAs start at once. It may have fewer CTAs than those, or none.

        Some SMs then get their second CTA before others have one, so the last CTAs are not the ones too many.
        """
        (x, y, z), ctas, whole = self.shape.grid, self.shape.ctas, self.ctas_in_whole_waves
        grids = (x * whole // ctas, y, z), (x, y * whole // ctas, z), (x, y, z * whole // ctas)
        return max(grids, key=prod) if ctas <= self.sms * self._resident else None

    @property
    def reads_its_grid(self) -> bool:
        return any(_GRID_SIZE.search(each.text) for each in self.kernel.instructions)

    def _wasteful(self, fix: Fix) -> dict[int, bool]:
        """The accesses that may move more than they need, and whether the code shows that they do."""
        is_global, found = fix is Fix.COALESCED, {}
        is_wasteful = strides.is_uncoalesced if is_global else strides.has_bank_conflicts
        for index, addresses in self.lanes.items():
            access = self.kernel.instructions[index]
            if access.reaches_global_memory == is_global and (
                addresses is None or is_wasteful(addresses, size_bytes(access))
            ):
                found[index] = addresses is not None
        return found

    def instructions(self, fix: Fix) -> frozenset[int]:
        if fix in (Fix.COALESCED, Fix.CONFLICT_FREE):
            return frozenset(self._wasteful(fix))
        code = self.kernel.instructions if fix in _ABOUT else ()
        return frozenset(each.index for each in code if each.is_a(_ABOUT[fix]) and not each.never_executes)

    def suggested(self) -> list[Fix]:
        """Those that a finding could rest on. Tensor cores keep warps apart at barriers whatever their work."""
        code, depths, ctas = self.kernel.instructions, self.kernel.flow.loop_depths, self.shape.ctas
        if not self.kernel.architecture.can_splice:
            return []
        looping = [each for each in self.kernel.flow.body if depths[each.index]]
        has_loads = any(each.is_a(ops.GLOBAL_LOAD | ops.ASYNC_COPY) for each in looping)
        has_barriers = any(each.is_a(ops.BARRIER) for each in looping)
        is_likely = {
            Fix.COALESCED: any(self._wasteful(Fix.COALESCED).values()),
            Fix.CONFLICT_FREE: any(self._wasteful(Fix.CONFLICT_FREE).values()),
            Fix.PREFETCHED: has_loads and not any(each.is_a(ops.BULK_LOAD) for each in code),
            Fix.NO_SPILLS: bool(self.instructions(Fix.NO_SPILLS)),
            Fix.NO_BARRIER_WAIT: has_barriers and not any(each.is_tensor for each in code),
            Fix.WHOLE_WAVES: ctas > self.sms and unused_by_waves(ctas, self.wave_ctas) >= _LEAST_UNUSED,
        }
        return [fix for fix, holds in is_likely.items() if holds]

"""Ways to make a variant that writes a trace, and the size of its buffer."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from argus.binary.kernel import Kernel
from argus.model.launches import Shape
from argus.probes.addresses import Declined
from argus.probes.ptx.build import trace_ptx
from argus.probes.ptx.regions import StatementRegions
from argus.probes.trace import decode
from argus.probes.trace.layout import RECORD_BYTES, SINKS, Layout
from argus.probes.trace.plan import Plan
from argus.probes.trace.room import Room
from argus.probes.trace.splice import slack, splice_trace
from argus.probes.trace.variant import Traced

EMPTY_WINDOWS = 7
# Warps that share out work at run time write more records in one replay than in another.
_HEADROOM = 8


@dataclass(frozen=True)
class Recipe:
    """`build` takes a layout, the buffer's address, and how many empty windows to start with.

    `windows` has the region in whose window each of the kernel's instructions lies, unless the variant is another
    binary. Such a variant has no `empty_windows` either, which are there to measure what a probe costs.
    """

    build: Callable[[Layout, int, int], Traced]
    slack: int = 0
    windows: Sequence[str] | None = None
    empty_windows: int = 0

    def counting(self, shape: Shape, ctas: range, limit_bytes: int) -> Layout:
        """For the run that counts each warp's records, and keeps only those of the empty windows."""
        return self.sized(shape, ctas, self._calibrating, limit_bytes)

    @property
    def _calibrating(self) -> int:
        return self.empty_windows + 1 if self.empty_windows else 0

    def counted(self, buffer: bytes, layout: Layout) -> tuple[int, float | None]:
        """The most records that a warp of the counting run made, and the cycles of a window with nothing in it."""
        most = int(decode.headers(buffer, layout)["made"].max(initial=0, where=decode.finished(buffer, layout)))
        cycles = decode.empty_window_cycles(buffer, layout, self.empty_windows) if self.empty_windows else None
        return max(most - self._calibrating, 0), cycles

    def sized(self, shape: Shape, ctas: range, records: int, limit_bytes: int) -> Layout:
        """Room for so many records a warp in as many CTAs as fit, or else for fewer records in one CTA."""
        whole = Layout(shape, records + records // _HEADROOM, self.slack, ctas.start, len(ctas))
        if layout := whole.within(limit_bytes):
            return layout
        per_warp_bytes = (limit_bytes - SINKS * whole.sink_bytes) // shape.warps_per_cta
        capacity = (per_warp_bytes - whole.sink_bytes) // RECORD_BYTES // 4 * 4
        if capacity > self._calibrating and (layout := replace(whole, capacity=capacity).within(limit_bytes)):
            return layout
        raise Declined(f"{limit_bytes:,} bytes hold no CTA's trace. Raise --max-buffer")


def spliced(kernel: Kernel, plan: Plan, room: Room) -> Recipe:
    def build(layout: Layout, address: int, empty_windows: int) -> Traced:
        return splice_trace(kernel, plan, room, layout, address, empty_windows=empty_windows)

    return Recipe(build, slack(kernel, plan, EMPTY_WINDOWS), plan.regions, EMPTY_WINDOWS)


def in_ptx(
    kernel: Kernel, ptx: str, assembler: Sequence[str], regions: StatementRegions, timed: Collection[str]
) -> Recipe:
    return Recipe(lambda layout, address, _: trace_ptx(kernel, ptx, assembler, regions, timed, layout, address))

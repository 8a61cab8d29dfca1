"""Ways to make a variant that writes a trace, and the size of its buffer."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from argus.binary.kernel import Kernel
from argus.model.launches import Shape
from argus.probes.addresses import Declined
from argus.probes.ptx.build import trace_ptx
from argus.probes.ptx.regions import StatementRegions
from argus.probes.trace import decode
from argus.probes.trace.layout import Layout
from argus.probes.trace.plan import Plan
from argus.probes.trace.room import Room
from argus.probes.trace.splice import slack, splice_trace
from argus.probes.trace.variant import Traced

EMPTY_WINDOWS = 7
# Warps that share out work at run time write more records in one replay than in another.
_HEADROOM = 8
# Narrow records serve a kernel whose warps could live this many times as long as they did in the counting run.
_LIFETIME_MARGIN = 4
_COLUMNS = 32


@dataclass(frozen=True)
class Count:
    """The most records that a warp made, the longest that one lived, and the length of a window with nothing in it."""

    records: int
    lifetime_cycles: int | None = None
    probe_cycles: float | None = None


@dataclass(frozen=True)
class Recipe:
    """`build` takes a layout, the buffer's address, and how many empty windows to start with.

    `windows` has the region in whose window each of the kernel's instructions lies, unless the variant is another
    binary. Such a variant has no `empty_windows` either, which are there to measure what a probe costs.
    With `site_bits`, it can write narrow records.
    """

    build: Callable[[Layout, int, int], Traced]
    slack: int = 0
    windows: Sequence[str] | None = None
    empty_windows: int = 0
    columns: int = 1
    site_bits: int | None = None

    def counting(self, shape: Shape, ctas: range, limit_bytes: int) -> Layout:
        """For the run that counts each warp's records, and keeps only those of the empty windows."""
        return self.sized(shape, ctas, Count(self._calibrating, 0), limit_bytes)

    @property
    def _calibrating(self) -> int:
        return self.empty_windows + 1 if self.empty_windows else 0

    def counted(self, buffer: bytes, layout: Layout) -> Count:
        headers = decode.headers(buffer, layout)
        headers = headers[headers["sm"] > 0]
        return Count(
            max(int(headers["made"].max(initial=0)) - self._calibrating, 0),
            int(decode.lifetimes(headers).max(initial=0)),
            decode.empty_window_cycles(buffer, layout, self.empty_windows) if self.empty_windows else None,
        )

    def sized(self, shape: Shape, ctas: range, count: Count, limit_bytes: int) -> Layout:
        """Room for so many records a warp in as many CTAs as fit, or else for fewer records in one CTA."""
        capacity, bits = count.records + count.records // _HEADROOM, self.site_bits
        if bits is None or count.lifetime_cycles is None or count.lifetime_cycles * _LIFETIME_MARGIN >> 32 - bits:
            bits = None
        # A few long traces leave no room for columns that no warp fills.
        for columns in (self.columns, 1):
            whole = Layout(shape, capacity, self.slack, ctas.start, len(ctas), None, columns, bits)
            if layout := whole.within(limit_bytes):
                return layout
        if (short := whole.shortened(limit_bytes)).capacity > self._calibrating and (
            layout := short.within(limit_bytes)
        ):
            return layout
        raise Declined(f"{limit_bytes:,} bytes hold no CTA's trace. Raise --max-buffer")


def spliced(kernel: Kernel, plan: Plan, room: Room) -> Recipe:
    def build(layout: Layout, address: int, empty_windows: int) -> Traced:
        return splice_trace(kernel, plan, room, layout, address, empty_windows=empty_windows)

    site_bits = len(plan.sites).bit_length()
    return Recipe(build, slack(kernel, plan, EMPTY_WINDOWS), plan.regions, EMPTY_WINDOWS, _COLUMNS, site_bits)


def in_ptx(
    kernel: Kernel, ptx: str, assembler: Sequence[str], regions: StatementRegions, timed: Collection[str]
) -> Recipe:
    return Recipe(lambda layout, address, _: trace_ptx(kernel, ptx, assembler, regions, timed, layout, address))

"""Makes a probed variant of a kernel. Nothing leaves here that the verifier hasn't passed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from argus.binary.kernel import Kernel
from argus.model.launches import Shape
from argus.variants import addresses, divergence, resources
from argus.variants.relink import verified_image
from argus.variants.totals import record
from argus.variants.totals.insert import TotalsInserter
from argus.variants.windows import EMPTY_WINDOWS, REST, Windows


@dataclass(frozen=True)
class Patch:
    """`columns` name the totals of a warp's record. The windows that aren't timed share one, `REST`.

    `waits_for_loads` says that a probe has to share a scoreboard with global accesses, and so may wait for them early.
    """

    image: bytes
    origins: tuple[int | None, ...]
    columns: tuple[str, ...]
    uniform: bool
    registers: int
    buffer_bytes: int
    waits_for_loads: bool


def columns_for(windows: Windows, timed: Sequence[str]) -> tuple[str, ...]:
    return (*(name for name in windows.names if name in timed), *([REST] if set(windows.names) - set(timed) else []))


def splice(
    kernel: Kernel, windows: Windows, timed: Sequence[str], shape: Shape, buffer_address: int, *, uniform: bool = False
) -> Patch:
    """The variant is for launches of this shape alone, and writes its records at `buffer_address`."""
    return _splice(kernel, windows, columns_for(windows, timed), shape, buffer_address, uniform, 0)


def splice_calibration(kernel: Kernel, shape: Shape, buffer_address: int, *, uniform: bool = False) -> Patch:
    """A variant whose first total is of `EMPTY_WINDOWS` windows with nothing in them."""
    whole = Windows((REST,) * kernel.flow.body_end, dict.fromkeys(kernel.flow.landings, REST))
    return _splice(kernel, whole, ("(empty)", REST), shape, buffer_address, uniform, EMPTY_WINDOWS)


def _splice(
    kernel: Kernel, windows: Windows, columns: tuple[str, ...], shape: Shape, address: int, uniform: bool, empty: int
) -> Patch:
    found = addresses.find(kernel)
    forks = divergence.forks_across(kernel, windows, shape.block, columns)
    # Vector registers would time one thread, which may only have waited for the others.
    uniform = uniform or bool(forks)
    registers = resources.allocate(kernel, shape, len(columns), uniform=uniform)
    totals = {name: registers.totals[columns.index(name if name in columns else REST)] for name in windows.names}
    new_code = TotalsInserter(kernel, windows, registers, totals, divergence.switches(kernel, forks)).insert_probes(
        shape, address, empty
    )
    image = verified_image(kernel, found, new_code, registers.kernel_count, shape)
    size = record.buffer_bytes(shape, len(columns))
    return Patch(
        image,
        tuple(new_code.origins),
        columns,
        registers.uniform,
        registers.kernel_count,
        size,
        new_code.waits_for_loads,
    )

"""A copy of a launch on the worker's GPU, with its memory at the addresses that it had in the program."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from argus.binary import variables
from argus.binary.elf import Cubin
from argus.model.errors import ArgusError
from argus.model.launches import Allocation
from argus.runtime.worker.device import PAGE_BYTES, Device
from argus.target import arguments
from argus.target import protocol as p
from argus.target.memory import covering, without
from argus.target.program_handle import places
from argus.toolchain.driver import WORD

Bytes = NDArray[np.uint8]
# Of the mapped memory that wasn't copied. As an index or an address it faults, and as a number it is far from zero.
GAP_FILL = 0xEB
# Of outputs, before they are compared. In every floating-point type it is an ordinary number.
OUTPUT_FILL = 0x3C
_SPARE_BYTES = 256 << 20
# A variant may take this many times as long as the kernel, and a little longer, before it is taken to hang.
_SLOWEST, _GRACE_S = 30, 3.0


class LoadedLaunch:
    """`ranges` has the memory that was copied, and `gaps` the rest of its pages. `outputs` are set by `Overwrite`.

    Beside a program that still runs, it takes at most a `share` of the GPU's free memory.
    """

    def __init__(self, device: Device, opened: p.Open, share: float) -> None:
        self.device, self.opened, self.shape, self.stream = device, opened, opened.shape, device.stream
        self._driver, self._stack = device.driver, contextlib.ExitStack()
        self.outputs: list[p.Range] = []
        self._files: dict[str, Bytes] = {}
        device.limit_s, self._has_run = opened.limit_s, False
        try:
            self._load(share)
        except (ArgusError, OSError, ValueError):
            self.close()
            raise

    def _load(self, share: float) -> None:
        device, opened = self.device, self.opened
        placed = [stretch.range for stretch in opened.memory if not stretch.variable]
        pages, room_bytes = covering(placed, PAGE_BYTES), int(device.free_bytes * share) - _SPARE_BYTES
        if (size_bytes := sum(size for _, size in pages)) > room_bytes:
            raise ArgusError(f"its copy needs {size_bytes >> 20:,} MiB, and the GPU has room for {room_bytes >> 20:,}")
        for page in pages:
            self._stack.enter_context(device.mapped(*page))
        self._load_code(opened.arguments)
        self.gaps = without(pages, placed)
        self.fill(self.gaps, GAP_FILL)
        self.fill(without(placed, self.ranges), 0)
        self.found = [self.stored(number, stored.before) for number, stored in enumerate(opened.stored)]
        self._snapshot = [self._allocate(size) for _, size in self.ranges if 2 * size_bytes <= room_bytes]
        self.before = self._upload_found()

    def _load_code(self, given: p.Arguments) -> None:
        """In a module of its own, which has its own variables."""
        self.function = self._function(self.opened.cubin)
        self._launcher = arguments.Launcher(self._driver, self.shape, given)
        self._stack.callback(self._launcher.close)
        self._grids: dict[int, tuple[int, int, int] | None] = {}
        filled = [stretch for stretch in self.opened.memory if not stretch.is_blank]
        self._variables = places(self._driver, self.function, [each.variable for each in filled if each.variable])
        if lost := [each.variable for each in filled if each.variable and each.variable not in self._variables]:
            raise ArgusError(f"its code has no variable {lost[0]}")
        self.ranges = [self._variables[each.variable] if each.variable else each.range for each in filled]

    def _allocate(self, size_bytes: int) -> int:
        address = int(self._driver.call("cuMemAlloc_v2", WORD, size_bytes))
        self._stack.callback(self._driver.attempt, "cuMemFree_v2", address)
        return address

    def close(self) -> None:
        self._driver.attempt("cuCtxSynchronize")
        self._stack.close()

    def stored(self, number: int, offset: int) -> Bytes:
        if (path := self.opened.stored[number].path) not in self._files:
            self._files[path] = np.memmap(path, np.uint8, "r")
        if len(data := self._files[path][offset : offset + self.ranges[number][1]]) < self.ranges[number][1]:
            raise ArgusError(f"{path} is cut short")
        return data

    def upload(self, contents: Sequence[Bytes]) -> tuple[int, ...]:
        """Their digests."""
        for (start, size), data in zip(self.ranges, contents, strict=True):
            self._driver.call("cuMemcpyHtoDAsync_v2", start, data.ctypes.data, size, self.stream)
        return self.digests()

    def _upload_found(self) -> tuple[int, ...]:
        digests = self.upload(self.found)
        for (start, size), copy in zip(self.ranges, self._snapshot, strict=False):
            self._driver.call("cuMemcpyDtoDAsync_v2", copy, start, size, self.stream)
        return digests

    def restore(self, which: Iterable[int] | None = None) -> None:
        """Puts back what the launch found."""
        for number in range(len(self.ranges)) if which is None else which:
            start, size = self.ranges[number]
            if self._snapshot:
                self._driver.call("cuMemcpyDtoDAsync_v2", start, self._snapshot[number], size, self.stream)
            else:
                self._driver.call("cuMemcpyHtoDAsync_v2", start, self.found[number].ctypes.data, size, self.stream)

    def reset(self) -> None:
        """Before each experiment. A variant that strayed may have written to the snapshot too."""
        self.restore()
        if self.digests() != self.before:
            self._upload_found()

    def fill(self, ranges: Iterable[p.Range], value: int = OUTPUT_FILL) -> None:
        for start, size in ranges:
            self._driver.call("cuMemsetD8Async", start, value, size, self.stream)

    def digests(self, ranges: Sequence[p.Range] | None = None) -> tuple[int, ...]:
        return self.device.digests(self.ranges if ranges is None else ranges, self.stream)

    def changed(self, digests: Sequence[int]) -> set[int]:
        """The ranges that no longer hold what the launch found."""
        return {number for number, digest in enumerate(digests) if digest != self.before[number]}

    def allocations(self) -> tuple[Allocation, ...]:
        """As they are now, beside what the launch found."""
        return tuple(map(Allocation, (size for _, size in self.ranges), self.before, self.digests()))

    def _function(self, image: bytes, carveout_percent: int | None = None) -> int:
        own = {} if carveout_percent is None else {arguments.CARVEOUT: carveout_percent}
        settings = self.opened.arguments.settings | own
        return arguments.function_in(self._driver, self.device.load(image), self.opened.symbol, settings)

    def variant(self, probed: p.Probed) -> int:
        """It shares the kernel's global variables, and has the same constants."""
        self._driver.call("cuStreamSynchronize", self.stream)
        self.device.reserve(probed.buffer_bytes)
        cubin = Cubin(probed.image)
        image = variables.bound(cubin, {name: at for name, (at, _) in self._variables.items()})
        function = self._function(image, probed.carveout_percent)
        for name, (at, size) in places(self._driver, function, variables.constants(cubin)).items():
            self._driver.call("cuMemcpyDtoDAsync_v2", at, self._variables[name][0], size, self.stream)
        self._grids[function] = probed.grid
        return function

    def launch(self, function: int) -> None:
        self._launcher.launch(function, self.stream, self._grids.get(function))

    def run(self, function: int) -> float:
        """Its duration in nanoseconds, with what two events measure by themselves."""
        duration_ns = self.device.time_ns(functools.partial(self.launch, function), self.stream)
        if function == self.function and not self._has_run:
            self.device.limit_s, self._has_run = _GRACE_S + _SLOWEST * duration_ns / 1e9, True
        return duration_ns

    def find_outputs(self, candidates: Sequence[p.Range]) -> None:
        """Those that the kernel writes. One that it updates keeps its data, unless that hides the writing."""
        if not candidates:
            return
        found = self.digests(candidates)
        self.run(self.function)
        for candidate, before, after in zip(candidates, found, self.digests(candidates), strict=True):
            self.restore()
            self.fill([candidate])
            (filled,) = self.digests([candidate])
            self.run(self.function)
            (result,) = self.digests([candidate])
            if result != filled and after in (before, result):
                self.outputs.append(candidate)

"""A launch that Triton's own launcher is about to make."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from argus.target import arguments, memory, pointers
from argus.target import protocol as p
from argus.target.device import Device
from argus.target.host import Host
from argus.toolchain import triton_internals
from argus.toolchain.driver import WORD
from argus.toolchain.triton_internals import Compiled

_CAPTURE_RELAXED = 2


def _assembler(compiled: Compiled) -> tuple[str, ...]:
    """Only probes in PTX need it, so a Triton release that keeps it elsewhere costs nothing more."""
    try:
        return compiled.assembler
    except (ImportError, AttributeError, OSError):
        return ()


def code_of(compiled: Compiled, tags: bool) -> p.Code:
    ptx = ((tags and compiled.tagged()) or compiled).ptx
    return p.Code(compiled.cubin, ptx, compiled.sources(), compiled.makes_pointers, _assembler(compiled), compiled.irs)


@dataclass(frozen=True)
class TritonCall:
    call: triton_internals.Call
    device: Device
    host: Host

    @property
    def function(self) -> int:
        return self.call.function

    @property
    def stream(self) -> int:
        return self.call.stream

    replay_stream = stream

    def code(self, tags: bool) -> p.Code:
        return code_of(self.call.compiled, tags)

    def load(self, image: bytes) -> tuple[int, int]:
        return self.call.compiled.load(image, self.device.index)

    def ranges(self) -> list[memory.Range]:
        return memory.reached(self.call.arguments, self.device.index)

    def contents(self) -> tuple[p.Arguments, list[p.Stretch]]:
        """The launcher adds scratch memory, whose content doesn't matter, and encodes tensor descriptors."""
        found, follows = self._captured(), self.call.compiled.makes_pointers
        others = pointers.reached(self.device, found.words, self.stream, follow=follows)
        stretches = [p.Stretch(*each) for each in self.ranges()]
        return found, stretches + [p.Stretch(*each, is_blank=not follows) for each in others]

    def _captured(self) -> p.Arguments:
        """A launch captured into a graph doesn't run, and its node has the parameters as the driver got them."""
        driver, stream = self.device.driver, self.device.side_stream
        driver.call("cuStreamBeginCapture_v2", stream, _CAPTURE_RELAXED)
        try:
            self.call.replay(self.function, stream)
        finally:
            graph = driver.call("cuStreamEndCapture", stream, WORD)
        try:
            (node,) = arguments.nodes_of(driver, graph)
            return arguments.of_node(driver, node, self.function)
        finally:
            driver.attempt("cuGraphDestroy", graph)

    def standing_in(self, function: int, stream: int) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def replay(self, function: int) -> None:
        self.call.replay(function)

    def proceed(self, function: int | None = None) -> None:
        with self.host.own(False):
            self.call.proceed(function)

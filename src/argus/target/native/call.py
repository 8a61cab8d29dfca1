"""A launch as the driver gets it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import cached_property

import msgspec

from argus.binary.elf import Cubin
from argus.binary.variables import variables
from argus.model.launches import Shape
from argus.target import pointers
from argus.target import protocol as p
from argus.target.arguments import Launcher
from argus.target.device import Device
from argus.target.memory import Range
from argus.toolchain.driver import WORD, Driver


def load_function(driver: Driver, module: int, symbol: str, arguments: p.Arguments) -> int:
    function = int(driver.call("cuModuleGetFunction", WORD, module, symbol.encode() + b"\0"))
    for kind, value in arguments.settings.items():
        if driver.attempt("cuFuncGetAttribute", WORD, kind, function) != [value]:
            driver.call("cuFuncSetAttribute", function, kind, value)
    return function


class NativeCall:
    """The program's own launch has the `own_attributes`, if they are given. `follows` pointers in memory, or not."""

    def __init__(
        self,
        device: Device,
        symbol: str,
        function: int,
        shape: Shape,
        stream: int,
        arguments: p.Arguments,
        code: Callable[[bool], p.Code],
        *,
        own_attributes: bytes | None = None,
        follows: bool = True,
    ) -> None:
        self.function, self.stream, self.replay_stream = function, stream, device.side_stream
        self._device, self._driver, self._symbol, self._follows = device, device.driver, symbol, follows
        self._arguments, self._code = arguments, code
        own = arguments if own_attributes is None else msgspec.structs.replace(arguments, attributes=own_attributes)
        self._replayer, self._launcher = Launcher(self._driver, shape, arguments), Launcher(self._driver, shape, own)
        self._variables: dict[int, dict[str, Range]] = {}

    def close(self) -> None:
        self._driver.attempt("cuStreamSynchronize", self.replay_stream)
        self._replayer.close()
        self._launcher.close()

    def code(self, tags: bool) -> p.Code:
        return self._code(tags)

    def load(self, image: bytes) -> tuple[int, int]:
        module = self._driver.call("cuModuleLoadData", WORD, image)
        return module, load_function(self._driver, module, self._symbol, self._arguments)

    @cached_property
    def _variable_names(self) -> list[str]:
        return [name for name, _ in variables(Cubin(self._code(False).cubin))]

    def variables(self, function: int) -> dict[str, Range]:
        """Those of the function's own copy of the module."""
        if function not in self._variables:
            module = self._driver.call("cuFuncGetModule", WORD, function)
            self._variables[function] = {
                name: (place[0], place[1])
                for name in self._variable_names
                if (place := self._driver.attempt("cuModuleGetGlobal_v2", WORD, WORD, module, name.encode() + b"\0"))
            }
        return self._variables[function]

    @cached_property
    def _reached(self) -> list[Range]:
        self._driver.call("cuCtxSynchronize")
        roots = list(self.variables(self.function).values())
        return pointers.reached(
            self._device, self._arguments.words, self.replay_stream, follow=self._follows, roots=roots
        )

    def ranges(self) -> list[Range]:
        return self._reached

    def contents(self) -> tuple[p.Arguments, list[p.Stretch]]:
        names = {place: name for name, place in self.variables(self.function).items()}
        return self._arguments, [p.Stretch(*place, variable=names.get(place, "")) for place in self.ranges()]

    @contextlib.contextmanager
    def standing_in(self, function: int, stream: int) -> Iterator[None]:
        """Only what the other binary changed is copied back: the kernel may reach the originals by pointers."""
        originals = self.variables(self.function)
        copies = {} if function == self.function else self.variables(function)
        pairs = [(originals[name][0], *copy) for name, copy in copies.items() if name in originals]
        for original, copy, size in pairs:
            self._driver.post("cuMemcpyDtoDAsync_v2", copy, original, size, stream)
        before = self._device.digests([pair[1:] for pair in pairs], stream)
        yield
        after = self._device.digests([pair[1:] for pair in pairs], stream)
        for (original, copy, size), first, second in zip(pairs, before, after, strict=True):
            if first != second:
                self._driver.post("cuMemcpyDtoDAsync_v2", original, copy, size, stream)

    def replay(self, function: int) -> None:
        self._replayer.launch(function, self.replay_stream)

    def proceed(self, function: int | None = None) -> None:
        self._launcher.launch(function or self.function, self.stream)

"""Reads what a launch gives the driver, and gives it again. The layouts and numbers are cuda.h's."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from math import prod

from argus.model.launches import Shape
from argus.target import protocol as p
from argus.toolchain.driver import WORD, CudaError, Driver, Out

NODE = struct.Struct("<Q7I4x4Q")
_CONFIG = struct.Struct("<7I4xQQI4x")
_ATTRIBUTE = struct.Struct("<I4x64s")
_COOPERATIVE, _CLUSTER, _CLUSTER_POLICY = 2, 4, 5
# Those that shape the kernel's run. The others order it among the program's work, of which a replay is no part.
_KEPT_ATTRIBUTES = (_COOPERATIVE, _CLUSTER, _CLUSTER_POLICY, 11, 14, 18)
CARVEOUT = 9
# Dynamic shared memory, the carve-out, the size and placing of clusters, and the mode of shared memory. Where the
# driver has the last, Triton 3.9 sets it in place of the first.
_FUNCTION_SETTINGS = (8, CARVEOUT, 11, 12, 13, 14, 15, 17)
_SPREAD = 1
_BUFFER_POINTER, _BUFFER_SIZE = 1, 2


@dataclass(frozen=True)
class Given:
    """A launch as the program made it. All but `shape` are handles and addresses in its process."""

    handle: int
    shape: Shape
    parameters: int
    extra: int
    attributes: bytes = b""


def attribute(kind: int, value: bytes) -> bytes:
    return _ATTRIBUTE.pack(kind, value)


def attributes_at(driver: Driver, address: int, count: int, *, cooperative: bool) -> bytes:
    return driver.read(address, count * _ATTRIBUTE.size) + attribute(_COOPERATIVE, b"\1") * cooperative


def attributes_for(cluster_ctas: int, *, cooperative: bool) -> bytes:
    """A launch's attributes, as Triton's launcher gives them."""
    cluster = attribute(_CLUSTER, struct.pack("<3I", cluster_ctas, 1, 1)) + attribute(_CLUSTER_POLICY, bytes([_SPREAD]))
    return attribute(_COOPERATIVE, b"\1") * cooperative + cluster * (cluster_ctas > 1)


def _words(driver: Driver, address: int, count: int) -> tuple[int, ...]:
    return struct.unpack(f"<{count}Q", driver.read(address, 8 * count))


def function_of(driver: Driver, handle: int) -> int:
    """The runtime launches a handle that stands for the kernel in every context."""
    return (
        handle
        if driver.attempt("cuFuncGetModule", WORD, handle)
        else int(driver.call("cuKernelGetFunction", WORD, handle))
    )


def _buffer(driver: Driver, extra: int) -> int:
    while (key := _words(driver, extra, 1)[0]) == _BUFFER_SIZE:
        extra += 16
    if key != _BUFFER_POINTER:
        raise CudaError("its parameters are passed in a form that Argus doesn't know")
    return _words(driver, extra + 8, 1)[0]


def places_of(driver: Driver, function: int) -> list[p.Range]:
    """Each parameter's offset and size."""
    asked = (driver.attempt("cuFuncGetParamInfo", function, number, WORD, WORD) for number in itertools.count())
    return [(place[0], place[1]) for place in itertools.takewhile(bool, asked) if place]


def settings_of(driver: Driver, function: int) -> dict[int, int]:
    settings = ((kind, driver.attempt("cuFuncGetAttribute", WORD, kind, function)) for kind in _FUNCTION_SETTINGS)
    return {kind: value[0] for kind, value in settings if value}


def function_in(driver: Driver, module: int, symbol: str, settings: dict[int, int]) -> int:
    function = int(driver.call("cuModuleGetFunction", WORD, module, symbol.encode() + b"\0"))
    configure(driver, function, settings)
    return function


def configure(driver: Driver, function: int, settings: dict[int, int]) -> None:
    """A launch may have been saved under a newer driver. A setting that this one lacks does no harm at its default."""
    for kind, value in settings.items():
        if (driver.attempt("cuFuncGetAttribute", WORD, kind, function) or [0]) != [value]:
            driver.call("cuFuncSetAttribute", function, kind, value)


def ctas_per_sm(driver: Driver, function: int, shape: Shape) -> int:
    name = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
    return int((driver.attempt(name, WORD, function, prod(shape.block), shape.shared_bytes) or [0])[0])


def packed(driver: Driver, function: int, values: Iterable[tuple[int, bytes]], attributes: bytes) -> p.Arguments:
    """From each parameter's offset and bytes."""
    data, offsets = bytearray(), []
    for offset, value in values:
        data += bytes(offset - len(data)) + value
        offsets.append(offset)
    kept = (attribute(*each) for each in _ATTRIBUTE.iter_unpack(attributes) if each[0] in _KEPT_ATTRIBUTES)
    return p.Arguments(bytes(data), tuple(offsets), b"".join(kept), settings_of(driver, function))


def read(driver: Driver, given: Given, function: int) -> p.Arguments:
    places = places_of(driver, function)
    if given.parameters or not places:
        addresses = list(_words(driver, given.parameters, len(places)))
    else:
        addresses = [_buffer(driver, given.extra) + offset for offset, _ in places]
    values = ((offset, driver.read(at, size)) for at, (offset, size) in zip(addresses, places, strict=True))
    return packed(driver, function, values, given.attributes)


def nodes_of(driver: Driver, graph: int) -> tuple[int, ...]:
    if not (count := driver.call("cuGraphGetNodes", graph, 0, WORD)):
        return ()
    data, _ = driver.call("cuGraphGetNodes", graph, Out(8 * count), Out(8, struct.pack("<Q", count)))
    return struct.unpack(f"<{count}Q", data)


def given_to(driver: Driver, node: int) -> Given:
    """Without its attributes."""
    function, *sizes, shared_bytes, parameters, extra, kernel, _ = NODE.unpack(
        driver.call("cuGraphKernelNodeGetParams_v2", node, Out(NODE.size))
    )
    return Given(function or kernel, Shape(tuple(sizes[:3]), tuple(sizes[3:]), shared_bytes), parameters, extra)


def of_node(driver: Driver, node: int, function: int) -> p.Arguments:
    asked = (
        (kind, driver.attempt("cuGraphKernelNodeGetAttribute", node, kind, Out(64))) for kind in _KEPT_ATTRIBUTES[:3]
    )
    values = {kind: value[0] for kind, value in asked if value and any(value[0][:4])}
    if _CLUSTER not in values:
        values.pop(_CLUSTER_POLICY, None)
    given = given_to(driver, node)
    attributes = b"".join(itertools.starmap(attribute, values.items()))
    return read(driver, Given(given.handle, given.shape, given.parameters, given.extra, attributes), function)


class Launcher:
    """Holds a launch's arguments, for making it again."""

    def __init__(self, driver: Driver, shape: Shape, arguments: p.Arguments) -> None:
        self._driver, self._shape, self._count = driver, shape, len(arguments.attributes) // _ATTRIBUTE.size
        table_bytes = 8 * len(arguments.offsets)
        self._attributes = driver.allocate(len(arguments.attributes) + table_bytes + len(arguments.parameters))
        self._table = self._attributes + len(arguments.attributes)
        table = b"".join(struct.pack("<Q", self._table + table_bytes + offset) for offset in arguments.offsets)
        driver.write(self._attributes, arguments.attributes + table + arguments.parameters)

    def launch(self, function: int, stream: int, grid: tuple[int, int, int] | None = None) -> None:
        shape, grid = self._shape, grid or self._shape.grid
        config = _CONFIG.pack(*grid, *shape.block, shape.shared_bytes, stream, self._attributes, self._count)
        self._driver.post("cuLaunchKernelEx", config, function, self._table, 0)

    def close(self) -> None:
        self._driver.word("free", self._attributes)

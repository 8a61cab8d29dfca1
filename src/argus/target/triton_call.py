"""A launch that Triton's own launcher is about to make."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from argus.languages.triton import internals
from argus.languages.triton.internals import Compiled, calls, parameters
from argus.model.errors import ArgusError
from argus.target import arguments
from argus.target import protocol as p
from argus.target.call import Call
from argus.toolchain import allocator
from argus.toolchain.driver import Driver

_SCRATCH_APART_BYTES = 1 << 38


def code_of(compiled: Compiled, tags: bool) -> p.Code:
    ptx = ((tags and compiled.tagged()) or compiled).ptx
    return p.Code(compiled.cubin, ptx, compiled.sources(), compiled.known_assembler, compiled.irs)


def _storages(values: Iterable[Any]) -> Iterator[p.Range]:
    for value in values:
        if isinstance(value, tuple | list):
            yield from _storages(value)
        elif hasattr(value, "untyped_storage"):  # a kernel may stride over all of a view's storage
            storage = value.untyped_storage()
            yield storage.data_ptr(), storage.nbytes()
        elif hasattr(getattr(value, "base", None), "data_ptr"):  # a tensor descriptor, or a reinterpreted tensor
            yield from _storages([value.base])


def written(name: str, compiled: Compiled | None = None) -> p.Written:
    """Of the launch that this thread is making. Only Triton's own launcher says what it has `compiled`."""
    from argus.languages.triton.internals import inductor_calls
    from argus.target import pickling

    frame = sys._getframe()
    if not (call := inductor_calls.written_call(frame, name) or (compiled and calls.written_call(frame, compiled))):
        raise ArgusError("it is no Triton launch, or is one in a graph")
    return p.Written(pickling.dumps(call), [os.path.abspath(each) for each in sys.path], pickling.environment())


def call_of(call: internals.Call, driver: Driver) -> Call:
    sizes = parameters.scratch_bytes(call)
    scratch = [(size and p.SCRATCH_ADDRESS + number * _SCRATCH_APART_BYTES, size) for number, size in enumerate(sizes)]

    def packed() -> p.Arguments:
        offsets, sizes = zip(*arguments.places_of(driver, call.function) or [(0, 0)], strict=True)
        values = parameters.parameters(call, [address for address, _ in scratch], sizes)
        cluster_ctas, is_cooperative = parameters.launch_options(call)
        attributes = arguments.attributes_for(cluster_ctas, cooperative=is_cooperative)
        return arguments.packed(driver, call.function, zip(offsets, values, strict=True), attributes)

    compiled = call.compiled
    return Call(
        compiled.name,
        call.function,
        compiled.shape(call.grid),
        call.stream,
        functools.partial(code_of, compiled),
        packed,
        functools.partial(written, compiled.name, compiled),
        [storage for storage in _storages(call.arguments) if all(storage)],
        [each for each in scratch if all(each)],
        allocator.blocks,
    )

"""Runs warp-specialised Gluon kernels on the CPU, with a thread for each role. It knows no layouts and no warps.

It checks indexes, parities and the use of slots. Products are computed only when they are waited for, so a slot
that is released too soon gives a wrong result, and a wait that can't end raises.
"""

import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor
from triton.runtime.jit import JITFunction

_STUCK_S = 20
_changed, _own = threading.Condition(), threading.local()


class Tile(np.ndarray):
    """In registers or in shared memory."""

    type = types.SimpleNamespace(layout=None)

    numel = np.ndarray.size

    def index(self, at):
        assert 0 <= at < len(self)
        return self[at]

    def permute(self, *order):
        return self.transpose(*order)

    def split(self):
        return self[..., 0], self[..., 1]

    def to(self, _):
        return self.copy()

    def store(self, values):
        assert values.shape == self.shape
        self[...] = values


def full(shape, value, *_):
    return np.full(shape, value, np.float32).view(Tile)


class Described:
    dtype = layout = None

    def __init__(self, descriptor):
        self.memory, self.block_shape = descriptor.base.numpy(), descriptor.block_shape
        self.block_type = types.SimpleNamespace(nbytes=int(np.prod(self.block_shape)))

    def window(self, corner, tile):
        assert list(tile.shape) == self.block_shape and min(corner) >= 0
        found = self.memory[tuple(slice(at, at + size) for at, size in zip(corner, tile.shape, strict=True))]
        return found, tile[: found.shape[0], : found.shape[1]]


class Pointer:
    def __init__(self, memory, at=0):
        self.memory, self.at = memory, at

    def __add__(self, offset):
        return Pointer(self.memory, self.at + offset)

    def load(self, **_):
        return self.memory[self.at]

    def store(self, value):
        self.memory[self.at] = value

    def exchange(self, value, **_):
        assert self.load() != value, "a flag that is raised twice, or never"
        self.store(value)
        return 1 - value


def _argument(given):
    if isinstance(given, TensorDescriptor):
        return Described(given)
    return Pointer(given.numpy()) if isinstance(given, torch.Tensor) else given


def _init(barrier, count):
    barrier[:] = 0, count, count, 0  # its phase, its count, and the arrivals and bytes that it waits for


def _update(barrier, arrivals, size):
    with _changed:
        barrier[2:] += -arrivals, size
        assert barrier[2] >= 0
        if not barrier[2:].any():
            barrier[0], barrier[2] = barrier[0] + 1, barrier[1]
            _changed.notify_all()


def _wait(barrier, parity):
    with _changed:
        assert _changed.wait_for(lambda: int(barrier[0]) % 2 != parity, _STUCK_S), "a deadlock"


def _load(described, corner, barrier, tile):
    source, inside = described.window(corner, tile)
    tile[...] = 0
    inside[...] = source
    _update(barrier, 0, -described.block_type.nbytes)


def _store(described, corner, tile):
    target, inside = described.window(corner, tile)
    target[...] = inside


def _multiply(a, b, acc, use_acc=True, is_async=False):
    result = full(acc.shape, np.nan)
    _own.in_flight.append(lambda: result.store(a @ b + (acc if use_acc else 0)))
    return result


def _finish(left, deps):
    while len(_own.in_flight) > left:
        _own.in_flight.pop(0)()
    return deps[0] if len(deps) == 1 else deps


def _specialise(roles, *_):
    def run(role):
        _own.in_flight = []
        role[0](*role[1])

    with ThreadPoolExecutor(len(roles)) as threads:
        list(threads.map(run, roles))


class _Module(types.SimpleNamespace):
    def __getattr__(self, name):  # layouts, types, fences and barriers among one role's warps
        return lambda *_, **__: None


def run(launch):
    """The launch's descriptors must be of float32 tensors on the CPU. A CTA may wait only for later ones."""
    gl = _Module(
        num_programs=lambda _: launch.ctas,
        allocate_shared_memory=lambda _, shape, layout: full([shape[0], 4] if shape[1:] == [1] else shape, np.nan),
        full=full,
        zeros=lambda shape, *_: full(shape, 0),
        arange=lambda first, last, _: np.arange(first, last),
        where=lambda *given: found.view(Tile) if (found := np.where(*given)).ndim else found.item(),
        cdiv=lambda a, b: -(-a // b),
        to_tensor=lambda value: value,
        convert_layout=lambda value, _, **__: value,
        load=Pointer.load,
        store=Pointer.store,
        atomic_xchg=Pointer.exchange,
        inline_asm_elementwise=lambda _, __, values, *___: values[0],
        static_range=range,
        minimum=min,
        warp_specialize=_specialise,
        **{name: getattr(np, name) for name in ("maximum", "max", "sum", "exp2")},
    )
    modules = {
        "gl": gl,
        "hopper": _Module(warpgroup_mma=_multiply, warpgroup_mma_wait=_finish),
        "tma": _Module(),
        "async_load": _load,
        "async_store": _store,
        "thread_barrier": lambda: None,
        "mbarrier": _Module(
            init=_init,
            wait=_wait,
            expect=lambda barrier, size: _update(barrier, 1, size),
            arrive=lambda barrier, pred=True: pred and _update(barrier, 1, 0),
        ),
    }
    scopes = {}

    def plain(jitted):
        function = jitted.fn
        if (scope := scopes.get(function.__module__)) is None:
            scope = scopes[function.__module__] = function.__globals__ | modules
            scope |= {name: plain(value) for name, value in scope.items() if isinstance(value, JITFunction)}
        return types.FunctionType(function.__code__, scope, argdefs=function.__defaults__)

    arguments = [_argument(each) for each in launch.arguments]
    constants = {name: value for name, value in launch.options.items() if name in launch.kernel.arg_names}
    for cta in reversed(range(launch.ctas)):
        gl.program_id = lambda _, cta=cta: cta
        plain(launch.kernel)(*arguments, **constants)

"""Runs warp-specialised Gluon kernels on the CPU, with a thread for each role. It knows no layouts and no warps.

It checks indexes, parities and the use of slots. Products are computed only when they are waited for, so a slot
that is released too soon gives a wrong result, and a wait that can't end raises. The CTAs of a cluster run at once.
"""

import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor
from triton.language import constexpr
from triton.runtime.jit import JITFunction

_STUCK_S = 20
_changed, _own = threading.Condition(), threading.local()


class Tile(np.ndarray):
    """In registers or in shared memory."""

    type = types.SimpleNamespace(layout=None)
    layout = None

    numel = np.ndarray.size

    def index(self, at):
        assert 0 <= at < len(self)
        return self[at]

    def permute(self, *order):
        return self.transpose(*order)

    def split(self):
        return self[..., 0], self[..., 1]

    def _reinterpret(self, _, shape, __):
        return _own.cta.at(_own.cta.offset_of(self), shape)

    def to(self, _):
        return self.copy()

    def store(self, values):
        assert values.shape == self.shape
        self[...] = values


def full(shape, value, *_):
    return np.full(shape, value, np.float32).view(Tile)


class Cta:
    """Its shared memory is one array, so that a view may reach beyond its allocation, and has a twin in the `other`."""

    def __init__(self, number, meeting):
        self.number, self.meeting, self.other, self.columns, self.has_ended = number, meeting, None, None, False
        self._memory, self._used = full([1 << 19], np.nan), 0

    def at(self, offset, shape):
        assert not self.has_ended, "an access to a CTA that has exited"
        return self._memory[offset : offset + np.prod(shape)].reshape(shape)

    def allocate(self, shape):
        self._used += np.prod(shape)
        return self.at(self._used - np.prod(shape), shape)

    def offset_of(self, tile):
        return (tile.ctypes.data - self._memory.ctypes.data) // tile.itemsize

    def twin(self, tile):
        return self.other.at(self.offset_of(tile), tile.shape)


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


def _amend(name, number=0):
    if name == "pair_up":
        _own.cta.meeting.wait(_STUCK_S)
    elif name == "narrow":
        _own.cta.columns = number
    elif name in ("multicast", "arrive_twice"):
        _own.is_next_for_both = True


def _receivers(*tiles):
    is_for_both = vars(_own).pop("is_next_for_both", False)
    return [tiles, *([tuple(map(_own.cta.twin, tiles))] if is_for_both else [])]


def _arrive(barrier, pred=True):
    for (each,) in _receivers(barrier) * bool(pred):
        _update(each, 1, 0)


def _load(described, corner, barrier, tile, pred=True):
    for filled, slot in _receivers(barrier, tile) * bool(pred):
        source, inside = described.window(corner, slot)
        slot[...] = 0
        inside[...] = source
        _update(filled, 0, -described.block_type.nbytes)


def _store(described, corner, tile):
    target, inside = described.window(corner, tile)
    target[...] = inside


def _multiply(a, b, acc, use_acc=True, is_async=False):
    result, kept = full(acc.shape, np.nan), np.s_[:, : _own.cta.columns]
    _own.in_flight.append(lambda: result[kept].store(a @ b[kept] + (acc[kept] if use_acc else 0)))
    return result


def _finish(left, deps):
    while len(_own.in_flight) > left:
        _own.in_flight.pop(0)()
    return deps[0] if len(deps) == 1 else deps


def _specialise(roles, *_):
    def run(role, cta=_own.cta):
        _own.in_flight, _own.cta = [], cta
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
        program_id=lambda _: _own.cta.number,
        num_warps=lambda: launch.options["num_warps"],
        allocate_shared_memory=lambda _, shape, layout: _own.cta.allocate([shape[0], 4] if shape[1:] == [1] else shape),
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
        "amend": _amend,
        "async_load": _load,
        "async_store": _store,
        "thread_barrier": lambda: None,
        "mbarrier": _Module(
            init=_init,
            wait=_wait,
            expect=lambda barrier, size: _update(barrier, 1, size),
            arrive=_arrive,
        ),
    }
    scopes = {}

    def plain(jitted):
        function = jitted.fn
        if (scope := scopes.get(function.__module__)) is None:
            scope = scopes[function.__module__] = function.__globals__ | modules
            scope |= {name: value.value for name, value in scope.items() if isinstance(value, constexpr)}
            scope |= {name: plain(value) for name, value in scope.items() if isinstance(value, JITFunction)}
        return types.FunctionType(function.__code__, scope, argdefs=function.__defaults__)

    arguments = [_argument(each) for each in launch.arguments]
    constants = {name: value for name, value in launch.options.items() if name in launch.kernel.arg_names}
    kernel, together = plain(launch.kernel), 1 + launch.options.get("MULTICAST", False)

    def run_one(cta):
        _own.cta = cta
        kernel(*arguments, **constants)
        cta.has_ended = True

    for first in reversed(range(0, launch.ctas, together)):
        meeting = threading.Barrier(together)
        cluster = [Cta(first + rank, meeting) for rank in range(together)]
        cluster[0].other, cluster[-1].other = cluster[-1], cluster[0]
        with ThreadPoolExecutor(together) as threads:
            list(threads.map(run_one, cluster))

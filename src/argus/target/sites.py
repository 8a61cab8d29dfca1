"""Tells the injected library the site of a call: its phase, module, operator and line. It reads the caller's stack."""

from __future__ import annotations

import atexit
import bisect
import ctypes
import functools
import os
import re
import sys
import weakref
from enum import Enum, auto
from types import FrameType, ModuleType
from typing import Any

from argus.model.metrics import common_region
from argus.model.sites import BACKWARD, FORWARD, LOADING, OPTIMISER, OTHER, SET_UP, Site
from argus.target import operators
from argus.target.files import is_generated, is_installed
from argus.toolchain.frameworks import Torch

_MOST_OPERANDS = 4
_MOST_NODES = 1 << 18
# The methods that fill or convert a model's parameters, one after another. Such a loop is no step.
_SETTING_UP = ("_apply", "reset_parameters", "_init_weights", "_load_from_state_dict")
_ARGUS = os.path.dirname(os.path.dirname(__file__))
# The code between an operator's call and the driver.
_PLUMBING = re.compile(r"/triton/|/torch/(_[a-z_]+[/.]|autograd/|amp/|utils/_|overrides|cuda/|fx/)|^<|/contextlib\.py")


class _Description(ctypes.Structure):
    """In shim/shim.h too."""

    _fields_ = tuple((name, ctypes.c_uint32) for name in ("identity", "site", "is_set_up", "was_interrupted"))


_DESCRIBER = ctypes.CFUNCTYPE(None, ctypes.POINTER(_Description))


class _Code(Enum):
    PLUMBING = auto()
    MODULES = auto()
    OPTIMISER = auto()
    LOADER = auto()
    TORCH = auto()
    LIBRARY = auto()
    USER = auto()


@functools.cache
def _kind(file: str) -> _Code:
    if file.endswith("/torch/nn/modules/module.py"):
        return _Code.MODULES
    if file.startswith(_ARGUS) or _PLUMBING.search(file):
        return _Code.PLUMBING
    if "/torch/optim/" in file or "/torch/utils/data/" in file:
        return _Code.OPTIMISER if "/optim/" in file else _Code.LOADER
    if "/torch/" in file or is_generated(file):
        return _Code.TORCH
    return _Code.LIBRARY if is_installed(file) else _Code.USER


def _line(frame: FrameType | None) -> str:
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else ""


class Describer:
    def __init__(self, torch: Torch) -> None:
        self._torch = torch
        self._names: dict[int, dict[int, str]] = {}
        # The autograd nodes that forward work made, by their sequence numbers, which ascend.
        self._numbers: list[int] = []
        self._forward: list[Site] = []

    def _module(self, modules: list[Any]) -> str:
        """`modules` are those being called, from the innermost. Each is named within the outermost that holds it."""
        path: list[str] = []
        names: dict[int, str] = {}
        for module in reversed(modules):
            if id(module) in names:
                path[-1] = names[id(module)]
                continue
            if id(module) not in self._names:
                self._names[id(module)] = self._torch.names_in(module)
                weakref.finalize(module, self._names.pop, id(module), None)
            names = self._names[id(module)]
            path.append(names[id(module)])
        return ".".join(path)

    def _of_stack(self, frame: FrameType | None) -> Site:
        modules, first = [], dict[_Code, FrameType]()
        is_set_up = False
        while frame:
            is_set_up |= frame.f_code.co_name in _SETTING_UP or frame.f_code.co_filename.endswith("/torch/nn/init.py")
            if (kind := _kind(frame.f_code.co_filename)) is _Code.MODULES:
                modules += [operators.owner(frame)] * (frame.f_code.co_name == "_call_impl")
            elif kind is not _Code.PLUMBING:
                first.setdefault(kind, frame)
            frame = frame.f_back
        phase = OPTIMISER if _Code.OPTIMISER in first else LOADING if _Code.LOADER in first else FORWARD
        phase = SET_UP if is_set_up else phase
        kinds = [*first, _Code.USER, _Code.LIBRARY]
        library = first.get(_Code.LIBRARY) if kinds.index(_Code.LIBRARY) < kinds.index(_Code.USER) else None
        name, values = operators.operator_of(first[kinds[0]]) if first else ("", iter(()))
        # An optimiser's loop has other shapes at each turn, from one site.
        tensors = [] if phase == OPTIMISER else list(filter(None, map(self._torch.described, values)))
        where = self._module(modules), name, " ".join(tensors[:_MOST_OPERANDS]), _line(first.get(_Code.USER))
        return Site(OTHER if phase == FORWARD and not modules else phase, *where, _line(library))

    def _of_node(self, number: int) -> Site:
        """A node whose forward work launched nothing, as a view's, has what its two neighbours have in common."""
        at = bisect.bisect_left(self._numbers, number)
        if at < len(self._numbers) and self._numbers[at] == number:
            return self._forward[at]
        if not 0 < at < len(self._numbers):
            return Site()
        before, after = self._forward[at - 1 : at + 1]
        module = common_region([each.module.replace(".", "/") for each in (before, after)]).replace("/", ".")
        return Site(module=module, line=before.line * (before.line == after.line))

    def site(self, frame: FrameType | None) -> Site:
        own = self._of_stack(frame)
        if node := self._torch.running_node():
            name, number = node
            forward = self._of_node(number)
            if name.startswith("CompiledFunction"):
                return forward._replace(phase=BACKWARD, operator=own.operator or name, operands=own.operands)
            return forward._replace(phase=BACKWARD, operator=name, line=forward.line or own.line)
        if (number := self._torch.latest_node()) > (self._numbers[-1] if self._numbers else -1):
            if len(self._numbers) == _MOST_NODES:
                del self._numbers[: _MOST_NODES // 2], self._forward[: _MOST_NODES // 2]
            self._numbers.append(number)
            self._forward.append(own)
        return own


def attach(shim: Any, module: ModuleType) -> None:
    """For the rest of the process's life. `module` is PyTorch."""
    torch = Torch(module)
    describer, untraced = Describer(torch), torch.untraced

    def describe(answer: Any) -> None:
        try:
            tracer = untraced(None)
            try:
                site = describer.site(sys._getframe().f_back)
            finally:
                untraced(tracer)
            answer[0].identity = shim.argus_intern(site._replace(operands="").text.encode(errors="replace"))
            answer[0].is_set_up = site.phase == SET_UP
            answer[0].site = shim.argus_intern(site.text.encode(errors="replace"))
        except KeyboardInterrupt:
            answer[0].was_interrupted = True
        except Exception as error:  # a release of PyTorch that has changed mustn't cost the program anything
            shim.argus_set_describer(None)
            shim.argus_problem(f"sites: {error!r}".encode(errors="replace"))

    callback = _DESCRIBER(describe)
    shim.argus_set_describer(callback)
    atexit.register(lambda kept: shim.argus_set_describer(None), callback)

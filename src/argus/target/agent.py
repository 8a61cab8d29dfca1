"""The agent: watches a process's launches and host regions, and stops at the launches to be measured."""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import nvtx

from argus.binary.elf import Cubin
from argus.binary.kernel import code_hash
from argus.markers import api as markers
from argus.model.errors import ArgusError
from argus.model.launches import LaunchKey
from argus.target import protocol as p
from argus.target.device import Device
from argus.target.selection import Selector, scalars_of
from argus.target.site import LaunchSite
from argus.toolchain import cuda, triton_internals
from argus.toolchain.triton_internals import Call, Compiled


class _NvtxRanges(threading.local):
    """Shows host regions to NVIDIA's tools. They needn't nest, so these are start/end ranges."""

    def __init__(self) -> None:
        self._open: dict[str, list[Any]] = {}

    def enter(self, name: str) -> None:
        self._open.setdefault(name, []).append(nvtx.start_range(name))

    def leave(self, name: str) -> None:
        if self._open.get(name):
            nvtx.end_range(self._open[name].pop())


class Agent:
    def __init__(self, link: p.Link, settings: p.Settings) -> None:
        self._link, self._tuning = link, settings.tuning
        self._selector = Selector(settings)
        self._identities: weakref.WeakKeyDictionary[Any, tuple[str, str]] = weakref.WeakKeyDictionary()
        self._devices: dict[int, Device] = {}
        self._rank = int(rank) if (rank := os.environ.get("RANK", "")).isdecimal() else 0
        self._lock = threading.RLock()

    @contextlib.contextmanager
    def attached(self) -> Iterator[None]:
        ranges, outside = _NvtxRanges(), len(markers.host_path())
        markers.listeners.append(ranges)
        try:
            with triton_internals.hooked(self):
                yield
        finally:
            markers.listeners.remove(ranges)
            for device in self._devices.values():
                device.close()
            self._link.send(p.Ended(self._selector.coverage, markers.host_path()[outside:]))

    def pinned(self, problem: str) -> str | None:
        return self._tuning.get(f"{self._rank}:{problem}")

    def tuned(self, problem: str, choice: str) -> None:
        with self._lock:
            self._link.send(p.Tuned(f"{self._rank}:{problem}", choice))

    def launch(self, call: Call) -> None:
        with self._lock:
            try:
                launched = self._consider(call)
            except cuda.CudaError as error:  # the program meets the same error itself, with its own traceback
                self._link.send(p.Broken(str(error)))
                launched = False
        if not launched:
            call.proceed()

    def _identity(self, compiled: Compiled) -> tuple[str, str]:
        """Its code hash, and the id of its build: kernels with the same code may be marked differently."""
        if compiled.kernel not in self._identities:
            self._link.send(p.Seen(compiled.name))
            try:
                code = code_hash(Cubin(compiled.cubin), compiled.name)
            except (ArgusError, KeyError):
                code = ""
            self._identities[compiled.kernel] = code, hashlib.sha256(f"{code}{compiled.ptx}".encode()).hexdigest()[:16]
        return self._identities[compiled.kernel]

    def _consider(self, call: Call) -> bool:
        """Whether the launch has been made."""
        name = call.compiled.name
        if call.autotuning:
            self._selector.count(name, "autotuning")
            return False
        code, build = self._identity(call.compiled)
        shape = call.compiled.shape(call.grid)
        if not shape.ctas or not code:
            return False
        index = triton_internals.current_device()
        cuda.ensure_context(index)
        if cuda.is_capturing(call.stream):
            self._selector.count(name, "in_graphs")
            return False
        key = LaunchKey(
            self._rank, index, "/".join(markers.host_path()), name, shape.grid, scalars_of(call.arguments), 0
        )
        if not (pick := self._selector.pick(key, call.stream, shape, code, markers.host_tags())):
            return False
        if index not in self._devices:
            self._devices[index] = Device(index)
        site = LaunchSite(call, self._devices[index], shape)
        self._link.send(
            p.Reached(pick.launch, build, pick.warm_up, self._devices[index].gpu, triton_internals.version()), site
        )
        return site.launched

"""Answers the injected library: which launches to watch, and what to do at each."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from argus.model.errors import ArgusError
from argus.model.findings import Finding
from argus.model.launches import LaunchKey, Shape
from argus.target import arguments
from argus.target import protocol as p
from argus.target.device import Device
from argus.target.native import graphs
from argus.target.native.call import NativeCall
from argus.target.native.events import Event, Kind, Verdict
from argus.target.native.kernels import Kernels, NativeKernel
from argus.target.selection import Pick, Selector
from argus.target.site import LaunchSite
from argus.toolchain import demangle
from argus.toolchain.driver import WORD, Driver

# In the place of a launch's scalars, which the driver doesn't tell from its pointers.
_UNTYPED = "(untyped)"


@dataclass(frozen=True)
class _Node:
    handle: int
    kernel: NativeKernel
    shape: Shape
    path: int


@dataclass(frozen=True)
class _Watched:
    graph: graphs.Graph
    nodes: list[_Node]


class NativeAgent:
    """`hooked` gives the kernel of a function that Triton's launcher launches, which is watched only in graphs."""

    def __init__(
        self,
        link: p.Link,
        settings: p.Settings,
        driver: Driver,
        logs: Path,
        selector: Selector | None = None,
        hooked: Callable[[int], NativeKernel | None] = lambda _: None,
        tags: Callable[[], tuple[tuple[str, int], ...]] = tuple,
    ) -> None:
        self._link, self._settings, self._driver, self._hooked, self._tags = link, settings, driver, hooked, tags
        self._selector = selector or Selector(settings)
        self._kernels = Kernels(driver, settings, logs, lambda finding: link.send(p.Remark(finding)))
        self._names: dict[int, str] = {}
        self._seen: set[str] = set()
        self._known: dict[tuple[int, str, int], NativeKernel | None] = {}
        self._graphs: dict[int, _Watched] = {}
        self._devices: dict[int, Device] = {}
        self.in_triton: Callable[[], bool] = lambda: False

    def close(self) -> None:
        for watched in self._graphs.values():
            watched.graph.close()
        for device in self._devices.values():
            device.close()

    def handle(self, event: Event) -> None:
        try:
            self._handle(event)
        except ArgusError as error:  # the program meets a fault of its own itself
            self._link.send(p.Broken(str(error)))

    def _handle(self, event: Event) -> None:
        match event.kind:
            case Kind.MUTED:
                nodes = self._graphs[event.handle].nodes if event.handle in self._graphs else []
                for symbol in [self._name(event.name)] if event.name else (node.kernel.symbol for node in nodes):
                    self._selector.count(demangle.label(symbol), "launches", event.muted)
            case Kind.FUNCTION:
                event.launches = self._is_wanted(symbol := self._name(event.name))
                is_watched = not self.in_triton() and self._kernel(event.handle, symbol)
                event.verdict = Verdict.WATCH if is_watched else 0
            case Kind.LAUNCH:
                self._launch(event)
            case Kind.GRAPH:
                self._instantiated(event)
            case Kind.GRAPH_LAUNCH:
                self._replay(event, self._graphs[event.handle])
            case Kind.GRAPH_CHANGED | Kind.GRAPH_DESTROYED if event.handle in self._graphs:
                watched = self._graphs.pop(event.handle)
                watched.graph.close()
                if event.kind == Kind.GRAPH_CHANGED:
                    self._unmeasured([node.kernel for node in watched.nodes], "the program updated it")
            case Kind.START:
                self._selector.restart()
                self._link.send(p.Started(self._rank))
            case Kind.END:
                self._link.send(p.Ended(self._selector.take_coverage(), ()))

    @property
    def _rank(self) -> int:
        return self._driver.integer("argus_rank")

    def _name(self, number: int) -> str:
        if number not in self._names:
            self._names[number] = self._driver.text(self._driver.word("argus_name", number))
        return self._names[number]

    def _is_wanted(self, symbol: str) -> bool:
        if (label := demangle.label(symbol)) not in self._seen:
            self._seen.add(label)
            self._link.send(p.Seen(label))
        return any(observation.wants_kernel(label) for observation in self._settings.observations)

    def _kernel(self, handle: int, symbol: str) -> NativeKernel | None:
        """Only the first start measures them. Nsight Compute gets them as saved launches."""
        if self._settings.keys is not None or not self._selector.wanting(demangle.label(symbol)):
            return None
        if (key := (handle, symbol, self._driver.call("cuCtxGetCurrent", WORD))) not in self._known:
            self._known[key] = self._hooked(handle) or self._kernels.find(
                symbol, arguments.function_of(self._driver, handle)
            )
        return self._known[key]

    def _pick(self, kernel: NativeKernel, shape: Shape, stream: int, *paths: int) -> Pick | None:
        host, device = "/".join(filter(None, map(self._name, paths))), self._driver.call("cuCtxGetDevice", WORD)
        key = LaunchKey(self._rank, device, host, demangle.label(kernel.symbol), shape.grid, _UNTYPED, 0)
        return self._selector.pick(key, stream, shape, kernel.code_hash, self._tags())

    def _device(self) -> Device:
        if (context := self._driver.call("cuCtxGetCurrent", WORD)) not in self._devices:
            device = self._devices[context] = Device(self._driver.call("cuCtxGetDevice", WORD), self._driver)
            self._driver.word("argus_own_stream", context, device.side_stream)
        return self._devices[context]

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        self._driver.word("argus_pause")
        self._driver.word("argus_hold", self._driver.call("cuCtxGetCurrent", WORD))
        try:
            yield
        finally:
            self._driver.word("argus_hold", 0)
            self._driver.word("argus_resume")

    def _reach(
        self, pick: Pick, kernel: NativeKernel, stream: int, found: p.Arguments, own: bytes | None = None
    ) -> bool:
        """Whether the launch has been made."""
        device, shape = self._device(), pick.launch.shape
        details = kernel.symbol, kernel.function, shape, stream, found, kernel.code
        with contextlib.closing(NativeCall(device, *details, own_attributes=own, follows=kernel.follows)) as call:
            site = LaunchSite(call, device, shape)
            reached = pick.launch, kernel.build, pick.warm_up, device.gpu, kernel.triton, kernel.symbol
            self._link.send(p.Reached(*reached, is_native=True), site)
        return site.launched

    def _launch(self, event: Event) -> None:
        driver, shape = self._driver, Shape(tuple(event.grid), tuple(event.block), event.shared_bytes)
        if not (kernel := self._kernel(event.handle, self._name(event.name))) or not shape.warps:
            return
        if event.autotuning:
            self._selector.count(demangle.label(kernel.symbol), "autotuning")
        elif pick := self._pick(kernel, shape, event.stream, event.path):
            with self._paused():
                own = arguments.attributes_at(
                    driver, event.attributes, event.attribute_count, cooperative=bool(event.cooperative)
                )
                found = arguments.read(
                    driver, arguments.Given(event.handle, shape, event.parameters, event.extra, own), kernel.function
                )
                event.substitute = self._device().helper("argus_nothing")
                event.verdict = Verdict.SUBSTITUTE if self._reach(pick, kernel, event.stream, found, own) else 0
        elif self._selector.has_had_enough:
            event.verdict = Verdict.MUTE

    def _instantiated(self, event: Event) -> None:
        driver, found = self._driver, []
        for node in graphs.kernel_nodes(driver, event.graph):
            given = arguments.given_to(driver, node)
            symbol = driver.text(driver.call("cuFuncGetName", WORD, arguments.function_of(driver, given.handle)))
            event.launches += self._is_wanted(symbol)
            if kernel := self._kernel(given.handle, symbol):
                found.append(_Node(node, kernel, given.shape, driver.integer("argus_node_path", node)))
        if not found:
            return
        try:
            graph = graphs.Graph(driver, event.graph)
        except ArgusError:
            self._unmeasured([node.kernel for node in found], "it allocates memory or has conditional nodes")
            return
        nodes = {(copy := graph.copy_of(node.handle)): replace(node, handle=copy) for node in found}
        self._graphs[event.handle] = _Watched(graph, [nodes[copy] for copy in graph.in_order(nodes)])
        event.verdict = Verdict.WATCH

    def _unmeasured(self, kernels: list[NativeKernel], why: str) -> None:
        for label in dict.fromkeys(demangle.label(kernel.symbol) for kernel in kernels):
            message = f"{label}: launches in a CUDA graph are not measured inside, because {why}."
            self._link.send(p.Remark(Finding("graph_not_measured", "warning", message, label)))

    def _replay(self, event: Event, watched: _Watched) -> None:
        graph, picks, event.verdict = watched.graph, [], Verdict.MUTE
        graph.drop_pieces()
        for node in watched.nodes:
            if pick := self._pick(node.kernel, node.shape, event.stream, event.path, node.path):
                picks.append((node, pick))
            if not self._selector.has_had_enough:
                event.verdict = 0
        if not picks:
            return
        left = graph.nodes
        with self._paused():
            try:
                for node, pick in picks:
                    if before := graph.ancestors(node.handle) & left:
                        self._driver.call("cuGraphLaunch", graph.piece(before), event.stream)
                        left -= before
                    found = arguments.of_node(self._driver, node.handle, node.kernel.function)
                    if self._reach(pick, node.kernel, event.stream, found):
                        left.remove(node.handle)
                        self._driver.word("argus_adopt", node.path)
            finally:
                if left != graph.nodes:  # whatever happened, no node may run twice
                    event.substitute, event.verdict = graph.piece(left), Verdict.SUBSTITUTE

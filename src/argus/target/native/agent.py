"""Answers the injected library: which launches to watch, and what to do at each."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from argus.model.errors import ArgusError
from argus.model.findings import Finding
from argus.model.launches import LaunchKey, Shape
from argus.target import arguments, triton_call
from argus.target import protocol as p
from argus.target.additions import Addition
from argus.target.call import Call
from argus.target.context import Contexts, beside_captures, is_capturing
from argus.target.native import graphs
from argus.target.native.events import Event, Kind, Verdict
from argus.target.native.kernels import Kernels, NativeKernel
from argus.target.program_handle import ProgramHandle
from argus.target.selection import Pick, Selector
from argus.toolchain import demangle
from argus.toolchain.driver import WORD

# In the place of a launch's scalars, which the driver doesn't tell from its pointers.
_UNTYPED = "(untyped)"
_DEVICE_LAUNCH = 4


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


@dataclass(frozen=True)
class _Underway:
    """A launch call with Argus's additions. A graph's are in the `executable` that stands in for it."""

    stream: int
    additions: list[Addition] = field(default_factory=list)
    executable: int = 0


class NativeAgent:
    """In a process that has Triton, the agent for its launcher gives the selector, and sets these attributes.

    `hooked` gives the kernel of a function that Triton's launcher launches, which is watched only in graphs.
    `in_triton` gives the verdict on the launch that this thread is making through that launcher, if it is.
    """

    def __init__(
        self, link: p.Link, settings: p.Settings, contexts: Contexts, logs: Path, selector: Selector | None = None
    ) -> None:
        self._link, self._settings, self._contexts, self._driver = link, settings, contexts, contexts.driver
        self._selector = selector or Selector(settings)
        self._kernels = Kernels(self._driver, settings, logs, lambda finding: link.send(p.Remark(finding)))
        self._names: dict[int, str] = {}
        self._seen: set[str] = set()
        self._known: dict[tuple[int, str, int], NativeKernel | None] = {}
        self._unloads = 0
        self._graphs: dict[int, _Watched] = {}
        self._underway: dict[int, _Underway] = {}
        self.in_triton: Callable[[], Verdict | None] = lambda: None
        self.hooked: Callable[[int], NativeKernel | None] = lambda _: None
        self.tags: Callable[[], tuple[tuple[str, int], ...]] = tuple
        self.blocks: Callable[[], list[p.Range]] = list

    def close(self) -> None:
        for watched in self._graphs.values():
            watched.graph.close()

    def handle(self, event: Event) -> None:
        try:
            self._handle(event)
        except ArgusError as error:  # the program meets a fault of its own itself
            self._link.send(p.Broken(str(error)))

    def _handle(self, event: Event) -> None:
        if event.unloads > self._unloads:  # a handle may now be another function's
            self._known, self._unloads = {}, event.unloads
        match event.kind:
            case Kind.MUTED:
                nodes = self._graphs[event.handle].nodes if event.handle in self._graphs else []
                for symbol in [self._name(event.name)] if event.name else (node.kernel.symbol for node in nodes):
                    self._selector.count(demangle.label(symbol), "launches", event.muted)
            case Kind.FUNCTION:
                event.launches = self._is_wanted(symbol := self._name(event.name))
                if (in_triton := self.in_triton()) is not None:
                    event.verdict = in_triton
                elif self._kernel(event.handle, symbol):
                    event.verdict = Verdict.WATCH | Verdict.COPIED
            case Kind.LAUNCH | Kind.GRAPH_LAUNCH if self._contexts.is_launching:
                event.verdict = Verdict.RETRY
            case Kind.LAUNCH:
                self._launch(event)
            case Kind.LAUNCHED if event.thread in self._underway:
                self._contexts.end_launch(event.thread)
                self._launched(self._underway.pop(event.thread), failed=bool(event.failed))
            case Kind.GRAPH:
                self._instantiated(event)
            case Kind.GRAPH_LAUNCH if event.handle in self._graphs:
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
        if not self._settings.picks or not self._selector.wanting(demangle.label(symbol)):
            return None
        if (key := (handle, symbol, self._driver.call("cuCtxGetCurrent", WORD))) not in self._known:
            self._known[key] = self.hooked(handle) or self._kernels.find(
                symbol, arguments.function_of(self._driver, handle)
            )
        return self._known[key]

    def _pick(self, kernel: NativeKernel, shape: Shape, stream: int, *paths: int) -> Pick | None:
        host, device = "/".join(filter(None, map(self._name, paths))), self._driver.call("cuCtxGetDevice", WORD)
        key = LaunchKey(self._rank, device, host, demangle.label(kernel.symbol), shape.grid, _UNTYPED, 0)
        return self._selector.pick(key, stream, shape, kernel.code_hash, self.tags())

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        self._driver.word("argus_pause")
        try:
            with beside_captures(self._driver):
                yield
        finally:
            self._driver.word("argus_resume")

    def _reach(self, pick: Pick, kernel: NativeKernel, stream: int, read: Callable[[], p.Arguments]) -> Addition | None:
        symbol, written = kernel.symbol, functools.partial(triton_call.written, kernel.symbol)
        call = Call(symbol, kernel.function, pick.launch.shape, stream, kernel.code, read, written, blocks=self.blocks)
        handle = ProgramHandle(call, context := self._contexts.current())
        details = kernel.build, pick.warm_up, context.gpu, kernel.triton, kernel.symbol
        if self._link.send(p.Reached(pick.launch, *details, context=context.name), handle):
            self._selector.again(pick)
        return handle.addition

    def _launch(self, event: Event) -> None:
        driver, shape = self._driver, Shape(tuple(event.grid), tuple(event.block), event.shared_bytes)
        if not (kernel := self._kernel(event.handle, self._name(event.name))) or not shape.warps:
            return

        def read() -> p.Arguments:
            count, is_cooperative = event.attribute_count, bool(event.cooperative)
            attributes = arguments.attributes_at(driver, event.attributes, count, cooperative=is_cooperative)
            given = arguments.Given(event.handle, shape, event.parameters, event.extra, attributes)
            return arguments.read(driver, given, kernel.function)

        if event.autotuning:
            self._selector.count(demangle.label(kernel.symbol), "autotuning")
        elif is_capturing(driver, event.stream):  # since before Argus came
            return
        elif pick := self._pick(kernel, shape, event.stream, event.path):
            with self._paused():
                if addition := self._reach(pick, kernel, event.stream, read):
                    addition.begin(event.stream)
                    self._follow(event, _Underway(event.stream, [addition]), addition.variant)
        elif self._selector.has_had_enough:
            event.verdict = Verdict.MUTE

    def _follow(self, event: Event, underway: _Underway, substitute: int | None) -> None:
        self._underway[event.thread] = underway
        self._contexts.begin_launch(event.thread)
        event.verdict, event.substitute = Verdict.FOLLOW | Verdict.SUBSTITUTE * bool(substitute), substitute or 0

    def _launched(self, underway: _Underway, *, failed: bool) -> None:
        with beside_captures(self._driver):
            for addition in underway.additions:
                if failed:
                    addition.fail()
                addition.end(underway.stream)
            if underway.executable:  # the driver keeps it until it has run
                self._driver.attempt("cuGraphExecDestroy", underway.executable)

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
        if (flags := driver.call("cuGraphExecGetFlags", event.handle, WORD)) & _DEVICE_LAUNCH:
            self._unmeasured([node.kernel for node in found], "kernels may launch it")
            return
        try:
            graph = graphs.Graph(driver, event.graph, flags)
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
        additions: dict[int, Addition] = {}
        event.verdict, is_paused, executable = Verdict.MUTE, False, 0
        with contextlib.ExitStack() as stack:
            try:
                for node in watched.nodes:
                    pick = self._pick(node.kernel, node.shape, event.stream, event.path, node.path)
                    event.verdict *= self._selector.has_had_enough
                    if pick and not is_paused:
                        is_paused = True
                        stack.enter_context(self._paused())
                    read = functools.partial(arguments.of_node, self._driver, node.handle, node.kernel.function)
                    if pick and (addition := self._reach(pick, node.kernel, event.stream, read)):
                        additions[node.handle] = addition
                executable = watched.graph.executable(additions) if additions else 0
            finally:
                for addition in additions.values():
                    addition.after = []  # they are nodes
                    if not executable:
                        addition.fail()
                if additions:
                    self._follow(event, _Underway(event.stream, [*additions.values()], executable), executable)

"""Replays a CUDA graph in pieces, so that the agent can stop before a node as it does before any launch."""

from __future__ import annotations

import graphlib
import struct
from collections.abc import Collection, Iterable

from argus.binary.flow import reachable
from argus.target.arguments import nodes_of
from argus.toolchain.driver import WORD, Driver, Out

_KERNEL_NODE = 0
_EDGE_DATA_BYTES = 8


def kernel_nodes(driver: Driver, graph: int) -> list[int]:
    return [node for node in nodes_of(driver, graph) if driver.call("cuGraphNodeGetType", node, WORD) == _KERNEL_NODE]


class Graph:
    """A copy of the program's graph, which it may destroy or change once it has an executable one."""

    def __init__(self, driver: Driver, original: int) -> None:
        self._driver = driver
        self._graph = driver.call("cuGraphClone", WORD, original)
        self._before: dict[int, list[int]] = {node: [] for node in nodes_of(driver, self._graph)}
        if count := driver.call("cuGraphGetEdges_v2", self._graph, 0, 0, 0, WORD):
            outs = Out(8 * count), Out(8 * count), Out(_EDGE_DATA_BYTES * count), Out(8, struct.pack("<Q", count))
            ends = [
                struct.unpack(f"<{count}Q", data) for data in driver.call("cuGraphGetEdges_v2", self._graph, *outs)[:2]
            ]
            for source, target in zip(*ends, strict=True):
                self._before[target].append(source)
        self._pieces: list[int] = []

    def copy_of(self, node: int) -> int:
        """While the original exists."""
        return int(self._driver.call("cuGraphNodeFindInClone", WORD, node, self._graph))

    def in_order(self, nodes: Collection[int]) -> list[int]:
        return [node for node in graphlib.TopologicalSorter(self._before).static_order() if node in nodes]

    @property
    def nodes(self) -> set[int]:
        return set(self._before)

    def ancestors(self, node: int) -> set[int]:
        return set(reachable(self._before[node], self._before.__getitem__))

    def piece(self, nodes: Iterable[int]) -> int:
        """An executable graph of these nodes. No path between two of them may lead through another."""
        driver, clone = self._driver, self._driver.call("cuGraphClone", WORD, self._graph)
        try:
            for copy in [
                driver.call("cuGraphNodeFindInClone", WORD, node, clone) for node in self.nodes.difference(nodes)
            ]:
                driver.call("cuGraphDestroyNode", copy)
            self._pieces.append(driver.call("cuGraphInstantiateWithFlags", WORD, clone, 0))
        finally:
            driver.attempt("cuGraphDestroy", clone)
        return self._pieces[-1]

    def drop_pieces(self) -> None:
        """The driver keeps one that is still running until it has finished."""
        while self._pieces:
            self._driver.attempt("cuGraphExecDestroy", self._pieces.pop())

    def close(self) -> None:
        self.drop_pieces()
        self._driver.attempt("cuGraphDestroy", self._graph)

"""Walks a graph in any order in which it can run, for those who gather its nodes into groups."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Hashable, Mapping

from ferrule.graph.ir import Graph, Node


class ReadyNodes:
    """The nodes whose inputs are all written, in a queue for each label. A queue holds their places in the graph."""

    def __init__(self, graph: Graph, labels: Mapping[Node, Hashable]) -> None:
        self.queues: dict[Hashable, list[int]] = defaultdict(list)
        self._graph = graph
        self._labels = labels
        self._places = {node: place for place, node in enumerate(graph.nodes)}
        self._unmet = {node: sum(value in graph.producers for value in node.inputs) for node in graph.nodes}
        for node in graph.nodes:
            if not self._unmet[node]:
                self._add(node)

    def earliest(self) -> list[int]:
        """The queue with the first node that is ready. It is empty when no node is left."""
        return min((queue for queue in self.queues.values() if queue), default=[])

    def take(self, queue: list[int]) -> Node:
        """The first node of a queue. Those that waited for it alone become ready."""
        node = self._graph.nodes[heapq.heappop(queue)]
        for value in node.outputs:
            for reader in self._graph.consumers[value]:
                self._unmet[reader] -= 1
                if not self._unmet[reader]:
                    self._add(reader)
        return node

    def _add(self, node: Node) -> None:
        heapq.heappush(self.queues[self._labels[node]], self._places[node])

"""A segment as its backends get it: partitioned, without its empty tensors, and with symbols of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from ferrule.compiler.parts import HOST, Candidates, Refusal
from ferrule.compiler.segments import Segment, derived_among, is_open_ended, without
from ferrule.compiler.template import with_sizes
from ferrule.graph.ir import Graph, Value
from ferrule.graph.symbolic import Sizes, Sym, Symbols, hint, symbols_in
from ferrule.graph.tape import Tape


class Variant:
    """It serves the sizes that pass the guards which its partition recorded, and those which its backends record.

    The symbols are its own so that those guards narrow this variant alone, and not the trace.
    """

    def __init__(
        self,
        segment: Segment,
        numbers: Sequence[int],
        devices: Candidates,
        refusals: Mapping[tuple[str, int], Refusal],
        has_empty_tensors: bool,
    ) -> None:
        from ferrule.compiler.partition import Partitioner  # and the op library, which a warm start does without

        self.symbols = Symbols()
        graph = segment.graph
        if segment.symbols.atoms:
            free: list[Any] = list(numbers)
            for place in segment.node_places:
                free[place] = self.symbols.fresh(numbers[place])
            graph = with_sizes(graph, Sizes(segment.symbols, free))
        empty = empty_values(graph) if has_empty_tensors else set()
        if empty:
            graph = Graph(without(graph, empty), graph.inputs, graph.outputs)
        needed = {*graph.outputs, *(value for node in graph.nodes for value in node.inputs)} if empty else set()
        #: The empty tensors that something reads. No node has to run for them.
        self.empty = [value for value in empty & needed if value not in graph.inputs]
        partitioner = Partitioner(graph, self.symbols, devices, refusals, empty)
        self.parts = partitioner.parts() if graph.nodes else []
        #: What the expansions of composites derive from this variant's sizes.
        self.derived = derived_among((value for part in self.parts for value in part.graph.inputs), partitioner.derived)
        self.records = [record for part in self.parts for record in part.records]
        self._guards = list(self.symbols.guards[0].values())

    @cached_property
    def _tape(self) -> tuple[Tape, list[Sym]]:
        """It gives the sizes of what the programs return too, which every plan needs."""
        outputs = [value for part in self.parts if part.backend != HOST for value in part.graph.outputs]
        wanted = list(dict.fromkeys(symbols_in(tuple(value.shape for value in outputs))))
        return Tape(self.symbols, wanted, self._guards), wanted

    def sizes_at(self, numbers: Sequence[int]) -> Sizes | None:
        """None unless the partition holds for these values of its symbols."""
        tape, wanted = self._tape
        results = tape.evaluate(numbers)
        return None if results is None else Sizes(self.symbols, numbers, zip(wanted, results))

    def placed_outside(self, backend: str) -> set[int]:
        """The ids of the nodes that another backend runs."""
        parts = [part for part in self.parts if part.backend not in (backend, HOST)]
        return {part.origins.get(node.id, node.id) for part in parts for node in part.graph.nodes}


def empty_values(graph: Graph) -> set[Value]:
    """At the sizes at hand, and with no guard."""
    written = (value for node in graph.nodes if not is_open_ended(node) for value in node.outputs)
    return {value for value in (*graph.inputs, *written) if 0 in map(hint, value.shape)}

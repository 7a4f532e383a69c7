"""The pieces of a stage that are planned apart, each for the sizes that it depends on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from operator import itemgetter

from ferrule.compiler.ready import ReadyNodes
from ferrule.graph.derived import Derived
from ferrule.graph.ir import Graph, Node, Value, needed_nodes
from ferrule.graph.limits import check_tensor_bytes
from ferrule.graph.symbolic import Sizes, Sym, Symbols, is_symbolic, symbols_in
from ferrule.graph.tape import Tape
from ferrule.kinds.attributes import HostAttrs

#: Which of a segment's sizes that may be zero are zero.
Emptiness = tuple[bool, ...]
#: For each size of a node that the data decide, the barriers or input axes that it comes from.
_Origins = frozenset[frozenset[int]]

_MOST_ORIGINS = 2
_MOST_AXES = 5


def is_open_ended(node: Node) -> bool:
    """Whether only a run finds the sizes of its outputs."""
    return node.kind == "host" and HostAttrs.of(node).results is None


def _foreseen(nodes: Iterable[Node]) -> list[Value]:
    """The values of these nodes whose sizes are known before the nodes run."""
    return [value for node in nodes for value in (*node.inputs, *(() if is_open_ended(node) else node.outputs))]


def picker(places: Sequence[int]) -> Callable[[Sequence[int]], Hashable]:
    """A quick way to a key from the numbers at some places."""
    return itemgetter(*places) if places else itemgetter(slice(0))


def _places(sizes: Iterable[Sym], symbols: Symbols) -> list[int]:
    return sorted({place for size in set(sizes) for place in size.free_places()} - symbols.tied)


class Segment:
    """Nodes that are partitioned and compiled together, and the tensors that are derived from sizes for them."""

    def __init__(self, graph: Graph, derived: Mapping[Value, Derived], symbols: Symbols) -> None:
        self.graph = graph
        self.derived = derived
        self.symbols = symbols
        widest: dict[tuple[int, ...], Value] = {}
        values = [*_foreseen(graph.nodes), *derived] if symbols.atoms else []
        for value in sorted(values, key=lambda value: value.dtype.itemsize):
            if value.data is None and is_symbolic(value.shape):
                widest[tuple(map(hash, value.shape))] = value
        self._varying = list(widest.values())
        dimensions = {*symbols_in(tuple(value.shape for value in self._varying))}
        self._vanishing = [size for size in dimensions if size.may_be_zero]
        in_nodes = symbols_in((*(v.shape for v in _foreseen(graph.nodes)), *(node.attrs for node in graph.nodes)))
        in_derived = symbols_in(tuple((value.shape, made.arguments) for value, made in derived.items()))
        #: The places, among the trace's free sizes, of those that the nodes depend on.
        self.node_places = _places(in_nodes, symbols) if symbols.atoms else []
        #: From the trace's free sizes, what tells one plan from another.
        self.key_of = picker(sorted({*self.node_places, *_places(in_derived, symbols)}))

    @cached_property
    def _tape(self) -> Tape:
        return Tape(self.symbols, [*self._vanishing, *(value.nbytes for value in self._varying)], guards=())

    def measure(self, numbers: Sequence[int], max_tensor_bytes: float) -> Emptiness:
        """Refuses a tensor over the limit: the tracer has checked only the sizes that it saw."""
        if not self._varying:
            return ()
        results = self._tape.evaluate(numbers)
        assert results is not None, "the trace's guards keep divisors from zero"
        emptiness = tuple([size == 0 for size in results[: len(self._vanishing)]])
        if True in emptiness or max(results) > max_tensor_bytes:
            sizes = Sizes(self.symbols, numbers)
            for value in self._varying:
                check_tensor_bytes(value.dtype, sizes.of(value.shape), max_tensor_bytes)
        return emptiness


def sources_of_counts(symbols: Symbols, foreseen_stages: int) -> dict[int, int]:
    """Where each free size that may be zero comes from, by its place. Nothing if they are too few to split a stage."""
    stages = {
        atom.source: atom.stage
        for atom in symbols.atoms
        if isinstance(atom.source, int) and atom.may_be_zero and not 0 < atom.stage <= foreseen_stages
    }
    stages = {place: stage for place, stage in stages.items() if place not in symbols.tied}
    # What one barrier finds is mostly a shape, whose sizes go together. A longer list has a count for each piece.
    found = Counter(stages.values())
    sources = {place: stage if stage and found[stage] <= _MOST_AXES else -1 - place for place, stage in stages.items()}
    return sources if len(set(sources.values())) > _MOST_ORIGINS else {}


def split(graph: Graph, sources: Mapping[int, int]) -> list[list[Node]]:
    """The nodes of a stage, in groups that can run in order.

    A group is compiled anew for each set of its tensors that is empty, and for each range of its sizes. So where many
    counts come from the data, as with a mixture of experts, each count's nodes get a group of their own.
    """
    if sources:
        origins = {node: _origins(node, sources) for node in graph.nodes}
        if len({source for sizes in origins.values() for size in sizes for source in size}) > _MOST_ORIGINS:
            return _grouped(graph, origins)
    return [list(graph.nodes)]


def _origins(node: Node, sources: Mapping[int, int]) -> _Origins:
    def of(size: Sym) -> frozenset[int]:
        return frozenset(sources[place] for place in size.free_places() if place in sources)

    sizes = symbols_in(tuple(value.shape for value in _foreseen([node])))
    return frozenset(filter(None, map(of, sizes)))


def _grouped(graph: Graph, origins: Mapping[Node, _Origins]) -> list[list[Node]]:
    """A group takes every node that is ready and whose sizes have its origins, or none."""
    ready = ReadyNodes(graph, origins)
    neutral = ready.queues[frozenset()]
    groups: list[list[Node]] = []
    while ready.earliest():
        own: list[int] | None = None
        groups.append([])
        while queue := neutral or (ready.earliest() if own is None else own):
            own = own if queue is neutral else queue
            groups[-1].append(ready.take(queue))
    return groups


def derived_among(values: Iterable[Value], derived: Mapping[Value, Derived]) -> dict[Value, Derived]:
    return {value: derived[value] for value in values if value in derived}


def without(graph: Graph, known: Container[Value]) -> list[Node]:
    """The nodes that are still needed for a graph's outputs when some values are known."""

    def unknown(values: Iterable[Value]) -> list[Value]:
        return [value for value in values if value not in known]

    return needed_nodes(graph.nodes, unknown(graph.outputs), lambda node: unknown(node.inputs))

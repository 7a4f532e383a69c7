"""The graph: a flat list of nodes in which each value is written once."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

if TYPE_CHECKING:
    import numpy as np

# Backends see ints alone. While a model is traced, a free dimension is a `Sym`.
Shape = tuple[Any, ...]
Attrs = Mapping[str, Any]

_ids = itertools.count()
_ID_MARGIN = 2**16  # for the ids that other threads take meanwhile


def new_id() -> int:
    return next(_ids)


def skip_ids(used: int) -> None:
    """Give no id below `used` from now on: graphs from another process have those."""
    global _ids
    if used > new_id():
        _ids = itertools.count(used + _ID_MARGIN)


@dataclass(eq=False, slots=True, weakref_slot=True)
class Value:
    """A tensor, contiguous in row-major order.

    A constant has `data`, which is read-only and may have any strides. It is the same object in every plan of a
    session, so a `weakref.WeakKeyDictionary` keyed by it holds a packed weight for exactly as long as it is needed.
    Other values keep their `id` from plan to plan.
    """

    dtype: np.dtype
    shape: Shape
    data: np.ndarray | None = field(default=None, repr=False)
    id: int = field(default_factory=new_id)
    #: A backend has said that it keeps a form of its own, so a run does not read `data`.
    _is_let_go: bool = field(default=False, repr=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(eq=False, slots=True)
class Node:
    """One operation. `name` comes from the model: it is untrusted text, and several nodes may share it."""

    kind: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    attrs: Attrs
    name: str
    id: int = field(default_factory=new_id)
    #: The model counts on this result's last digits, or on its zeros. Use no method that rounds unlike the definition.
    exact: bool = False

    @property
    def output(self) -> Value:
        return self.outputs[0]


@dataclass(eq=False)
class Graph:
    """Nodes in an order in which they can run.

    In a graph given to a backend no tensor is empty, constants are not listed in `inputs`, and each output is
    distinct and written by a node. Graphs with an equal `family` have the same nodes and ids and differ in sizes
    alone, so decisions that do not depend on sizes can be kept from one to the next. `free` maps the id
    of each value whose shape can differ between them to the axes that can. A node whose sizes are those of the
    graph before may be the same object.
    """

    nodes: Sequence[Node]
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    family: Hashable = field(default_factory=new_id)
    free: Mapping[int, tuple[int, ...]] = field(default_factory=dict)

    @cached_property
    def producers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    @cached_property
    def consumers(self) -> dict[Value, list[Node]]:
        """The nodes that read each value, once for each time that they read it."""
        found: dict[Value, list[Node]] = {value: [] for node in self.nodes for value in node.outputs}
        for node in self.nodes:
            for value in node.inputs:
                found.setdefault(value, []).append(node)
        return found

    @cached_property
    def _output_set(self) -> frozenset[Value]:
        return frozenset(self.outputs)

    def sole_consumer(self, value: Value) -> Node | None:
        """The one node that reads `value`, if nothing else needs it."""
        readers = self.consumers[value]
        if readers and all(node is readers[0] for node in readers) and value not in self._output_set:
            return readers[0]
        return None

    def part(self, nodes: Sequence[Node]) -> Graph:
        """The graph of some of these nodes, with whatever crosses its edge as inputs and outputs."""
        inside = set(nodes)
        written = [value for node in nodes for value in node.outputs]
        local = set(written)
        read = dict.fromkeys(v for node in nodes for v in node.inputs if v.data is None and v not in local)
        leaving = [v for v in written if v in self._output_set or not inside.issuperset(self.consumers[v])]
        return Graph(nodes, list(read), leaving)


class _HasOutputs(Protocol):
    @property
    def outputs(self) -> Iterable[Hashable]: ...


NodeT = TypeVar("NodeT", bound=_HasOutputs)


def needed_nodes(
    nodes: Sequence[NodeT],
    outputs: Iterable[Hashable],
    reads: Callable[[NodeT], Iterable[Hashable]] = attrgetter("inputs"),
    effects: Container[NodeT] = (),
) -> list[NodeT]:
    """The nodes that `outputs` or those in `effects` depend on, in order. A format's own nodes serve too."""
    live, kept = set(outputs), []
    for node in reversed(nodes):
        if not live.isdisjoint(node.outputs) or node in effects:
            live.update(reads(node))
            kept.append(node)
    return kept[::-1]


def upstream(values: Iterable[Value], producers: Mapping[Value, Node], known: Container[Value]) -> set[Node]:
    """The nodes that lead from what is `known` to `values`. It visits no others, so a large graph costs no more."""
    found: set[Node] = set()
    waiting = list(values)
    while waiting:
        value = waiting.pop()
        node = None if value in known else producers.get(value)
        if node is not None and node not in found:
            found.add(node)
            waiting += node.inputs
    return found

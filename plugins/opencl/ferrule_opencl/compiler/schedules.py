"""The kernels of a graph, which are written once and then serve every plan that they suit."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

from ferrule.plugin import Graph, Node, Value
from ferrule_opencl.compiler.codegen.kernel import Kernel
from ferrule_opencl.compiler.codegen.sizes import Sizes, Tape, is_fixed
from ferrule_opencl.compiler.steps import Storage


@dataclass(frozen=True, eq=False)
class Schedule:
    #: With a `Free` for each size that may differ between plans.
    graph: Graph
    storage: Storage
    #: One or a few for each step.
    kernels: list[Kernel]
    #: What a run launches: the same kernels, or chains of them.
    launched: list[Kernel]


@dataclass(frozen=True)
class _Recording:
    family: Hashable
    fixed_attrs: list[dict[str, object]]
    tape: Tape


class Schedules:
    """Those that some plan still uses. `write` makes a new one, and is told whether its graph's family is new."""

    def __init__(self) -> None:
        self._recordings: weakref.WeakKeyDictionary[Schedule, _Recording] = weakref.WeakKeyDictionary()

    def find(self, graph: Graph, write: Callable[[Graph, Tape, bool], Schedule]) -> tuple[Schedule, Sizes]:
        tape = Tape()
        graph = _with_free_sizes(graph, tape)
        fixed_attrs = [_fixed_attrs(node) for node in graph.nodes]
        relatives = [pair for pair in self._recordings.items() if pair[1].family == graph.family]
        for schedule, recording in relatives:
            if recording.fixed_attrs == fixed_attrs and (sizes := recording.tape.replay(tape.values)):
                return schedule, sizes
        schedule = write(graph, tape, not relatives)
        self._recordings[schedule] = _Recording(graph.family, fixed_attrs, tape)
        return schedule, Sizes(tape.values)


def _with_free_sizes(graph: Graph, tape: Tape) -> Graph:
    """The graph with a `Free` for each size that may differ in the next plan."""
    marked: dict[Value, Value] = {}

    def mark(values: Sequence[Value]) -> tuple[Value, ...]:
        for value in values:
            if value.id in graph.free and value not in marked:
                shape = list(value.shape)
                for axis in graph.free[value.id]:
                    shape[axis] = tape.given(shape[axis])
                marked[value] = Value(value.dtype, tuple(shape), value.data, value.id)
        return tuple(map(marked.get, values, values))

    def mark_node(node: Node) -> Node:
        inputs, attrs = mark(node.inputs), node.attrs
        if node.kind == "view":
            # Generators take the shape from the output. A start along a free axis may count from its end.
            attrs = {key: item for key, item in attrs.items() if key != "shape"}
            if attrs["op"] == "slice":
                axes = zip(map(int, attrs["starts"]), inputs[0].shape)
                attrs["starts"] = tuple(tape.given(start) if start and not is_fixed(n) else start for start, n in axes)
        return replace(node, inputs=inputs, outputs=mark(node.outputs), attrs=attrs)

    return Graph([*map(mark_node, graph.nodes)], mark(graph.inputs), mark(graph.outputs), graph.family, graph.free)


def _fixed_attrs(node: Node) -> dict[str, object]:
    """The attributes that the tape knows nothing of. Kernels suit only plans in which these are the same."""
    attrs = dict(node.attrs)
    if "starts" in attrs:
        attrs["starts"] = [start if is_fixed(start) else None for start in attrs["starts"]]
    return attrs

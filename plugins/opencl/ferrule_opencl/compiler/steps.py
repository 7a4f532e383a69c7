"""A graph cut into steps, each of which becomes a kernel or a few."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from ferrule.plugin import Node, Value
from ferrule_opencl.compiler.codegen.kernel import Tensor
from ferrule_opencl.compiler.codegen.layout import Layout
from ferrule_opencl.compiler.codegen.sizes import Tape


@dataclass(frozen=True)
class Operand:
    """A value that a kernel addresses with strides: a tensor, or views of one."""

    tensor: Tensor
    layout: Layout


@dataclass(eq=False)
class Storage:
    """How the values of one graph are held."""

    #: Whether the session asked for fp16.
    wants_half: bool
    #: The gathers and scatters whose indices may be out of range, and an int32 for each that says if one was.
    checked: list[Node]
    flags: Value
    tape: Tape
    #: Values that are never stored, with the nodes that compute them.
    inlined: dict[Value, Node] = field(default_factory=dict)
    halves: set[Value] = field(default_factory=set)
    images: set[Value] = field(default_factory=set)

    def tensor(self, value: Value) -> Tensor:
        return Tensor(value, value in self.halves)

    def operand(self, value: Value) -> Operand:
        base, layout = trace_views(value, self.inlined.get)
        assert layout, "fusion stores a value that strides cannot describe"
        return Operand(self.tensor(base), layout)


def trace_views(value: Value, inlined: Callable[[Value], Node | None]) -> tuple[Value, Layout | None]:
    """The value beneath a chain of views, and where the elements lie in it if strides can say."""
    chain = []
    while (node := inlined(value)) and node.kind == "view":
        chain.append(node)
        value = node.inputs[0]
    layout: Layout | None = Layout.of(value.shape)
    for node in reversed(chain):
        layout = layout.viewed(node) if layout else None
    return value, layout


@dataclass(eq=False)
class Step:
    """At most one node that needs a kernel of its own kind, with the pointwise nodes around it."""

    storage: Storage
    #: The node whose outputs are stored.
    last: Node
    main: Node | None
    #: In the graph's order.
    nodes: list[Node]
    #: A depthwise convolution that only this step reads, and that its kernel may therefore compute.
    feeder: Step | None = None

    @property
    def result(self) -> Value:
        return self.last.output

    @property
    def node(self) -> Node:
        """The node that the step is named after."""
        return self.main or self.last


def indexed_size(node: Node) -> int:
    """The size of the axis that a gather or a scatter indexes."""
    return node.inputs[0].shape[node.attrs.get("axis", 0)]


def is_depthwise(node: Node) -> bool:
    return node.kind == "conv" and node.attrs["groups"] == node.inputs[0].shape[-1] == node.output.shape[-1]


def is_pointwise_conv(node: Node) -> bool:
    """Whether a convolution reads one whole pixel for each that it writes."""
    if node.kind != "conv" or node.attrs["groups"] != 1:
        return False
    return all(size == 1 for size in node.inputs[1].shape[:-2]) and not any(map(any, node.attrs["pads"]))

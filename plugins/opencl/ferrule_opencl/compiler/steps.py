"""A graph cut into steps, each of which becomes a kernel or a few."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ferrule.plugin import ConvAttrs, GatherAttrs, Node, Strided, Value, is_symbolic, same
from ferrule_opencl.compiler.codegen.kernel import DeviceTensor
from ferrule_opencl.compiler.codegen.sizes import SizeMarks, may_be_nonzero


@dataclass(frozen=True)
class StridedTensor:
    """A value that a kernel addresses with strides: a tensor, or views of one."""

    tensor: DeviceTensor
    layout: Strided


@dataclass(eq=False)
class Storage:
    """How the values of one graph are held."""

    #: Whether the session asked for fp16.
    wants_half: bool
    #: The nodes whose indices may be out of range, and an int32 for each that says if one was.
    checked: list[Node]
    flags: Value
    marks: SizeMarks
    #: Values that are never stored, with the nodes that compute them.
    inlined: dict[Value, Node] = field(default_factory=dict)
    halves: set[Value] = field(default_factory=set)
    images: set[Value] = field(default_factory=set)
    #: Each result of a `cache_write` that overwrites the input of the graph that it is made from, with that input.
    in_place: dict[Value, Value] = field(default_factory=dict)

    def tensor(self, value: Value) -> DeviceTensor:
        """A constant that the model holds in 16 bits stays so on the device."""
        if value.data is None or value.data.dtype == value.dtype:
            return DeviceTensor(value, value in self.halves)
        is_half = value.data.dtype == np.float16
        return DeviceTensor(value, half=is_half, bfloat=not is_half)

    def operand(self, value: Value) -> StridedTensor:
        base, layout = trace_views(value, self.inlined.get)
        assert layout, "fusion stores a value that strides cannot describe"
        return StridedTensor(self.tensor(base), layout)


class GatedConv(Node):
    """A pointwise convolution that first multiplies each picture's channels by its fourth input."""


def trace_views(value: Value, inlined: Callable[[Value], Node | None]) -> tuple[Value, Strided | None]:
    """The value beneath a chain of views, and where the elements lie in it if strides can say."""
    chain = []
    while (node := inlined(value)) and node.kind == "view":
        chain.append(node)
        value = node.inputs[0]
    layout: Strided | None = Strided.contiguous(value.shape)
    for node in reversed(chain):
        layout = layout.then(node) if layout else None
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
    def written(self) -> int:
        """How many elements it writes."""
        return self.node.inputs[1].size if self.result in self.storage.in_place else self.result.size

    @property
    def has_free_size(self) -> bool:
        return is_symbolic(self.written)

    @property
    def node(self) -> Node:
        """The node that the step is named after."""
        return self.main or self.last


def indices_of(node: Node) -> Value:
    """The indices of a gather of either kind, or of a scatter."""
    return node.inputs[0 if node.kind == "block_gather" else 1]


def indexed_size(node: Node) -> int:
    """The size of the axis that such a node indexes, or the capacity of a cache."""
    if node.kind == "gather":
        return node.inputs[0].shape[GatherAttrs.of(node).axis]
    if node.kind == "cache_write":
        return node.output.shape[2]
    return node.inputs[1 if node.kind == "block_gather" else 0].shape[0]


def is_depthwise(node: Node) -> bool:
    return node.kind == "conv" and ConvAttrs.of(node).groups == node.inputs[0].shape[-1] == node.output.shape[-1]


def is_pointwise_conv(node: Node) -> bool:
    """Whether a convolution reads one whole pixel for each that it writes."""
    if node.kind != "conv" or ConvAttrs.of(node).groups != 1:
        return False
    has_one_tap = all(same(size, 1) for size in node.inputs[1].shape[:-2])
    return has_one_tap and not any(map(may_be_nonzero, ConvAttrs.of(node).pads))

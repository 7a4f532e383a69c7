"""Computes only the rows that a slice keeps, as when a classifier reads one token of its last layer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ferrule.graph.ir import Graph, Node, Value
from ferrule.graph.symbolic import same
from ferrule.kinds.attributes import NormAttrs, SliceAttrs, SoftmaxAttrs, TransposeAttrs, ViewAttrs
from ferrule.kinds.base import with_size

_PRODUCTS = ("matmul", "block_matmul")
_QUERY_AXIS, _MASK_QUERY_AXIS = 1, 2


class _Rows(NamedTuple):
    axis: int
    start: Any
    length: int

    def is_same(self, other: _Rows | None) -> bool:
        return other is not None and all(map(same, self, other))


#: What a node needs of each input. None is all of it.
_Needs = Sequence[_Rows | None]


def _kept_by(node: Node) -> _Rows | None:
    """What a slice keeps, if that is a small part of one axis."""
    if node.kind != "view" or not isinstance(attrs := ViewAttrs.of(node), SliceAttrs) or set(attrs.steps) != {1}:
        return None
    shape = node.inputs[0].shape
    axes = [axis for axis, size in enumerate(shape) if not same(size, attrs.shape[axis])]
    if len(axes) != 1 or type(length := attrs.shape[axis := axes[0]]) is not int:
        return None
    return (
        _Rows(axis, attrs.starts[axis], length) if type(shape[axis]) is not int or 2 * length <= shape[axis] else None
    )


def _broadcasting(operands: Sequence[Value], rows: _Rows, size: Any) -> _Needs | None:
    sizes = [operand.shape[rows.axis] for operand in operands]
    if not all(same(own, size) or same(own, 1) for own in sizes):
        return None
    return [rows if same(own, size) else None for own in sizes]


def _through_view(node: Node, rows: _Rows) -> _Needs | None:
    attrs, old, new = ViewAttrs.of(node), node.inputs[0].shape, node.output.shape
    if isinstance(attrs, TransposeAttrs):
        return [rows._replace(axis=attrs.perm[rows.axis])]
    for axis in range(len(old) if attrs.op == "reshape" else 0):
        if same(old[axis], new[rows.axis]) and same(math.prod(old[:axis]), math.prod(new[: rows.axis])):
            return [rows._replace(axis=axis)]
    return None


def _needs_for(node: Node, rows: _Rows) -> _Needs | None:
    """None if the node cannot make some rows alone."""
    kind, axis, shape = node.kind, rows.axis, node.output.shape
    if kind == "view":
        return _through_view(node, rows)
    is_across = (kind == "norm" and axis not in NormAttrs.of(node).axes) or (
        kind == "softmax" and axis != SoftmaxAttrs.of(node).axis
    )
    if kind == "map" or is_across:
        return _broadcasting(node.inputs, rows, shape[axis])
    if kind in _PRODUCTS and axis < len(shape) - 1 and (kind != "matmul" or len(node.inputs[1].shape) == 2):
        return [rows, *[None] * (len(node.inputs) - 1)]
    if kind in ("attention", "masked_attention") and axis == _QUERY_AXIS:
        masks = _broadcasting(node.inputs[3:], rows._replace(axis=_MASK_QUERY_AXIS), shape[axis])
        return None if masks is None else [rows, None, None, *masks]
    return None


def _plan(graph: Graph) -> dict[Node, tuple[_Rows, _Needs]]:
    """The nodes whose readers all want the same rows, where that spares a product some of its own."""
    wanted: dict[Value, _Rows | None] = dict.fromkeys(graph.outputs)
    able = {}
    for node in reversed(graph.nodes):
        needs: _Needs | None = None
        if (rows := wanted.get(node.output)) and (needs := _needs_for(node, rows)):
            able[node] = rows, needs
        for value, need in zip(node.inputs, needs or [_kept_by(node)] * len(node.inputs)):
            wanted[value] = need if need and need.is_same(wanted.get(value, need)) else None
    plan, cut = {}, set[Value]()
    for node in reversed(able):
        if node.kind in _PRODUCTS or not cut.isdisjoint(node.inputs):
            plan[node] = able[node]
            cut.add(node.output)
    return plan


def _sliced(value: Value, rows: _Rows, name: str) -> Node:
    rank, shape = len(value.shape), with_size(value.shape, rows.axis, rows.length)
    attrs = SliceAttrs(shape=shape, starts=with_size((0,) * rank, rows.axis, rows.start), steps=(1,) * rank)
    return Node("view", (value,), (Value(value.dtype, shape),), attrs, name)


def keep_fewer_rows(graph: Graph) -> Graph:
    """It leaves slices of constants for a later pass to fold."""
    if not any(map(_kept_by, graph.nodes)) or not (plan := _plan(graph)):
        return graph
    nodes, cut = list[Node](), dict[Value, Value]()

    def part_of(value: Value, rows: _Rows | None, name: str) -> Value:
        if rows is None or value in cut:
            return cut.get(value, value)
        nodes.append(_sliced(value, rows, name))
        return nodes[-1].output

    for node in graph.nodes:
        if node in plan:
            rows, needs = plan[node]
            result = Value(node.output.dtype, with_size(node.output.shape, rows.axis, rows.length))
            node.inputs = tuple(part_of(value, need, node.name) for value, need in zip(node.inputs, needs))
            cut[node.output], node.outputs = result, (result,)
            if node.kind == "view":
                node.attrs = ViewAttrs.of(node).replace(shape=result.shape)
        elif node.inputs and node.inputs[0] in cut:
            node.inputs = (cut[node.inputs[0]],)
            node.attrs = ViewAttrs(op="reshape", shape=node.output.shape)
        nodes.append(node)
    return Graph(nodes, graph.inputs, graph.outputs)

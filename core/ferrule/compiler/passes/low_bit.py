"""Keeps integer weights that meet float tensors as integers, in `block_matmul` and `block_gather`."""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.compiler.passes.exactness.weights import only_counts
from ferrule.compiler.passes.rewriter import Rewriter, Rules
from ferrule.graph.dtypes import FLOAT32, is_integer
from ferrule.graph.ir import Node, Value
from ferrule.graph.mapped import drop_pages
from ferrule.graph.narrow import FEWEST_NARROW
from ferrule.graph.symbolic import same
from ferrule.kinds.attributes import ConvAttrs, GatherAttrs, TransposeAttrs, ViewAttrs
from ferrule.ops import BlockWeights, Tensor
from ferrule.ops.blockwise import is_product_of_rows


def _dequantized(graph: Rewriter, value: Value) -> list[np.ndarray] | None:
    """The constant steps, scales and zero points that a value is, before any reshape."""
    if (view := graph.source(value, "view")) and ViewAttrs.of(view).op == "reshape":
        value = view.inputs[0]
    node = graph.source(value, "dequantize")
    if node is None or value.dtype != FLOAT32 or any(piece.data is None for piece in node.inputs):
        return None
    steps = node.inputs[0]
    if not is_integer(steps.dtype) or steps.dtype.itemsize > 1 or steps.size < FEWEST_NARROW:
        return None
    return [np.asarray(Tensor(piece).data) for piece in node.inputs]


def _in_blocks(graph: Rewriter, value: Value, rows_axis: int) -> BlockWeights[np.ndarray] | None:
    """A matrix whose rows lie along an axis, if each row has its scale, or each block of a row."""
    if len(value.shape) != 2:
        return None
    turned = graph.before_transpose(value)
    pieces, axis = _dequantized(graph, turned.stored), -turned.order[rows_axis]
    if pieces is None or pieces[0].ndim not in (2, 3) or pieces[0].shape[axis] != value.shape[rows_axis]:
        return None
    return _by_rows(*(np.moveaxis(piece, axis, 0) for piece in pieces))


def _by_rows(steps: np.ndarray, *parameters: np.ndarray) -> BlockWeights[np.ndarray] | None:
    rows = len(steps)
    if any(parameter.shape[-1] > 1 for parameter in parameters) or only_counts(steps):
        return None
    scales, zero_points = (np.broadcast_to(each[..., 0], steps.shape[:-1]).reshape(rows, -1) for each in parameters)
    weights = ops.weights_from_steps(steps.reshape(rows, -1), scales, zero_points=zero_points)
    drop_pages(steps)
    return weights


def product_with_blocks(graph: Rewriter, node: Node) -> Tensor | None:
    x, matrix, *bias = node.inputs
    weights = None if x.data is not None else _in_blocks(graph, matrix, 1)
    return None if weights is None else ops.block_matmul(Tensor(x), weights, *map(Tensor, bias))


def _behind_views(graph: Rewriter, value: Value) -> list[np.ndarray] | None:
    """As `_dequantized`, with a value's own axes, through transposes and through reshapes that move only axes of 1."""
    view = graph.source(value, "view")
    if view is None:
        return _dequantized(graph, value)
    pieces, attrs, source = _behind_views(graph, view.inputs[0]), ViewAttrs.of(view), view.inputs[0]
    if pieces is None:
        return None
    if isinstance(attrs, TransposeAttrs):
        return [piece.transpose(attrs.perm) for piece in pieces]
    long = [axis for axis, size in enumerate(value.shape) if size != 1]
    if attrs.op != "reshape" or [value.shape[axis] for axis in long] != [size for size in source.shape if size != 1]:
        return None
    units = tuple(axis for axis, size in enumerate(source.shape) if size == 1)
    added = tuple(axis for axis in range(len(value.shape)) if axis not in long)
    return [np.expand_dims(piece.squeeze(units), added) for piece in pieces]


def pointwise_with_blocks(graph: Rewriter, node: Node) -> Tensor | None:
    (x, filters, *bias), attrs = node.inputs, ConvAttrs.of(node)
    is_plain = attrs.groups == 1 and all(same(size, 1) for size in (*filters.shape[:-2], *attrs.strides))
    if not is_plain or not all(same(pad, 0) for pair in attrs.pads for pad in pair):
        return None
    if x.data is not None or not is_product_of_rows(x.shape):
        return None
    pieces = _behind_views(graph, filters)
    taps = (0,) * (len(filters.shape) - 2)
    weights = None if pieces is None else _by_rows(*(piece[taps].T for piece in pieces))
    return None if weights is None else ops.block_matmul(Tensor(x), weights, *map(Tensor, bias))


def gather_from_blocks(graph: Rewriter, node: Node) -> Tensor | None:
    table, indices = node.inputs
    weights = _in_blocks(graph, table, 0) if GatherAttrs.of(node).axis == 0 and indices.data is None else None
    return None if weights is None else ops.block_gather(weights, Tensor(indices))


RULES: Rules = {"matmul": [product_with_blocks], "conv": [pointwise_with_blocks], "gather": [gather_from_blocks]}

"""`gather_elements` and `scatter_elements`: an index for each element, along one axis."""

from __future__ import annotations

import math

from ferrule.graph.dtypes import INT32, INT64
from ferrule.graph.ir import Shape, Value
from ferrule.graph.symbolic import hint, same_shape
from ferrule.kinds.attributes import GatherAttrs, ScatterElementsAttrs, ScatterOp
from ferrule.kinds.base import Result, Values, check, check_axis, check_sizes, common_dtype, with_size
from ferrule.ops.builder import MAX_SHAPE_TENSOR
from ferrule.ops.composites import Composite
from ferrule.ops.movement import scatter_along_axis, take_along_axis
from ferrule.ops.tensor import Tensor, node


def _check_indices(x: Value, indices: Value, axis: int) -> Shape:
    check_axis(axis, x)
    check(indices.dtype in (INT32, INT64), "indices must be int32 or int64, not {}", indices.dtype)
    fits = with_size(x.shape, axis, 0) == with_size(indices.shape, axis, 0)
    check_sizes(fits, "indices {} do not fit data {}", indices.shape, x.shape)
    return indices.shape


class GatherElements(Composite[GatherAttrs]):
    name = "gather_elements"
    attrs_type = GatherAttrs

    def results(self, inputs: Values, attrs: GatherAttrs) -> list[Result]:
        x, indices = inputs
        return [(x.dtype, _check_indices(x, indices, attrs.axis))]

    def expand(self, attrs: GatherAttrs, x: Tensor, indices: Tensor) -> Tensor:
        return take_along_axis(x, indices, attrs.axis)


class ScatterElements(Composite[ScatterElementsAttrs]):
    name = "scatter_elements"
    attrs_type = ScatterElementsAttrs

    def results(self, inputs: Values, attrs: ScatterElementsAttrs) -> list[Result]:
        x, indices, updates = inputs
        fits = updates.shape == _check_indices(x, indices, attrs.axis)
        check_sizes(fits, "updates {} do not fit indices {}", updates.shape, indices.shape)
        return [(common_dtype([x, updates]), x.shape)]

    def expand(self, attrs: ScatterElementsAttrs, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_along_axis(x, indices, updates, attrs.axis, attrs.op)


def _is_worth_a_node(x: Tensor, indices: Tensor, axis: int) -> bool:
    """Shapes and constant indices fold when they are spelled out, and indices that cover only a part must be."""
    is_large = math.prod(map(hint, indices.shape)) > MAX_SHAPE_TENSOR
    is_plain = indices.data is None and indices.dtype in (INT32, INT64) and x.ndim > 1 and x.dtype.kind in "biuf"
    return is_large and is_plain and same_shape(with_size(x.shape, axis, 0), with_size(indices.shape, axis, 0))


def gather_elements(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    if _is_worth_a_node(x, indices, x.axis(axis)):
        return node("gather_elements", [x, indices], GatherAttrs(axis=x.axis(axis)))
    return take_along_axis(x, indices, axis)


def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, axis: int, op: ScatterOp) -> Tensor:
    if _is_worth_a_node(x, indices, x.axis(axis)) and same_shape(updates.shape, indices.shape):
        return node("scatter_elements", [x, indices, updates], ScatterElementsAttrs(op=op, axis=x.axis(axis)))
    return scatter_along_axis(x, indices, updates, axis, op)

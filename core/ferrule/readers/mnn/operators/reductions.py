"""Operators that work along axes."""

from __future__ import annotations

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, INT32
from ferrule.kinds.attributes import ArgreduceOp
from ferrule.ops import Tensor, check
from ferrule.readers.mnn.call import Call, operator
from ferrule.readers.mnn.schema import NC4HW4

#: By number: what is done to each element, and how they are combined.
_REDUCTIONS = [
    (None, "sum"),
    (abs, "sum"),
    (lambda x: x * x, "sum"),
    *((None, op) for op in ("mean", "max", "min", "prod")),
    *((lambda x: x.astype(bool), op) for op in ("max", "min")),
]


@operator("Reduction")
def _reduction(call: Call) -> Tensor:
    x, options = call[0], call.options
    check(0 <= options.function < len(_REDUCTIONS), "{} is not a reduction", options.function)
    prepare, op = _REDUCTIONS[options.function]
    axes = options.axes or (call.ints(1) if call.has(1) else None)
    return ops.reduce(op, prepare(x) if prepare else x, axes if x.ndim else [], options.keep_dims).astype(x.dtype)


@operator("Moments")
def _moments(call: Call) -> list[Tensor]:
    x, axes, keep_dims = call[0], call.options.axes or None, call.options.keep_dims
    deviation = x - ops.reduce("mean", x, axes)
    return [ops.reduce("mean", x, axes, keep_dims), ops.reduce("mean", deviation * deviation, axes, keep_dims)]


@operator("ArgMax", "ArgMin")
def _extreme(call: Call) -> Tensor:
    x, options = call[0], call.options
    op: ArgreduceOp = "max" if call.operation.operator == "ArgMax" else "min"
    if call.layout() != NC4HW4:
        return ops.argreduce(op, x, options.axis, keepdims=False).astype(INT32)
    check(not options.with_values and not options.thresholded, "it has options of Caffe that Ferrule lacks")
    # Caffe's keeps the axis, and counts in floats.
    axis = options.axis or max((axis for axis in range(1, x.ndim) if x.shape[axis] > 1), default=1)
    return ops.top_k(x, options.count, axis, largest=op == "max")[1].astype(FLOAT32)


@operator("TopKV2")
def _top_k(call: Call) -> list[Tensor]:
    values, indices = ops.top_k(call[0], call.integer(1), call.integer(2) if call.has(2) else -1, call.options.largest)
    return [values, indices.astype(INT32)]


@operator("CumSum")
def _running_sum(call: Call) -> Tensor:
    return ops.scan("sum", call[0], call.integer(1), call.options.exclusive, call.options.reverse)


@operator("CumProd")
def _running_product(call: Call) -> Tensor:
    return ops.scan("prod", call[0], call.options.axis)

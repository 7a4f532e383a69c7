"""Operators that work along axes."""

from __future__ import annotations

from ferrule import ops
from ferrule.kinds.attributes import ArgreduceOp, ReduceOp
from ferrule.ops import Tensor
from ferrule.readers.tflite.call import Call, operator

_REDUCTIONS: dict[str, ReduceOp] = {
    "MEAN": "mean",
    "SUM": "sum",
    "REDUCE_PROD": "prod",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_ANY": "max",
    "REDUCE_ALL": "min",
}


@operator(*_REDUCTIONS)
def _reduce(call: Call) -> Tensor:
    x = call.real(0)
    return ops.reduce(_REDUCTIONS[call.operation.operator], x, call.ints(1) if x.ndim else [], call.options.keep_dims)


@operator("ARG_MAX", "ARG_MIN")
def _extreme(call: Call) -> Tensor:
    op: ArgreduceOp = "max" if call.operation.operator == "ARG_MAX" else "min"
    return ops.argreduce(op, call.raw(0), call.integer(1), keepdims=False)


@operator("TOPK_V2")
def _top_k(call: Call) -> list[Tensor]:
    return list(ops.top_k(call.raw(0), call.integer(1)))


@operator("CUMSUM")
def _cumsum(call: Call) -> Tensor:
    return ops.scan("sum", call.real(0), call.integer(1), call.options.exclusive, call.options.reverse)

"""Views, joins, pads, indexing, and the kinds that work along an axis."""

from __future__ import annotations

from functools import partial
from typing import get_args

import numpy as np

from ferrule import ops
from ferrule.kinds.attributes import ArgreduceOp, ReduceOp
from ferrule.testing.case import case, constant, exactly, flags, floats, integers, title

for shape, perm in [
    ((33, 18), (1, 0)),
    ((2, 3, 9, 7), (0, 2, 3, 1)),
    ((2, 5, 3, 17), (0, 3, 1, 2)),
    ((2, 3, 2, 4, 3), (4, 2, 0, 3, 1)),
]:
    case(title("view-transpose", shape), partial(ops.Tensor.transpose, perm=perm), floats(*shape))
for dtype in (np.uint8, np.int16, np.int64):
    case(
        title("view", np.dtype(dtype).name),
        lambda x: [x.moveaxis(0, 2), x[1:, ::2]],
        integers(3, 5, 7, low=0, dtype=dtype),
    )
case("view-reshape", lambda x: x.reshape([6, 4]), floats(2, 3, 4))
case("view-slice", lambda x: [x[1:3], x[:, 1:, 2:19], x[..., 1::3], x[2, 1, 5]], floats(4, 3, 21))
case("view-reversed", lambda x: x[::-1, 4:0:-2], floats(3, 6))
case("view-broadcast", lambda x: x.broadcast_to([2, 3, 4, 5]), floats(3, 1, 5))
case(
    "view-chain", lambda x: x.reshape([2, 3, 2, 4]).moveaxis(2, 3).reshape([6, 8])[1:, ::2].moveaxis(0, 1), floats(6, 8)
)

for axis in range(3):
    shapes = [tuple(size if at == axis else 3 for at in range(3)) for size in (1, 17, 4)]
    case(
        title("concat", axis), partial(lambda *xs, axis: ops.concat(xs, axis), axis=axis), *(floats(*s) for s in shapes)
    )
case("concat-repeats-and-constants", lambda x: ops.concat([x, constant(floats(2, 3)), x], 1), floats(2, 5))
case("concat-int64", lambda *xs: ops.concat(xs, 0), *[integers(2, dtype=np.int64)] * 2)
case("concat-many", lambda x: ops.concat([x + number for number in range(40)], 1), floats(2, 1))

for mode in ("constant", "reflect", "symmetric", "edge", "wrap"):
    case(
        title("pad", mode),
        partial(ops.pad, pads=[(0, 0), (2, 1), (0, 3), (1, 0)], mode=mode, value=1.5),
        floats(2, 3, 4, 2),
    )
    case(title("pad-past-the-size", mode), partial(ops.pad, pads=[(7, 8)], mode=mode), floats(3))
case("pad-with-infinity", partial(ops.pad, pads=[(1, 1)], value=-np.inf), floats(3))
case("pad-uint8", partial(ops.pad, pads=[(1, 0), (2, 2)], value=200), integers(2, 3, low=0, dtype=np.uint8))

for axis, index_dtype in [(0, np.int64), (1, np.int32), (2, np.int64)]:
    case(
        title("gather", axis),
        partial(ops.take, axis=axis),
        floats(4, 4, 4),
        integers(2, 3, low=-4, high=3, dtype=index_dtype),
    )
case("gather-embeddings", lambda ids: ops.take(constant(floats(50, 33)), ids), integers(2, 7, low=0, high=49))
case("gather-constant-indices", lambda x: ops.take(x, ops.tensor([2, 0, 2], np.int32), 1), floats(2, 3, 5))
case("gather-bool", ops.take, flags(9), integers(4, low=0, high=8))
case("gather-elements", partial(ops.take_along_axis, axis=1), floats(3, 5), integers(3, 2, low=-5, high=4))
for op in ("set", "add", "mul", "max", "min"):
    case(title("scatter", op), partial(ops.scatter, op=op), floats(4, 3), integers(9, low=-4, high=3), floats(9, 3))
case("scatter-int64", ops.scatter, *[integers(5, low=0, high=4, dtype=np.int64)] * 3)

for shape, axes in [
    ((2, 7, 5, 19), (1, 2)),
    ((3, 130), (1,)),
    ((9, 4), (0,)),
    ((2, 3, 4, 5), (0, 2)),
    ((5, 7), (0, 1)),
]:
    for op in get_args(ReduceOp):
        draw = floats(*shape, low=0.8, high=1.2) if op == "prod" else floats(*shape, low=-1)
        case(title("reduce", op, shape, axes), partial(ops.reduce, op, axes=axes), draw)
case("reduce-mean-of-many-tens", partial(ops.reduce, "mean", axes=(1, 2)), exactly(np.full((1, 112, 112, 2), 10)))
case(
    "reduce-int64",
    lambda x: [ops.reduce(op, x, [1]) for op in ("sum", "prod", "max", "min")],
    integers(3, 9, dtype=np.int64),
)
case("reduce-bool", lambda x: [ops.any_of(x, [1]), ops.all_of(x, [1])], flags(9, 2))
case(
    "reduce-special",
    lambda x: [ops.reduce(op, x, [1]) for op in ("max", "min")],
    exactly([[1, np.nan, 2], [-np.inf] * 3, [np.inf] * 3]),
)

_TIES = integers(3, 70, 2, dtype=np.float32)
for op in get_args(ArgreduceOp):
    for last in (False, True):
        case(title("argreduce", op, "last" if last else "first"), partial(ops.argreduce, op, axis=1, last=last), _TIES)
case(
    "argreduce-last-axis", partial(ops.argreduce, "max", axis=1), integers(4, 21, low=-999, high=999, dtype=np.float32)
)
case("argreduce-uint8", partial(ops.argreduce, "max", axis=1), integers(2, 300, low=0, high=255, dtype=np.uint8))

case("scan-sum", partial(ops.scan, "sum", axis=1), floats(2, 70, 3))
case(
    "scan-exclusive-reverse",
    partial(ops.scan, "sum", axis=0, exclusive=True, reverse=True),
    integers(9, 2, dtype=np.int64),
)
case("scan-prod", partial(ops.scan, "prod", axis=1, exclusive=True), floats(3, 6))

for k, largest in [(1, True), (5, True), (70, False)]:
    case(
        title("sort", k, "descending" if largest else "ascending"),
        partial(ops.top_k, k=k, axis=1, largest=largest),
        _TIES,
    )
case("sort-int64", partial(ops.top_k, k=3), integers(2, 9, dtype=np.int64))
case("sort-special", partial(ops.top_k, k=5), exactly([1, np.nan, -np.inf, np.inf, 0]))

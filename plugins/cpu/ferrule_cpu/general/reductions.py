"""Kinds that work along axes: `reduce`, `argreduce`, `scan` and `sort`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ferrule.plugin import ArgreduceAttrs, Node, ReduceAttrs, ScanAttrs, SortAttrs, Value, same
from ferrule_cpu.draft import Draft
from ferrule_cpu.general.casts import divide
from ferrule_cpu.general.types import BOOL, FLOAT32, INT64, NAMES, WRAPPING, on
from ferrule_cpu.rules import lowers
from ferrule_cpu.sizes import Length, Shape, are_ones, around

#: Fewer values are compared sooner than a vector's lanes.
_LEAST_RUN = 8


def _runs(axes: Sequence[int], shape: Shape) -> list[tuple[int, int]]:
    """The start and stop of each run of adjacent axes. An axis of size 1 does not break a run."""
    runs: list[tuple[int, int]] = []
    for axis in axes:
        joins = runs and are_ones(shape[runs[-1][1] : axis])
        runs.append((runs.pop()[0] if joins else axis, axis + 1))
    return runs


def _reduction(op: str, dtype: np.dtype) -> str:
    if dtype == BOOL:
        op = {"sum": "max", "prod": "min"}.get(op, op)
    if op in ("max", "min"):
        return f"reduce_{op}_{NAMES[dtype]}"
    return f"reduce_{'sum' if op == 'mean' else op}_{WRAPPING[dtype]}"


def _find_long_extremes(draft: Draft, op: str, x: Value, y: Value, size: Length) -> None:
    members = {"source": x, "rows": y.size, "size": size}
    if draft.threads > 1:
        members["partials"] = draft.temporary(y.nbytes * draft.threads)
        draft.step(f"long_{op}_parts", **members)
    draft.step(f"long_{op}", target=y, **members)


@lowers("reduce", when=on(NAMES))
def lower_reduce(draft: Draft, node: Node) -> None:
    (x,), attrs = node.inputs, ReduceAttrs.of(node)
    op, count = attrs.op, math.prod(x.shape[axis] for axis in attrs.axes)
    for start, stop in _runs(attrs.axes, x.shape):
        outer, size, inner = around(x.shape, start, stop)
        y = Value(x.dtype, (*x.shape[:start], *[1] * (stop - start), *x.shape[stop:]))
        if op in ("max", "min") and x.dtype == FLOAT32 and same(inner, 1) and size >= _LEAST_RUN:
            _find_long_extremes(draft, op, x, y, size)
        else:
            draft.step(_reduction(op, x.dtype), source=x, target=y, outer=outer, size=size, inner=inner)
        x = y
    if op == "mean":
        divisor = draft.table(INT64, *[1] * len(x.shape))
        draft.step("number_table", target=divisor, number=count)
        divide(draft, x, divisor, node.output)
    else:
        draft.alias(node.output, x)


def _walk_lines(draft: Draft, kernel: str, node: Node, axis: int, **direction: bool) -> None:
    (x,) = node.inputs
    outer, size, inner = around(x.shape, axis, axis + 1)
    draft.step(kernel, source=x, target=node.output, outer=outer, size=size, inner=inner, **direction)


@lowers("argreduce", when=on(NAMES))
def lower_argreduce(draft: Draft, node: Node) -> None:
    attrs = ArgreduceAttrs.of(node)
    (x,), kernel = node.inputs, f"argreduce_{attrs.op}_{NAMES[node.inputs[0].dtype]}"
    if x.dtype == FLOAT32 and not attrs.last and are_ones(x.shape[attrs.axis + 1 :]):
        kernel = f"place_of_{attrs.op}"
    _walk_lines(draft, kernel, node, attrs.axis, is_reversed=attrs.last)


@lowers("scan", when=on(WRAPPING))
def lower_scan(draft: Draft, node: Node) -> None:
    attrs = ScanAttrs.of(node)
    kernel = f"scan_{attrs.op}_{WRAPPING[node.output.dtype]}"
    _walk_lines(draft, kernel, node, attrs.axis, is_reversed=attrs.reverse, is_exclusive=attrs.exclusive)


@lowers("sort", when=on(NAMES))
def lower_sort(draft: Draft, node: Node) -> None:
    (x,), (values, indices), attrs = node.inputs, node.outputs, SortAttrs.of(node)
    outer, size, inner = around(x.shape, attrs.axis, attrs.axis + 1)
    draft.step(
        "sort",
        source=x,
        values=values,
        indices=indices,
        make_keys=f"sort_key_{NAMES[x.dtype]}",
        outer=outer,
        size=size,
        inner=inner,
        width=x.dtype.itemsize,
        k=attrs.k,
        is_descending=attrs.descending,
    )

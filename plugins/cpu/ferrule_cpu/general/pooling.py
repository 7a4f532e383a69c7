"""`pool` in any dtype and over any number of axes, one axis at a time, and `indexed_pool`."""

from __future__ import annotations

import math

import numpy as np

from ferrule.plugin import IndexedPoolAttrs, Node, PoolAttrs, Value
from ferrule_cpu.draft import Draft
from ferrule_cpu.general.casts import divide
from ferrule_cpu.general.types import BOOL, FLOAT32, INT64, NAMES, on
from ferrule_cpu.native import enum
from ferrule_cpu.rules import lowers
from ferrule_cpu.sizes import Shape, around
from ferrule_cpu.structs import Members

_MOST_AXES = enum("MOST_POOLED_AXES")
_UNIT_AXIS = dict.fromkeys(("size", "new_size", "taps", "stride", "dilation"), 1)


def _lowest(dtype: np.dtype) -> float:
    return -math.inf if dtype.kind == "f" else 0 if dtype == BOOL else np.iinfo(dtype).min


def pool_axes(attrs: PoolAttrs, shape: Shape, new_shape: Shape) -> list[Members]:
    """A `struct pool_axis` for each spatial axis."""
    return [
        {
            "size": shape[1 + axis],
            "new_size": new_shape[1 + axis],
            "taps": taps,
            "stride": attrs.strides[axis],
            "dilation": attrs.dilations[axis],
            "before": attrs.pads[axis][0],
            "counted_before": attrs.counted[axis][0],
            "counted_after": attrs.counted[axis][1],
        }
        for axis, taps in enumerate(attrs.window)
    ]


def _counted_taps(draft: Draft, node: Node) -> Value:
    """What an average divides by, at each position."""
    axes = pool_axes(PoolAttrs.of(node), node.inputs[0].shape, node.output.shape)
    counts = draft.table(INT64, 1, *node.output.shape[1:-1], 1)
    draft.step("count_table", counts=counts, rank=len(axes), axes=axes)
    return counts


@lowers("pool", when=on(NAMES))
def lower_pool(draft: Draft, node: Node) -> None:
    (x,), attrs = node.inputs, PoolAttrs.of(node)
    is_max = attrs.op == "max"
    empty = np.full(1, _lowest(x.dtype) if is_max else 0, x.dtype)
    geometry = zip(attrs.window, attrs.strides, attrs.dilations, attrs.pads)
    for axis, (window, stride, dilation, pads) in enumerate(geometry, 1):
        if stride == 1 and window == 1 and not any(pads):
            continue
        (outer, size, inner), new_size = around(x.shape, axis, axis + 1), node.output.shape[axis]
        y = Value(x.dtype, (*x.shape[:axis], new_size, *x.shape[axis + 1 :]))
        draft.step(
            "slide",
            source=x,
            empty=empty,
            target=y,
            combine=f"{'max' if is_max else 'add'}_{NAMES[x.dtype]}",
            outer=outer,
            size=size,
            new_size=new_size,
            inner=inner,
            width=x.dtype.itemsize,
            window=window,
            stride=stride,
            dilation=dilation,
            before=pads[0],
        )
        x = y
    if is_max:
        draft.alias(node.output, x)
    else:
        divide(draft, x, _counted_taps(draft, node), node.output)


@lowers("indexed_pool", when=lambda node: node.output.dtype == FLOAT32 and len(node.output.shape) <= _MOST_AXES + 2)
def lower_indexed_pool(draft: Draft, node: Node) -> None:
    (x,), (values, indices), attrs = node.inputs, node.outputs, IndexedPoolAttrs.of(node)
    geometry = {name: attrs[name] for name in ("window", "strides", "dilations", "pads")}
    axes = pool_axes(PoolAttrs(op="max", counted=attrs.pads, **geometry), x.shape, values.shape)
    sizes, added = x.shape[1:-1], _MOST_AXES - len(axes)
    steps = [math.prod(sizes[:axis] if attrs.column_major else sizes[axis + 1 :]) for axis in range(len(sizes))]
    draft.step(
        "indexed_pool",
        source=x,
        values=values,
        indices=indices,
        batch=x.shape[0],
        channels=x.shape[-1],
        axes=[_UNIT_AXIS] * added + axes,
        steps=[0] * added + steps,
    )

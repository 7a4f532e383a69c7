"""`pool` in any dtype and over any number of axes, one axis at a time."""

from __future__ import annotations

import math

import numpy as np

from ferrule.plugin import Node, Value
from ferrule_cpu.general.elementwise import divide
from ferrule_cpu.general.parts import around
from ferrule_cpu.general.types import BOOL, NAMES, on
from ferrule_cpu.plan import Plan
from ferrule_cpu.rules import lowers


def _lowest(dtype: np.dtype) -> float:
    return -math.inf if dtype.kind == "f" else 0 if dtype == BOOL else np.iinfo(dtype).min


def _counted_taps(node: Node) -> np.ndarray:
    """What an average divides by, at each position."""
    attrs, counts = node.attrs, np.ones((1,), np.int64)
    for axis, size in enumerate(node.inputs[0].shape[1:-1]):
        starts = np.arange(node.output.shape[axis + 1]) * attrs["strides"][axis] - attrs["pads"][axis][0]
        taps = starts[:, None] + np.arange(attrs["window"][axis]) * attrs["dilations"][axis]
        before, after = attrs["counted"][axis]
        counts = counts[..., None] * ((taps >= -before) & (taps < size + after)).sum(1)
    return counts[..., None]


@lowers("pool", when=on(NAMES))
def lower_pool(plan: Plan, node: Node) -> None:
    (x,), attrs = node.inputs, node.attrs
    is_max = attrs["op"] == "max"
    combine = plan.kernels[f"{'max' if is_max else 'add'}_{NAMES[x.dtype]}"]
    empty = np.full(1, _lowest(x.dtype) if is_max else 0, x.dtype)
    geometry = zip(attrs["window"], attrs["strides"], attrs["dilations"], attrs["pads"])
    for axis, (window, stride, dilation, pads) in enumerate(geometry, 1):
        if window == stride == 1 and not any(pads):
            continue
        (outer, size, inner), new_size = around(x.shape, axis, axis + 1), node.output.shape[axis]
        y = Value(x.dtype, (*x.shape[:axis], new_size, *x.shape[axis + 1 :]))
        numbers = [combine, outer, size, new_size, inner, x.dtype.itemsize, window, stride, dilation, pads[0]]
        plan.shared_step("slide", outer * new_size, window * (8 + inner // 8), [x, empty, y], numbers)
        x = y
    if is_max:
        plan.alias(node.output, x)
    else:
        divide(plan, x, _counted_taps(node), node.output)

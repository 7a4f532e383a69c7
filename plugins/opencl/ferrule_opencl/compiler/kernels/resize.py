"""`resize`, by tables of the taps along each axis. Those of an axis of free size are made for each size."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ferrule.plugin import Node, ResizeAttrs, Value, hint, resize_taps, same
from ferrule_opencl.compiler.codegen import access
from ferrule_opencl.compiler.codegen.expression import fetch, write
from ferrule_opencl.compiler.codegen.indexing import coordinates, offset_of, row_major
from ferrule_opencl.compiler.codegen.kernel import DeviceTensor, Kernel
from ferrule_opencl.compiler.codegen.numbers import FLOAT32, INT32, c_type
from ferrule_opencl.compiler.codegen.sizes import divides, is_number
from ferrule_opencl.compiler.steps import Step
from ferrule_opencl.compiler.target import Target

TableContents = Literal["indices", "weights", "taps"]


class ResizedAxis(NamedTuple):
    """One axis of a `resize`, as if it were the only one."""

    size: int
    attrs: ResizeAttrs

    @staticmethod
    def of(node: Node, axis: int) -> ResizedAxis:
        attrs, only = ResizeAttrs.of(node), slice(axis, axis + 1)
        alone = attrs.replace(shape=attrs.shape[only], scales=attrs.scales[only], roi=attrs.roi[only])
        return ResizedAxis(node.inputs[0].shape[axis], alone)

    @property
    def new_size(self) -> int:
        return self.attrs.shape[0]

    @property
    def is_free(self) -> bool:
        return not (is_number(self.size) and is_number(self.new_size))

    @property
    def follows_sizes_alone(self) -> bool:
        """Whether it is left as it is when the two sizes are equal."""
        return self.attrs.scales[0] in (None, 1) and self.attrs.roi[0] == (0, 1)

    def at(self, size: int, new_size: int) -> ResizedAxis:
        return ResizedAxis(size, self.attrs.replace(shape=(new_size,)))

    def tables(self) -> dict[TableContents, np.ndarray]:
        """Indices and weights of shape [new size, taps], and the number of taps."""
        found = resize_taps(Node("resize", (Value(FLOAT32, (self.size,)),), (), self.attrs, ""))
        if found:
            ((_, indices, weights),) = found
        else:
            indices = np.arange(self.size, dtype=np.int32)[:, None]
            weights = np.ones(indices.shape, np.float32)
        return {"indices": indices, "weights": weights, "taps": np.array([indices.shape[1]], np.int32)}


@dataclass(eq=False, kw_only=True)
class ResizeTable(Value):
    """One of the tables of a free axis. It has no `data`, and no shape worth knowing."""

    axis: ResizedAxis
    contents: TableContents


class _Taps(NamedTuple):
    number: int | str
    indices: DeviceTensor
    weights: DeviceTensor


def resize(step: Step, target: Target) -> list[Kernel]:
    node, kernel = step.node, Kernel("resize", step, target)
    x, shape, dtype = node.inputs[0], node.output.shape, node.output.dtype
    axes = {number: ResizedAxis.of(node, number) for number in range(len(shape))}
    changed = {number: axis for number, axis in axes.items() if not _is_unchanged(axis)}
    width = 4 if divides(4, shape[-1]) and len(shape) - 1 not in changed else 1
    index = kernel.index(f"{kernel.launch_items(node.output.size // width)} * {width}")
    place = list(map(kernel.index, coordinates(index, shape)))
    totals = [kernel.variable(c_type(dtype)) for _ in range(width)]
    all_taps = [_taps_of(kernel, axis, dtype) for axis in changed.values()]
    weights = []
    with ExitStack() as loops:
        counters = [loops.enter_context(kernel.loop(taps.number)) for taps in all_taps]
        for number, taps, tap in zip(changed, all_taps, counters):
            entry = f"{place[number]} * {taps.number} + {tap}"
            place[number] = access.load(kernel, taps.indices, entry)
            if ResizeAttrs.of(node).mode != "nearest":
                weights.append(access.load(kernel, taps.weights, entry))
        _accumulate(kernel, totals, weights, fetch(kernel, x, offset_of(place, row_major(x.shape)), width))
    write(kernel, index, totals)
    return [kernel]


def _accumulate(kernel: Kernel, totals: Sequence[str], weights: Sequence[str], elements: Sequence[str]) -> None:
    for total, element in zip(totals, elements):
        kernel.line(f"{total} += {' * '.join([*weights, element])};" if weights else f"{total} = {element};")


def _is_unchanged(axis: ResizedAxis) -> bool:
    return same(axis.size, axis.new_size) and axis.follows_sizes_alone


def _taps_of(kernel: Kernel, axis: ResizedAxis, dtype: np.dtype) -> _Taps:
    tables = axis.at(hint(axis.size), hint(axis.new_size)).tables()

    def table(contents: TableContents, dtype: np.dtype) -> DeviceTensor:
        if axis.is_free:
            return DeviceTensor(ResizeTable(dtype, (), axis=axis, contents=contents))
        return DeviceTensor(Value(dtype, tables[contents].shape, tables[contents].astype(dtype)))

    count: int | str = int(tables["taps"][0])
    # A filter widens as a picture shrinks, and is a single tap when the sizes happen to be equal.
    may_vary = axis.attrs.antialias or axis.follows_sizes_alone
    if axis.is_free and axis.attrs.mode != "nearest" and may_vary:
        count = access.load(kernel, table("taps", INT32), "0")
    return _Taps(count, table("indices", INT32), table("weights", dtype))

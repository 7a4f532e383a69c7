"""Matrix products, and the form of their weights."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ferrule.plugin import Node, Strided, Value, is_symbolic
from ferrule_cpu.destination import Destination
from ferrule_cpu.draft import Draft
from ferrule_cpu.float32.epilogue import Epilogue
from ferrule_cpu.float32.narrowed import narrowed_weights
from ferrule_cpu.float32.packing import Panels, pack_computed, pack_constant, packed_weights, panel_width
from ferrule_cpu.float32.paired import paired_weights
from ferrule_cpu.float32.units import Unit
from ferrule_cpu.sizes import Length, Shape, are_ones, covers
from ferrule_cpu.structs import Pointer


class ProductShape(NamedTuple):
    matrices: Length
    rows: Length
    columns: Length
    depth: Length


def dense_weights(draft: Draft, node: Node, groups: int = 1) -> Panels:
    """The weights of a convolution or of a product with one matrix."""
    if narrowed := narrowed_weights(draft, node):
        return narrowed
    weights, rows = node.inputs[1], node.output.shape[:-1]
    if weights.data is not None and groups == 1 and not node.exact:
        # A window is gathered in whole vectors of channels.
        is_gatherable = node.kind == "matmul" or weights.shape[2] % draft.lanes == 0
        # Where sizes are free, all of them take the form that suits many rows, so that the weights are held once.
        count = math.inf if is_symbolic(rows) else math.prod(rows)
        if is_gatherable and (paired := paired_weights(draft, weights, count)):
            return paired
    panel = panel_width(draft, weights.shape[-1] // groups)
    return Panels(packed_weights(draft, weights, panel, groups), panel)


def _packed_batch(draft: Draft, unit: Unit, panel: int) -> Pointer:
    b = unit.node.inputs[1]
    shape = (math.prod(b.shape[:-2]), *b.shape[-2:])
    if (data := b.data) is not None:
        return draft.packed(b, ("batch", panel), lambda: pack_constant(draft, data.reshape(shape), panel))
    if unit.view:
        if layout := Strided.of(unit.view).reshaped(shape):
            return pack_computed(draft, unit.view.inputs[0], layout, panel)
        draft.lower(unit.view)
    return pack_computed(draft, b, Strided.contiguous(shape), panel)


def _pairs(draft: Draft, a: Shape, b: Shape, batch: Shape) -> Value | None:
    """For each matrix of the result, which of `a` and which of `b`, unless both have one for each."""
    a, b = ((1,) * (len(batch) - len(own)) + tuple(own) for own in (a, b))
    if covers(a, batch) and covers(b, batch):
        return None
    strides = (Strided.contiguous(own).broadcast_to(batch).strides for own in (a, b))
    axes = [{"size": size, "a_stride": left, "b_stride": right} for size, left, right in zip(batch, *strides)]
    pairs = draft.table(np.dtype(np.intp), math.prod(batch), 2)
    draft.step("pair_table", pairs=pairs, rank=len(axes), axes=axes)
    return pairs


def lower_product(draft: Draft, unit: Unit, final: Destination) -> None:
    (a, b, *_), result = unit.node.inputs, unit.node.output.shape
    depth, columns = b.shape[-2:]
    is_one_matrix = are_ones(b.shape[:-2])
    if is_one_matrix and not unit.view:
        matrix = dense_weights(draft, unit.node)
    else:
        panel = panel_width(draft, columns)
        matrix = Panels(_packed_batch(draft, unit, panel), panel)
    if is_one_matrix:
        shape, pairs = ProductShape(1, math.prod(result[:-1]), columns, depth), None
    else:
        shape = ProductShape(math.prod(result[:-2]), result[-2], columns, depth)
        pairs = _pairs(draft, a.shape[:-2], b.shape[:-2], result[:-2])
    run_product(draft, a, matrix, shape, Epilogue(draft, unit), final, pairs)


def run_product(
    draft: Draft,
    a: Value,
    b: Panels,
    shape: ProductShape,
    epilogue: Epilogue,
    final: Destination,
    pairs: Pointer = None,
) -> None:
    source, destination = draft.rows_of(a), epilogue.destination(final)
    draft.step(
        "matmul",
        a=source.at(0),
        b=b.pointer,
        c=destination.at(0),
        pairs=pairs,
        matrices=shape.matrices,
        m=shape.rows,
        n=shape.columns,
        k=shape.depth,
        a_pitch=source.pitch,
        c_pitch=destination.pitch,
        panel=b.panel,
        paired_depth=b.paired_depth,
        arithmetic=b.arithmetic,
        epilogue=epilogue.members,
    )
    epilogue.add_instructions(draft)
    epilogue.finish(draft, final)

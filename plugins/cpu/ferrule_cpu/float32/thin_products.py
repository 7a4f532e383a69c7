"""Batches of products with so few rows that packing would cost more than they do.

One token's attention is two of them, where it stays spelled out because the model also gives its weights.
"""

from __future__ import annotations

import math

from ferrule.plugin import TransposeAttrs, hint, same
from ferrule_cpu.destination import Destination
from ferrule_cpu.draft import Draft
from ferrule_cpu.float32.pointwise import lower_maps
from ferrule_cpu.float32.units import Unit
from ferrule_cpu.sizes import are_ones

_MOST_ROWS = 4


def is_thin_product(unit: Unit) -> bool:
    if unit.node.kind != "matmul" or len(unit.node.inputs) != 2:
        return False
    a, b = unit.node.inputs
    rank = len(b.shape)
    if b.data is not None or are_ones(b.shape[:-2]) or not all(map(same, a.shape[:-2], b.shape[:-2])):
        return False
    if unit.view and TransposeAttrs.of(unit.view).perm != (*range(rank - 2), rank - 1, rank - 2):
        return False
    return hint(a.shape[-2]) <= _MOST_ROWS and a.shape[-2] <= _MOST_ROWS  # many rows record no guard


def lower_thin_product(draft: Draft, unit: Unit, final: Destination) -> None:
    (a, b), product = unit.node.inputs, unit.node.output
    destination = Destination.of(product) if unit.maps else final
    draft.step(
        "thin_matmul",
        a=a,
        b=unit.view.inputs[0] if unit.view else b,
        c=destination.at(0),
        matrices=math.prod(a.shape[:-2]),
        m=a.shape[-2],
        n=b.shape[-1],
        k=b.shape[-2],
        c_pitch=destination.pitch,
        is_transposed=unit.view is not None,
    )
    if unit.maps:
        lower_maps(draft, unit.maps, product, final)

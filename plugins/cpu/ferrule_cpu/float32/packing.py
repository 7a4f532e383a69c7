"""Right-hand matrices in the panels that csrc/kernels/float32/product.h describes."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ferrule.plugin import Strided, Sym, Value
from ferrule_cpu.draft import Draft
from ferrule_cpu.sizes import Length, divide_up, round_up
from ferrule_cpu.structs import Members, Pointer

#: With `memory="low"`, weights of this many bytes are packed again in each run, and no packed copy is kept.
_WORTH_SAVING = 256 * 1024
#: Beside this many vectors of columns, one that is left over in a slow panel of its own costs little.
_NEGLIGIBLE_VECTOR = 15
#: What a free number of columns is taken for: vectors that fill panels of any width.
_MANY_VECTORS = 24


class Panels(NamedTuple):
    """A packed right-hand matrix. The last three fields are as in `struct layer`."""

    pointer: Pointer
    panel: int = 0
    paired_depth: int = 0
    arithmetic: int = 0
    folds: bool = False


def panel_width(draft: Draft, columns: Length) -> int:
    """The columns in a panel: as many as the registers hold, unless that leaves a last panel of one vector."""
    vectors: int = _MANY_VECTORS if isinstance(columns, Sym) else divide_up(columns, draft.lanes)
    if draft.kernels.isa == "avx2" and (vectors % 3 != 1 or vectors > _NEGLIGIBLE_VECTOR):
        # A tile of 4 rows by 3 vectors takes fewer loads than one of 6 by 2, and needs FMA to fit its registers.
        return min(vectors, 3) * draft.lanes
    best = 4 if draft.kernels.registers == 32 else 2
    if vectors <= best:
        return vectors * draft.lanes
    if vectors % best and (vectors % 3 == 0 or (vectors % best == 1 and vectors % 3 == 2)):
        best = 3
    return best * draft.lanes


def _pack_members(layout: Strided, panel: int) -> Members:
    """Of a `struct pack`, for the matrices that `layout` finds as [matrix, row, column]."""
    sizes = zip(("matrices", "k", "n"), layout.shape)
    strides = zip(("matrix_stride", "k_stride", "n_stride"), layout.strides)
    return {**dict(sizes), **dict(strides), "panel": panel}


def _as_matrices(array: np.ndarray) -> Strided | None:
    """An array as [first axis, middle axes, last axis], if one stride walks the middle ones."""
    if any(stride % 4 for stride in array.strides):
        return None
    layout = Strided(0, array.shape, tuple(stride // 4 for stride in array.strides))
    return layout.reshaped((len(array), math.prod(array.shape[1:-1]), array.shape[-1]))


def write_panels(draft: Draft, packed: np.ndarray, matrices: np.ndarray, panel: int, kernel: str = "pack") -> None:
    """Lay out the matrices along the first axis, one after another. The last axis is their columns."""
    matrices = matrices.astype(np.float32, copy=False)
    taps, layout = 1, _as_matrices(matrices)
    if layout is None:
        # Most formats keep the taps of a convolution inside its input channels.
        taps, layout = math.prod(matrices.shape[1:-2]), _as_matrices(np.moveaxis(matrices, -2, 1))
    if layout is None:
        matrices = np.array(matrices, order="C")
        taps, layout = 1, _as_matrices(matrices)
    assert layout
    draft.processor.call(kernel, b=matrices, packed=packed, taps=taps, **_pack_members(layout, panel))


def pack_constant(draft: Draft, matrices: np.ndarray, panel: int) -> np.ndarray:
    """As `write_panels`, into new memory."""
    packed = draft.weights.zeros(math.prod(matrices.shape[:-1]) * round_up(matrices.shape[-1], draft.lanes))
    write_panels(draft, packed, matrices, panel)
    return packed


def pack_computed(draft: Draft, source: Value | np.ndarray, layout: Strided, panel: int) -> Value:
    """Add a step that packs matrices, which `layout` finds in `source` as [matrix, row, column]."""
    count, depth, columns = layout.shape
    packed = draft.temporary(4 * count * depth * round_up(columns, draft.lanes))
    draft.step("pack", b=(source, 4 * layout.offset), packed=packed, **_pack_members(layout, panel))
    return packed


def _in_place(weights: np.ndarray) -> tuple[np.ndarray, Strided] | None:
    """Weights as a contiguous array and a matrix in it, if their output channels come last or first in memory."""
    columns = weights.shape[-1]
    depth, turned = weights.size // columns, np.moveaxis(weights, -1, 0)
    for array, strides in ((weights, (0, columns, 1)), (turned, (0, 1, depth))):
        if array.flags.c_contiguous and array.dtype == np.float32:
            return array, Strided(0, (1, depth, columns), strides)
    return None


def groups_first(weights: np.ndarray, groups: int) -> np.ndarray:
    """Weights whose last axis is the output channel, with the groups as a new first axis."""
    if groups == 1:
        return weights[None]
    return np.moveaxis(weights.reshape(*weights.shape[:-1], groups, -1), -2, 0)


def packed_weights(draft: Draft, weights: Value, panel: int, groups: int = 1) -> Pointer:
    """Weights whose last axis is the output channel, as one packed matrix for each group."""
    data = weights.data
    if data is None:
        depth, outputs = math.prod(weights.shape[:-1]), weights.shape[-1]
        columns = outputs // groups
        return pack_computed(draft, weights, Strided(0, (groups, depth, columns), (columns, outputs, 1)), panel)
    if draft.memory == "low" and groups == 1 and data.nbytes >= _WORTH_SAVING and (found := _in_place(data)):
        return pack_computed(draft, *found, panel)
    return draft.packed(
        weights, ("panels", panel, groups), lambda: pack_constant(draft, groups_first(data, groups), panel)
    )

"""When a 3x3 convolution in groups is faster by Winograd's method, and its weights in that form."""

from __future__ import annotations

import numpy as np

from ferrule.plugin import ConvAttrs, Node, Value, larger
from ferrule_cpu.destination import Destination
from ferrule_cpu.draft import Draft
from ferrule_cpu.float32.packing import pack_constant, panel_width
from ferrule_cpu.float32.units import Unit
from ferrule_cpu.float32.winograd import (
    FETCH_COST,
    PRODUCT_COST,
    STREAM_COST,
    TILE_PARTS,
    TRANSFORM_COST,
    add_winograd_step,
    deciding_shape,
    kernel_taps,
    suits_winograd,
    tile_parts,
    weight_transform,
)
from ferrule_cpu.sizes import divide_up, round_up

_TILE, _POINTS = 4, 36
#: Channels that are transformed at a time: few enough for the cache, and enough to pay for finding a patch's pixels.
_BUNDLE = 64


def _set_size(draft: Draft, width: int) -> int:
    """Narrow groups share a vector, with zeros for the weights between them."""
    return max(draft.lanes // width, 1) * width


def gains_in_groups(draft: Draft, node: Node) -> bool:
    groups, (*_, width, channels) = ConvAttrs.of(node).groups, node.inputs[1].shape
    if groups == 1 or width == 1 or width * groups != channels or draft.memory == "low":
        return False
    if not suits_winograd(draft, node):
        return False
    shape, size = deciding_shape(node), _set_size(draft, width)
    plain = channels * divide_up(width, draft.lanes)
    direct = larger(tile_parts(shape, 1) * PRODUCT_COST, TILE_PARTS * draft.lanes * FETCH_COST) * 9 * plain
    vectors, tiles = channels * divide_up(size, draft.lanes), tile_parts(shape, _TILE)
    stored = TILE_PARTS * vectors * draft.lanes
    multiplying = larger(tiles * vectors * PRODUCT_COST, stored * FETCH_COST) + stored * STREAM_COST
    transforming = tiles * 2 * divide_up(channels, draft.lanes) * TRANSFORM_COST
    return bool(_POINTS * (multiplying + transforming) < direct)


def _transformed(draft: Draft, weights: Value, size: int, panel: int) -> np.ndarray:
    def pack() -> np.ndarray:
        assert weights.data is not None
        width, channels = weights.shape[2:]
        sets, together = divide_up(channels, size), size // width
        taps = np.zeros((9, width, sets * size), np.float32)
        taps[..., :channels] = weights.data.reshape(9, width, channels)
        # Weights that are not finite give such results, which the kernel sums again directly.
        with np.errstate(all="ignore"):
            points = np.tensordot(weight_transform(_TILE), taps, 1).reshape(_POINTS, width, sets, together, width)
        matrices = np.zeros((sets, _POINTS, together, width, together, width), np.float32)
        for group in range(together):
            matrices[:, :, group, :, group] = points[..., group, :].transpose(2, 0, 1, 3)
        return pack_constant(draft, matrices.reshape(-1, size, size), panel)

    return draft.packed(weights, ("winograd groups", size, panel), pack)


def lower_winograd_groups(draft: Draft, unit: Unit, final: Destination) -> None:
    weights = unit.node.inputs[1]
    width, channels = weights.shape[2:]
    size = _set_size(draft, width)
    set_panel, bundle = panel_width(draft, size), round_up(divide_up(channels, divide_up(channels, _BUNDLE)), size)
    members = {"taps": kernel_taps(draft, weights), "weights": _transformed(draft, weights, size, set_panel)}
    sizes = {"tile": _TILE, "panel": bundle, "set": size, "set_panel": set_panel}
    add_winograd_step(draft, "winograd_groups", unit, final, **members, **sizes)

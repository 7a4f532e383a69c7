"""Chooses the kernel for each two-dimensional convolution and pool, by its shape."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ferrule.plugin import ConvAttrs, Node, PoolAttrs, Strided, Value, WindowAttrs
from ferrule_cpu.destination import Destination
from ferrule_cpu.draft import Draft
from ferrule_cpu.float32.epilogue import Epilogue
from ferrule_cpu.float32.layers import FeatureMap, WindowAxis, WindowLayer, run_layer
from ferrule_cpu.float32.matmul import ProductShape, dense_weights, run_product
from ferrule_cpu.float32.packing import Panels, groups_first, pack_constant, packed_weights, panel_width
from ferrule_cpu.float32.scaling import scaling_layer, scaling_of
from ferrule_cpu.float32.units import Unit
from ferrule_cpu.float32.winograd import best_method, lower_winograd
from ferrule_cpu.float32.winograd_groups import gains_in_groups, lower_winograd_groups
from ferrule_cpu.float32.winograd_line import best_piece, lower_winograd_line
from ferrule_cpu.memory import aligned
from ferrule_cpu.native import enum
from ferrule_cpu.sizes import Length, divide_up, round_up

_NARROW_OUTPUTS = enum("MOST_NARROW_OUTPUTS")
#: What it costs to add up a vector's lanes, in multiply-adds.
_LANE_SUM_COST = 10
_POOL_KINDS = {"max": "MAX_POOL", "average": "AVERAGE_POOL"}


def _is_depthwise(node: Node) -> bool:
    groups, shape = ConvAttrs.of(node).groups, node.inputs[1].shape
    return groups > 1 and shape[2] == 1 and shape[3] == groups


def _is_padded(attrs: WindowAttrs) -> bool:
    return any(map(any, attrs.pads))


def is_spread(node: Node) -> bool:
    """Whether a node is a transposed convolution whose windows tile its output."""
    if node.kind != "conv_transpose" or any(value.data is None for value in node.inputs[1:]):
        return False
    attrs = ConvAttrs.of(node)
    is_plain = attrs.groups == 1 and set(attrs.dilations) == {1}
    return is_plain and node.inputs[1].shape[:2] == attrs.strides and not _is_padded(attrs)


def _spread_layer(draft: Draft, unit: Unit) -> WindowLayer:
    _, weights, *biases = unit.node.inputs
    height, width, inputs, outputs = weights.shape
    panel = panel_width(draft, width * outputs)

    def pack() -> np.ndarray:
        assert weights.data is not None
        return pack_constant(draft, weights.data.swapaxes(1, 2).reshape(height, inputs, -1), panel)

    matrix = Panels(draft.packed(weights, ("spread", panel), pack), panel)
    epilogue = Epilogue(draft, unit, in_sums=False)
    if biases:
        epilogue.bias = draft.packed(biases[0], ("tiled", width), lambda: np.tile(draft.constant(biases[0]), width))
    return WindowLayer("SPREAD", WindowAxis(height), WindowAxis(width), epilogue, matrix)


def _is_narrow(unit: Unit) -> bool:
    """Whether sums along the window's rows take fewer vector operations than a tile that is mostly empty."""
    weights, attrs = unit.node.inputs[1], ConvAttrs.of(unit.node)
    height, width, inputs, outputs = weights.shape
    if weights.data is None or outputs > _NARROW_OUTPUTS or unit.view or attrs.groups != 1 or attrs.dilations[1] != 1:
        return False
    along_rows = outputs * (height * divide_up(width * inputs, 8) + _LANE_SUM_COST)
    return bool(along_rows < height * width * inputs // 2)


def _narrow_weights(draft: Draft, weights: Value) -> Panels:
    def pack() -> np.ndarray:
        assert weights.data is not None
        (height, width, inputs, outputs), lanes = weights.shape, draft.lanes
        rows = np.zeros((height, round_up(width * inputs, lanes), outputs), np.float32)
        rows[:, : width * inputs] = weights.data.reshape(height, -1, outputs)
        return aligned(rows.reshape(height, -1, lanes, outputs).swapaxes(2, 3))

    return Panels(draft.packed(weights, "narrow", pack), draft.lanes)


def _is_product(unit: Unit, layer: WindowLayer) -> bool:
    if layer.kind != "DENSE" or unit.view or layer.groups != 1 or unit.node.inputs[1].shape[:2] != (1, 1):
        return False
    attrs = ConvAttrs.of(unit.node)
    return attrs.strides == (1, 1) and not _is_padded(attrs)


def _axes(attrs: WindowAttrs, window: Sequence[Length]) -> list[WindowAxis]:
    return [*map(WindowAxis, window, attrs.strides, attrs.dilations, (before for before, _ in attrs.pads))]


def _layer(draft: Draft, unit: Unit) -> WindowLayer:
    node = unit.node
    if node.kind == "map":
        return scaling_layer(draft, unit)
    if node.kind == "conv_transpose":
        return _spread_layer(draft, unit)
    if node.kind == "pool":
        pool = PoolAttrs.of(node)
        down, across = _axes(pool, pool.window)
        return WindowLayer(
            _POOL_KINDS[pool.op], down, across, Epilogue(draft, unit, in_sums=False), counted=pool.counted
        )
    attrs, weights = ConvAttrs.of(node), node.inputs[1]
    down, across = _axes(attrs, weights.shape)
    if _is_depthwise(node):
        matrix = Panels(packed_weights(draft, weights, round_up(attrs.groups, draft.lanes)))
        return WindowLayer("DEPTHWISE", down, across, Epilogue(draft, unit, in_sums=False), matrix)
    if _is_narrow(unit):
        return WindowLayer(
            "NARROW", down, across, Epilogue(draft, unit, in_sums=False), _narrow_weights(draft, weights)
        )
    return WindowLayer(
        "DENSE", down, across, Epilogue(draft, unit), dense_weights(draft, node, attrs.groups), attrs.groups
    )


def _source(draft: Draft, unit: Unit) -> FeatureMap:
    if unit.view is None:
        return FeatureMap.of(draft, (scaling_of(unit.node) or unit.node.inputs)[0])
    layout = Strided.of(unit.view)
    return FeatureMap((unit.view.inputs[0], 4 * layout.offset), layout.shape, layout.strides)


def _lower_run(draft: Draft, run: Sequence[tuple[Unit, WindowLayer]], final: Destination) -> None:
    """Layers with no other step between them, which may therefore be chained."""
    for place, (unit, layer) in enumerate(run, 1):
        draft.subject = (unit.node.kind, unit.names)
        (x, *_), shape, epilogue = unit.node.inputs, unit.node.output.shape, layer.epilogue
        if len(run) == 1 and _is_product(unit, layer):
            product = ProductShape(1, math.prod(shape[:3]), shape[3], x.shape[3])
            run_product(draft, x, layer.weights, product, epilogue, final)
            return
        feeds_next = place < len(run)
        goal = Destination.of(unit.output) if feeds_next else final
        run_layer(draft, layer, _source(draft, unit), FeatureMap.at(epilogue.destination(goal), shape), feeds_next)
        epilogue.finish(draft, goal)


def _by_winograd(draft: Draft, unit: Unit) -> Callable[[Destination], None] | None:
    """What lowers a unit by one of Winograd's methods, if that is faster."""
    if unit.node.kind != "conv" or _is_narrow(unit):
        return None
    if method := best_method(draft, unit.node):
        return partial(lower_winograd, draft, unit, method)
    if gains_in_groups(draft, unit.node):
        return partial(lower_winograd_groups, draft, unit)
    if piece := best_piece(draft, unit.node):
        return partial(lower_winograd_line, draft, unit, piece)
    return None


def lower_windows(draft: Draft, units: Sequence[Unit], final: Destination) -> None:
    """Convolutions and pools, of which each is the only reader of the one before. The first may be a scaling."""
    waiting: list[tuple[Unit, WindowLayer]] = []
    for unit in units:
        node = unit.node
        goal = final if unit is units[-1] else Destination.of(unit.output)
        if lower := _by_winograd(draft, unit):
            _lower_run(draft, waiting, Destination.of(node.inputs[0]))
            waiting = []
            draft.subject = (node.kind, unit.names)
            if unit.view:
                draft.lower(unit.view)
            lower(goal)
            continue
        draft.subject = (node.kind, unit.names)
        layer = _layer(draft, unit)
        waiting.append((unit, layer))
        if layer.epilogue.rest or unit is units[-1]:
            _lower_run(draft, waiting, goal)
            waiting = []


def _phase(axis: WindowAxis, length: Length, first: int) -> tuple[list[int], WindowAxis]:
    """The taps of a transposed convolution that reach outputs `first`, `first + stride`..., and their window."""
    size, stride, dilation, before = axis
    taps = [tap for tap in reversed(range(size)) if (first + before - tap * dilation) % stride == 0]
    if not taps:
        return [], WindowAxis(1, before=-length)  # a window that sees nothing but padding
    padding = (taps[0] * dilation - before - first) // stride
    return taps, WindowAxis(len(taps), 1, dilation // math.gcd(stride, dilation), padding)


def _phase_weights(
    draft: Draft, weights: Value, rows: list[int], columns: list[int], groups: int, panel: int
) -> np.ndarray:
    def pack() -> np.ndarray:
        assert weights.data is not None
        if rows and columns:
            taps = weights.data[np.ix_(rows, columns)]
        else:
            taps = np.zeros((len(rows) or 1, len(columns) or 1, *weights.shape[2:]), np.float32)
        return pack_constant(draft, groups_first(taps, groups), panel)

    return draft.packed(weights, ("phase", *rows, None, *columns, groups, panel), pack)


def lower_transposed(draft: Draft, unit: Unit, final: Destination) -> None:
    """A transposed convolution with constant weights, as an ordinary one for each phase of its strides."""
    node, attrs = unit.node, ConvAttrs.of(unit.node)
    (x, weights, *_), (batch, height, width, channels) = node.inputs, node.output.shape
    epilogue = Epilogue(draft, unit, by_row=False)
    destination = epilogue.destination(final)
    is_depthwise = _is_depthwise(node)
    kind, groups = ("DEPTHWISE", 1) if is_depthwise else ("DENSE", attrs.groups)
    panel = round_up(channels, draft.lanes) if is_depthwise else panel_width(draft, channels // groups)
    vertical, horizontal = _axes(attrs, weights.shape)
    step_down, step_across = attrs.strides
    pitch, row = destination.pitch, width * destination.pitch
    strides = (height * row, step_down * row, step_across * pitch, 1)
    for top, left in itertools.product(range(min(step_down, height)), range(min(step_across, width))):
        rows, down = _phase(vertical, x.shape[1], top)
        columns, across = _phase(horizontal, x.shape[2], left)
        shape = (batch, divide_up(height - top, step_down), divide_up(width - left, step_across), channels)
        matrix = Panels(_phase_weights(draft, node.inputs[1], rows, columns, groups, panel), panel)
        layer = WindowLayer(kind, down, across, epilogue, matrix, groups)
        run_layer(
            draft, layer, FeatureMap.of(draft, x), FeatureMap(destination.at(top * row + left * pitch), shape, strides)
        )
    epilogue.finish(draft, final)

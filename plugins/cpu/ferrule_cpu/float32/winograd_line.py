"""When a convolution along one axis is faster by Winograd's method, and its weights in that form."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from ferrule.plugin import ConvAttrs, Node, Sym, Value, is_symbolic
from ferrule_cpu.destination import Destination
from ferrule_cpu.draft import Draft
from ferrule_cpu.float32.epilogue import Epilogue
from ferrule_cpu.float32.narrowed import gains_by_narrowing
from ferrule_cpu.float32.packing import panel_width
from ferrule_cpu.float32.units import Unit
from ferrule_cpu.float32.winograd import FETCH_COST, PRODUCT_COST, STREAM_COST, TRANSFORM_COST, kernel_taps
from ferrule_cpu.memory import aligned_zeros
from ferrule_cpu.native import enum
from ferrule_cpu.sizes import divide_up, round_up
from ferrule_cpu.structs import Members

_POINTS = enum("LINE_POINTS")
#: Those of csrc/kernels/float32/winograd_line.c, but for infinity.
_FINITE_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
_PIECES = range(3, _POINTS)
#: The direct way can chain a layer to its neighbours, so another must cost less than this share of it.
_WORTHWHILE = 0.8
#: Transformed weights may be this many bytes larger than plain ones.
_MOST_GROWTH = 2 * 2**20
#: A free length is taken to be long, unless the weights are large and it is short. So a model has two ranges at most.
_LONG_LINE, _SHORT_LINE, _SMALL_WEIGHTS = 256, 12, 128 * 1024


def _window_axis(node: Node) -> int | None:
    """0 for a window that is a column, and 1 for a row. None unless the kernel can slide it."""
    weights, attrs = node.inputs[1], ConvAttrs.of(node)
    if node.exact or weights.data is None or attrs.groups != 1 or attrs.strides != (1, 1) or 1 not in weights.shape[:2]:
        return None
    axis = int(weights.shape[0] == 1)
    is_unpadded_across = not is_symbolic(attrs.pads[1 - axis]) and not any(attrs.pads[1 - axis])
    return axis if weights.shape[axis] >= _PIECES[0] and is_unpadded_across else None


def best_piece(draft: Draft, node: Node) -> int | None:
    """How many taps to take at a time, or None if the direct way is faster or the node must be exact."""
    axis, weights = _window_axis(node), node.inputs[1]
    if axis is None or draft.memory == "low" or weights.shape[2] < draft.lanes:
        return None
    if draft.processor.has_bfloat_tiles and gains_by_narrowing(node, draft.kernels):
        return None
    size, (inputs, outputs), dilation = weights.shape[axis], weights.shape[2:], ConvAttrs.of(node).dilations[axis]
    batch, length, beside = (node.output.shape[place] for place in (0, 1 + axis, 2 - axis))
    lines = math.prod(count for count in (batch, beside) if not isinstance(count, Sym))
    known = _LONG_LINE if isinstance(length, Sym) else length
    vectors = divide_up(outputs, draft.lanes)

    def cost(piece: int) -> float:
        pieces = divide_up(size, piece)
        stored = _POINTS * pieces * inputs * outputs
        if 4 * stored > weights.nbytes + _MOST_GROWTH:
            return math.inf
        run = (_POINTS + 1 - piece) * dilation
        products = _POINTS * lines * (known // run * dilation + min(dilation, known % run))
        multiplying = max(products * pieces * inputs * vectors * PRODUCT_COST, stored * FETCH_COST)
        transforming = products * (pieces * divide_up(inputs, draft.lanes) + vectors) * TRANSFORM_COST // 2
        return multiplying + transforming + stored * STREAM_COST

    best = min(_PIECES, key=cost)
    direct = size * inputs * max(lines * known * vectors * PRODUCT_COST, outputs * FETCH_COST)
    if cost(best) > _WORTHWHILE * direct:
        return None
    is_short = isinstance(length, Sym) and weights.nbytes > _SMALL_WEIGHTS and lines * length < _SHORT_LINE
    return None if is_short else best


@cache
def _transform(piece: int) -> np.ndarray:
    """[point, tap]: the taps as a polynomial at each point, over what the kernel's transforms leave out."""
    points = np.array(_FINITE_POINTS, np.float64)
    divisors = [math.prod(point - other for other in points if other != point) for point in points]
    divisors[0] *= -1  # the kernel's first point has the other sign
    finite = np.vander(points, piece, increasing=True) / np.array(divisors)[:, None]
    return np.vstack([finite, np.eye(piece)[-1]]).astype(np.float32)


def _transformed(draft: Draft, weights: Value, taps: Members, piece: int, panel: int) -> np.ndarray:
    def pack() -> np.ndarray:
        size, (inputs, outputs) = math.prod(weights.shape[:2]), weights.shape[2:]
        packed = draft.weights.zeros(_POINTS * divide_up(size, piece) * inputs * round_up(outputs, draft.lanes))
        sizes = {"inputs": inputs, "outputs": outputs, "size": size, "piece": piece, "panel": panel}
        draft.processor.call("line_weights", taps=taps, transform=_transform(piece), weights=packed, **sizes)
        return packed

    return draft.packed(weights, ("winograd line", piece, panel), pack)


def lower_winograd_line(draft: Draft, unit: Unit, piece: int, final: Destination) -> None:
    (x, weights, *_), shape, attrs = unit.node.inputs, unit.node.output.shape, ConvAttrs.of(unit.node)
    axis, (inputs, outputs) = int(weights.shape[0] == 1), weights.shape[2:]
    # A column slides over a whole image as over one line, in steps of a row.
    lines, places = (shape[0] * shape[1], 1) if axis else (shape[0], shape[2])
    taps, panel = kernel_taps(draft, weights), panel_width(draft, outputs)
    taps = {**taps, "strides": [0, taps["strides"][axis], *taps["strides"][2:]]}
    epilogue = Epilogue(draft, unit)
    source, destination = draft.rows_of(x), epilogue.destination(final)
    draft.step(
        "winograd_line",
        x=source.at(0),
        zeros=draft.packed(weights, "zeros", lambda: aligned_zeros([inputs])),
        weights=_transformed(draft, weights, taps, piece, panel),
        taps=taps,
        y=destination.at(0),
        lines=lines,
        length=x.shape[1 + axis] * places,
        inputs=inputs,
        x_pitch=source.pitch,
        y_length=shape[1 + axis] * places,
        outputs=outputs,
        y_pitch=destination.pitch,
        size=weights.shape[axis],
        step=attrs.dilations[axis] * places,
        before=attrs.pads[axis][0] * places,
        piece=piece,
        panel=panel,
        epilogue=epilogue.members,
    )
    epilogue.add_instructions(draft)
    epilogue.finish(draft, final)

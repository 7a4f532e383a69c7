"""Convolution, pooling, matrix products and resizing. Channels come last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ferrule.graph.dtypes import FLOAT32, is_float
from ferrule.graph.symbolic import same, same_shape
from ferrule.kinds.attributes import (
    ConvAttrs,
    Coordinates,
    NoAttrs,
    PoolAttrs,
    PoolOp,
    ResizeAttrs,
    ResizeMode,
    Rounding,
    WindowAttrs,
)
from ferrule.kinds.base import check, check_op, check_sizes
from ferrule.kinds.heavy import span
from ferrule.ops.arithmetic import reduce
from ferrule.ops.builder import current
from ferrule.ops.tensor import Tensor, dim, elementwise, node

#: A (before, after) pair for each spatial axis, or "valid", "same_upper" (the odd one after) or "same_lower".
Padding = Sequence[Sequence[Any]] | str


def channels_last(x: Tensor) -> Tensor:
    return x.moveaxis(1, -1)


def channels_first(x: Tensor) -> Tensor:
    return x.moveaxis(-1, 1)


def split_padding(total: Any, padding: str) -> tuple[Any, Any]:
    check(padding in ("same_upper", "same_lower"), "{!r} is not a way to pad", padding)
    half = total // 2
    return (half, total - half) if padding == "same_upper" else (total - half, half)


def window_attrs(
    x: Tensor, window: Sequence[Any], strides: Sequence[int] | None, dilations: Sequence[int] | None, pads: Padding
) -> WindowAttrs:
    """Strides, dilations and explicit pads, with the defaults filled in."""
    strides = tuple(map(int, strides or [1] * len(window)))
    dilations = tuple(map(int, dilations or [1] * len(window)))
    fits = 0 < len(window) == len(strides) == len(dilations) == x.ndim - 2
    problem = "window {}, strides {} and dilations {} do not fit shape {}"
    check_sizes(fits, problem, window, strides, dilations, x.shape)
    check(min(*strides, *dilations) > 0, "strides {} and dilations {} are not all positive", strides, dilations)
    check(isinstance(pads, str) or len(pads) == len(window), "pads {} do not fit window {}", pads, window)
    if isinstance(pads, str):
        axes = zip(x.shape[1:-1], map(span, window, dilations), strides)
        pads = [_named_pads(pads, *axis) for axis in axes]
    pairs: Any = [[*map(dim, pair)] for pair in pads]  # WindowAttrs checks that they are pairs
    return WindowAttrs(strides=strides, dilations=dilations, pads=pairs)


def _named_pads(padding: str, size: Any, covered: Any, stride: int) -> tuple[Any, Any]:
    if padding == "valid":
        return 0, 0
    last_start = (size - 1) // stride * stride
    return split_padding(max(last_start + covered - size, 0), padding)


#: For each attribute with an entry for each spatial axis, the entry of an axis that is only added.
_UNIT_AXIS = {"strides": 1, "dilations": 1, "window": 1, "pads": (0, 0), "counted": (0, 0)}


def _windowed(kind: str, x: Tensor, weights: Tensor | None, bias: Tensor | None, attrs: WindowAttrs) -> Tensor:
    if x.ndim != 3:
        return node(kind, [x, weights, bias], attrs)
    # The graph has no windows of one axis, so this one gets a height of 1.
    taller = {name: (entry, *attrs[name]) for name, entry in _UNIT_AXIS.items() if name in attrs}
    inputs = [x[:, None], None if weights is None else weights[None], bias]
    return node(kind, inputs, attrs.replace(**taller)).squeeze([1])


def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Padding = "valid",
    groups: int = 1,
) -> Tensor:
    """x is [N, *spatial, C] and w is [*window, C/groups, O]."""
    geometry = window_attrs(x, w.shape[:-2], strides, dilations, pads)
    return _windowed("conv", x, w, bias, ConvAttrs(**geometry, groups=int(groups)))


def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[Sequence[Any]] | None = None,
    groups: int = 1,
) -> Tensor:
    """Shapes as for `conv`. `pads` crop the full result, and a negative one extends it."""
    geometry = window_attrs(x, w.shape[:-2], strides, dilations, pads or "valid")
    return _windowed("conv_transpose", x, w, bias, ConvAttrs(**geometry, groups=int(groups)))


def pool(
    op: PoolOp,
    x: Tensor,
    window: Sequence[Any],
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Padding = "valid",
    ceil_mode: bool = False,
    count_pads: bool = False,
) -> Tensor:
    """With `ceil_mode`, a last partial window counts if it starts before the trailing pad."""
    check_op(op, PoolOp, "pool")
    window = tuple(map(dim, window))
    attrs = window_attrs(x, window, strides, dilations, pads)
    unpadded = all(same(n, 0) for pair in attrs.pads for n in pair)
    if unpadded and same_shape(window, x.shape[1:-1]) and set(attrs.dilations) == {1}:
        return reduce("max" if op == "max" else "mean", x, range(1, x.ndim - 1))
    counted = attrs.pads if count_pads else ((0, 0),) * len(window)
    if ceil_mode:
        attrs = whole_windows(x, window, attrs)
    return _windowed("pool", x, None, None, PoolAttrs(**attrs, op=op, window=window, counted=counted))


def whole_windows(x: Tensor, window: Sequence[Any], attrs: WindowAttrs) -> WindowAttrs:
    """With the padding that makes the partial windows of `ceil_mode` whole."""
    axes = zip(x.shape[1:-1], map(span, window, attrs.dilations), attrs.strides, attrs.pads)
    return attrs.replace(pads=[_ceil_pads(*axis) for axis in axes])


def _ceil_pads(size: Any, covered: Any, stride: int, pads: tuple[Any, Any]) -> tuple[Any, Any]:
    before, after = pads
    last_start = (size + before + after - covered + stride - 1) // stride * stride
    if last_start >= size + before:
        return pads
    return before, max(after, last_start + covered - size - before)


def matmul(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """`numpy.matmul`, plus a bias of shape [N]."""
    check(a.ndim and b.ndim, "cannot multiply matrices {} and {}", a.shape, b.shape)
    if b.ndim == 1:
        return matmul(a, b[:, None], bias).squeeze([-1])
    if a.ndim == 1:
        return matmul(a[None], b, bias).squeeze([-2])
    if (other_way := current().replaces_product) and (product := other_way(a, b)) is not None:
        return product if bias is None else product + bias
    rank = max(a.ndim, b.ndim)
    a = a.reshape((1,) * (rank - a.ndim) + a.shape)
    shared = all(same(size, 1) for size in b.shape[:-2])
    b = b.reshape(b.shape[-2:] if shared else (1,) * (rank - b.ndim) + b.shape)
    if shared and a.order[-1] == rank - 1:  # rows are independent, so their order does not matter
        inputs = [a.stored, b.value, *([] if bias is None else [bias.value])]
        return Tensor(current().emit("matmul", inputs, NoAttrs())[0], a.order)
    return node("matmul", [a, b, bias], NoAttrs())


def resize(
    x: Tensor,
    shape: Sequence[Any],
    mode: ResizeMode = "nearest",
    *,
    coordinates: Coordinates = "half_pixel",
    rounding: Rounding = "round_prefer_floor",
    scales: Sequence[float | None] | None = None,
    roi: Sequence[tuple[float, float]] | None = None,
    cubic_a: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
) -> Tensor:
    """Resample to `shape`, in any layout. Names are ONNX's. A scale of None is the ratio of the sizes.

    Positions outside the input repeat its edge.
    """
    source = x.astype(FLOAT32) if mode != "nearest" and not is_float(x.dtype) else x
    if roi is None and same_shape(tuple(shape), x.shape) and all(scale in (None, 1) for scale in scales or ()):
        return x
    attrs = ResizeAttrs(
        shape=x.by_stored_axis([*map(dim, shape)]),
        mode=mode,
        coordinates=coordinates,
        rounding=rounding,
        scales=x.by_stored_axis(scales or [None] * x.ndim),
        roi=x.by_stored_axis(roi or [(0, 1)] * x.ndim),
        cubic_a=float(cubic_a),
        exclude_outside=bool(exclude_outside),
        antialias=bool(antialias),
    )
    y = source.apply("resize", attrs)
    return y if source is x else elementwise("round", y).astype(x.dtype)

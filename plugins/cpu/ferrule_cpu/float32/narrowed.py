"""Weights for the kernels that multiply float32 tensors in 16 bits: arm/narrowed.c and float32/bfloats.c in csrc."""

from __future__ import annotations

import numpy as np

from ferrule.plugin import ConvAttrs, Node
from ferrule_cpu.draft import Draft
from ferrule_cpu.float32.packing import Panels, panel_width, write_panels
from ferrule_cpu.float32.strip_products import is_half_product
from ferrule_cpu.float32.units import FLOAT32
from ferrule_cpu.native import Kernels, enum
from ferrule_cpu.sizes import divide_up, round_up

#: The depth is padded to a multiple of this, and so are the columns of halves.
_TERMS = 8
#: With fewer columns, narrowing a row costs as much as it saves.
_LEAST_COLUMNS, _LEAST_DEPTH = 24, 16
_STRIP, _CHUNK = enum("BFLOAT_STRIP"), enum("BFLOAT_CHUNK")
#: A column's scale stays between these, so that it neither underflows nor overflows when it multiplies a total.
_LEAST_EXPONENT, _MOST_EXPONENT = -126, 100


def gains_by_narrowing(node: Node, kernels: Kernels) -> bool:
    """Whether a node is a product or a convolution that 16-bit arithmetic makes faster, and that may be rounded."""
    if node.kind not in ("conv", "matmul") or node.exact or node.output.dtype != FLOAT32:
        return False
    weights = node.inputs[1]
    if weights.data is None or weights.shape[-1] < _LEAST_COLUMNS or weights.size < _LEAST_DEPTH * weights.shape[-1]:
        return False
    if node.kind == "matmul":
        return weights.size == weights.shape[-2] * weights.shape[-1] and not is_half_product(node)
    if len(weights.shape) != 4 or ConvAttrs.of(node).groups != 1:
        return False
    if kernels.has("pack_bfloats"):
        return _run_of(node) >= _LEAST_DEPTH
    # A window's terms are gathered in whole vectors of channels.
    return weights.shape[:2] == (1, 1) or weights.shape[2] % kernels.lanes == 0


def _run_of(node: Node) -> int:
    """The terms that x86 pads to whole chunks: one tap's, or a row of the window if that takes fewer."""
    channels: int = node.inputs[1].shape[-2]
    # A long signal is stood on end, so that threads can share it.
    if node.kind == "matmul" or node.inputs[1].shape[0] == 1 or ConvAttrs.of(node).dilations[1] != 1:
        return channels
    taps: int = node.inputs[1].shape[1]
    return taps * channels if divide_up(taps * channels, _CHUNK) < taps * divide_up(channels, _CHUNK) else channels


def narrowed_weights(draft: Draft, node: Node) -> Panels | None:
    """A node's weights in the form for the draft's precision, if that is not "fp32" and suits them."""
    # A node that a lowering made up has no placement of its own, and does not know whether it must be exact.
    if draft.precision == "fp32" or not gains_by_narrowing(node, draft.kernels) or node not in draft.graph.nodes:
        return None
    weights = node.inputs[1]
    data, pack = weights.data, _pack_halves if draft.precision == "fp16" else _pack_bfloats
    assert data is not None
    if draft.kernels.has("pack_bfloats"):
        run = _run_of(node)
        return draft.packed(weights, (draft.precision, run), lambda: _pack_strips(draft, data, run))
    return draft.packed(
        weights, draft.precision, lambda: pack(draft, data.reshape(-1, data.shape[-1]).astype(np.float32, copy=False))
    )


def _write_panels(packed: np.ndarray, matrix: np.ndarray, panel: int, lanes: int, together: int = 1) -> None:
    """Each panel is [depth / together][column][together], in whole vectors of `lanes` columns."""
    depth = round_up(len(matrix), _TERMS)
    for left in range(0, matrix.shape[1], panel):
        part = matrix[:, left : left + panel]
        padded = np.zeros((depth, round_up(part.shape[1], lanes)), packed.dtype)
        padded[: len(part), : part.shape[1]] = part
        steps = padded.reshape(-1, together, padded.shape[1]).swapaxes(1, 2)
        packed[left * depth :][: padded.size] = steps.ravel()


def _pack_halves(draft: Draft, matrix: np.ndarray) -> Panels | None:
    largest = np.maximum(matrix.max(0), -matrix.min(0))
    if not largest.max() < 2.0**_MOST_EXPONENT:
        return None
    scales = np.ldexp(np.float32(1), np.maximum(np.frexp(largest)[1], _LEAST_EXPONENT))
    depth, columns = (round_up(size, _TERMS) for size in matrix.shape)
    panel = 2 * panel_width(draft, divide_up(columns, 2))
    packed = draft.weights.zeros(columns + depth * columns // 2)
    packed[: len(scales)] = scales
    with np.errstate(under="ignore"):
        _write_panels(packed[columns:].view(np.float16), matrix / scales, panel, _TERMS)
    return Panels(packed, panel, arithmetic=enum("IN_HALVES"))


def _pack_bfloats(draft: Draft, matrix: np.ndarray) -> Panels | None:
    if not np.isfinite(matrix).all():
        return None
    bits = np.ascontiguousarray(matrix).view(np.uint32)
    rounded = (bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) >> 16  # to even
    panel = panel_width(draft, matrix.shape[1])
    packed = draft.weights.zeros(round_up(len(matrix), _TERMS) * round_up(matrix.shape[1], draft.lanes) // 2)
    _write_panels(packed.view(np.uint16), rounded, panel, draft.lanes, together=4)
    return Panels(packed, panel, arithmetic=enum("IN_BFLOATS"))


def _pack_strips(draft: Draft, weights: np.ndarray, run: int) -> Panels:
    channels, columns = weights.shape[-2:]
    depth = weights.size // columns // run * round_up(run, _CHUNK)
    packed = draft.weights.zeros(depth * round_up(columns, _STRIP) // 2)
    write_panels(draft, packed, weights[None], run, "pack_bfloats")
    if draft.processor.has_bfloat_tiles:
        return Panels(packed, 2 * _STRIP, arithmetic=enum("IN_BFLOAT_TILES"), folds=run != channels)
    return Panels(packed, 4 * draft.lanes, arithmetic=enum("IN_BFLOATS"), folds=run != channels)

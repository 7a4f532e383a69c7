"""Products that read their weights as the file has them: in blocks, or in half precision."""

from __future__ import annotations

import math

import numpy as np

from ferrule.plugin import BlockWeights, Node, Value, is_symbolic, smaller
from ferrule_cpu.blocks.strips import CHUNK, Strips, block_strips, fits_strips, half_strips, lossless_half_strips
from ferrule_cpu.destination import Destination
from ferrule_cpu.draft import Draft
from ferrule_cpu.float32.epilogue import Epilogue
from ferrule_cpu.float32.units import FLOAT32, Unit
from ferrule_cpu.integer.weights import QUAD_FEATURES
from ferrule_cpu.native import Kernels, enum, ffi, supports
from ferrule_cpu.sizes import divide_up

#: Smaller matrices stay in the cache as floats, and with more rows the arithmetic takes all the time.
_FEWEST_HALVES, _MOST_ROWS_OF_HALVES = 2**16, 64
#: A float32 matrix of this many weights leaves every cache, so it is worth asking whether they were halves before.
_FEWEST_WIDENED = 2**23


def is_block_product(node: Node) -> bool:
    if node.kind != "block_matmul" or node.output.dtype != FLOAT32:
        return False
    weights = BlockWeights.of(node)
    return all(piece.data is not None for piece in weights.pieces) and fits_strips(weights)


def is_half_product(node: Node) -> bool:
    if node.kind != "matmul" or (data := node.inputs[1].data) is None or data.itemsize != 2:
        return False
    return data.ndim == 2 and data.size >= _FEWEST_HALVES and _has_few_rows(node)


def _has_few_rows(node: Node) -> bool:
    rows = node.output.shape[:-1]
    return is_symbolic(rows) or math.prod(rows) <= _MOST_ROWS_OF_HALVES


def halves_of(draft: Draft, node: Node) -> Strips | None:
    """A product's weights in two bytes, if they are so in the file, or were so until it was exported."""
    if node.kind != "matmul" or (data := node.inputs[1].data) is None:
        return None
    if is_half_product(node):
        return half_strips(draft, node.inputs[1])
    is_large = data.ndim == 2 and data.dtype == FLOAT32 and data.size >= _FEWEST_WIDENED
    if is_large and _has_few_rows(node) and draft.precision == "fp32":
        return lossless_half_strips(draft, node.inputs[1])
    return None


def usable_block_kernels(kernels: Kernels) -> list[str]:
    """One for each way that this processor has to multiply bytes, best first."""
    features = {
        "block_matmul_amx": "amx",
        "block_matmul_matrix": "i8mm",
        "block_matmul_quads": QUAD_FEATURES.get(kernels.isa, ""),
    }
    return [*(name for name, feature in features.items() if kernels.has(name) and supports(feature)), "block_matmul"]


def _rounded(draft: Draft, x: Value, block: int, digits: int) -> Value:
    key = (x, (min(block, CHUNK), digits))
    if key not in draft.rounded:
        rows, depth = math.prod(x.shape[:-1]), x.shape[-1]
        held = rows if digits == 1 else smaller(rows, enum("MOST_ROWS_IN_DIGITS"))
        draft.rounded[key] = draft.temporary(held * divide_up(depth, CHUNK) * digits * ffi.sizeof("struct rounded"))
        draft.step("round_rows", x=x, rounded=draft.rounded[key], m=rows, k=depth, block=block, digits=digits)
    return draft.rounded[key]


def lower_block_product(draft: Draft, unit: Unit, final: Destination) -> None:
    x, weights = unit.node.inputs[0], BlockWeights.of(unit.node)
    strips = block_strips(draft, weights)
    digits = 1 if weights.attrs.rounds else 0 if unit.node.exact else enum("DIGITS")
    levels = None
    if weights.attrs.levels:  # which are no integers
        digits, levels = 0, np.array(weights.attrs.levels, FLOAT32)
    rounded = _rounded(draft, x, strips.members["form"]["block"], digits) if digits else None
    epilogue = Epilogue(draft, unit)
    epilogue.bias = None  # the third input is the scales
    kernel = usable_block_kernels(draft.kernels)[0]
    _multiply(draft, kernel, x, strips, epilogue, final, rounded=rounded, digits=digits, levels=levels)


def lower_half_product(draft: Draft, unit: Unit, strips: Strips, final: Destination) -> None:
    _multiply(draft, "half_matmul", unit.node.inputs[0], strips, Epilogue(draft, unit), final)


def _multiply(
    draft: Draft, kernel: str, x: Value, strips: Strips, epilogue: Epilogue, final: Destination, **members: object
) -> None:
    destination = epilogue.destination(final)
    draft.step(
        kernel,
        a=x,
        strips=strips.array,
        c=destination.at(0),
        m=math.prod(x.shape[:-1]),
        c_pitch=destination.pitch,
        epilogue=epilogue.members,
        **strips.members,
        **members,
    )
    epilogue.add_instructions(draft)
    epilogue.finish(draft, final)

"""The operands of a product as words, each of which holds four neighbours in the depth."""

from __future__ import annotations

import numpy as np

from ferrule_opencl.compiler.codegen import access, dots
from ferrule_opencl.compiler.codegen.indexing import offset_of
from ferrule_opencl.compiler.codegen.kernel import DeviceTensor
from ferrule_opencl.compiler.codegen.numbers import UINT8
from ferrule_opencl.compiler.codegen.packing import by_group
from ferrule_opencl.compiler.codegen.sizes import ceil_div, divides
from ferrule_opencl.compiler.integer_nodes import as_signed
from ferrule_opencl.compiler.kernels.integer import grids
from ferrule_opencl.compiler.kernels.product import right
from ferrule_opencl.compiler.kernels.product.block import Block
from ferrule_opencl.compiler.kernels.product.left import InMemory, Place


def left_words(block: Block, rows: list[Place], start: str, count: int, stride: int) -> list[list[str]]:
    """For each row, `count` words from this position, in a loop that takes `stride` of the depth at a time.

    They have the sign that the device multiplies, and are 0 past the end of the depth.
    """
    kernel, width = block.kernel, min(block.width, 4 * count)
    pieces = [block.in_depth(f"{start} + {offset}", stride, width) for offset in range(0, 4 * count, width)]
    positions = [(block.left.position(depth), exists) for depth, exists in pieces]
    found = []
    for row in rows:
        loaded = [_load_left(block, row, position, exists, width) for position, exists in positions]
        words = [word for piece in loaded for word in piece]
        if width == 1:
            quads = (", ".join(words[first : first + 4]) for first in range(0, len(words), 4))
            words = [f"as_uint((uchar4)({quad}))" for quad in quads]
        found.append([kernel.let("uint", word) for word in words])
    return found


def _load_left(block: Block, row: Place, position: Place, exists: str | None, width: int) -> list[str]:
    """Words, or with a width of 1 a byte."""
    kernel, left = block.kernel, block.left
    assert isinstance(left, InMemory)
    index, conditions = left.address(row, position)
    inside = kernel.let("bool", " & ".join(conditions)) if conditions else None
    index = f"{inside} ? {index} : 0" if inside else index
    if width == 1:
        pieces = [access.load(kernel, left.x.tensor, index)]
    else:
        pieces = access.load_words(kernel, left.x.tensor, index, width // 4)
    if inside:
        pieces = [f"({inside} ? {piece} : {grids.padding_word(kernel)})" for piece in pieces]
    pieces = [grids.flipped(kernel, piece) for piece in pieces]
    if exists:
        pieces = [f"({exists} ? {piece} : 0)" for piece in pieces]
    return [f"(uchar){piece}" for piece in pieces] if width == 1 else pieces


def in_words(weights: np.ndarray, groups: int) -> np.ndarray:
    """Signed weights as [group, word of the depth, column, byte]."""
    matrices = by_group(as_signed(weights), groups, 4, 4)
    return matrices.reshape(groups, -1, 4, matrices.shape[-1]).transpose(0, 1, 3, 2)


def right_words(block: Block, start: str, column: str, stride: int) -> str:
    """A uint4 variable with the signed word at this position of each of four columns."""
    kernel = block.kernel
    if grids.layer_of(kernel).weight_sums is None:
        return _computed_words(block, start, column, stride)
    weights = DeviceTensor(block.node.inputs[1], packing=(in_words, (block.batches,)))
    depth, pitch = ceil_div(block.depth, 4) * 4, right.packed_columns(block)
    # Past the end, the left words are 0.
    position = start if divides(stride, depth) else f"min({start}, {depth - 4})"
    index = offset_of((block.batch, position, column), (depth * pitch, pitch, 4))
    return access.load_word_vector(kernel, weights, index, 4)


def _computed_words(block: Block, start: str, column: str, stride: int) -> str:
    """These are summed too, so they are 0 past the end."""
    kernel, rows = block.kernel, []
    flip = f" ^ {grids.SIGN_BITS}" if block.node.inputs[1].dtype == UINT8 else ""
    for offset in range(4):
        position, exists = block.in_depth(f"{start} + {offset}", stride, 1)
        word = f"as_uint({right.from_matrices(block, position, column)}){flip}"
        rows.append(kernel.let("uint", f"{exists} ? {word} : 0" if exists else word))
    return dots.transposed(kernel, rows)

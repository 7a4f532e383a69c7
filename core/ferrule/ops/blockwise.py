"""`block_matmul` and `block_gather`, whose weights are codes of a few bits, with a scale for each block of a row."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np

from ferrule.frozen import frozen
from ferrule.graph.dtypes import FLOAT32, INT32, INT64, is_float
from ferrule.graph.ir import Node, Value
from ferrule.graph.symbolic import is_symbolic, same
from ferrule.kinds.attributes import BlockAttrs, BlockShift
from ferrule.kinds.base import Result, Values, check, check_sizes
from ferrule.ops.builder import current
from ferrule.ops.composites import Composite
from ferrule.ops.layers import matmul
from ferrule.ops.movement import pad, take
from ferrule.ops.tensor import Tensor, elementwise, node, tensor

T = TypeVar("T")
U = TypeVar("U")
_BYTES = (np.dtype(np.int8), np.dtype(np.uint8))
_FEW_PIXELS = 32


@frozen
class BlockWeights(Generic[T]):
    """A matrix of N rows of K weights, each `(code - zero) * scale + offset`. docs/graph.md has the shapes."""

    attrs: BlockAttrs
    codes: T
    scales: T
    #: Zero points or offsets, as `attrs.shift` says.
    shifts: T | None = None
    #: With `attrs.group`, scales and offsets are bytes, and these multiply them.
    scale_factors: T | None = None
    offset_factors: T | None = None

    @classmethod
    def of(cls, node: Node) -> BlockWeights[Value]:
        """The weights of a `block_matmul` or a `block_gather`: all its inputs but the first."""
        return _named(BlockAttrs.of(node), node.inputs[1:])

    @property
    def pieces(self) -> list[T]:
        every = (self.codes, self.scales, self.shifts, self.scale_factors, self.offset_factors)
        return [piece for piece in every if piece is not None]

    @property
    def shape(self) -> tuple[int, int]:
        """N and K."""
        rows, blocks = self.scales.shape  # type: ignore[attr-defined]
        return rows, blocks * self.attrs.block

    def mapped(self, function: Callable[[T], U]) -> BlockWeights[U]:
        """With `function` applied to each piece. All have a row for each row of the matrix."""
        return _named(self.attrs, [*map(function, self.pieces)])


def _named(attrs: BlockAttrs, pieces: Sequence[T]) -> BlockWeights[T]:
    names = ["codes", "scales"]
    if attrs.shift != "none":
        names.append("shifts")
    if attrs.group:
        names += ["scale_factors", "offset_factors"] if attrs.shift == "offsets" else ["scale_factors"]
    check(len(pieces) == len(names), "the weights need {}, and have {} tensors", ", ".join(names), len(pieces))
    return BlockWeights(attrs, **dict(zip(names, pieces)))


def _checked(attrs: BlockAttrs, pieces: Values) -> BlockWeights[Value]:
    weights = _named(attrs, pieces)
    shapes = [piece.shape for piece in pieces]
    check_sizes(all(len(shape) == 2 for shape in shapes), "weights in blocks have rank 2, not shapes {}", shapes)
    rows, depth = weights.shape
    check_sizes(not attrs.group or depth % attrs.group == 0, "{} weights are not groups of {}", depth, attrs.group)

    def check_piece(name: str, piece: Value | None, columns: int, has_dtype: Callable[[np.dtype], bool]) -> None:
        if piece is not None:
            check(has_dtype(piece.dtype), "the {} cannot be {}", name, piece.dtype)
            check_sizes(piece.shape == (rows, columns), "the {} are {}, not {}", name, piece.shape, (rows, columns))

    def is_real(dtype: np.dtype) -> bool:
        return is_float(dtype) and dtype.itemsize in (2, 4)

    def is_zero_point(dtype: np.dtype) -> bool:
        return dtype == np.uint8 or is_real(dtype)

    is_scale = _BYTES.__contains__ if attrs.group else is_real
    blocks, groups = depth // attrs.block, depth // (attrs.group or 1)
    check_piece("codes", weights.codes, depth * attrs.bits // 8, lambda dtype: dtype == np.uint8)
    check_piece("scales", weights.scales, blocks, is_scale)
    check_piece(attrs.shift, weights.shifts, blocks, is_scale if attrs.shift == "offsets" else is_zero_point)
    check_piece("factors of the scales", weights.scale_factors, groups, is_real)
    check_piece("factors of the offsets", weights.offset_factors, groups, is_real)
    return weights


def pack_codes(codes: np.ndarray, bits: int) -> np.ndarray:
    """uint8 `[N, K]`, each below `2**bits`, as `[N, K * bits / 8]`: a row is one stream, with the lowest bits first."""
    if bits == 8:
        return codes
    rows, depth = codes.shape
    whole = codes if depth % 8 == 0 else np.pad(codes, [(0, 0), (0, -depth % 8)])
    words = np.ascontiguousarray(whole).view("<u8")
    for doubling, low_halves in enumerate((0x00FF00FF00FF00FF, 0x0000FFFF0000FFFF, 0x00000000FFFFFFFF)):
        lows = words & np.uint64(low_halves)
        words = lows | (words ^ lows) >> np.uint64((8 - bits) << doubling)
    stream = words.view(np.uint8).reshape(rows, -1, 8)[:, :, :bits].reshape(rows, -1)
    return np.ascontiguousarray(stream[:, : -(-depth * bits // 8)])


def unpack_codes(packed: Tensor, bits: int) -> Tensor:
    """The reverse of `pack_codes`, along the last axis."""
    if bits == 8:
        return packed
    codes_shape = [*packed.shape[:-1], packed.shape[-1] * 8 // bits]
    if 8 % bits == 0:
        shifted = elementwise("shr", packed[..., None], np.arange(0, 8, bits, dtype=np.uint8))
        return (shifted & (2**bits - 1)).reshape(codes_shape)
    first_byte, first_bit = np.divmod(np.arange(codes_shape[-1], dtype=np.int32) * bits, 8)
    next_byte = np.minimum(first_byte + 1, packed.shape[-1] - 1)
    low = elementwise("shr", take(packed, tensor(first_byte), -1), first_bit.astype(np.uint8))
    high = elementwise("shl", take(packed, tensor(next_byte), -1), (8 - first_bit).astype(np.uint8))
    return (low | high) & (2**bits - 1)


def _reals(weights: BlockWeights[Tensor], codes: Tensor) -> Tensor:
    """The matrix in float32, given its codes unpacked."""
    attrs, (rows, depth) = weights.attrs, weights.shape

    def of_each_block(numbers: Tensor, factors: Tensor | None) -> Tensor:
        numbers = numbers.astype(FLOAT32)
        if factors is not None:
            numbers = numbers.reshape([*factors.shape, attrs.group // attrs.block]) * factors.astype(FLOAT32)[..., None]
        return numbers.reshape([rows, depth // attrs.block, 1])

    steps = take(tensor(attrs.levels, FLOAT32), codes.astype(INT32)) if attrs.levels else codes.astype(FLOAT32)
    steps = steps.reshape([rows, depth // attrs.block, attrs.block])
    shifts = None if weights.shifts is None else of_each_block(weights.shifts, weights.offset_factors)
    if attrs.shift == "zero_points":
        steps = steps - shifts
    elif attrs.zero:
        steps = steps - attrs.zero
    reals = steps * of_each_block(weights.scales, weights.scale_factors)
    return (reals + shifts if attrs.shift == "offsets" else reals).reshape([rows, depth])


def block_reals(weights: BlockWeights[Tensor]) -> Tensor:
    """The `[N, K]` matrix in float32, for an operator that has no use for the blocks."""
    _checked(weights.attrs, [piece.value for piece in weights.pieces])
    return _reals(weights, unpack_codes(weights.codes, weights.attrs.bits))


#: Traces share their constants. With this they share the floats that those expand to, for as long as one holds them.
_expanded: weakref.WeakValueDictionary[tuple[Any, ...], Value] = weakref.WeakValueDictionary()


class BlockMatmul(Composite[BlockAttrs]):
    name = "block_matmul"
    attrs_type = BlockAttrs

    def results(self, inputs: Values, attrs: BlockAttrs) -> list[Result]:
        x, (rows, depth) = inputs[0], _checked(attrs, inputs[1:]).shape
        fits = len(x.shape) >= 2 and x.shape[-1] == depth
        check_sizes(fits, "cannot multiply shape {} by {} rows of {} weights", x.shape, rows, depth)
        return [(self.float_dtype([x]), (*x.shape[:-1], rows))]

    def expand(self, attrs: BlockAttrs, x: Tensor, *pieces: Tensor) -> Tensor:
        key = (*attrs.values(), x.dtype, *(weakref.ref(piece.stored) for piece in pieces))
        matrix = _expanded.get(key)
        if matrix is None:
            matrix = block_reals(_named(attrs, pieces)).astype(x.dtype).transpose([1, 0]).value
            if matrix.data is not None:
                _expanded[key] = matrix
        return matmul(x, Tensor(matrix))


class BlockGather(Composite[BlockAttrs]):
    name = "block_gather"
    attrs_type = BlockAttrs

    def results(self, inputs: Values, attrs: BlockAttrs) -> list[Result]:
        indices, (_, depth) = inputs[0], _checked(attrs, inputs[1:]).shape
        check(not attrs.levels, "a table cannot have levels")
        check(indices.dtype in (INT32, INT64), "indices cannot be {}", indices.dtype)
        return [(FLOAT32, (*indices.shape, depth))]

    def expand(self, attrs: BlockAttrs, indices: Tensor, *pieces: Tensor) -> Tensor:
        table, flat = _named(attrs, pieces), indices.reshape([indices.size])
        rows = table.mapped(lambda piece: take(piece.astype(FLOAT32) if is_float(piece.dtype) else piece, flat))
        if table.codes.data is not None and indices.data is None:
            codes = take(unpack_codes(table.codes, attrs.bits), flat)  # a backend then needs no shifts of bits
        else:
            codes = unpack_codes(rows.codes, attrs.bits)
        return _reals(rows, codes).reshape([*indices.shape, table.shape[1]])


def block_weights(
    codes: Any,
    scales: Any,
    *,
    bits: int,
    block: int,
    zero: int = 0,
    zero_points: Any = None,
    offsets: Any = None,
    group: int = 0,
    scale_factors: Any = None,
    offset_factors: Any = None,
    levels: Sequence[float] = (),
) -> BlockWeights[Any]:
    """From arrays or tensors, which are not copied. With arrays it needs no builder, and serves many traces."""
    check(zero_points is None or offsets is None, "weights have zero points or offsets, not both")
    shift: BlockShift = "zero_points" if zero_points is not None else "offsets" if offsets is not None else "none"
    attrs = BlockAttrs(bits=bits, block=block, zero=zero, shift=shift, group=group, levels=tuple(map(float, levels)))
    pieces = (codes, scales, zero_points, offsets, scale_factors, offset_factors)
    return _named(attrs, [piece for piece in pieces if piece is not None])


def weights_from_steps(
    steps: np.ndarray, scales: np.ndarray, *, zero_points: Any = None, offsets: Any = None
) -> BlockWeights[np.ndarray]:
    """`[N, K]` integers of a byte or less in the fewest bits that hold them. The others are `[N, blocks]`."""
    is_signed = not steps.dtype.name.startswith("u")
    steps = steps.astype(np.int8 if is_signed else np.uint8, copy=False)
    magnitude = max(int(steps.max()), ~int(steps.min()))
    bits, block = max(magnitude.bit_length() + is_signed, 2), steps.shape[1] // scales.shape[1]
    if block * bits % 8:
        bits = 8
    zero = 2 ** (bits - 1) * is_signed
    codes = pack_codes(np.add(steps.view(np.uint8), np.uint8(zero), order="C"), bits)
    if zero_points is not None:
        zero_points = zero_points.astype(FLOAT32) + zero
        are_codes = np.array_equal(zero_points, zero_points.clip(0, 2**bits - 1).round())
        if are_codes and zero_points.min() == zero_points.max():
            zero, zero_points = int(zero_points.min()), None
        else:
            zero, zero_points = 0, zero_points.astype(np.uint8) if are_codes else zero_points
    weights = block_weights(codes, scales, bits=bits, block=block, zero=zero, zero_points=zero_points, offsets=offsets)
    return weights.mapped(np.ascontiguousarray)


def is_product_of_rows(image: Sequence[Any]) -> bool:
    """Whether a 1x1 convolution of this shape is a product of tokens, or of so few pixels that weights take its time.

    On a larger picture, backends gain more from fusing it with the convolutions around it.
    """
    sizes = [size for size in image[1:-1] if not same(size, 1)]
    return len(sizes) < 2 or (not is_symbolic(tuple(sizes)) and math.prod(sizes) <= _FEW_PIXELS)


def block_matmul(x: Tensor, weights: BlockWeights[Any], bias: Tensor | None = None, *, rounds: bool = False) -> Tensor:
    """x `[..., K]` times the transpose of the weights. Their last block may reach past the end of x.

    With `rounds`, a backend may round x to 8 bits first.
    """
    rounds = bool(rounds) or current().rounds_activations
    weights = replace(weights.mapped(tensor), attrs=weights.attrs.replace(rounds=rounds))
    check_sizes(x.ndim > 0 and weights.scales.ndim == 2, "cannot multiply shape {} by weights in blocks", x.shape)
    if x.ndim == 1:
        return block_matmul(x[None], weights, bias, rounds=rounds)[0]
    missing = weights.shape[1] - x.shape[-1]
    if 0 < missing < weights.attrs.block:
        x = pad(x, [(0, 0)] * (x.ndim - 1) + [(0, missing)])
    y = node("block_matmul", [x, *weights.pieces], weights.attrs)
    return y if bias is None else y + bias


def block_gather(weights: BlockWeights[Any], indices: Tensor) -> Tensor:
    """Rows of the weights, as float32 `[*indices.shape, K]`. Indices are as for `take`."""
    return node("block_gather", [indices, *weights.mapped(tensor).pieces], weights.attrs)

"""Weights in the strips that csrc/kernels/blocks/strips.h describes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ferrule.plugin import BlockWeights, Value, let_go
from ferrule_cpu.draft import Draft
from ferrule_cpu.native import enum
from ferrule_cpu.sizes import divide_up, round_up
from ferrule_cpu.structs import Members

CHUNK = enum("CHUNK")
_SHORT_BLOCK = CHUNK // 2
_HALF_BITS = 16
_STORED_BITS = {1: 2, 7: 8}
_SMALLEST_SHARED = 1024  # bytes
_CHECKED_TOGETHER = 2**16


class Strips(NamedTuple):
    array: np.ndarray
    #: Those members of a `struct strip_product` that describe the array.
    members: Members


def number_type(name: str) -> int:
    return enum(f"{name.upper()}_NUMBERS")


def numbers_of(weights: BlockWeights[Any]) -> dict[str, Any]:
    """The pieces besides the codes, by their names in a `struct block_form`."""
    names = ("scales", "shifts", "scale_factors", "offset_factors")
    return {name: piece for name in names if (piece := getattr(weights, name)) is not None}


def form_of(weights: BlockWeights[Any]) -> dict[str, Any]:
    """A `struct block_form`, but for its numbers."""
    attrs, (rows, depth) = weights.attrs, weights.shape
    return {
        "n": rows,
        "k": depth,
        "bits": attrs.bits,
        "block": attrs.block,
        "zero": attrs.zero,
        "group": attrs.group,
        "has_zero_points": int(attrs.shift == "zero_points"),
    }


def fits_strips(weights: BlockWeights[Value]) -> bool:
    """Whether no block ends inside a chunk, or each is half of one."""
    attrs, (_, depth) = weights.attrs, weights.shape
    if attrs.block == _SHORT_BLOCK:
        return attrs.group % CHUNK == 0
    return attrs.block % CHUNK == 0 or (attrs.block == depth and not attrs.group)


def _shortest(numbers: np.ndarray) -> tuple[np.ndarray, str]:
    """Scales are often halves that were widened, and a product's time is that of the bytes that it reads."""
    if numbers.dtype == np.float32:
        with np.errstate(all="ignore"):
            halves = numbers.astype(np.float16)
        if np.array_equal(halves, numbers):
            return halves, "float16"
        if not (numbers.view(np.uint32) & 0xFFFF).any():
            return (numbers.view(np.uint32) >> 16).astype(np.uint16), "bfloat16"
    return numbers, numbers.dtype.name


def _interleave(target: np.ndarray, numbers: np.ndarray, lanes: int) -> None:
    """Write `[row, index]` as `[strip, index, lane]`, into the bytes of each strip."""
    (rows, count), bits = numbers.shape, f"u{numbers.itemsize}"
    whole = np.pad(numbers.view(bits), [(0, -rows % lanes), (0, 0)]).reshape(-1, lanes, count)
    target[:, : count * lanes * numbers.itemsize].view(bits)[:] = whole.swapaxes(1, 2).reshape(len(whole), -1)


def _new_strips(draft: Draft, rows: int, strip_bytes: int) -> np.ndarray:
    count = divide_up(rows, draft.lanes)
    return draft.weights.zeros(count * strip_bytes // 4).view(np.uint8).reshape(count, strip_bytes)


def _pack_blocks(draft: Draft, weights: BlockWeights[np.ndarray]) -> Strips:
    attrs, (rows, depth), lanes = weights.attrs, weights.shape, draft.lanes
    block = attrs.block if attrs.block == _SHORT_BLOCK else round_up(attrs.block, CHUNK)
    form = {**form_of(weights), "bits": _STORED_BITS.get(attrs.bits, attrs.bits), "block": block}
    placed, start = [], 0
    for name, given in numbers_of(weights).items():
        numbers, type_name = _shortest(given)
        form[name] = {"type": number_type(type_name), "start": start}
        placed.append((start, numbers))
        # The last chunk may hold one short block. The numbers of the other are zeros.
        count = numbers.shape[1] + (block == _SHORT_BLOCK and depth % CHUNK != 0)
        start += round_up(count * numbers.itemsize, 4) * lanes
    layout = {"codes_start": start, "strip_bytes": start + divide_up(depth, CHUNK) * form["bits"] * 4 * lanes}
    strips = _new_strips(draft, rows, layout["strip_bytes"])
    for start, numbers in placed:
        _interleave(strips[:, start:], numbers, lanes)
    sizes = {"n": rows, "k": depth, "bits": attrs.bits, "stored_bits": form["bits"]}
    draft.processor.call("pack_codes", codes=np.ascontiguousarray(weights.codes), strips=strips, **sizes, **layout)
    return Strips(strips, {"form": form, **layout})


def block_strips(draft: Draft, weights: BlockWeights[Value]) -> Strips:
    """Equal constants are one value, so matrices that differ in their scales alone may share their codes."""
    numbers = tuple(numbers_of(weights).values())
    key = ("strips", *weights.attrs.replace(rounds=False).values(), *map(_identity, numbers))
    strips = draft.packed(weights.codes, key, lambda: _pack_blocks(draft, weights.mapped(lambda x: np.asarray(x.data))))
    for piece in numbers:
        let_go(piece)
    return strips


def _identity(constant: Value) -> Any:
    """Small constants are made anew by each trace, so they are known by what they hold."""
    data = np.asarray(constant.data)
    return (data.dtype.name, data.tobytes()) if data.nbytes < _SMALLEST_SHARED else constant


def _pack_halves(draft: Draft, matrix: np.ndarray) -> Strips:
    depth, columns = matrix.shape
    strip_bytes = round_up(2 * depth, 4) * draft.lanes
    strips = _new_strips(draft, columns, strip_bytes)
    k_stride, n_stride = (stride // 2 for stride in matrix.strides)
    sizes = {"n": columns, "k": depth, "n_stride": n_stride, "k_stride": k_stride, "strip_bytes": strip_bytes}
    draft.processor.call("pack_halves", halves=matrix, strips=strips, **sizes)
    form = {"n": columns, "k": depth, "bits": _HALF_BITS, "scales": {"type": number_type(matrix.dtype.name)}}
    return Strips(strips, {"form": form, "strip_bytes": strip_bytes})


def half_strips(draft: Draft, weights: Value) -> Strips:
    """From a `[K, N]` constant whose data is float16 or bfloat16."""
    return draft.packed(weights, "strips", lambda: _pack_halves(draft, np.asarray(weights.data)))


def _as_halves(matrix: np.ndarray) -> np.ndarray | None:
    """None if that would change a bit. It goes a few rows at a time, so most matrices are refused at once."""
    is_turned = matrix.strides[0] < matrix.strides[1]
    rows = matrix.T if is_turned else matrix
    halves, step = np.empty(rows.shape, np.float16), divide_up(_CHECKED_TOGETHER, rows.shape[1])
    with np.errstate(all="ignore"):
        for top in range(0, len(rows), step):
            halves[top : top + step] = rows[top : top + step]
            if not np.array_equal(halves[top : top + step], rows[top : top + step]):
                return None
    return halves.T if is_turned else halves


def lossless_half_strips(draft: Draft, weights: Value) -> Strips | None:
    """From a float32 `[K, N]` constant, if it holds only halves."""

    def pack() -> Strips | None:
        halves = _as_halves(np.asarray(weights.data))
        return None if halves is None else _pack_halves(draft, halves)

    return draft.packed(weights, "lossless strips", pack)

"""The ways in which MNN compresses a convolution's weights."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ferrule.kinds.base import check

_CUT_SHORT = "its packed weights are cut short"
_BLOCK = 1 << 20  # values that are unpacked at a time; a multiple of 8, so that blocks start on a byte

#: Told how many bytes are about to be allocated, so that it can refuse.
Reserve = Callable[[int], None]


class _Stream:
    def __init__(self, raw: np.ndarray) -> None:
        self._rest = raw

    def take(self, size: int) -> np.ndarray:
        check(size <= len(self._rest), _CUT_SHORT)
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size).tobytes(), "little")

    def shape(self, wide: bool) -> list[int]:
        rank = self.number(1)
        check(1 <= rank <= 4, "its packed weights have {} axes", rank)
        return [self.number(4 if wide else 2) for _ in range(rank)]

    def codes(self, count: int, bits: int) -> np.ndarray:
        """Numbers of up to 8 bits, with the highest bit first."""
        check(1 <= bits <= 8, "its weights are packed in {} bits", bits)
        raw = self.take((count * bits + 7) // 8)
        if bits == 8:
            return raw
        if 8 % bits == 0:
            in_bytes = np.empty((len(raw), 8 // bits), np.uint8)
            for place, shift in enumerate(range(8 - bits, -1, -bits)):
                in_bytes[:, place] = raw >> shift & (2**bits - 1)
            return in_bytes.ravel()[:count]
        codes = np.empty(count, np.uint8)
        for start in range(0, count, _BLOCK):
            block = codes[start : start + _BLOCK]
            rows = np.unpackbits(raw[start * bits // 8 :], count=len(block) * bits).reshape(-1, bits)
            block[:] = np.packbits(rows, 1)[:, 0] >> (8 - bits)
        return codes

    def values(self, count: int) -> tuple[np.ndarray, int]:
        """A palette, then an index into it for each value. Also gives the bits of an index."""
        palette = np.sort(self.take(self.number(1) or 256).view(np.int8))
        bits = max((len(palette) - 1).bit_length(), 1)
        codes = self.codes(count, bits)
        check(codes.max(initial=0) < len(palette), "its packed weights point outside their palette")
        is_range = (np.diff(palette) == 1).all()  # as converters write it, and many times faster to apply
        return (codes.view(np.int8) + palette[0] if is_range else palette[codes]), bits


def unpack_dense(raw: np.ndarray, wide_shape: bool, reserve: Reserve) -> np.ndarray:
    stream = _Stream(raw)
    count = math.prod(stream.shape(wide_shape))
    reserve(count)
    return stream.values(count)[0]


def unpack_sparse(raw: np.ndarray, wide_shape: bool, scales: np.ndarray, reserve: Reserve) -> np.ndarray:
    """The distance from each stored value to the next, then the values. The rest stand for 0."""
    stream = _Stream(raw)
    shape = stream.shape(wide_shape)
    reserve(math.prod(shape))
    count = stream.number(4)
    positions = stream.codes(count, stream.number(1)).cumsum(dtype=np.int64)
    values, bits = stream.values(count)
    dense = np.zeros((shape[0], math.prod(shape[1:])), np.int8)
    check(positions.max(initial=0) < dense.size, "its sparse weights reach outside their shape")
    if len(scales) == 2 * shape[0]:
        offsets, steps = scales[::2], scales[1::2]
        with np.errstate(all="ignore"):
            zeros = np.where(steps > 1e-6, np.round(-offsets / steps), 0) - 2 ** (bits - 1)
            dense[:] = zeros.astype(np.int32).astype(np.int8)[:, None]
    dense.flat[positions] = values
    return dense.ravel()

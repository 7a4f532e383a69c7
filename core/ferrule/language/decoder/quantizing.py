"""Quantises float weights to blocks of 32 codes with one scale, for `weights=`."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ferrule import ops
from ferrule.graph.mapped import drop_pages
from ferrule.kinds.base import check
from ferrule.language.decoder.matrices import WeightMatrix

#: For weights such as the head's, whose errors reach the logits with nothing after to even them out.
DELICATE_BITS = 8

_BLOCK = 32
_WEIGHTS_AT_ONCE = 2**16  # they stay in the processor's cache through every pass
#: The steps at which a block's largest weight is tried. One that clips it a little often leaves the smaller error.
_REACHES_OF_4_BITS = (8.0, 7.0, 7.5, 8.5, 9.0)


def quantized(matrix: WeightMatrix, bits: int, threads: int) -> WeightMatrix:
    """Weights that are in blocks already stay as they are."""
    floats, (rows, depth) = matrix.contents, matrix.shape
    if not isinstance(floats, np.ndarray):
        return matrix
    blocks = -(-depth // _BLOCK)
    codes, scales = np.empty((rows, blocks * _BLOCK * bits // 8), np.uint8), np.empty((rows, blocks), np.float16)
    step = max(_WEIGHTS_AT_ONCE // depth, 1)

    def quantize_rows(start: int) -> None:
        part = np.zeros((min(step, rows - start), blocks * _BLOCK), np.float32)
        part[:, :depth] = floats[start : start + step]
        with np.errstate(all="ignore"):
            # A block to a column, since numpy reduces short rows slowly.
            steps, found = (_to_4_bits if bits == 4 else _to_8_bits)(np.ascontiguousarray(part.reshape(-1, _BLOCK).T))
            unsigned = (steps + 2 ** (bits - 1)).astype(np.uint8)
        codes[start : start + step] = ops.pack_codes(unsigned.T.reshape(len(part), -1), bits)
        scales[start : start + step] = found.reshape(len(part), -1)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(quantize_rows, range(0, rows, step)))
    drop_pages(floats)
    check(np.isfinite(scales).all(), "it has weights that are NaN or huge, and so cannot be quantised")
    weights = ops.block_weights(codes, scales, bits=bits, block=_BLOCK, zero=2 ** (bits - 1))
    return WeightMatrix(f"int{bits}", matrix.shape, weights)


def _steps(blocks: np.ndarray, scales: np.ndarray, lowest: int, highest: int) -> np.ndarray:
    steps = blocks * np.divide(1, scales, out=np.zeros(len(scales), np.float32), where=scales != 0, dtype=np.float32)
    return np.rint(steps, out=steps).clip(lowest, highest, out=steps)


def _to_8_bits(blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scales = (np.abs(blocks).max(axis=0) / 127).astype(np.float16)
    return _steps(blocks, scales, -127, 127), scales


def _to_4_bits(blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The codes run from -8 to 7, so the scale's sign puts the largest weight on the longer side."""
    low, high = blocks.min(axis=0), blocks.max(axis=0)
    largest = np.where(-low > high, low, high)
    best_scales, best_fit = largest / -8, np.zeros_like(largest)
    for reach in _REACHES_OF_4_BITS:
        steps = _steps(blocks, largest / -reach, -8, 7)
        agreement = np.einsum("ij,ij->j", steps, blocks)
        scales = agreement / np.einsum("ij,ij->j", steps, steps)  # the least squares for these steps
        is_better = scales * agreement > best_fit
        best_scales, best_fit = (
            np.where(is_better, scales, best_scales),
            np.where(is_better, scales * agreement, best_fit),
        )
    best_scales = best_scales.astype(np.float16)
    return _steps(blocks, best_scales, -8, 7), best_scales

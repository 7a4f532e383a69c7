"""Weights for csrc/kernels/float32/paired.c, which trades a third of a product's multiplications for additions."""

from __future__ import annotations

import operator

import numpy as np

from ferrule.plugin import Value
from ferrule_cpu.draft import Draft
from ferrule_cpu.float32.packing import Panels, write_panels
from ferrule_cpu.native import enum, supports
from ferrule_cpu.sizes import divide_up, round_up

#: The least rows, depth, columns and weights that pay for scaling the rows.
_LEAST_SIZES = (8, 48, 48, 12 * 1024)
_MOST_DEPTH = 384
_TRIO = enum("TRIO_VECTORS")
_BALANCING_ROUNDS = 2
#: The scales that the kernel can undo, and the weights whose squares can be balanced in float32.
_LEAST_SCALE, _MOST_SCALE = 1e-37, 1e18
_LEAST_SQUARED, _MOST_SQUARED = 1e-12, 1e6
#: Balanced weights are about 1. Those under `_TINY` may be this share of a column: a normal distribution has 2.5%.
_TINY, _MOST_TINY = 1 / 32, 1 / 4


def paired_weights(draft: Draft, weights: Value, rows: float) -> Panels | None:
    """Weights whose last axis is the output channel in this form, if it suits them and the processor."""
    data, columns = weights.data, weights.shape[-1]
    if data is None or draft.memory == "low" or draft.kernels.isa != "avx512" or not supports("adders"):
        return None
    sizes = (rows, data.size // columns, columns, data.size)
    if any(map(operator.lt, sizes, _LEAST_SIZES)):
        return None
    return draft.packed(
        weights, "paired", lambda: _pack(draft, data.reshape(-1, columns).astype(np.float32, copy=False))
    )


def _power_of_two(squares: np.ndarray) -> np.ndarray:
    """About the square root, or 0 for 0."""
    return np.ldexp((squares > 0).astype(np.float32), np.frexp(squares)[1] // 2)


def _inverse(scales: np.ndarray) -> np.ndarray:
    return np.divide(1, scales, out=np.zeros_like(scales), where=scales != 0)


def _mean_squares(squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Factors by row and by column that leave a mean of about 1 in each."""
    (depth, columns), by_row = squares.shape, np.ones(len(squares), squares.dtype)
    for _ in range(_BALANCING_ROUNDS):  # not `@`, which would start the threads of numpy's BLAS
        by_column = np.einsum("k,kn->n", _inverse(by_row), squares) / depth
        by_row = np.einsum("kn,n->k", squares, _inverse(by_column)) / columns
    return by_row, by_column


def _balance(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Scales for rows and columns, and what is left of the matrix without them, in which most entries are near 1."""
    work = np.abs(matrix)
    largest = work.max()
    if not largest < _MOST_SCALE:
        return None
    if largest > _MOST_SQUARED or np.count_nonzero(work < _LEAST_SQUARED) > np.count_nonzero(work == 0):
        # Such are dead filters. The kernels would take their subnormal weights as zero.
        matrix = np.where(work < np.finfo(np.float32).tiny, np.float32(0), matrix)
        factors = _mean_squares(np.square(matrix, dtype=np.float64))
    else:
        factors = _mean_squares(np.square(matrix, out=work))
    by_row, by_column = (_power_of_two(np.where(f > 0, np.maximum(f, _LEAST_SCALE**2), 0)) for f in factors)
    # Without random signs, the excess of inputs that are all positive would grow far beyond the result.
    by_row *= 1 - 2 * (np.arange(len(matrix), dtype=np.int64) ** 2 * 2654435761 >> 19 & 1)
    np.multiply(matrix, _inverse(by_column), out=work)
    work *= _inverse(by_row)[:, None]
    return by_row, by_column, work


def _sparse_columns(by_row: np.ndarray, by_column: np.ndarray, balanced: np.ndarray) -> np.ndarray:
    """Those whose results would get the rounding error of many inputs that have no part in them."""
    weighty = np.count_nonzero(np.abs(balanced) >= _TINY, axis=0)
    return np.flatnonzero((weighty < (1 - _MOST_TINY) * np.count_nonzero(by_row)) & (by_column != 0))


def _pack(draft: Draft, matrix: np.ndarray) -> Panels | None:
    """The rows' scales, the columns' scales, each block's excesses, then each block's panels."""
    if not (balanced := _balance(matrix)):
        return None
    by_row, by_column, matrix = balanced
    (depth, columns), lanes = matrix.shape, draft.lanes
    panel = enum("PAIRED_PANEL_VECTORS") * lanes
    plain_panels = np.unique(_sparse_columns(*balanced) // panel)
    if 2 * len(plain_panels) * panel > columns:
        return None
    trio, padded = _TRIO * lanes, round_up(columns, lanes)
    block = round_up(divide_up(depth, divide_up(depth, _MOST_DEPTH)), trio)
    tops = range(0, depth, block)
    start = round_up(depth, lanes)
    data = draft.weights.zeros(start + (1 + len(tops) + depth) * padded)
    data[:depth], data[start : start + columns] = by_row, by_column
    excesses, panels = np.split(data[start + padded :].reshape(-1, padded), [len(tops)])
    for excess, top in zip(excesses, tops):
        rows = matrix[top : top + block]
        whole = len(rows) - len(rows) % trio
        trios = rows[:whole].reshape(-1, _TRIO, lanes, columns)
        excess[:columns] = np.einsum("tln,tln->tn", trios[:, 0], trios[:, 1]).sum(0, np.float64)
        excess[plain_panels * panel] = np.nan
        order = np.arange(len(rows))
        order[:whole] = order[:whole].reshape(-1, _TRIO, lanes).swapaxes(1, 2).ravel()
        write_panels(draft, panels[top : top + block], rows[order][None], panel)
    return Panels(data, panel, block)

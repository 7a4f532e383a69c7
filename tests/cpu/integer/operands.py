"""Draws quantised operands, and holds a kernel to the same operator computed in float64."""

import math

import numpy as np

from ferrule.plugin import evaluate
from tests.cpu.general.nodes import draw, make_node, run_node

UNBOUNDED = (-math.inf, math.inf)


def operand(rng, shape, dtype=None, per_channel=False):
    dtype = dtype or rng.choice(["int8", "uint8"])
    grid = (*[1] * (len(shape) - 1), shape[-1] if per_channel else 1)
    return [draw(rng, shape, dtype), rng.uniform(0.01, 0.03, grid).astype(np.float32), draw(rng, grid, dtype)]


def bias(rng, filters):
    return [rng.integers(-9999, 9999, filters, np.int32), np.float32([4e-4]), np.int32([0])]


def check_quantized(device, rng, kind, operands, attrs, result=None, computed=(0,), clips=None):
    """An integer result must be the exact value rounded, with a thousandth of a step to spare for ties."""
    reals = [(q.astype(np.float64) - zero) * scale for q, scale, zero in operands]
    (expected,) = evaluate(make_node(kind, reals, attrs), reals)
    finite = expected[np.isfinite(expected)]
    reach = max(np.abs(finite).max(initial=0), 1e-3)
    clip = (-0.3 * reach, 0.6 * reach) if (rng.random() < 0.3 if clips is None else clips) else UNBOUNDED
    result = np.dtype(result or rng.choice(["int8", "uint8"]))
    arrays, ones = [array for triple in operands for array in triple], (1,) * expected.ndim
    if result != np.float32:
        arrays += [np.full(ones, reach / 150, np.float32), draw(rng, ones, result)]
    constants = set(range(len(arrays))) - set(computed)
    node = make_node("quantized", arrays, {"kind": kind, "attrs": attrs, "clip": clip}, constants)
    (actual,) = run_node(device, node, arrays)
    expected, case = expected.clip(*clip), f"{attrs} on {[(q.dtype.name, q.shape) for q, _, _ in operands]}"
    if result == np.float32:
        np.testing.assert_allclose(actual, expected, 0, 1e-6 * reach, err_msg=case)
    else:
        steps = (expected / arrays[-2] + arrays[-1]).clip(np.iinfo(result).min, np.iinfo(result).max)
        np.testing.assert_allclose(actual, steps, 0, 0.501, err_msg=case)

import itertools

import numpy as np
import pytest

from tests.cpu.general.nodes import FLOATS, INTEGERS, check, draw

SHAPES = [(5,), (2, 131), (3, 4, 1, 5), (2, 3, 300)]
BOTH = (False, True)


def with_ties(rng, shape, dtype):
    values = draw(rng, (4,), dtype)
    if dtype in FLOATS:
        values = np.array([*values, *values, *values, 0, -0.0, np.inf, -np.inf, np.nan], dtype)
    return rng.choice(values, shape)


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS])
def test_reduce(device, rng, dtype):
    for shape, op in itertools.product(SHAPES, ["sum", "prod", "max", "min", *["mean"] * (dtype in FLOATS)]):
        for axes in [(len(shape) - 1,), tuple(axis for axis in range(len(shape)) if rng.random() < 0.6)]:
            x = with_ties(rng, shape, dtype) if op in ("max", "min") else draw(rng, shape, dtype)
            check(device, "reduce", [x], 1e-5, op=op, axes=axes)


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS])
def test_argreduce_and_sort(device, rng, dtype):
    for shape, flag in itertools.product(SHAPES, BOTH):
        x, axis = with_ties(rng, shape, dtype), int(rng.integers(len(shape)))
        for op in ("max", "min"):
            check(device, "argreduce", [x], op=op, axis=axis, last=flag)
        for k in {1, (shape[axis] + 1) // 2, shape[axis]}:
            check(device, "sort", [x], axis=axis, descending=flag, k=k)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", *FLOATS])
def test_scan(device, rng, dtype):
    for shape, op, exclusive, reverse in itertools.product(SHAPES, ["sum", "prod"], BOTH, BOTH):
        axis = int(rng.integers(len(shape)))
        check(device, "scan", [draw(rng, shape, dtype)], 1e-6, op=op, axis=axis, exclusive=exclusive, reverse=reverse)


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("size", [8, 13, 31, 63, 203])
def test_an_extreme_is_found_anywhere_in_a_run(device, rng, special, size):
    x = draw(rng, (size, size), "float32")
    np.fill_diagonal(x, special)
    for op in ("max", "min"):
        check(device, "reduce", [x], op=op, axes=(1,))
        for row in x[::29]:
            check(device, "reduce", [row], op=op, axes=(0,))

import itertools

import pytest

from tests.cpu.general.nodes import check, draw

DTYPES_AND_RANKS = [("float32", 3), ("float32", 4), ("float64", 2), ("float64", 3), ("int32", 2), ("uint8", 2)]


def geometry(rng, rank, lowest_pad=0):
    def numbers(low, high, shape=rank):
        return rng.integers(low, high + 1, shape).tolist()

    pads = tuple(map(tuple, numbers(lowest_pad, 2, (rank, 2))))
    attrs = {"strides": tuple(numbers(1, 3)), "dilations": tuple(numbers(1, 2)), "pads": pads}
    return tuple(numbers(5, 6)), tuple(numbers(1, 3 if rank < 4 else 2)), attrs


@pytest.mark.parametrize("kind", ["conv", "conv_transpose"])
@pytest.mark.parametrize(("dtype", "rank"), DTYPES_AND_RANKS)
def test_convolutions(device, rng, kind, dtype, rank):
    for groups, constants, count in itertools.product((1, 3), ((), (1, 2)), (2, 3)):
        sizes, window, attrs = geometry(rng, rank, -1 if kind == "conv_transpose" else 0)
        shapes = [(2, *sizes, 2 * groups), (*window, 2, 3), (3,)]
        check(device, kind, [draw(rng, s, dtype) for s in shapes[:count]], 1e-4, constants, groups=groups, **attrs)


@pytest.mark.parametrize(("dtype", "rank"), DTYPES_AND_RANKS)
def test_pool(device, rng, dtype, rank):
    for op in ["max", "average" if "float" in dtype else "max"] * 5:
        sizes, window, attrs = geometry(rng, rank)
        counted = attrs["pads"] if rng.random() < 0.5 else ((0, 0),) * rank
        check(device, "pool", [draw(rng, (2, *sizes, 3), dtype)], 1e-5, op=op, window=window, counted=counted, **attrs)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint16", "float64"])
def test_matmul(device, rng, dtype):
    for shapes in [[(3, 5), (5, 37)], [(2, 3, 5), (5, 4), (4,)], [(2, 1, 3, 5), (1, 4, 5, 1)]]:
        check(device, "matmul", [draw(rng, shape, dtype) for shape in shapes], 1e-12)


@pytest.mark.parametrize(("cell", "gates"), [("lstm", 4), ("gru", 3), ("tanh", 1)])
def test_rnn(device, rng, cell, gates):
    for (batch, hidden), reverse, linear in itertools.product(
        [(1, 3), (5, 16), (13, 70)], (False, True), (False, True)
    ):
        extra = {"lstm": [(batch, hidden)], "gru": [(hidden,)], "tanh": []}[cell]
        shapes = [(3, batch, gates * hidden), (hidden, gates * hidden), (batch, hidden), *extra]
        arrays = [draw(rng, shape, "float32") / 4 for shape in shapes]
        check(
            device, "rnn", arrays, 1e-5, [1] if reverse else [], cell=cell, reverse=reverse, linear_before_reset=linear
        )

"""Products and convolutions that give int32 must be exact, also where a float could not hold their sums."""

import numpy as np
import pytest

from ferrule.plugin import Graph, Node, evaluate
from tests.cpu.general.nodes import draw, make_node


def widened(x, zero, constants):
    """The nodes that make int32 of bytes."""
    ones = (1,) * x.ndim
    source = make_node("dequantize", [x, np.ones(ones, "f4"), np.full(ones, zero, x.dtype)], {}, constants)
    return [source, after(source, "map", {"op": "cast", "dtype": np.dtype("int32")})]


def after(before, kind, attrs, *constants):
    stand_in = np.empty(before.output.shape, before.output.dtype)
    node = make_node(kind, [stand_in, *constants], attrs, (1,))
    return Node(kind, (before.output, *node.inputs[1:]), node.outputs, attrs, kind)


def run(device, nodes, outputs, arrays):
    """The results, and how many steps ran on the kernels of quantised layers."""
    graph = Graph(nodes, [value for value in nodes[0].inputs if value.data is None], outputs)
    program, results = device.compile(graph), [np.full(value.shape, -7, value.dtype) for value in outputs]
    program.run(*([array.reshape(-1).view(np.uint8) for array in some] for some in (arrays, results)))
    return results, sum(label.kernel.startswith("integer_d") for label in program.save()[0].labels)


def check_sums(device, kind, x, zero, weights, is_zero_fed=False, **attrs):
    nodes = widened(x, zero, (1,) if is_zero_fed else (1, 2))
    nodes.append(after(nodes[-1], kind, attrs, weights.astype(np.int32)))
    (y,), steps = run(device, nodes, nodes[-1].outputs, [x, np.array(zero, x.dtype)][: 1 + is_zero_fed])
    reals = [x.astype(np.float64) - zero, weights.astype(np.float64)]
    np.testing.assert_array_equal(y, *evaluate(make_node(kind, reals, attrs), reals))
    return steps


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_products_with_any_zero_points(device, rng, dtype):
    for rows, depth, columns in [((1,), 1, 1), ((2, 7), 65, 19), ((17,), 128, 33)]:
        for zeros in (0, -100, draw(rng, columns, "int8")):
            x, weights = draw(rng, (*rows, depth), dtype), draw(rng, (depth, columns), "int8").astype(int) - zeros
            assert check_sums(device, "matmul", x, int(draw(rng, (), dtype)), weights, is_zero_fed=depth == 65) == 1


@pytest.mark.parametrize("zero", [0, 128, 255])
def test_sums_past_the_whole_numbers_of_a_float(device, rng, zero):
    x = rng.integers(250, 256, (6, 1101), np.uint8)
    x[::2] -= 250
    for low in (122, 250, -255):
        assert check_sums(device, "matmul", x, zero, rng.integers(low, low + 6, (1101, 5)), zero == 255) > 1


def test_convolutions(device, rng):
    geometry = {"strides": (1, 2), "dilations": (2, 1), "pads": ((1, 2), (0, 1))}
    for groups, depth, filters, steps in [(1, 3, 17, 1), (19, 1, 19, 1), (3, 1, 6, 1), (1, 61, 4, 2), (2, 75, 6, 2)]:
        x = rng.integers(200, 256, (2, 5, 6, groups * depth), np.uint8)
        weights = rng.integers(200, 256, (3, 3, depth, filters))
        assert check_sums(device, "conv", x, 3, weights, groups=groups, **geometry) >= steps


def test_weights_that_are_no_bytes_keep_to_int32(device, rng):
    assert check_sums(device, "matmul", draw(rng, (3, 40), "uint8"), 9, rng.integers(-999, 999, (40, 5))) == 0


def test_the_widened_input_is_still_made_for_others(device, rng):
    x, weights = draw(rng, (3, 40), "int8"), draw(rng, (40, 5), "int8").astype(np.int32)
    nodes = widened(x, 5, (1, 2))
    layer, negated = after(nodes[-1], "matmul", {}, weights), after(nodes[-1], "map", {"op": "neg"})
    wide = x.astype(np.int32) - 5
    for more, other, wanted in [([negated], negated.output, -wide), ([], nodes[-1].output, wide)]:
        (y, z), steps = run(device, [*nodes, layer, *more], [layer.output, other], [x])
        assert steps == 1
        np.testing.assert_array_equal(y, wide @ weights)
        np.testing.assert_array_equal(z, wanted)

"""Each generator, with the shapes at which its paths part. test_oclgrind.py runs this file under the checker too."""

import numpy as np
import pytest

from ferrule.plugin import InputError
from ferrule_opencl.compiler.kernels.product.choice import ranked_tiles
from ferrule_opencl.compiler.kernels.product.problem import Problem
from tests.opencl.sketch import VENDOR, Sketch, opened

CASES = []


def case(function):
    CASES.append(function)
    return function


@case
def convolutions(s):
    picture = s.transpose(s.input(2, 3, 7, 6), 0, 2, 3, 1)
    x = s.relu(s.conv(picture, 8, taps=3, stride=2, pad=1))
    s.map("add", s.conv(x, 8, taps=3, pad=2, dilation=2), x)
    s.conv(x, 10, stride=2)
    s.conv(x, 6, taps=2, groups=2)
    s.conv(x, 4, taps=3, stride=2, pad=1, kind="conv_transpose")
    s.conv(s.input(1, 3, 4, 3, 2), 3, taps=2, pad=1, weights=s.input(2, 2, 2, 2, 3))


@case
def depthwise_convolutions(s):
    x = s.conv(s.input(1, 5, 7, 4), 16)
    s.conv(s.relu(s.conv(x, 16, taps=3, pad=1, groups=16)), 12)
    s.conv(x, 16, taps=2, stride=2, groups=16)
    s.conv(s.input(1, 11, 12, 3), 3, taps=11, pad=1, groups=3)


@case
def matmuls(s):
    s.map("gelu", s.dense(s.dense(s.input(2, 5, 12), 40), 7))
    s.node("matmul", s.input(2, 1, 5, 6), s.transpose(s.input(1, 3, 7, 6), 0, 1, 3, 2))
    s.node("matmul", s.transpose(s.input(3, 2, 8), 1, 0, 2), s.input(2, 8, 4))
    s.node("matmul", s.input(5, 3, dtype=np.int32), s.input(3, 6, dtype=np.int32))


@case
def pools_and_resizes(s):
    window = {"window": (3, 3), "strides": (2, 2), "dilations": (1, 1), "pads": ((1, 2), (1, 1))}
    s.node("pool", s.input(2, 5, 6, 4), op="max", counted=((0, 0), (0, 0)), **window)
    s.node("pool", s.input(1, 5, 6, 3), op="average", counted=((1, 1), (0, 0)), **window)
    rest = {"coordinates": "half_pixel", "rounding": "floor", "scales": (None,) * 4, "roi": ((0.0, 1.0),) * 4}
    rest |= {"cubic_a": -0.75, "exclude_outside": False, "antialias": False}
    s.node("resize", s.input(1, 3, 4, 4), shape=(1, 5, 7, 4), mode="linear", **rest)
    s.node("resize", s.input(1, 3, 4, 2, dtype=np.uint8), shape=(1, 6, 4, 5), mode="nearest", **rest)


@case
def reductions(s):
    s.node("reduce", s.relu(s.input(2, 7, 7, 12)), op="mean", axes=(1, 2))
    s.node("reduce", s.input(3, 5, 6), op="max", axes=(0, 2))
    s.map("sqrt", s.node("reduce", s.map("abs", s.input(1100)), op="sum", axes=(0,)))
    ties = s.draw((3, 70), np.int32).astype(np.float32)
    ties[1, [5, 40]] = np.nan
    s.node("argreduce", s.given(ties), op="max", axis=1, last=True)
    s.node("argreduce", s.input(40, 3, dtype=np.int8), op="min", axis=0, last=False)


@case
def softmaxes_and_norms(s):
    s.node("softmax", s.input(2, 1000), axis=1, log=False)
    s.node("softmax", s.input(2, 21, 4), axis=1, log=True)
    x = s.map("add", s.input(3, 40), s.input(3, 40))
    s.node("norm", x, s.weights(1, 40), s.weights(1, 40), axes=(1,), epsilon=1e-5, center=True)
    s.node("norm", s.input(2, 384), s.weights(1, 384), s.input(2, 1), axes=(1,), epsilon=1e-5, center=True)
    scale = s.weights(1, 1, 2, 4)
    s.relu(s.node("norm", s.input(2, 9, 2, 4), scale, scale, axes=(1, 3), epsilon=1e-5, center=False))


@case
def attentions(s):
    x = s.input(2, 5, 8)
    q, k, v = (s.reshape(s.dense(x, 16), 2, 5, 2, 8) for _ in range(3))
    s.node("attention", q, k, v, s.input(2, 1, 1, 5), scale=0.3)
    s.node("attention", s.input(1, 35, 1, 4), s.input(1, 2, 1, 4), s.input(1, 2, 1, 72), scale=1.0)
    # The whole first block of keys is masked out.
    mask = np.where(np.arange(140) < 130, -np.inf, 0).astype(np.float32).reshape(1, 1, 1, 140)
    s.node("attention", s.input(1, 3, 2, 3), s.input(1, 140, 1, 3), s.input(1, 140, 1, 11), s.given(mask), scale=1.0)


@case
def movement(s):
    x = s.input(3, 4, 8)
    s.node("concat", s.relu(s.slice(x, (2, 0, 4), (3, 4, 4), (-1, 1, 1))), x, axis=2)
    s.node("concat", *(s.input(2, 1, dtype=np.int64) for _ in range(19)), axis=1)
    s.node("pad", x, pads=((0, 0), (1, 2), (4, 0)), mode="constant", value=-2.5)
    s.node("pad", x, pads=((7, 0), (0, 0), (1, 2)), mode="reflect", value=0)
    s.map("mul", s.node("gather", x, s.given(np.array([[3, -1], [0, -4]])), axis=1), s.weights(1, 2, 1, 8))
    s.reshape(s.transpose(x, 2, 0, 1), 6, 16)


@case
def sequences(s):
    s.node("scan", s.input(2, 9, 3), op="sum", axis=1, exclusive=True, reverse=True)
    keys = s.draw((1, 150, 2), np.int32).astype(np.float32)
    keys[0, 77, 0] = np.nan
    s.node("sort", s.given(keys), axis=1, descending=True, k=140)
    s.node("scatter", s.input(4, 3), s.given(np.array([1, -3, 2, 1])), s.input(4, 3), op="add")


@case
def recurrences(s):
    def layer(cell, gates, extra, **attrs):
        s.node("rnn", s.input(3, 2, 5 * gates), s.weights(5, 5 * gates), s.input(2, 5), extra, cell=cell, **attrs)

    layer("lstm", 4, s.input(2, 5), reverse=True, linear_before_reset=False)
    layer("gru", 3, s.weights(5), reverse=False, linear_before_reset=False)


@pytest.mark.parametrize("draw", CASES, ids=lambda draw: draw.__name__)
def test_kernels_give_the_reference_results(draw):
    sketch = Sketch()
    draw(sketch)
    with opened() as device:
        sketch.check(device)


@pytest.mark.slow
@pytest.mark.parametrize("draw", [convolutions, depthwise_convolutions, attentions], ids=lambda draw: draw.__name__)
def test_kernels_with_half_storage(draw):
    sketch = Sketch()
    draw(sketch)
    with opened("fp16") as device:
        sketch.check(device, tolerance=3e-3)


@pytest.mark.parametrize("vendor", ["mali", "adreno"])
def test_the_kernels_that_a_phone_gets(vendor):
    sketch = Sketch()
    x = sketch.conv(sketch.input(1, 6, 9, 8), 16, taps=3, pad=1)
    sketch.node("reduce", sketch.conv(x, 16, taps=3, stride=2, pad=1, groups=16), op="mean", axes=(1, 2))
    with opened(vendor=VENDOR[vendor], compute_units=1) as device:
        sketch.check(device)


@pytest.mark.parametrize("vendor", ["mali", "adreno"])
def test_the_tiles_of_a_phone_fit_its_registers_and_need_no_local_memory(vendor):
    with opened(vendor=VENDOR[vendor], compute_units=4, tensor_cores=False) as device:
        target = device.target
    for rows, columns, depth in ((112 * 112, 96, 16), (28 * 28, 32, 192), (14 * 14, 576, 96), (49, 1280, 320)):
        problem = Problem(1, rows, columns, depth, 8, True, False, windowed=False, feeder_taps=9)
        for tile in ranked_tiles(problem, target):
            assert tile.local_bytes(problem) == 0
            assert tile.unroll == 1 or tile.sums + tile.unroll * 4 * (tile.rows + tile.columns) < 64


def test_an_index_out_of_range_is_an_error_and_the_program_stays_usable():
    sketch = Sketch("lookup")
    indices = np.array([1, 4])
    sketch.node("gather", sketch.weights(4, 8), sketch.given(indices), axis=0)
    with opened() as device:
        program = device.compile(sketch.graph())
        with pytest.raises(InputError, match=r"'lookup0'.*size 4"):
            sketch.run(program)
        indices[1] = -4
        np.testing.assert_array_equal(sketch.run(program), sketch.expected())

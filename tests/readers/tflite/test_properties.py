"""Heavy operators against LiteRT, on drawn shapes and attributes, in every arithmetic."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

from tests.readers.tflite.building import SAME, T, agree, fed, ints, options, single

SEEDS = range(12)
EVERY = ["float32", "int8", "uint8", "int16"]


class Draw:
    """Makes tensors in one arithmetic. With int16, weights are int8 and a bias is int64."""

    def __init__(self, seed, arithmetic):
        self.random = np.random.default_rng(seed)
        self.dtype = np.dtype(arithmetic)
        self.backend = "cpu" if seed % 2 else "reference"

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def numbers(self, count, low, high):
        return [self.number(low, high) for _ in range(count)]

    def steps(self, shape, dtype):
        return self.random.integers(np.iinfo(dtype).min + 1, np.iinfo(dtype).max, shape).astype(dtype)

    def grid(self, reach):
        """A scale and a zero point that cover about -reach to reach."""
        if self.dtype == np.float32:
            return {}
        zero = {"int8": self.number(-20, 20), "uint8": self.number(108, 148), "int16": 0}[self.dtype.name]
        return {"scale": reach * self.random.uniform(0.8, 1.2) / 2 ** (8 * self.dtype.itemsize - 1), "zero": zero}

    def input(self, *shape):
        if self.dtype == np.float32:
            return fed(self.random.uniform(-1, 1, shape).astype(np.float32))
        return fed(self.steps(shape, self.dtype), **self.grid(1))

    def output(self, reach):
        return [T(None, self.dtype, **self.grid(reach))]

    def like(self, x):
        return [T(None, self.dtype, scale=x.scale, zero=x.zero)]

    def layer(self, x, shape, axis):
        """Weights, and a bias for their `axis`."""
        if self.dtype == np.float32:
            return [self.random.uniform(-1, 1, size).astype(np.float32) for size in (shape, shape[axis])]
        if self.dtype == np.uint8:
            w = T(self.steps(shape, np.uint8), **self.grid(1))
        else:
            w = T(self.steps(shape, np.int8), scale=self.random.uniform(0.5, 1, shape[axis]) / 128, axis=axis)
        scale = np.float32(x.scale) * np.float32(w.scale)
        bias = (self.random.uniform(-1, 1, shape[axis]) / scale).astype(
            np.int64 if self.dtype == np.int16 else np.int32
        )
        return [w, T(bias, scale=scale)]

    def window(self, dilated=True):
        """Options, a window and an image size that fits it."""
        window, dilations = self.numbers(2, 1, 4), self.numbers(2, 1, 1 + dilated)
        fields = {"padding": self.number(0, 1), "strideH": self.number(1, 3), "strideW": self.number(1, 3)}
        fields["fusedActivationFunction"] = self.number(0, 3)
        if dilated:
            fields |= {"dilationHFactor": dilations[0], "dilationWFactor": dilations[1]}
        return fields, window, [(taps - 1) * d + self.number(1, 7) for taps, d in zip(window, dilations)]

    def check(self, *arguments, steps=1):
        # LiteRT keeps 16 bits of a multiplier for int16 results, which moves the largest by up to two steps.
        agree(single(*arguments), steps=steps + (self.dtype == np.int16), backend=self.backend)


def drawn(*arithmetics):
    pairs = [(seed, arithmetic) for arithmetic in arithmetics for seed in SEEDS]
    return pytest.mark.parametrize("draw", pairs, indirect=True, ids=[f"{kind}-{seed}" for seed, kind in pairs])


@pytest.fixture
def draw(request):
    return Draw(*request.param)


@drawn(*EVERY)
def test_convolution(draw):
    (fields, window, size), (batch, groups), (depth, outputs) = (
        draw.window(),
        draw.numbers(2, 1, 2),
        draw.numbers(2, 1, 9),
    )
    x = draw.input(batch, *size, depth * groups)
    layer = draw.layer(x, (outputs * groups, *window, depth), 0)
    draw.check("CONV_2D", [x, *layer], draw.output(4), options("Conv2D", **fields))


@drawn(*EVERY)
def test_depthwise_convolution(draw):
    (fields, window, size), (batch, multiplier), depth = draw.window(), draw.numbers(2, 1, 2), draw.number(1, 20)
    x = draw.input(batch, *size, depth)
    layer = draw.layer(x, (1, *window, depth * multiplier), 3)
    given = options("DepthwiseConv2D", depthMultiplier=multiplier, **fields)
    draw.check("DEPTHWISE_CONV_2D", [x, *layer], draw.output(3), given)


@drawn(*EVERY)
def test_transposed_convolution(draw):
    (fields, window, size), (depth, outputs) = draw.window(dilated=False), draw.numbers(2, 1, 6)
    axes = zip(size, window, (fields["strideH"], fields["strideW"]))
    small = [(n - (1 if fields["padding"] == SAME else taps)) // stride + 1 for n, taps, stride in axes]
    x = draw.input(2, *small, depth)
    w, bias = draw.layer(x, (outputs, *window, depth), 0)
    draw.check(
        "TRANSPOSE_CONV", [ints(2, *size, outputs), w, x, bias], draw.output(4), options("TransposeConv", **fields)
    )


@drawn(*EVERY)
def test_fully_connected(draw):
    x = draw.input(*draw.numbers(draw.number(1, 2), 1, 5), draw.number(1, 40))
    given = options("FullyConnected", keepNumDims=draw.number(0, 1), fusedActivationFunction=draw.number(0, 3))
    draw.check("FULLY_CONNECTED", [x, *draw.layer(x, (draw.number(2, 20), x.shape[-1]), 0)], draw.output(6), given)


@drawn("float32", "int8", "int16")
def test_batch_matmul(draw):
    (rows, depth, columns), (swap_a, swap_b) = draw.numbers(3, 1, 12), draw.numbers(2, 0, 1)
    a = draw.input(draw.number(1, 2), 3, *(rows, depth)[:: -1 if swap_a else 1])
    b = draw.input(*[3] * draw.number(0, 1), *(depth, columns)[:: -1 if swap_b else 1])
    draw.check("BATCH_MATMUL", [a, b], draw.output(4), options("BatchMatMul", adjX=swap_a, adjY=swap_b))


@drawn(*EVERY)
@pytest.mark.parametrize("name", ["MAX_POOL_2D", "AVERAGE_POOL_2D"])
def test_pooling(draw, name):
    fields, (height, width), size = draw.window(dilated=False)
    x = draw.input(draw.number(1, 2), *size, draw.number(1, 20))
    draw.check(name, [x], draw.like(x), options("Pool2D", filterHeight=height, filterWidth=width, **fields))


@drawn("float32", "uint8")
@pytest.mark.parametrize("name", ["Bilinear", "NearestNeighbor"])
def test_resizing(draw, name):
    x, mode = draw.input(2, *draw.numbers(2, 1, 14), 3), draw.number(0, 2)
    given = options(f"Resize{name}", alignCorners=mode == 1, halfPixelCenters=mode == 2)
    operator = "RESIZE_BILINEAR" if name == "Bilinear" else "RESIZE_NEAREST_NEIGHBOR"
    draw.check(operator, [x, ints(*draw.numbers(2, 1, 42))], draw.like(x), given)


@drawn("int8", "uint8", "int16")
@pytest.mark.parametrize("name", ["ADD", "SUB", "MUL"])
def test_integer_arithmetic(draw, name):
    shape = draw.numbers(4, 1, 5)
    other = draw.input(*(size if draw.number(0, 2) else 1 for size in shape))
    draw.check(name, [draw.input(*shape), other], draw.output(2), options(name.title()))


@drawn(*EVERY)
@pytest.mark.parametrize("name", ["MEAN", "SUM"])
def test_reduction(draw, name):
    x, axes = draw.input(*draw.numbers(4, 1, 5)), ints(*draw.numbers(2, -4, 3))
    draw.check(name, [x, axes], draw.output(1 if name == "MEAN" else 6), options("Reducer", keepDims=draw.number(0, 1)))


@drawn("int8", "uint8")
def test_integer_activations(draw):
    x, lowest = draw.input(3, draw.number(2, 30)), np.iinfo(draw.dtype).min
    x.scale *= 5
    probabilities = [T(None, draw.dtype, scale=1 / 256, zero=lowest)]
    draw.check("SOFTMAX", [x], probabilities, options("Softmax", beta=draw.random.uniform(0.5, 2)))
    draw.check("LOGISTIC", [x], probabilities)
    draw.check("TANH", [x], [T(None, draw.dtype, scale=1 / 128, zero=lowest + 128)])
    draw.check("L2_NORMALIZATION", [x], [T(None, draw.dtype, scale=1 / 128, zero=lowest + 128)], options("L2Norm"))
    draw.check("LEAKY_RELU", [x], draw.output(5), options("LeakyRelu", alpha=0.2))
    draw.check("PRELU", [x, draw.input(x.shape[1])], draw.output(5))
    for name in ("RELU", "RELU6", "HARD_SWISH"):
        draw.check(name, [x], draw.output(5))


@drawn("uint8")
def test_integer_movement(draw):
    x, other = draw.input(2, 3, 4, 2), draw.input(2, 1, 4, 2)
    draw.check("PAD", [x, ints(*draw.numbers(8, 0, 2)).reshape(4, 2)], draw.like(x), steps=0)
    draw.check("SPACE_TO_BATCH_ND", [x, ints(2, 2), ints(1, 0, 1, 1).reshape(2, 2)], draw.like(x), steps=0)
    draw.check("CONCATENATION", [x, other], draw.output(1), options("Concatenation", axis=1))


@drawn("float32")
def test_hybrid_weights_are_the_floats_that_they_stand_for(draw):
    """LiteRT also rounds the input to 8 bits, which is the whole difference."""
    x, steps = draw.input(3, 64), draw.steps((8, 64), np.int8)
    model = single("FULLY_CONNECTED", [x, T(steps, scale=0.01), None], given=options("FullyConnected"))
    agree(model, of_range=2e-2, resolver=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES, backend=draw.backend)

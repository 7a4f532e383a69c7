"""Each lowering gives the values that the graph defines."""

from contextlib import closing

import numpy as np
import pytest

from ferrule import InputError
from tests.nnapi.graphs import NO_PADS, Net, open_device, resize_attrs, windowed

cases = pytest.mark.parametrize

GEOMETRIES = [
    windowed(),
    windowed(strides=(2, 1), pads=((0, 1), (1, 0))),
    windowed(strides=(1, 3), pads=((2, 1), (0, 1))),
    windowed(dilations=(2, 3), pads=((3, 1), (0, 2))),
    windowed(strides=(2, 3), dilations=(3, 2), pads=((1, 2), (2, 1))),
    windowed(pads=((4, 0), (1, 3))),
]
GROUPINGS = [(1, 5), (6, 6), (6, 12), (2, 4), (3, 3)]


@cases("kind", ["conv", "conv_transpose"])
@cases("geometry", GEOMETRIES)
@cases(("groups", "outputs"), GROUPINGS)
def test_convolution(config, kind, geometry, groups, outputs):
    net = Net()
    x, weights = net.input(2, 9, 8, 6), net.weights(3, 2, 6 // groups, outputs)
    net.add(kind, x, weights, net.weights(outputs), groups=groups, **geometry)
    net.check(config)


@cases("kind", ["conv", "conv_transpose"])
@cases(("groups", "outputs"), GROUPINGS)
def test_convolution_by_computed_weights_without_bias(config, kind, groups, outputs):
    net = Net()
    weights = net.map("neg", net.input(3, 2, 6 // groups, outputs))
    net.add(kind, net.input(1, 5, 4, 6), weights, groups=groups, **windowed(strides=(2, 1)))
    net.check(config)


def test_transposed_convolution_extended_by_negative_pads(config):
    net = Net()
    geometry = windowed(strides=(2, 3), pads=((-1, 0), (1, -2)))
    net.add("conv_transpose", net.input(1, 3, 4, 2), net.weights(2, 3, 2, 3), net.weights(3), groups=1, **geometry)
    net.check(config)


PRODUCTS = [
    ((3, 5), (5, 4)),
    ((2, 1, 2, 3, 5), (5, 4)),
    ((2, 3, 5), (1, 5, 4)),
    ((2, 3, 5), (2, 5, 4)),
    ((2, 1, 3, 5), (1, 3, 5, 4)),
    ((2, 1, 2, 3, 5), (2, 3, 1, 5, 4)),
]


@cases(("left", "right"), PRODUCTS)
@cases("source", [Net.input, Net.weights])
def test_matmul(config, left, right, source):
    net = Net()
    net.add("matmul", net.input(*left), source(net, *right), net.weights(4))
    net.check(config)


@cases(("left", "right"), PRODUCTS)
def test_matmul_before_level_6(pose, left, right):
    net = Net()
    net.add("matmul", net.input(*left), net.input(*right), net.weights(4))
    net.check(pose(level=29).config())


@cases(("op", "counted"), [("max", NO_PADS), ("average", NO_PADS), ("average", ((1, 1), (0, 1)))])
def test_pool(config, op, counted):
    net = Net()
    geometry = windowed(strides=(2, 1), pads=((1, 2), (0, 1)))
    net.add("pool", net.input(2, 7, 6, 3), op=op, window=(3, 2), counted=counted, **geometry)
    net.check(config)


@cases("shape", [(2, 10, 12, 3), (2, 3, 7, 3), (2, 5, 1, 3), (3, 5, 4, 6)])
@cases("coordinates", ["asymmetric", "align_corners", "half_pixel", "pytorch_half_pixel"])
@cases(
    "way", ["nearest floor", "nearest round_prefer_ceil", "nearest round_prefer_floor", "linear floor", "cubic floor"]
)
def test_resize(config, shape, coordinates, way):
    net = Net()
    mode, rounding = way.split()
    net.add("resize", net.input(2, 5, 4, 3), **resize_attrs(shape, mode, coordinates, rounding))
    net.check(config)


@cases(("level", "expected"), [(30, {"RESIZE_BILINEAR"}), (29, {"GATHER", "MUL", "ADD"})])
def test_half_pixel_resize_is_one_operation_where_nnapi_has_it(pose, level, expected):
    standin, net = pose(level=level), Net()
    net.add("resize", net.input(1, 5, 4, 3), **resize_attrs((1, 9, 7, 3), "linear", "half_pixel"))
    net.check(standin.config())
    assert set(standin.seen("compiled")[0].split()) == expected


@cases("op", ["add", "sub", "mul", "div", "max", "min", "prelu", "eq", "lt", "le"])
@cases(("left", "right"), [((), ()), ((2, 1, 4), (1, 3, 4)), ((2, 3, 2, 3, 2, 2), (1, 1, 2, 3, 1, 2))])
def test_binary(config, op, left, right):
    net = Net()
    net.map(op, net.input(*left), net.input(*right))
    net.check(config)


UNARY = {op: {} for op in ["abs", "neg", "floor", "ceil", "exp", "sin", "tanh", "sigmoid", "hard_swish", "isnan"]}
UNARY |= {"leaky_relu": {"alpha": 0.3}, "elu": {"alpha": 0.7}}


@cases("op", UNARY)
@cases("shape", [(), (3, 5), (2, 1, 3, 2, 2)])
def test_unary(config, op, shape):
    net = Net()
    net.map(op, net.input(*shape), **UNARY[op])
    net.check(config)


def test_functions_of_positive_numbers(config):
    net = Net()
    x = net.map("abs", net.input(3, 5))
    net.check(config, net.map("sqrt", x), net.map("log", x), net.map("pow", x, net.weights(1, 5)))


@cases("bounds", [(0, np.inf), (0, 6), (-1, 1), (1e-12, np.inf), (-np.inf, 0.5), (-0.3, 2), (-np.inf, np.inf)])
@cases("after_add", [False, True])
def test_clip(config, bounds, after_add):
    net = Net()
    x = net.feed(net.numbers((4, 9)) * 3)
    net.map("clip", net.map("add", x, x) if after_add else x, min=bounds[0], max=bounds[1])
    net.check(config)


def test_an_activation_is_fused_only_when_nothing_else_needs_its_input(pose):
    standin, net = pose(), Net()
    product = net.add("matmul", net.input(2, 3, 5), net.weights(5, 4))
    total = net.map("add", net.map("clip", product, min=0.0, max=6.0), net.weights(1, 1, 4))
    last = net.map("clip", total, min=0.0, max=np.inf)
    net.check(standin.config())
    net.check(standin.config(), total, last)
    assert standin.seen("compiled") == ["FULLY_CONNECTED RESHAPE ADD", "FULLY_CONNECTED RESHAPE ADD RELU"]


def test_two_activations_in_a_row(config):
    net = Net()
    x = net.map("mul", net.input(20), net.input(20))
    net.map("clip", net.map("clip", x, min=0.0, max=np.inf), min=-1.0, max=1.0)
    net.check(config)


def test_logic_and_where(config):
    net = Net()
    a, b = net.input(3, 4, dtype=bool), net.input(1, 4, dtype=bool)
    either = net.map("or", net.map("and", a, b), net.map("not", net.map("xor", a, b)))
    net.check(config, either, net.map("where", either, net.input(3, 1), net.weights(1, 1)))


@cases("op", ["add", "sub", "mul", "max", "min", "lt"])
def test_int32_arithmetic(config, op):
    net = Net()
    net.map(op, net.input(3, 4, dtype=np.int32), net.input(1, 4, dtype=np.int32))
    net.check(config)


CASTS = "float32:int32 int32:float32 float16:float32 float32:float16 uint8:float32 int8:int32 bool:float32 int32:bool"


@cases("pair", CASTS.split())
def test_cast(config, pair):
    net = Net()
    source, target = map(np.dtype, pair.split(":"))
    net.map("cast", net.input(3, 4, dtype=source), dtype=target)
    net.check(config)


@cases("op", ["sum", "mean", "prod", "max", "min"])
@cases(("shape", "axes"), [((5,), (0,)), ((2, 3, 4, 2), (1, 2)), ((2, 3, 2, 2, 3), (0, 2, 4))])
def test_reduce(config, op, shape, axes):
    net = Net()
    net.add("reduce", net.input(*shape), op=op, axes=axes)
    net.check(config)


ALONG = [((5,), 0), ((3, 4), 0), ((2, 3, 4, 5), 3), ((2, 3, 4, 2, 2), 2)]


@cases(("shape", "axis"), ALONG)
def test_along_an_axis(config, shape, axis):
    net = Net()
    x = net.input(*shape)
    softmaxes = [net.add("softmax", x, axis=axis, log=log) for log in (False, True)]
    extremes = [net.add("argreduce", x, op=op, axis=axis, last=False) for op in ("max", "min")]
    joined = net.add("concat", x, net.weights(*shape), softmaxes[0], axis=axis)
    net.check(config, *softmaxes, *extremes, joined)


@cases("perm", [(1, 0), (0, 3, 1, 2), (0, 2, 1, 3, 4), (4, 3, 2, 1, 0), (0, 3, 4, 1, 5, 2), (5, 0, 4, 2, 1, 3)])
def test_transpose(config, perm):
    net = Net()
    sizes = (2, 3, 1, 4, 2, 3)[: len(perm)]
    net.add("view", net.input(*sizes), op="transpose", perm=perm, shape=tuple(sizes[axis] for axis in perm))
    net.check(config)


@cases("index", [np.s_[1:, :2], np.s_[::2, 1::3], np.s_[::-1, 4:0:-2], np.s_[3::-3, :], np.s_[:, ::-1, 1:, :, ::2]])
def test_slice(config, index):
    net = Net()
    sizes = (4, 5, 2, 2, 3)[: len(index)]
    ranges = [range(size)[part] for size, part in zip(sizes, index)]
    starts, steps, shape = zip(*((each.start, each.step, len(each)) for each in ranges))
    net.add("view", net.input(*sizes), op="slice", starts=starts, steps=steps, shape=shape)
    net.check(config)


@cases(("old", "new"), [((1, 3), (4, 3)), ((2, 1, 3, 1, 1), (2, 2, 3, 1, 4))])
def test_broadcast(config, old, new):
    net = Net()
    net.add("view", net.input(*old), op="broadcast", shape=new)
    net.check(config)


@cases(
    ("mode", "value"), [("constant", 0), ("constant", 1.5), ("reflect", 0), ("symmetric", 0), ("edge", 0), ("wrap", 0)]
)
@cases("pads", [((1, 2), (0, 4)), ((1, 0), (0, 0), (2, 1), (0, 0), (0, 1))])
def test_pad(config, mode, value, pads):
    net = Net()
    net.add("pad", net.input(*(3,) * len(pads)), pads=pads, mode=mode, value=value)
    net.check(config)


@cases(("shape", "axis"), ALONG)
@cases("indices", [2, [[0, -1], [2, -3]]])
@cases("source", [Net.feed, Net.constant])
def test_gather(config, shape, axis, indices, source):
    net = Net()
    net.add("gather", net.input(*shape), source(net, np.array(indices, np.int64)), axis=axis)
    net.check(config)


def test_gather_by_argmax(config):
    net = Net()
    best = net.add("argreduce", net.input(6, 4), op="max", axis=1, last=False)
    net.add("gather", net.weights(4, 3), best, axis=0)
    net.check(config)


@cases("index", [4, -5, 2**32])
def test_an_index_out_of_range_never_reaches_the_driver(config, index):
    net = Net()
    net.add("gather", net.weights(4, 3), net.feed(np.array([1, 2])), axis=0)
    with open_device(config) as device:
        program = device.compile(net.graph())
        with pytest.raises(InputError, match=f"Index {index} is out of range"):
            program.run([np.array([1, index])], [np.empty((2, 3), np.float32)])
        program.close()


def test_outputs_that_are_an_input_or_each_other(config):
    net = Net()
    x = net.input(2, 6)
    y = net.map("neg", x)
    net.check(config, net.reshape(x, 3, 4), y, net.reshape(y, 1, 2, 1, 3, 2))


def test_scalars_that_python_thinks_equal_stay_apart(config):
    net = Net()
    x = net.add("softmax", net.input(2, 3, 4), axis=1, log=False)  # a beta of 1.0, and an axis of 1
    net.add("reduce", x, op="sum", axes=(1,))  # True, and a tensor that holds 1
    net.check(config)


def test_what_nnapi_cannot_say_is_declined_with_the_reason(config):
    net = Net()
    x, small = net.input(1, 4, 4, 2), net.input(4, dtype=np.uint8)
    net.map("atan", x)
    net.map("add", small, small)
    net.add("pool", x, op="max", window=(2, 2), counted=NO_PADS, **windowed(dilations=(2, 2)))
    net.add("scan", x, op="sum", axis=1, exclusive=False, reverse=False)
    net.add("gather", x, net.map("neg", net.feed(np.int32([1, 2]))), axis=1)
    best = net.add("argreduce", x, op="max", axis=1, last=False)
    net.map("mul", best, best)
    net.map("abs", net.input(2, dtype=np.float64))
    reasons = net.reasons(config)
    expected = {"atan0": "atan", "add1": "wraps", "max2": "dilated", "sum3": "scan", "gather5": "checked"}
    expected |= {"mul7": "int64", "abs8": "float64"}
    assert reasons.keys() == expected.keys()
    assert all(word in reasons[name] for name, word in expected.items())


def test_a_clip_with_an_infinite_bound_keeps_infinity(config):
    net = Net()
    net.map("clip", net.feed(np.float32([-np.inf, 0, 1, np.inf])), min=1e-12, max=np.inf)
    with open_device(config) as device, closing(device.compile(net.graph())) as program:
        np.testing.assert_array_equal(net.run(program, net.graph())[0], np.float32([1e-12, 1e-12, 1, np.inf]))


def test_arithmetic_on_a_mask_of_infinities_is_declined(config):
    net = Net()
    lowest, zero = (net.constant(np.float32([[number]])) for number in (-np.inf, 0))
    scores = net.map("add", net.input(3, 4), net.map("where", net.feed(np.eye(3, 4, dtype=bool)), zero, lowest))
    net.map("eq", net.add("reduce", scores, op="max", axes=(1,)), lowest)
    shares = net.add("softmax", scores, axis=1, log=False)
    net.map("mul", shares, shares)
    assert net.reasons(config).keys() == {"add1", "max2"}


def test_a_constant_that_float16_cannot_hold_is_declined_only_when_relaxed(config):
    net = Net()
    net.map("mul", net.feed(np.float32([0, 1])), net.constant(np.float32([np.finfo(np.float32).min])))
    assert net.reasons(config) == {}
    assert "65504" in net.reasons(config, precision="fp16")["mul0"]

"""A small model for each form of each layer. `recorded.npz` has TNN's results for them."""

import numpy as np

from tests.readers.tnn.building import NOTHING, Graph, floats, ints

#: The type of the layer that each is about, and the graph, by a name of its own.
CASES = {}
#: The result in numpy, for each case that TNN's naive device lacks or gets wrong.
DEFINED = {}
IMAGE = (2, 4, 5, 6)
END = 2**31 - 1


def case(operator, about="", version=2):
    name = f"{operator} {about}".strip()
    assert name not in CASES, name
    CASES[name] = operator, Graph(version)
    return CASES[name][1]


def single(operator, options="", shape=IMAGE, outputs=1):
    g = case(operator, f"{options} of {'x'.join(map(str, shape))}")
    g.add(operator, [g.noise(*shape)], options, outputs=outputs)


def convolve(g, x, options, shape, operator="Convolution", dtype=np.float32):
    """Every layer gets a bias, which its options may leave unused."""
    w, bias = g.normal(*shape, scale=0.3).astype(dtype), g.normal(int(options.split()[2])).astype(dtype)
    return g.add(operator, [x], options, ["name", 1, w, bias])


def inner_product(g, x, inputs, outputs, dtype=np.float32):
    w, bias = g.normal(outputs, inputs, scale=inputs**-0.5).astype(dtype), g.normal(outputs).astype(dtype)
    return g.add("InnerProduct", [x], f"{outputs} 1 0 1", ["name", w, bias])


def activations():
    piecewise = ("Abs", "Ceil", "Floor", "Neg", "ReLU", "Relu", "Sign")
    smooth = ("Atan", "Cos", "Erf", "Exp", "GELU", "LogSigmoid", "Sigmoid", "Sin", "Softplus", "Swish", "Tanh")
    for operator in (*piecewise, *smooth):
        single(operator, shape=(2, 3, 4))
    for operator in ["Acos", "Asin", "Log", "Reciprocal", "Rsqrt", "Sqrt", "Tan"]:
        g = case(operator)
        g.add(operator, [g.input(g.uniform(2, 3, 4))])
    for operator in ("ReLU6", "Relu6"):
        g = case(operator)
        g.add(operator, [g.input(g.normal(2, 3, 4, scale=6))])
    for operator, options in [
        *(("Clip", bounds) for bounds in ("-0.5 1", "1e-12 inf", "-inf 0.25", "-3.40282e+38 3.40282e+38")),
        ("Power", "2 1 0"),
        ("Power", "3 0.5 -1"),
        ("Elu", "0.7"),
        ("Selu", "1.67326 1.0507"),
        ("HardSigmoid", "0.4 0.5"),
        ("HardSwish", "0.166667 0.5"),
        ("HardSwish", "0.3 0.4"),
        ("Cast", "0"),
    ]:
        single(operator, options, (2, 3, 4))
    g = case("HardSwish", "gated")
    g.add("HardSwish", [g.noise(*IMAGE), g.noise(2, 4, 1, 1)], "0.166667 0.5")
    g = case("Cast", "to integers")
    g.add("Cast", [g.input(g.normal(2, 9, scale=9))], "3")
    for options, count in (("1 0", 1), ("0 0", 4)):
        g = case("PReLU", options)
        g.add("PReLU", [g.noise(*IMAGE)], options, ["name", g.normal(count)])
    for operator, count, has_bias in (("BatchNormCxx", 4, 1), ("BatchNormCxx", 1, 1), ("BatchNormalization", 4, 0)):
        g = case(operator, str(count))
        g.add(operator, [g.noise(*IMAGE)], "", [g.normal(count), g.normal(count) if has_bias else NOTHING])
    single("GLU", "1")
    g = case("Scale")
    g.add("Scale", [g.noise(*IMAGE)], "1 1 1", ["name", 1, g.normal(4), g.normal(4)])


def arithmetic():
    for operator in ["Add", "Sub", "Mul", "Div", "Maximum", "Minimum", "SquaredDifference", "Greater", "Less"]:
        g = case(operator, "of two")
        g.add(operator, [g.noise(2, 4, 3, 2), g.input(g.uniform(1, 4, 1, 2))], "-1")
    for operator in ["Add", "Sub", "Mul", "Div", "Maximum", "Minimum", "SquaredDifference"]:
        g = case(operator, "with weights first")
        g.add(operator, [g.input(g.uniform(2, 4, 3))], "0", [g.uniform(4, 1)])
    for count in (1, 4, 120, 6, 30):
        g = case("Sub", f"with {count} shapeless weights", version=1)
        g.add("Sub", [g.noise(*IMAGE)], "1", [g.normal(count)])
    g = case("Add", "of three")
    g.add("Add", [g.noise(2, 5) for _ in range(3)])
    g = case("Mul", "of integers")
    g.add("Mul", [g.input(ints(3, -4, 5))], "1", [ints(7)])
    g = case("Equal")
    g.add("Equal", [g.input(ints(3, -4, 5)), g.input(ints(3, 4, 5))])
    for operator in ("And", "Not", "Where"):
        g = case(operator)
        a, b, c = (g.noise(3, 5) for _ in range(3))
        less, greater = g.add("Less", [a, b]), g.add("Greater", [a, c])
        g.add(operator, {"And": [less, greater], "Not": [less], "Where": [a, b, less]}[operator])


def convolutions():
    for options, shape in {
        "1 4 3 3 2 2 1 1 0 1 -1 1 1 0": (3, 4, 3, 2),
        "1 4 3 3 3 2 2 0 0 1 0 1 1 1": (3, 4, 3, 3),
        "2 2 6 2 3 2 1 0 0 0 1 1 1 2": (6, 2, 2, 3),
        "4 1 8 3 3 1 1 2 2 1 -1 2 2 256": (8, 1, 3, 3),
        "1 4 5 1 1 2 2 0 0 1 0": (5, 4, 1, 1),
    }.items():
        g = case("Convolution", options, version=1 if len(options.split()) < 14 else 2)
        convolve(g, g.input(g.normal(*IMAGE, scale=3)), options, shape)
    g = case("Convolution", "in halves")
    convolve(g, g.noise(*IMAGE), "1 4 3 3 3 1 1 1 1 1 -1 1 1 0", (3, 4, 3, 3), dtype=np.float16)
    g = case("Convolution", "with no bias")
    g.add("Convolution", [g.noise(*IMAGE)], "1 4 2 1 1 1 1 0 0 0 -1 1 1 0", ["name", 0, g.normal(2, 4, 1, 1)])
    g = case("Convolution1D")
    convolve(g, g.noise(2, 4, 11), "2 2 6 3 2 1 2 1 -1 2 1", (6, 2, 3), "Convolution1D")
    g = case("Convolution3D")
    convolve(g, g.noise(1, 2, 4, 5, 6), "1 2 3 2 3 1 1 2 2 0 1 0 1 -1 1 1 1 1", (3, 2, 2, 3, 1), "Convolution3D")
    for options, shape in {
        "1 4 3 3 2 2 1 1 0 1 -1 1 1 1": (4, 3, 3, 2),
        "4 1 4 4 4 2 2 1 1 1 -1 1 1": (4, 1, 4, 4),
        "2 2 6 2 2 1 1 0 0 0 -1 2 2 0": (4, 3, 2, 2),
        **{f"1 4 2 3 2 2 2 0 0 1 {padding} 1 1 0": (4, 2, 3, 2) for padding in range(4)},
        **{f"1 4 2 1 1 2 2 0 0 1 {padding} 1 1 0": (4, 2, 1, 1) for padding in (0, 1, 3)},
    }.items():
        g = case("Deconvolution", options)
        convolve(g, g.noise(1, 4, 3, 4), options, shape, "Deconvolution")


def products():
    for shape, dtype in ((IMAGE, np.float32), ((3, 120), np.float16)):
        g = case("InnerProduct", np.dtype(dtype).name)
        inner_product(g, g.noise(*shape), 120, 7, dtype)
    g = case("InnerProduct", "with no bias", version=1)
    g.add("InnerProduct", [g.noise(2, 5, 1, 1)], "3 0 0 1", ["name", g.normal(3, 5), NOTHING])
    g = case("MatMul", "of two")
    g.add("MatMul", [g.noise(2, 3, 4, 5), g.noise(3, 5, 2)], "-1")
    for place, shape in enumerate([(2, 4), (5, 3)]):
        g = case("MatMul", f"with weights at {place}")
        g.add("MatMul", [g.noise(2, 4, 5)], str(place), [g.normal(*shape)])
    for direction, has_state in ((0, True), (1, False), (2, True)):
        g, count = case("LSTMONNX", str(direction)), 2 if direction == 2 else 1
        shapes = [(count, 12, 4), (count, 12, 3), (count, 24), *[(count, 2, 3)] * 2 * has_state]
        inputs = [g.noise(5, 2, 4), *(g.constant(g.normal(*shape, scale=0.5)) for shape in shapes)]
        g.add("LSTMONNX", inputs, f"0 3 {direction}", outputs=3)


def images():
    for kind in (0, 1):
        for options in [
            *("3 2 2 1 1 0 -1 -1 -1 0", "2 3 2 2 0 0 -1 -1 -1 1", "3 3 2 2 1 1 -1 -1 -1 1", "0 0 1 1 0 0 -1 -1 -1 0"),
            *(
                "3 3 2 2 0 0 -1 -1 0 0 0 0 0",
                "2 2 2 2 0 0 -1 -1 1 1",
                "0 1 1 1 0 0 -1 -1 -1 0",
                "1 1 1 1 0 0 1 -1 -1 0",
            ),
        ]:
            single("Pooling", f"{kind} {options}")
    for sizes in ("1 3", "3 4"):
        single("Pooling", f"1 0 0 1 1 0 0 -1 -1 -1 0 1 {sizes}")
    for mode in (1, 2, 3):
        for options in ("2 2 0", "1.5 0.5 1", "0 0 0 7 4", "-1 -1 1 1 9", "0.5 0.7 -1", "2 3"):
            single("Upsample", f"{mode} {options}", (1, 2, 4, 5))
    single("Upsample", "2 0 0 0 1 1", (1, 2, 4, 5))
    g = case("Upsample", "by given scales")
    g.add("Upsample", [g.noise(1, 2, 3, 4), g.constant(floats(1, 1, 2, 1.5))], "2 2 1.5 0")
    g = case("Upsample", "to another tensor's size")
    x, unused = g.noise(1, 2, 3, 4), g.constant(floats(0))
    g.add("Upsample", [x, unused, unused, g.add("Shape", [g.noise(1, 2, 6, 5)])], "2 0 0 0 6 5")
    single("Pooling1D", "0 3 2 1 -1 -1 -1 0", (2, 3, 8))
    single("Pooling1D", "1 2 2 0 -1 -1 -1 1", (2, 3, 7))
    single("Pooling3D", "1 2 3 2 1 2 2 0 1 0 -1 -1 -1 -1 0", (1, 2, 4, 5, 6))
    g = case("GridSample")
    g.add("GridSample", [g.noise(*IMAGE), g.noise(2, 3, 2, 2)], "2 0 0")
    single("ShuffleChannel", "2", (2, 6, 2, 3))
    single("PixelShuffle", "2", (1, 8, 2, 3))
    for options in ("2 1 0 0", "2 1 0 1", "2 0 0 0", "2 0 0 1"):
        single("Reorg", options, (1, 8, 2, 4))
    single("LRN", "0.3 0.75 1.5 3")


def reductions():
    for operator in ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]:
        for options in ("0 2 -1", "1 1"):
            g = case(f"Reduce{operator}", options)
            g.add(f"Reduce{operator}", [g.input(g.uniform(2, 3, 2, 4, high=1.9))], options)
    single("ReduceSum", "1 0 1", (2, 9))
    single("ReduceMax", "1")
    single("ArgMaxOrMin", "1 1 1 0")
    single("ArgMaxOrMin", "0 2 0 0")
    single("TopK", "1 1 1 3", (2, 9), outputs=2)
    for operator, options in (("Softmax", ""), ("SoftmaxCaffe", "2"), ("SoftmaxCaffe", "-1"), ("LogSoftmax", "1")):
        single(operator, options, (2, 3, 4, 2))
    single("Normalize", "0 1e-12 1 1 2", (1, 4, 2, 3))
    single("Normalize", "0 1e-12 1 1 1", (1, 4, 2, 3))
    for count, shape in ((1, (6,)), (2, (5, 6))):
        g = case("LayerNorm", str(count))
        g.add("LayerNorm", [g.noise(*IMAGE), *(g.constant(g.normal(*shape)) for _ in range(2))], f"{count} 0.01")
    g = case("GroupNorm")
    g.add("GroupNorm", [g.noise(*IMAGE), *(g.constant(g.normal(4)) for _ in range(2))], "2 0.01")
    g = case("InstBatchNormCxx")
    g.add("InstBatchNormCxx", [g.noise(*IMAGE)], "4 0.01", [g.normal(4), g.normal(4)])


def movement():
    for operator, options in [
        *(("Reshape", options) for options in ("0 3 3 0 -1 3 0", "1 2 2 6 -1", "0 4 4 0 2 -1 3 1", "0 2 2 0 -1 1")),
        ("Reshape", "0 3 3 0 8 -1 1"),
        ("Flatten", "1"),
        ("Flatten", "3"),
        ("Unsqueeze", "2 0 3"),
        *(
            ("Unsqueeze", "1 -1"),
            ("Permute", "4 0 2 3 1"),
            ("Permute", "2 1 0"),
            ("Tile", "2 1"),
            ("Repeat", "1 2 1 1"),
        ),
        ("StridedSlice", "4 0 1 0 -3 4 0 3 -1 0 4 1 1 2 1"),
        ("StridedSliceV2", f"2 1 -3 2 {END} -1 2 1 3 2 2 1"),
        ("Pad", "0 0 1 2 0 1 0 3 0 1.5"),
        ("Pad", "0 0 1 2 2 1 0 0 1"),
        ("PadV2", "4 0 1 0 2 0 0 1 1 0 -2"),
        ("PadV2", "4 0 0 1 2 0 0 2 1 1 0"),
    ]:
        single(operator, options, (2, 4, 3, 4))
    single("Squeeze", "2 0 2", (1, 3, 1, 2))
    single("Squeeze", "1 -1", (1, 3, 1))
    single("Expand", "3 2 1 4", (3, 1))
    single("SplitV", "1 2 1 3", outputs=2)
    single("SplitV", "-1", outputs=3)
    for axis in ("", "0", "-1"):
        g = case("Concat", axis)
        g.add("Concat", [g.noise(2, 3, 4), g.constant(g.normal(2, 3, 4)), g.noise(2, 3, 4)], axis)
    g = case("Gather", "with stored indices")
    g.add("Gather", [g.noise(2, 4, 3)], "1 0 1", [0, 1, ints(3, 0, 1, 1).reshape(2, 2)])
    g = case("Gather", "of one")
    g.add("Gather", [g.noise(2, 4, 3)], "-1 0 1", [0, 1, ints(2).reshape(())])
    g = case("Gather", "from a table")
    g.add("Gather", [g.input(ints([3, 0, 1]))], "0 1 0", [1, g.normal(4, 5), 0])
    g = case("Gather", "of two")
    g.add("Gather", [g.noise(4, 3), g.input(ints(2, 0))], "1 0 0", [0, 0])
    g = case("ScatterND")
    g.add("ScatterND", [g.noise(4, 3), g.noise(2, 3)], "", [b"\1", ints([2], [0]), b"\0"])
    g = case("ScatterND", "of three")
    g.add("ScatterND", [g.noise(4, 3), g.input(ints([2, 1], [0, 0])), g.noise(2)])
    g = case("OneHot")
    g.add("OneHot", [g.input(ints([2, 0, 1])), g.constant(ints(4)), g.constant(floats(-1, 3))], "-1 4 -1 3")


def computed_shapes():
    g = case("Reshape", "to a computed shape")
    x = g.noise(*IMAGE)
    rows = g.add("Gather", [g.add("Shape", [x])], "0 0 1", [0, 1, ints(2).reshape(())])
    shape = g.add("Concat", [g.add("Unsqueeze", [rows], "1 0"), g.constant(ints(-1))], "0")
    g.add("Reshape", [x, shape], "0 0 0 0")
    g = case("StridedSliceV2", "to a computed end")
    x = g.noise(2, 3)
    end = g.add("StridedSliceV2", [g.add("Shape", [x])], "1 1 1 2 1 0 1 1")
    table, start, one = g.constant(g.normal(1, 9)), g.constant(ints(0)), g.constant(ints(1))
    g.add("Add", [x, g.add("StridedSliceV2", [table, start, end, one, one], "1 0 1 3 1 1 1 1")])
    g = case("ConstantOfShape")
    x = g.noise(2, 3)
    g.add("Add", [x, g.add("ConstantOfShape", [g.add("Shape", [x])], "", [floats(2.5)])])
    g = case("Range")
    x = g.input(ints(5, 6, 7))
    count = g.add("Gather", [g.add("Shape", [x])], "0 0 1", [0, 1, ints(0).reshape(())])
    start, step = (g.constant(ints(value).reshape(())) for value in (0, 1))
    g.add("Add", [x, g.add("Range", [start, count, step])])


def detection():
    ratios = "4 0.1 0.1 0.2 0.2 3 1 2 0.5"
    for options in (f"1 6.5 1 10 0 1 {ratios} 0 0 0 0 0.5", "2 4 9 0 1 0 1 0.1 2 1 3 30 20 8 5 0.25"):
        g = case("PriorBox", options)
        x = g.noise(1, 2, 2, 3)
        anchors = g.add("PriorBox", [x, g.noise(1, 1, 16, 24)], options)
        g.add("Add", [anchors, g.noise(1, 1, 1, 1)])
    for batch, options in [
        (1, "3 1 0 0 2 100 0.5 0.45 100 1"),
        (1, "3 1 2 1 2 7 0.3 0.3 5 1"),
        (2, "3 1 0 0 2 100 0.6 0.45 100 1"),
        (1, "3 1 0 0 2 10 0.99 0.45 100 1"),
    ]:
        g = case("DetectionOutput", options)
        cells = [g.noise(1, 2, 2, 3), g.noise(1, 1, 16, 24)]
        anchors = g.add("PriorBox", cells, f"1 9 1 14 0 1 {ratios} 0 0 0 0 0.5")
        codes, scores = g.input(g.normal(batch, 96, 1, 1, scale=0.3)), g.input(g.uniform(batch, 72, 1, 1))
        g.add("DetectionOutput", [codes, scores, anchors], options)


def tflite_detection():
    g = case("DetectionPostProcess")
    inputs = [g.noise(1, 4, 20, 1), g.input(g.uniform(1, 4, 20, 1))]
    g.add("DetectionPostProcess", inputs, "5 1 5 0 0.3 0.4 3 10 10 5 5 1 20 4", ["name", g.uniform(20, 4)], outputs=4)


def integer_weights():
    """TNN decodes these only in a graph of several layers."""

    def dynamic(operator, about=""):
        return case(f"DynamicRangeQuantized{operator}", about), f"DynamicRangeQuantized{operator}"

    g, operator = dynamic("Convolution")
    stored = ["name", 1, g.integers(3, 4, 2, 2), g.normal(3), g.uniform(3) / 100]
    g.add("Neg", [g.add(operator, [g.noise(*IMAGE)], "1 4 3 2 2 1 1 0 0 1 -1 1 1 1", stored)])
    g, operator = dynamic("InnerProduct")
    g.add("Neg", [g.add(operator, [g.noise(2, 32)], "5 1 0 1", ["name", g.integers(5, 32), g.normal(5), floats(0.01)])])
    g, operator = dynamic("MatMul")
    g.add("Neg", [g.add(operator, [g.noise(2, 3, 32)], "1", [g.integers(32, 5), floats(0.01)])])
    g, operator = dynamic("Gather")
    g.add("Neg", [g.add(operator, [g.input(ints([3, 0, 1]))], "0 1 0", [1, g.integers(4, 5), 0, g.uniform(4) / 50])])
    g, operator = dynamic("LSTMONNX")
    w, r = g.constant(g.integers(1, 12, 4)), g.constant(g.integers(1, 12, 3))
    g.constants |= {f"{name}_dynamic_range_quant_scale": floats(0.005) for name in (w, r)}
    g.add("Neg", [g.add(operator, [g.noise(5, 2, 4), w, r, g.constant(g.normal(1, 24))], "0 3 0", outputs=3)[0]])


def calibrated(g, tensor, channels, is_centered, largest=3.0):
    """With `channels` of 1 the tensor has one scale."""
    zero_point = None if is_centered else g.integers(channels, low=-20, high=20)
    return g.steps(tensor, g.uniform(channels, low=0.7, high=1.3) * largest / 127, zero_point)


def integer_layer(g, operator, x, options, shape, is_centered=True):
    outputs, taps = shape[0], np.prod(shape[1:])
    zeros = [] if is_centered else [g.integers(outputs, low=-9, high=9)]
    arrays = [g.integers(*shape), g.integers(outputs, low=-9000, high=9000, dtype=np.int32), *zeros]
    scales = (g.uniform(outputs, low=0.5, high=1.5) * 5e-4 / np.sqrt(taps)).astype(np.float32)
    return g.add(operator, [x], options, ["name", *[1] * ("Convolution" in operator), *arrays, scales])


def integer_layers():
    for channels in (1, 4):
        for is_centered in (True, False):
            about = f"with {channels} scales" + " and zero points" * (not is_centered)
            for operator, options, shape in [
                ("QuantizedConvolution", "1 4 4 3 3 1 1 1 1 1 -1 1 1 0", (4, 4, 3, 3)),
                ("QuantizedConvolution", "4 1 4 3 3 2 2 0 0 1 0 1 1 1", (4, 1, 3, 3)),
                ("QuantizedInnerProduct", "4 1 0 1", (4, 120)),
            ]:
                g = case(operator, f"{options} {about}")
                x = calibrated(g, g.noise(*IMAGE), channels, is_centered)
                calibrated(g, integer_layer(g, operator, x, options, shape, is_centered), channels, is_centered)
            g = case("QuantizedAdd", about)
            operands = [calibrated(g, g.noise(*IMAGE), channels, is_centered) for _ in range(2)]
            calibrated(g, g.add("QuantizedAdd", operands), channels, is_centered)
        g = case("QuantizedConvolution", f"up to 6 with {channels} scales")
        x = calibrated(g, g.input(g.normal(*IMAGE, scale=4)), channels, True)
        y = integer_layer(g, "QuantizedConvolution", x, "1 4 4 3 3 1 1 1 1 1 -1 1 1 2", (4, 4, 3, 3))
        calibrated(g, y, channels, True, largest=9)
    for operator, options in [
        ("ReLU", ""),
        ("Pooling", "0 3 3 2 2 0 0 -1 -1 -1 1"),
        ("Pooling", "1 2 2 1 1 0 0 -1 -1 -1 0"),
        ("Upsample", "2 2 2 0"),
        ("Reshape", "0 4 4 0 2 -1 3 0"),
        ("Permute", "4 0 2 3 1"),
    ]:
        g = case(f"Quantized{operator}", options)
        g.steps(g.add(f"Quantized{operator}", [g.steps(g.noise(1, 4, 3, 4), 0.02)], options), 0.02)
    g = case("QuantizedSigmoid")
    calibrated(g, g.add("QuantizedSigmoid", [calibrated(g, g.noise(*IMAGE), 4, True)]), 4, True, largest=1)
    g = case("QuantizedConcat")
    g.steps(g.add("QuantizedConcat", [g.steps(g.noise(1, 2, 3, 4), scale) for scale in (0.02, 0.013)], "1"), 0.021)
    g = case("QuantizedConvolution", "with dead channels, between float layers")
    x = g.steps(g.add("Tanh", [g.noise(*IMAGE)]), [0.01, 0, 0.008, 0.009])
    y = integer_layer(g, "QuantizedConvolution", x, "1 4 4 1 1 1 1 0 0 1 -1 1 1 0", (4, 4, 1, 1))
    g.entries[-1][-1][0] = 0
    g.add("Neg", [g.steps(y, [0.03, 0.02, 0, 0.025])])


def defined(operator, about, inputs, options, definition, stored=None):
    g = case(operator, about)
    arrays = [g.normal(*each) if isinstance(each, tuple) else each for each in inputs]
    g.add(operator, map(g.input, arrays), options, stored)
    DEFINED[f"{operator} {about}"] = definition(*arrays)
    return g


def beyond_tnn():
    defined("Softsign", "by definition", [(2, 5)], "", lambda x: x / (1 + abs(x)))
    defined("Shape", "as an output", [IMAGE], "", lambda x: ints(*x.shape))
    defined("Size", "as an output", [IMAGE], "", lambda x: ints(x.size))
    for operator in ("Dropout", "Split"):
        defined(operator, "as an output", [(2, 5)], "", lambda x: x)
    defined("BiasAdd", "by channel", [(3, 2, 2)], "", lambda x: x + floats([1], [5]), [floats(1, 5)])
    defined("GatherND", "of rows", [(4, 3), ints([2], [3])], "0", lambda x, rows: x[rows[:, 0]])
    defined("Greater", "across ranks", [(2, 4, 3), (4, 1)], "", lambda a, b: (a > b).astype(np.int8))
    defined("Less", "with weights first", [(2, 4)], "0", lambda x: (x > 0.25).astype(np.int8), [floats(0.25)])
    defined("MatMul", "across an inner axis", [(2, 3, 4, 5), (2, 1, 5, 2)], "-1", np.matmul)
    defined("Normalize", "of a batch", [(3, 4)], "", lambda x: x / np.linalg.norm(x, axis=1, keepdims=True))
    defined("StridedSliceV2", "backwards", [(2, 5)], f"1 -1 1 {-END - 1} 1 -1 1 -2", lambda x: x[:, ::-2])
    defined("StridedSliceV2", "to int64's end", [(2, 5)], f"1 1 1 {2**63 - 1} 1 1 1 1", lambda x: x[:, 1:])
    edges = [(0, 0), (0, 0), (1, 2), (2, 1)]
    defined("Pad", "with edges", [IMAGE], "0 0 1 2 2 1 0 0 2", lambda x: np.pad(x, edges, "edge"))
    defined("OneHot", "by options", [ints(2, 0)], "0 3 0 1", lambda x: np.eye(3, dtype=np.float32)[x].T)
    defined("Pooling", "from the corner", [(1, 2, 5, 5)], "0 3 3 3 3 0 0 -1 -1 1 0", pool_whole(3))
    defined("Pooling", "with no window in the pad", [(1, 2, 1, 1)], "0 2 2 2 2 1 1 -1 -1 -1 1", pool_whole(1))
    one = ["name", 0, floats(1)]
    defined("Convolution", "from the corner", [(1, 1, 8, 8)], "1 1 1 1 1 4 4 0 0 0 0", lambda x: x[..., ::4, ::4], one)
    corner = floats([1, 0, 0], [0, 0, 0], [0, 0, 0])
    defined(
        "Deconvolution", "from the corner", [(1, 1, 2, 2)], "1 1 1 1 1 3 3 0 0 0 0", lambda x: np.kron(x, corner), one
    )
    last_tap, options = ["name", 0, floats(0, 0, 0, 1)], "1 1 1 2 2 1 1 0 0 0 -1 2 3"
    defined("Convolution", "with two dilations", [(1, 1, 5, 6)], options, lambda x: x[..., 2:, 3:], last_tap)
    g = case("Const")
    x, values = g.normal(2, 3), g.normal(2, 3)
    g.add("Add", [g.input(x), g.add("Const", [], "2 2 3", [values.ravel()])])
    DEFINED["Const"] = x + values


def pool_whole(size):
    return lambda x: x[..., :size, :size].max((2, 3), keepdims=True)


def driving():
    """The end of a driving model: features divided by their length, which a Clip to [1e-12, inf] keeps from 0."""
    g = case("Clip", "of a length")
    image = convolve(g, g.noise(1, 4, 6, 8), "1 4 8 3 3 2 2 1 1 1 -1 1 1 0", (8, 4, 3, 3))
    features = inner_product(g, g.add("Flatten", [g.add("Elu", [image], "1")], "1"), 96, 16)
    results = []
    for x in (features, g.input(np.zeros((1, 16), np.float32))):
        length = g.add("Sqrt", [g.add("ReduceSum", [g.add("Power", [x], "2 1 0")], "1 0 1")])
        results.append(g.add("Div", [x, g.add("Clip", [length], "1e-12 inf")], "-1"))
    g.add("Concat", results, "1")


for add_cases in (
    *(activations, arithmetic, convolutions, products, images, reductions, movement, computed_shapes, detection),
    *(tflite_detection, integer_weights, integer_layers, beyond_tnn, driving),
):
    add_cases()

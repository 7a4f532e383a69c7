"""Heavy operators against MNN, on drawn shapes and attributes."""

import numpy as np
import pytest

from tests.readers.mnn.building import Fed, Graph, agree, single


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.backend = "cpu" if seed % 2 else "reference"

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def numbers(self, count, low, high):
        return [self.number(low, high) for _ in range(count)]

    def floats(self, *shape):
        return self.random.uniform(-1, 1, shape).astype(np.float32)

    def image(self, channels, size):
        return Fed(self.floats(self.number(1, 2), channels, *size), "NC4HW4")

    def window(self, dilated=True):
        """The fields of a window, and an image size that fits it. No stride skips pixels."""
        kernel, dilations = self.numbers(2, 1, 4), self.numbers(2, 1, 1 + dilated)
        fields = {}
        for axis, taps, dilation in zip("YX", kernel, dilations):
            fields |= {f"kernel{axis}": taps, f"stride{axis}": self.number(1, max(taps, 2))}
            fields |= {f"dilate{axis}": dilation} if dilated else {}
        padding = self.number(0, 3)
        if padding == 0:
            fields |= {f"pad{axis}": self.number(0, taps // 2) for axis, taps in zip("YX", kernel)}
        elif padding == 1:
            fields["pads"] = [self.number(0, taps // 2) for taps in kernel * 2]
        mode = ("CAFFE", "CAFFE", "VALID", "SAME")[padding]
        return fields, mode, [(taps - 1) * d + self.number(1, 7) for taps, d in zip(kernel, dilations)]

    def layer(self, depthwise):
        """A convolution's window, its input and the number of its weights."""
        fields, mode, size = self.window()
        inputs = self.number(2, 12)
        outputs, groups = (inputs, inputs) if depthwise else (self.number(1, 12), 1)
        fields |= {"padMode": mode, "inputCount": inputs, "outputCount": outputs, "group": groups}
        fields[("relu", "relu6")[self.number(0, 1)]] = bool(self.number(0, 1))
        return fields, self.image(inputs, size), outputs * inputs // groups * fields["kernelX"] * fields["kernelY"]


@pytest.fixture(params=range(24))
def draw(request):
    return Draw(request.param)


@pytest.mark.parametrize("name", ["Convolution", "ConvolutionDepthwise", "Deconvolution", "DeconvolutionDepthwise"])
def test_convolution(draw, name):
    fields, x, count = draw.layer("Depthwise" in name)
    if name.startswith("De") and fields["padMode"] == "CAFFE":
        fields["outPads"] = [draw.number(0, fields[f"stride{axis}"] - 1) for axis in "YX"]
    layer = {"common": fields, "weight": draw.floats(count), "bias": draw.floats(fields["outputCount"])}
    agree(single(name, [x], Convolution2D=layer), backend=draw.backend)


@pytest.mark.parametrize("kind", ["MAXPOOL", "AVEPOOL"])
def test_pooling(draw, kind):
    fields, mode, size = draw.window(dilated=False)
    for axis in "YX":  # so that no window lies wholly in the padding, where MNN's values are arbitrary
        fields[f"stride{axis}"] = min(fields[f"stride{axis}"], (fields[f"kernel{axis}"] + 1) // 2)
    if "pads" in fields:
        fields["pads"] = fields["pads"][:2] * 2
    counting = ("DEFAULT", "INCLUDE_PADDING", "EXCLUDE_PADDING")[draw.number(0, 2) if mode == "CAFFE" else 0]
    fields |= {"padType": mode, "type": kind, "ceilModel": bool(draw.number(0, 1)), "countType": counting}
    agree(single("Pooling", [draw.image(draw.number(1, 9), size)], Pool=fields), backend=draw.backend)


@pytest.mark.parametrize("mode", [1, 2, 4])
def test_resizing(draw, mode):
    """Sizes are odd and coprime in pairs, so that float32 rounding decides no nearest sample."""
    coordinates = ("NotSet", "AlignCorners", "HalfPixels", "PytorchHalfPixels", "Asymmetric")[draw.number(0, 4)]
    if mode == 1 and coordinates != "NotSet":
        coordinates = "Asymmetric"  # the others put a position exactly on a sample
    height, width = (int(size) for size in draw.random.choice([3, 7, 19, 23], 2))
    fields = {"resizeType": mode, "ctm": coordinates, "outputHeight": height, "outputWidth": width}
    fields |= {"halfPixelCenters": bool(draw.number(0, 1))}
    x = draw.image(3, draw.random.choice([5, 11, 17], 2).tolist())
    agree(single("Interp", [x], Interp=fields), backend=draw.backend)


def test_matmul(draw):
    (rows, depth, columns), (swap_a, swap_b) = draw.numbers(3, 1, 12), map(bool, draw.numbers(2, 0, 1))
    a = draw.floats(draw.number(1, 2), 3, *(rows, depth)[:: -1 if swap_a else 1])
    b = draw.floats(*[3] * draw.number(0, 1), *(depth, columns)[:: -1 if swap_b else 1])
    agree(single("MatMul", [Fed(a), Fed(b)], MatMul={"transposeA": swap_a, "transposeB": swap_b}), backend=draw.backend)


def steps_of(graph, x, scales, **more):
    return graph.apply("FloatToInt8", [x], QuantizedFloatParam={"tensorScale": scales, **more})[0]


def agree_within_a_step(graph, result, backend):
    """MNN hands int8 out with a bias that depends on the processor, so both sides turn the steps into integers."""
    (floats,) = graph.apply("Int8ToFloat", [result], QuantizedFloatParam={"tensorScale": [1.0]})
    graph.apply("Cast", [floats], CastParam={"dstT": "DT_INT32"})
    agree(graph, steps=1, backend=backend)


@pytest.mark.parametrize("name", ["ConvInt8", "DepthwiseConvInt8"])
def test_integer_convolution(draw, name):
    (fields, x, count), graph = draw.layer("Depthwise" in name), Graph()
    outputs, zero = fields["outputCount"], draw.number(-9, 9) * draw.number(0, 1)
    x.array = np.round(x.array * 100) / 100  # on the steps, so that both sides convolve the same integers
    quantized = {"weight": draw.random.integers(-127, 128, count), "bias": draw.random.integers(-9000, 9000, outputs)}
    quantized |= {"scale": (draw.floats(outputs) + 2) / 1000, "zeroPoint": zero, "clampMin": -120, "clampMax": 110}
    steps = steps_of(graph, x, [100.0], zeroPoint=zero)
    (y,) = graph.apply(name, [steps], Convolution2D={"common": fields, "symmetricQuan": quantized})
    agree_within_a_step(graph, y, draw.backend)


def test_quantising_by_channel(draw):
    graph, channels = Graph(), draw.number(2, 9)
    x = Fed(draw.floats(1, channels, 3, 2), "NC4HW4")
    agree_within_a_step(graph, steps_of(graph, x, draw.floats(channels) * 50 + 120, clampMin=-127), draw.backend)

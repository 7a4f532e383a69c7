"""Small integer networks, in the old form and from today's quantiser, layer by layer against MNN."""

import numpy as np
import pytest
from onnx.helper import make_node
from PIL import Image

import ferrule
from tests.models.support import require_backend
from tests.readers.mnn import separating
from tests.readers.mnn.building import Fed, Graph, calibrate, convert, onnx_file

BACKENDS = ["reference", "cpu", "opencl"]
SIZE = 32
DEAD_CHANNEL, ITS_BIAS = 5, 1.5


@pytest.fixture(scope="module")
def old_layers(tmp_path_factory):
    random, graph, channels = np.random.default_rng(0), Graph(), 3
    x = Fed(random.uniform(-1, 1, (1, channels, SIZE, SIZE)).astype(np.float32), "NC4HW4")
    steps = graph.apply("FloatToInt8", [x], QuantizedFloatParam={"tensorScale": [127.0]})
    for name, outputs, side, stride in [
        ("", 16, 3, 2),
        ("Depthwise", 16, 3, 1),
        ("", 24, 1, 1),
        ("Depthwise", 24, 3, 2),
    ]:
        groups = channels if name else 1
        taps = side * side * channels // groups
        window = {"kernelX": side, "kernelY": side, "strideX": stride, "strideY": stride, "padX": side // 2}
        window |= {"padY": side // 2, "inputCount": channels, "outputCount": outputs, "group": groups, "relu": side > 1}
        weights = {
            "weight": random.integers(-127, 128, outputs * taps),
            "bias": random.integers(-3000, 3000, outputs),
            "scale": random.uniform(0.5, 1.5, outputs) / (73 * taps**0.5),  # which keeps the spread of the steps
        }
        steps = graph.apply(f"{name}ConvInt8", steps, Convolution2D={"common": window, "symmetricQuan": weights})
        channels = outputs
    path = graph.save(tmp_path_factory.mktemp("whole"))
    return separating.separated_old(path, graph.feeds, tmp_path_factory.mktemp("apart"))


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_old_convolution_is_within_one_step(old_layers, backend):
    require_backend(backend)
    assert [len(np.unique(steps)) > 50 for steps in old_layers[2]] == [True] * 4
    separating.assert_old_layers_agree(old_layers, backend)


@pytest.fixture(scope="module")
def quantised(tmp_path_factory):
    """A stem, a block of MobileNetV2 and a head, through `mnnquant`, and the picture that calibrated it."""
    folder, random = tmp_path_factory.mktemp("calibrated"), np.random.default_rng(0)
    nodes, weights = [], {"low": np.float32(0), "high": np.float32(6)}

    def layer(name, x, shape, clipped=True, **attributes):
        weights[f"{name}.w"] = (random.normal(size=shape) * (2 / np.prod(shape[1:])) ** 0.5).astype(np.float32)
        weights[f"{name}.b"] = random.uniform(-0.5, 0.5, shape[0]).astype(np.float32)
        inputs, output = [x, f"{name}.w", f"{name}.b"], f"{name}.sum" if clipped else name
        nodes.append(make_node("Conv", inputs, [output], pads=[shape[2] // 2] * 4, **attributes))
        if clipped:
            nodes.append(make_node("Clip", [output, "low", "high"], [name]))

    layer("stem", "x", (16, 3, 3, 3), strides=[2, 2])
    layer("wide", "stem", (48, 16, 1, 1))
    layer("spatial", "wide", (48, 1, 3, 3), group=48)
    layer("narrow", "spatial", (16, 48, 1, 1), clipped=False)
    nodes.append(make_node("Add", ["stem", "narrow"], ["joined"]))
    layer("head", "joined", (64, 16, 1, 1))
    nodes.append(make_node("GlobalAveragePool", ["head"], ["pooled"]))
    layer("y", "pooled", (100, 64, 1, 1), clipped=False)
    weights["stem.w"][DEAD_CHANNEL], weights["stem.b"][DEAD_CHANNEL] = 0, ITS_BIAS

    pixels = random.integers(0, 256, (SIZE, SIZE, 3), np.uint8)
    (folder / "pictures").mkdir()
    Image.fromarray(pixels).save(folder / "pictures" / "noise.png")
    feeds = {"x": (pixels.transpose(2, 0, 1)[None] / 127.5 - 1).astype(np.float32, order="C")}
    return calibrate(convert(onnx_file(folder, nodes, feeds, weights)), folder / "pictures", SIZE), feeds


def test_a_channel_without_weights_gives_its_bias(quantised):
    """The quantiser writes NaN as its scale, and MNN then gives the channel's highest step."""
    path, feeds = quantised
    whole = Graph.of(path, path.parent)
    stem = next(each for each in whole.operators if each["type"] == "Convolution")
    assert stem["main"]["quanParameter"]["alpha"][DEAD_CHANNEL] == 0
    (y,) = ferrule.load(path, outputs=[whole.tensors[stem["outputIndexes"][0]]]).run(feeds).values()
    step = np.diff(np.unique(y)).min()
    assert np.abs(y[0, DEAD_CHANNEL] - ITS_BIAS).max() <= step * 0.51


@pytest.fixture(scope="module")
def calibrated_layers(quantised):
    return separating.separated_calibrated(*quantised)


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_calibrated_layer_is_within_one_step(calibrated_layers, backend):
    require_backend(backend)
    operators = {operator for operator, _ in calibrated_layers[3]}
    assert operators >= {"Convolution", "ConvolutionDepthwise", "BinaryOp"}
    separating.assert_calibrated_layers_agree(calibrated_layers, backend)

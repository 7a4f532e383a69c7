"""The operators behind the special kinds, with free sizes, held to onnxruntime."""

import re
from functools import partial

import numpy as np
import pytest

import ferrule
from ferrule_cpu import lowering
from tests.onnx_builder import OnnxBuilder, assert_same, oracle, random_floats
from tests.support import slow


def picks(m, x):
    indices = m.Cast(m.Mul(m.Abs(m.Tanh(x)), 5.9), to=7)
    return [m.GatherElements(x, indices, axis=1), m.ScatterElements(x, indices, x, axis=1, reduction="max")]


def detections(m, x):
    limits = np.int64([20]), np.float32([0.3]), np.float32([-0.5])
    return [m.NonMaxSuppression(x, m.Transpose(x, perm=[0, 2, 1]), *limits)]


def lstm(m, x):
    weights = (random_floats(2, 20, 3), random_floats(2, 20, 5) / 3, random_floats(2, 40))
    options = {"clip": 0.8, "input_forget": 1, "direction": "bidirectional", "hidden_size": 5}
    return m.LSTM(x, *weights, np.int32([4, 2]), "", "", random_floats(2, 15), outputs=3, **options)


def gru(m, x):
    options = {"activations": ["HardSigmoid", "Softsign"], "activation_alpha": [0.3], "activation_beta": [0.4]}
    return m.GRU(x, random_floats(1, 15, 3), random_floats(1, 15, 5), hidden_size=5, outputs=2, **options)


def pool(m, x, **options):
    return m.MaxPool(x, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 0], outputs=2, **options)


def upscale(m, x):
    y = m.ConvTranspose(x, random_floats(3, 2, 5, 4), random_floats(2), strides=[2, 2], pads=[2, 1, 1, 1])
    return [m.LeakyRelu(y)]


def mask(m, x):
    """Windows that tile their output, between two other layers."""
    y = m.ConvTranspose(m.Relu(m.Conv(x, random_floats(6, 3, 1, 1))), random_floats(6, 1, 2, 2), strides=[2, 2])
    return [m.Conv(m.Sigmoid(y), random_floats(9, 1, 3, 3))]


def two_upscalers(m, x):
    y = m.ConvTranspose(x, random_floats(7, 4, 2, 2), random_floats(4), strides=[2, 2])
    return [m.Conv(m.Relu(y), random_floats(9, 4, 3, 3)), *upscale(m, m.Slice(x, [0], [3], [1]))]


def integer_layer(m, x, op, shape, **options):
    q, _, zero = m.DynamicQuantizeLinear(x, outputs=3)
    return [getattr(m, op)(q, np.uint8(np.abs(random_floats(*shape)).clip(0, 2) * 127), zero, np.uint8(9), **options)]


#: The kernel, a shape with a free size, two of its sizes, and the layer.
LAYERS = {
    "lstm": ("rnn", ["n", 2, 3], (5, 6), lstm),
    "gru": ("rnn", ["n", 2, 3], (2, 5), gru),
    "stft": ("fourier", [2, "n", 1], (1300, 4000), lambda m, x: [m.STFT(x, np.int64(300), random_floats(1200))]),
    "dft": ("fourier", [2, "n", 2], (2048, 1031), lambda m, x: [m.DFT(x, inverse=1)]),
    "pool": ("indexed_pool", [2, 3, "n", 9], (6, 11), pool),
    "pool by columns": ("indexed_pool", [2, 3, "n", 9], (6, 8), lambda m, x: pool(m, x, storage_order=1)),
    "pool in a line": ("indexed_pool", [2, 3, "n"], (6, 11), lambda m, x: m.MaxPool(x, kernel_shape=[3], outputs=2)),
    "pool after a layer": ("indexed_pool", [2, 3, "n", 9], (6, 8), lambda m, x: pool(m, upscale(m, x)[0], ceil_mode=1)),
    "spectrogram": ("fourier", [2, "n", 1], (500, 900), lambda m, x: [m.STFT(x, np.int64(80), random_floats(200))]),
    "elements": ("gather_elements", ["n", 6, 9], (5, 8), picks),
    "warp": ("bilinear", [2, 3, "n", 2], (4, 7), lambda m, x: [m.GridSample(x, x)]),
    "detections": ("suppress", [2, "n", 4], (9, 70), detections),
    "doubling": ("pick", [2, 3, "n", 9], (5, 8), lambda m, x: [m.Resize(x, "", np.float32([1, 1, 2, 2]))]),
    "blur": ("filter", [2, 3, "n", 9], (5, 8), lambda m, x: [m.Conv(x, random_floats(3, 1, 3, 3), group=3)]),
    "upscaler": ("strided_copy", [1, 3, "n", 5], (3, 8), upscale),
    "wide upscaler": ("overlap_add", [2, 3, 5, "n"], (70, 3), upscale),
    "two upscalers": ("overlap_add", [1, 7, "n", 9], (4, 7), two_upscalers),
    "mask": ("layers", [1, 3, "n", 9], (4, 7), mask),
    "integer product": (
        "integer_dense",
        [2, "n", 900],
        (5, 8),
        partial(integer_layer, op="MatMulInteger", shape=(900, 7)),
    ),
    "integer convolution": (
        "integer_dense",
        [1, 4, "n", 9],
        (5, 8),
        partial(integer_layer, op="ConvInteger", shape=(6, 2, 3, 3), group=2, pads=[1, 0, 1, 2]),
    ),
}


@pytest.mark.parametrize("backend", ["cpu", "reference", slow("opencl")])
@pytest.mark.parametrize("name", LAYERS)
def test_free_sizes_give_what_onnxruntime_does(name, backend, monkeypatch):
    kernel, shape, sizes, layer = LAYERS[name]
    listings, lowered, lower = [], [], lowering.lower_graph
    monkeypatch.setattr(lowering, "lower_graph", lambda *given: listings.append(lower(*given)) or listings[-1])
    m = OnnxBuilder()
    model = m.finish(*layer(m, m.input("x", shape)))
    with ferrule.load(model, backend=backend, fallback=False) as session:
        for size in sizes if backend == "cpu" else sizes[:1]:
            inputs = {"x": random_floats(*(size if axis == "n" else axis for axis in shape))}
            assert_same(session.run(inputs), oracle(model)(inputs), 5e-4 if kernel == "fourier" else 1e-4)
            lowered.append(len(listings))
    if backend == "cpu":
        assert len(listings) == lowered[0], "a new size was lowered again"
        kernels = [label.kernel for listing in listings for label in listing.labels]
        assert kernel in [re.sub("(?<=integer_dense)_.*", "", name) for name in kernels]

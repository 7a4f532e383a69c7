"""The operators behind the special kinds, with free sizes, held to onnxruntime."""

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
        assert kernel in [label.kernel for listing in listings for label in listing.labels]

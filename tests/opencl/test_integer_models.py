"""Quantised models on `opencl` as users load them: what they give, and what they hold in memory."""

import numpy as np
import pytest

import ferrule
from ferrule_opencl.compiler import planner
from tests.models.support import require_backend, zoo_inputs, zoo_path
from tests.onnx_builder import OnnxBuilder, oracle
from tests.support import slow

RANDOM = np.random.default_rng(0)


def drawn(*shape, dtype=np.uint8):
    return RANDOM.integers(0, 256, shape, np.uint8).view(dtype)


def load(model, **settings):
    require_backend("opencl")
    return ferrule.load(model, backend="opencl", fallback=False, **settings)


@pytest.fixture
def kernels(monkeypatch):
    """Those that have been written so far."""
    found, write = [], planner._Writer.write

    def recorded(*arguments):
        written = write(*arguments)
        found.extend(written.separate)
        return written

    monkeypatch.setattr(planner._Writer, "write", recorded)
    return found


def large_floats(kernels):
    """Any that is larger than a row of scales."""
    tensors = {tensor for kernel in kernels for tensor in kernel.tensors}
    return [each.value for each in tensors if each.stored_dtype.itemsize > 1 and each.value.size > 32]


class Qdq(OnnxBuilder):
    """A tensor is its name with its scale and zero point."""

    def real(self, tensor):
        return self.DequantizeLinear(*tensor)

    def integer(self, real, scale=0.05, zero=120):
        grid = (np.float32(scale), np.uint8(zero))
        return self.QuantizeLinear(real, *grid), *grid

    def apply(self, operator, *tensors, **attributes):
        return self.integer(getattr(self, operator)(*map(self.real, tensors), **attributes))

    def conv(self, x, *shape, **attributes):
        scales = RANDOM.uniform(0.005, 0.01, shape[0]).astype(np.float32) / np.float32(np.prod(shape[1:]) ** 0.5)
        weights = self.DequantizeLinear(drawn(*shape, dtype=np.int8), scales, np.zeros(shape[0], np.int8), axis=0)
        return self.integer(self.Conv(self.real(x), weights, **attributes))

    def start(self, name, *shape):
        return self.input(name, shape, np.uint8), np.float32(0.03), np.uint8(131)


def operators_side_by_side(b):
    x, y, gate = b.start("x", 2, 8, 6, 5), b.start("y", 2, 8, 6, 5), b.start("gate", 2, 8, 1, 1)
    window = {"kernel_shape": (3, 3), "pads": (1, 1, 1, 1)}
    return [
        b.apply("Add", x, y),
        b.apply("Sub", gate, y),
        b.apply("Mul", x, gate),
        b.apply("Max", x, gate),
        b.apply("HardSwish", x),
        b.apply("MaxPool", x, **window),
        b.integer(b.MaxPool(b.real(x), **window), *x[1:]),
        b.apply("AveragePool", x, **window),
        b.apply("GlobalAveragePool", x),
        b.apply("Concat", x, y, axis=1),
        b.integer(b.Resize(b.real(x), "", np.float32([1, 1, 2, 2]), mode="linear")),
    ]


def layers_side_by_side(b):
    x, rows = b.start("x", 2, 8, 6, 5), b.start("rows", 5, 24)
    weights, result = (np.float32(0.001), np.uint8(140)), (np.float32(0.02), np.uint8(100))
    return [
        b.conv(x, 12, 8, 3, 3, pads=(1, 0, 1, 2)),
        b.conv(x, 16, 1, 3, 3, group=8),
        [b.QLinearConv(*x, drawn(8, 1, 3, 3), *weights, *result, np.arange(8, dtype=np.int32) * 999, group=8)],
        [b.QLinearMatMul(*rows, drawn(24, 7), *weights, *result)],
        [b.QLinearMatMul(*rows, b.input("right", (24, 7), np.uint8), *weights, *result)],
    ]


@pytest.mark.parametrize("build", [operators_side_by_side, slow(layers_side_by_side)])
def test_each_onnx_operator_is_within_one_step_and_stores_no_floats(build, kernels):
    b = Qdq()
    model = b.finish(*(result[0] for result in build(b)))
    session = load(model)
    inputs = {each.name: drawn(*each.shape) for each in session.inputs}
    actual = session.run(inputs)
    for name, expected in oracle(model)(inputs).items():
        np.testing.assert_allclose(actual[name].astype(int), expected, rtol=0, atol=1, err_msg=name)
        assert (actual[name] == expected).mean() > 0.9, name
    assert kernels and not large_floats(kernels)


@pytest.mark.parametrize("precision", ["fp32", slow("fp16")])
def test_a_network_stays_in_bytes_and_adds_in_its_convolutions(precision, kernels):
    b = Qdq()
    x = b.start("x", 1, 4, 8, 8)
    joined = b.apply("Add", b.conv(x, 8, 4, 1, 1), b.conv(x, 8, 4, 1, 1))
    pooled = b.apply("AveragePool", b.conv(joined, 8, 1, 3, 3, group=8), kernel_shape=(2, 2), strides=(2, 2))
    branch = b.apply("Sigmoid", b.conv(joined, 4, 8, 3, 3, strides=(2, 2)))
    model, inputs = b.finish(b.apply("Concat", pooled, branch, axis=1)[0]), {"x": drawn(1, 4, 8, 8)}
    session = load(model, precision=precision)
    (actual,), (expected,) = session.run(inputs).values(), oracle(model)(inputs).values()
    np.testing.assert_allclose(actual.astype(int), expected, rtol=0, atol=1)
    assert len(kernels) == 6 and not large_floats(kernels)
    assert [each.precision for each in session.placement()].count("int8") == 6


def test_a_dynamic_product_keeps_its_weights_in_bytes_at_every_length_and_start(tmp_path):
    b, weights = OnnxBuilder(), drawn(96, 64, dtype=np.int8) // 2
    steps, scale, zero = b.DynamicQuantizeLinear(b.input("x", ("length", 96)), outputs=3)
    sums = b.Cast(b.MatMulInteger(steps, weights, zero, np.int8(3)), to=1)
    path = tmp_path / "dynamic.onnx"
    path.write_bytes(b.finish(b.Mul(sums, b.Mul(scale, RANDOM.uniform(0.01, 0.02, 64).astype(np.float32)))))
    for _ in range(2):
        with load(path, config={"cache_dir": str(tmp_path), "cache_bytes": 1 << 26}) as session:
            for length in (5, 18):
                inputs = {"x": RANDOM.standard_normal((length, 96), np.float32)}
                (actual,), (expected,) = session.run(inputs).values(), oracle(path.read_bytes())(inputs).values()
                np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6 * np.abs(expected).max())
            stats = session.stats()
            assert stats["weight_bytes"] < 1.2 * weights.nbytes
    assert stats["programs_built"] == 0


@pytest.mark.slow
def test_mobilenet_in_int8_takes_little_more_than_half_the_memory_of_fp16():
    def memory(name, **settings):
        with load(zoo_path(name), **settings) as session:
            session.run(zoo_inputs(name))
            return session.stats()["memory_bytes"]

    assert memory("mobilenet_v2_int8.tflite") <= 0.6 * memory("mobilenet_v2.onnx", precision="fp16")

"""Layers that move to where there are fewer pixels or rows give onnxruntime's values, and do less."""

import math

import numpy as np
import pytest

import ferrule
from ferrule import reference
from tests.onnx_builder import OnnxBuilder, assert_same, oracle, random_floats

DOUBLED = np.float32([1, 1, 2, 2])


def rows_multiplied(build, shape, monkeypatch, sizes=(None,), odd=None):
    """For each layer of the last run, the rows of its result. The values are checked on two backends."""
    model = OnnxBuilder()
    outputs = build(model, model.input("x", shape))
    data, counts = model.finish(*([outputs] if isinstance(outputs, str) else outputs)), []
    evaluate = reference.evaluate

    def counting(node, arrays):
        results = evaluate(node, arrays)
        if node.kind in ("conv", "matmul"):
            counts.append(math.prod(results[0].shape[:-1]))
        return results

    monkeypatch.setattr(reference, "evaluate", counting)
    for backend in ("cpu", "reference"):
        session = ferrule.load(data, backend=backend)
        for size in sizes:
            x = random_floats(*(size if isinstance(item, str) else item for item in shape))
            if odd is not None:
                x.flat[x.size // 3] = odd
            counts.clear()
            assert_same(session.run(x), oracle(data)({"x": x}), 1e-4)
    return sorted(counts)


def pointwise(m, x, inputs, outputs=5, **options):
    return m.Conv(x, random_floats(outputs, inputs, 1, 1), random_floats(outputs), **options)


@pytest.mark.parametrize("odd", [None, np.nan, np.inf])
@pytest.mark.parametrize(
    ("pool", "options", "rows"),
    [("AveragePool", {}, 18), ("AveragePool", {"pads": [1] * 4, "count_include_pad": 1}, 84), ("MaxPool", {}, 84)],
)
def test_an_average_comes_before_the_layer(pool, options, rows, odd, monkeypatch):
    def build(m, x):
        return getattr(m, pool)(pointwise(m, x, 9), kernel_shape=[2, 2], strides=[2, 2], **options)

    assert rows_multiplied(build, (2, 9, 6, 7), monkeypatch, odd=None if pool == "MaxPool" else odd) == [rows]


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_layer_comes_before_an_enlargement(mode, monkeypatch):
    def build(m, x):
        return pointwise(m, m.Resize(m.MaxPool(x, kernel_shape=[1, 2]), "", DOUBLED, mode=mode), 32)

    assert rows_multiplied(build, (1, 32, "h", 6), monkeypatch, (3, 1, 4)) == [20]


@pytest.mark.parametrize("odd", [None, np.nan, np.inf])
def test_the_enlarged_parts_of_a_concat_are_multiplied_first(odd, monkeypatch):
    def build(m, x):
        half, quarter = (m.AveragePool(x, kernel_shape=[n, n], strides=[n, n]) for n in (2, 4))
        parts = [m.Resize(half, "", DOUBLED), x, m.Resize(quarter, "", DOUBLED**2), m.Neg(x)]
        return m.Sigmoid(pointwise(m, m.Concat(*parts, axis=1), 132))

    assert rows_multiplied(build, (1, 33, 4, 8), monkeypatch, odd=odd) == [2, 8, 32]


def test_a_crop_that_fills_stays_where_it_is(monkeypatch):
    def build(m, x):
        region = np.float32([0, 0, -0.5, 0, 1, 1, 1.5, 1])
        how = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 3.0}
        x = m.MaxPool(x, kernel_shape=[1, 2])
        return pointwise(m, m.Resize(x, region, "", np.array([1, 32, 6, 8]), **how), 32)

    assert rows_multiplied(build, (1, 32, 3, 4), monkeypatch) == [48]


def encoder_layer(m, x):
    def dense(x):
        return m.Add(m.MatMul(x, random_floats(8, 8) / 3), random_floats(8))

    def heads(perm):
        return m.Transpose(m.Reshape(dense(x), [0, 0, 2, 4]), perm=perm)

    near = m.Unsqueeze(m.Slice(x, [0], [1], [2]), [1])
    mask = m.Mul(near, m.Transpose(near, perm=[0, 1, 3, 2]))
    weights = m.Softmax(m.Add(m.MatMul(heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), mask))
    attended = m.Reshape(m.Transpose(m.MatMul(weights, heads([0, 2, 1, 3])), perm=[0, 2, 1, 3]), [0, 0, 8])
    y = m.LayerNormalization(m.Add(dense(attended), x), random_floats(8), random_floats(8))
    return m.Add(dense(m.Tanh(dense(y))), y)


@pytest.mark.parametrize("token", [0, -1])
def test_only_the_keys_and_values_of_other_tokens_are_computed(token, monkeypatch):
    def build(m, x):
        return m.Gather(encoder_layer(m, x), np.array(token), axis=1)

    assert rows_multiplied(build, (2, "n", 8), monkeypatch, (5, 1, 2, 9)) == [2, 2, 2, 2, 18, 18]


@pytest.mark.parametrize(
    "other",
    [lambda m, y: y, lambda m, y: m.Gather(y, np.array(3), axis=1), lambda m, y: m.Softmax(y, axis=1)],
)
def test_rows_that_anything_else_needs_are_computed(other, monkeypatch):
    def build(m, x):
        y = m.MatMul(x, random_floats(8, 8))
        return [m.Gather(y, np.array(0), axis=1), other(m, y)]

    assert rows_multiplied(build, (2, 6, 8), monkeypatch) == [12]


def test_a_slice_stops_at_what_mixes_its_rows(monkeypatch):
    def build(m, x):
        y = m.Softmax(m.MatMul(x, random_floats(8, 8)), axis=1)
        y = m.Reshape(m.MatMul(m.Add(y, random_floats(1, 6, 8)), random_floats(8, 8)), [2, 6, 2, 4])
        return m.Slice(m.Transpose(y, perm=[1, 0, 2, 3]), [2], [4], [0])

    assert rows_multiplied(build, (2, 6, 8), monkeypatch) == [4, 12]

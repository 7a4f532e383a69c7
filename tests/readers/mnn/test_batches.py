"""A file with a batch of 1 takes another only where each row comes out as it would alone."""

import numpy as np
import pytest

import ferrule
from tests.onnx_builder import OnnxBuilder, oracle, random_floats
from tests.readers.mnn.building import convert

ROW = (1, 4, 6, 6)


def ints(*numbers):
    return np.array(numbers, np.int64)


def classifier(m, x):
    pooled = m.GlobalAveragePool(m.MaxPool(m.Relu(x), kernel_shape=[2, 2], strides=[2, 2]))
    return m.Softmax(m.Gemm(m.Flatten(pooled), random_floats(4, 5), random_floats(5)))


def shuffle(m, x):
    return m.Reshape(m.Transpose(m.Reshape(x, ints(-1, 2, 2, 6, 6)), perm=[0, 2, 1, 3, 4]), ints(-1, 4, 6, 6))


def attention_with_folded_heads(m, x):
    heads = m.Reshape(x, ints(-1, 6, 6))
    weights = m.Softmax(m.MatMul(heads, m.Transpose(heads, perm=[0, 2, 1])))
    return m.Reshape(m.MatMul(weights, heads), ints(-1, 4, 36))


def batch_second(m, x):
    steps = m.Transpose(m.Reshape(x, ints(-1, 4, 36)), perm=[1, 0, 2])
    return m.Transpose(m.Softmax(m.MatMul(steps, random_floats(36, 3)), axis=0), perm=[1, 0, 2])


def pyramid(m, x):
    larger = m.Resize(x, "", np.float32([1, 1, 2, 2]), mode="linear")
    return m.Concat(m.Slice(larger, ints(3, 3), ints(9, 9), ints(2, 3)), x, axis=1)


def softmax_over_all_rows(m, x):
    return m.Reshape(m.Softmax(m.Reshape(x, ints(1, 4, -1))), ints(-1, 4, 6, 6))


def shuffle_of_all_rows(m, x):
    return m.Reshape(m.Transpose(m.Reshape(x, ints(1, 2, -1, 6, 6)), perm=[0, 2, 1, 3, 4]), ints(-1, 4, 6, 6))


def rows_that_interleave(m, x):
    return m.Reshape(m.Transpose(x, perm=[1, 0, 2, 3]), ints(-1, 6, 6))


INDEPENDENT = [classifier, shuffle, attention_with_folded_heads, batch_second, pyramid]
MIXED = {
    "softmax over all rows": softmax_over_all_rows,
    "shuffle of all rows": shuffle_of_all_rows,
    "rows that interleave": rows_that_interleave,
    "mean of everything": lambda m, x: m.Sub(x, m.ReduceMean(x)),
    "softmax down the batch": lambda m, x: m.Softmax(x, axis=0),
    "the first row for all": lambda m, x: m.Add(x, m.Gather(m.Relu(x), np.int64(0))),
    "a sum down the batch": lambda m, x: m.CumSum(x, np.int64(0)),
    "joined on the batch": lambda m, x: m.Concat(x, m.Relu(x), axis=0),
    "a constant for each row": lambda m, x: m.Add(x, random_floats(2, 4, 6, 6)),
}


def converted(tail, folder, shape=ROW):
    m = OnnxBuilder()
    source = m.finish(tail(m, m.Conv(m.input("x", shape), random_floats(4, 4, 1, 1))), opset=13)
    (folder / "m.onnx").write_bytes(source)
    return ferrule.load(convert(folder / "m.onnx")), oracle(source)


def assert_rowwise(session, source, batch):
    x = random_floats(batch, *ROW[1:])
    expected = np.concatenate([y for row in x for y in source({"x": row[None]}).values()])
    (actual,) = session.run(x).values()
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("tail", INDEPENDENT)
def test_independent_rows_take_any_batch(tail, tmp_path):
    session, source = converted(tail, tmp_path)
    for batch in (2, 1, 4, 3):
        assert_rowwise(session, source, batch)


@pytest.mark.parametrize("name", MIXED)
def test_rows_that_mix_are_refused(name, tmp_path):
    session, source = converted(MIXED[name], tmp_path)
    for batch in (2, 4):
        with pytest.raises(ferrule.InputError, match=r"shapes=\{'x': \(None, 4, 6, 6\)\}"):
            session.run(random_floats(batch, *ROW[1:]))
    assert_rowwise(session, source, 1)


def test_free_sizes_beside_the_batch_prove_nothing(tmp_path):
    session, source = converted(softmax_over_all_rows, tmp_path, [1, 4, "h", "w"])
    with pytest.raises(ferrule.InputError, match="shapes="):
        session.run(random_floats(2, *ROW[1:]))
    assert_rowwise(session, source, 1)


def test_an_input_may_serve_every_row(tmp_path):
    m = OnnxBuilder()
    (tmp_path / "m.onnx").write_bytes(m.finish(m.Sub(m.input("a", [1, 3]), m.input("b", [1, 3])), opset=13))
    session = ferrule.load(convert(tmp_path / "m.onnx"))
    a = random_floats(4, 3)
    for b in (random_floats(1, 3), random_floats(4, 3, seed=1)):
        np.testing.assert_array_equal(session.run({"a": a, "b": b})["Sub0"], a - b)
    with pytest.raises(ferrule.InputError, match="shapes="):
        session.run({"a": a, "b": a[:2]})

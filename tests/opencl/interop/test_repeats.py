"""A run between device arrays is repeated by a short way, which must notice every difference."""

import weakref

import numpy as np
import pyopencl.array as cla
import pytest

import ferrule
from ferrule.runtime.runner import Runner
from tests.onnx_builder import OnnxBuilder, random_floats
from tests.opencl.interop.models import X, assert_close, layer, layer_model, load


def run(session, queue, x):
    return session.run(cla.to_device(queue, x), out={"Tanh1": cla.empty(queue, x.shape, x.dtype)})["Tanh1"].get()


def test_new_arrays_of_the_same_sizes_take_it_and_others_do_not(queue, monkeypatch):
    session, long_ways, long_way = load(layer_model("rows"), queue), [], Runner.run
    monkeypatch.setattr(Runner, "run", lambda *given: long_ways.append(given[1][0].shape[0]) or long_way(*given))
    for seed, rows in enumerate([5, 5, 5, 3, 3, 5]):
        x = random_floats(rows, 8, seed=seed)
        assert_close(run(session, queue, x), layer(x))
    assert long_ways == [5, 3, 5]
    assert_close(session.run(X, out={"Tanh1": np.empty_like(X)})["Tanh1"], layer(X))


def test_mistakes_are_still_errors(queue):
    session, x, y = load(layer_model("rows"), queue), cla.to_device(queue, X), cla.empty(queue, X.shape, X.dtype)
    name = session.inputs[0].name
    mistakes = [
        ({name: x.astype(np.int32)}, {"Tanh1": y}),
        ({name: x}, {"Tanh1": y[:4]}),
        ({name: x, "more": x}, {"Tanh1": y}),
        ({"other": x}, {"Tanh1": y}),
        ({name: x}, {"other": y}),
        ({name: x}, [y]),
    ]
    for inputs, out in mistakes:
        session.run({name: x}, out={"Tanh1": y})
        with pytest.raises(ferrule.InputError):
            session.run(inputs, out=out)
    session.close()
    with pytest.raises(ferrule.FerruleError, match="closed"):
        session.run({name: x}, out={"Tanh1": y})


def test_several_arrays_keep_their_places(queue):
    m = OnnxBuilder()
    a, _, b = (m.input(name, X.shape) for name in ("a", "unused", "b"))
    first, second = m.Sub(b, a), m.Div(a, b)
    session = load(m.finish(second, first), queue)
    for seed in range(2):
        arrays = {name: random_floats(5, 8, seed=seed + 2 * at) for at, name in enumerate(("b", "unused", "a"))}
        out = {info.name: cla.empty(queue, X.shape, X.dtype) for info in session.outputs[::-1]}
        quotient, difference = session.run({k: cla.to_device(queue, v) for k, v in arrays.items()}, out=out).values()
        assert_close(quotient.get(), arrays["a"] / arrays["b"])
        assert_close(difference.get(), arrays["b"] - arrays["a"])


def test_sizes_that_an_input_holds_are_read_each_time(queue):
    m = OnnxBuilder()
    session = load(m.finish(m.Relu(m.Slice(m.input("x", [8]), *(m.input(n, [1], np.int64) for n in "ab")))), queue)
    x = np.arange(8, dtype=np.float32)
    for start in (1, 4, 2):
        given = {"x": x, "a": np.int64([start]), "b": np.int64([start + 3])}
        out = {session.outputs[0].name: cla.empty(queue, 3, np.float32)}
        (y,) = session.run({name: cla.to_device(queue, array) for name, array in given.items()}, out=out).values()
        np.testing.assert_array_equal(y.get(), x[start : start + 3])


def test_it_keeps_no_array_alive(queue):
    session, x = load(layer_model(), queue), cla.to_device(queue, X)
    session.run(x, out={"Tanh1": x})
    queue.finish()
    run(session, queue, X)
    reference = weakref.ref(x)
    del x
    assert reference() is None

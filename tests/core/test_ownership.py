"""What a run returns belongs to the caller, and a session keeps nothing that the caller can change."""

import pickle

import numpy as np
import pytest
from onnx import TensorProto, helper, load_from_string

import ferrule
from ferrule import ops
from tests.core.support import ChoosyDevice, label, reference_runner, use_device
from tests.onnx_builder import OnnxBuilder, assert_same, oracle, random_floats


def test_an_output_is_not_the_array_that_out_gave_for_its_twin():
    m = OnnxBuilder()
    first = m.Neg(m.input("x", [3]))
    session = ferrule.load(m.finish(first, second := m.Identity(first)))
    x = random_floats(3)
    for named, other in [(first, second), (second, first)]:
        out = {named: np.empty(3, np.float32)}
        results = session.run(x, out=out)
        assert results[named] is out[named]
        session.run(x + 1, out=out)
        np.testing.assert_array_equal(results[other], -x)
        np.testing.assert_array_equal(out[named], -(x + 1))


@pytest.mark.parametrize("is_constant", [False, True])
def test_the_arrays_in_a_sequence_are_the_callers_own(is_constant):
    m = OnnxBuilder()
    x = m.input("x", ["n"], np.int64)
    items = [[4, 5], [2]] if is_constant else [x, m.Shape(x)]
    model = load_from_string(m.finish(m.SequenceConstruct(*items, [7])))
    name = model.graph.output[0].name
    model.graph.output[0].CopyFrom(helper.make_tensor_sequence_value_info(name, TensorProto.INT64, None))
    session, given = ferrule.load(model.SerializeToString()), np.array([4, 5])
    for _ in range(2):
        sequence = session.run(given)[name]
        assert [array.tolist() for array in sequence] == [[4, 5], [2], [7]]
        for array in sequence:
            array[:] = -1


def test_a_trace_does_not_keep_the_input_that_it_read():
    runner = reference_runner(lambda x, y: [x + ops.tensor(y.numpy())], 2)
    x, y = np.zeros(2, np.float32), np.ones(2, np.float32)
    runner.run([x, y])
    y[:] = 5
    assert runner.run([x, np.ones(2, np.float32)])[0].tolist() == [1, 1]


def test_a_pickle_has_the_arguments_as_they_were_at_load():
    m = OnnxBuilder()
    model = m.finish(m.Exp(inner := m.Neg(m.input("x", [3]))))
    outputs, backend, config = [inner], ["reference"], {"limits": {"tensor_bytes": 4000}}
    session = ferrule.load(model, outputs=outputs, backend=backend, config=config)
    outputs[0], backend[0], config["limits"]["tensor_bytes"] = "x", "cpu", 1
    again = pickle.loads(pickle.dumps(session))
    assert list(again.run(random_floats(3))) == [inner]
    assert {record.backend for record in again.placement()} == {"reference"}


class Remote:
    """An array on `RemoteDevice`."""

    def __init__(self, contents):
        self.contents = contents


class RemoteDevice(ChoosyDevice):
    def describe(self, array, declared):
        return (array.contents.dtype, array.contents.shape) if isinstance(array, Remote) else None

    def download(self, source, target):
        target[...] = source.contents

    def upload(self, source, target):
        target.contents[...] = source

    def compile(self, graph):
        program = super().compile(graph)
        run = program.run
        program.run = lambda *sides: run(*([getattr(item, "contents", item) for item in side] for side in sides))
        return program


@pytest.mark.filterwarnings("ignore::ferrule.FallbackWarning")
@pytest.mark.parametrize("second", [lambda m, x, y: m.Identity(x), lambda m, x, y: m.Add(m.Tanh(y), x)])
def test_a_device_array_that_is_input_and_output_is_read_before_it_is_written(monkeypatch, second):
    use_device(monkeypatch, RemoteDevice(lambda node: label(node) == "neg"))
    m = OnnxBuilder()
    y = m.Neg(x := m.input("x", [3]))
    model, given = m.finish(y, second(m, x, y)), random_floats(3)
    state = Remote(given.copy())
    results = ferrule.load(model).run(state, out={y: state})
    assert_same({**results, y: state.contents}, oracle(model)({"x": given}))

"""Whose fault an error is: the model's, Ferrule's own, or nobody's."""

import signal

import numpy as np
import pytest
from onnx.helper import make_node as node

import ferrule
from ferrule import ops
from ferrule.errors import Defect
from ferrule.readers.onnx import parser
from tests.readers.onnx_format.graphs import model
from tests.stress.damage import check_model

X = np.ones((1, 2, 4, 4), np.float32)
SIGMOID = model([node("Sigmoid", ["x"], ["y"], "squash")], {"x": X}, ["y"]).SerializeToString()


@pytest.fixture(params=[(parser, "_link"), (ops, "sigmoid")], ids=["reading", "building"])
def happens(request, monkeypatch):
    """Makes a function run in the middle of a load."""
    return lambda function: monkeypatch.setattr(*request.param, lambda _: function())


def test_a_bug_is_called_ours_and_fails_the_fuzzers(happens):
    happens([].pop)
    with pytest.raises(ferrule.FerruleError, match=r"IndexError.*a bug in Ferrule") as caught:
        ferrule.load(SIGMOID)
    assert isinstance(caught.value.__cause__, IndexError)
    with pytest.raises(Defect):
        check_model(SIGMOID)


@pytest.mark.parametrize("kind", [ValueError, KeyError, TimeoutError, ferrule.ModelError])
def test_an_exception_from_a_signal_handler_comes_out_as_it_is(happens, kind):
    raised = kind("mine")

    def handler(*_):
        raise raised

    happens(lambda: signal.raise_signal(signal.SIGUSR1))
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(kind) as caught:
            ferrule.load(SIGMOID)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert caught.value is raised
    assert raised.args == ("mine",)


def test_a_lack_of_memory_is_not_damage(happens):
    happens(lambda: np.empty(2**60, np.uint8))
    with pytest.raises(ferrule.FerruleError, match="not enough memory") as caught:
        ferrule.load(SIGMOID)
    assert "damaged" not in str(caught.value)


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (node("Add", ["x"], ["y"]), "needs 2 inputs, and has 1"),
        (node("Relu", ["x", "x"], ["y"]), "at most 1 inputs"),
        (node("Add", ["", "x"], ["y"]), "input 0 is missing"),
        (node("SequenceLength", ["x"], ["y"]), "input 0 must be a sequence"),
        (node("MaxPool", ["x"], ["y"]), "lacks the attribute 'kernel_shape'"),
        (node("MaxPool", ["x"], ["y"], kernel_shape=2), "'kernel_shape' must be a list"),
        (node("MaxPool", ["x"], ["y"], kernel_shape=[2.0, 2.0]), "each item an integer"),
        (node("MaxPool", ["x"], ["y"], kernel_shape=[2]), "do not fit shape"),
        (node("MaxPool", ["x"], ["y"], kernel_shape=[2, 2], strides=[0, 1]), "not all positive"),
        (node("Gelu", ["x"], ["y"], approximate="fast"), "'fast', and must be one of"),
        (node("Pad", ["x"], ["y"], pads=[1, 1]), "axes and pairs of pads differ in number"),
    ],
)
def test_a_node_that_does_not_fit_its_operator_is_told_why(wrong, words):
    with pytest.raises(ferrule.ModelError, match=words) as caught:
        ferrule.load(model([wrong], {"x": X}, ["y"]).SerializeToString())
    assert not isinstance(caught.value, Defect)

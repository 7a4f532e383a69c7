"""What the integers of an input or an output stand for, in each format."""

import re

import numpy as np
import pytest
from click.testing import CliRunner
from onnx.helper import make_node as node

import ferrule
from ferrule import Quantization
from ferrule.cli import main
from tests.readers.mnn import building as mnn
from tests.readers.onnx_format.graphs import info, load, model
from tests.readers.tflite.building import Model, T, fed

STEPS = np.int8([[1, -2, 3]])


def requantizing():
    graph = Model().main
    (inner,) = graph.apply("QUANTIZE", [fed(STEPS, scale=0.5, zero=3)], [T(None, np.int8, scale=0.25, zero=-1)])
    return graph.gives(*graph.apply("DEQUANTIZE", [inner])).bytes()


def test_tflite():
    session = ferrule.load(requantizing(), outputs=["t1", "t2"])
    assert session.inputs[0].quantization == Quantization(0.5, 3, None)
    assert [info.quantization for info in session.outputs] == [Quantization(0.25, -1), None]


def test_tflite_by_channel():
    content = Model().main
    x = fed(STEPS, scale=[0.5, 1, 2], zero=[0, 1, 2], axis=1)
    session = ferrule.load(content.gives(*content.apply("DEQUANTIZE", [x])).bytes())
    assert session.inputs[0].quantization == Quantization((0.5, 1, 2), (0, 1, 2), 1)


def test_onnx():
    nodes = [
        node("Transpose", ["x"], ["turned"]),
        node("DequantizeLinear", ["turned", "half", "three"], ["real"]),
        node("QuantizeLinear", ["real", "scales"], ["y"], axis=0),
    ]
    weights = {"half": np.float32(0.5), "three": np.int8(3), "scales": np.float32([1, 2, 4])}
    session = load(model(nodes, {"x": STEPS}, [info("y", np.uint8(STEPS.T))], weights))
    assert session.inputs[0].quantization == Quantization(0.5, 3)
    assert session.outputs[0].quantization == Quantization((1, 2, 4), (0, 0, 0), 0)


@pytest.mark.parametrize("other", ["given", "two"])
def test_onnx_nodes_that_disagree_say_nothing(other):
    nodes = [node("DequantizeLinear", ["x", scale], [f"by_{scale}"]) for scale in ("one", other)]
    feeds, weights = {"x": STEPS, "given": np.float32(1)}, {"one": np.float32(1), "two": np.float32(2)}
    assert load(model(nodes, feeds, ["by_one", f"by_{other}"], weights)).inputs[0].quantization is None


def test_mnn(tmp_path):
    given = {"tensorScale": [4.0], "zeroPoint": 3}
    x = np.float32([[[[1, -2.5, 3]]]])
    path = mnn.single("FloatToInt8", [mnn.Fed(x, "NCHW")], QuantizedFloatParam=given).save(tmp_path)
    session = ferrule.load(path)
    steps, (y,) = session.outputs[0].quantization, session.run(x).values()
    assert steps == Quantization(0.25, 3)
    np.testing.assert_array_equal((y - steps.zero_point) * steps.scale, x)


def test_the_error_for_floats_gives_a_formula_that_works():
    session, x = ferrule.load(requantizing()), np.float32([[1.5, -2, 0]])
    with pytest.raises(ferrule.InputError, match="quantised") as caught:
        session.run(x)
    assert "astype" not in str(caught.value)
    formula = re.search(r"np\.int8.*", str(caught.value))[0]
    np.testing.assert_array_equal(session.run(eval(formula))["t2"], x)


def test_info(tmp_path):
    (tmp_path / "m.tflite").write_bytes(requantizing())
    printed = CliRunner().invoke(main, ["info", str(tmp_path / "m.tflite"), "-b", "cpu"]).output
    assert re.search(r"input +t0 +int8 +\[1, 3\] +0.5 +3", printed)

"""An operator that Ferrule lacks stops only what needs it."""

import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx.helper import make_node as node

import ferrule
from ferrule.cli import main
from tests.readers.mnn import building as mnn
from tests.readers.onnx_format.graphs import model
from tests.readers.tflite import building as tflite

X = np.float32([[1, -2]])


def as_onnx(folder):
    onnx.save(model([node("Neg", ["x"], ["t1"]), node("Odd", ["t1"], ["t2"])], {"x": X}, ["t2"]), folder / "m.onnx")
    return folder / "m.onnx"


def as_tflite(folder):
    graph = tflite.Model().main
    built = graph.gives(*graph.apply("Odd", graph.apply("NEG", [tflite.fed(X)]), custom=b""))
    (folder / "m.tflite").write_bytes(built.bytes())
    return folder / "m.tflite"


def as_mnn(folder):
    graph = mnn.Graph()
    graph.apply("Extra", graph.apply("UnaryOp", [mnn.Fed(X)], UnaryOp={"opType": "NEG"}), Extra={"type": "Odd"})
    return graph.save(folder)


@pytest.mark.parametrize("write", [as_onnx, as_tflite, as_mnn])
def test_what_comes_before_runs_and_info_describes_the_rest(write, tmp_path):
    path = write(tmp_path)
    with pytest.raises(ferrule.UnsupportedOperator, match="Odd', in 't2'"):
        ferrule.load(path)
    np.testing.assert_array_equal(ferrule.load(path, outputs=["t1"]).run(X)["t1"], -X)
    found = json.loads(CliRunner().invoke(main, ["info", str(path), "--json"]).stdout)
    assert (found["inputs"][0]["shape"], list(found["missing_operators"].values())) == ([1, 2], [["t2"]])
    assert "Operators that Ferrule lacks" in CliRunner().invoke(main, ["info", str(path)]).stdout


def test_another_batch_of_an_mnn_model(tmp_path):
    rows = np.vstack([X, X * 2])
    np.testing.assert_array_equal(ferrule.load(as_mnn(tmp_path), outputs=["t1"]).run(rows)["t1"], -rows)


@pytest.mark.parametrize("outputs", [[], [np.float32]])
def test_one_that_may_change_a_variable_is_always_needed(outputs):
    graph = tflite.Model().main
    resource = tflite.T(fields={"type": 13})
    handle = graph.apply("VAR_HANDLE", [], [resource], tflite.options("VarHandle", container="", sharedName="v"))
    graph.apply("FlexAssign", handle, outputs, custom=b"")
    with pytest.raises(ferrule.UnsupportedOperator, match="FlexAssign"):
        ferrule.load(graph.gives(*graph.apply("NEG", [tflite.fed(X)])).bytes())

"""protobuf's version, and the weights that are kept from it."""

import subprocess
import sys
import tomllib
from pathlib import Path

import google.protobuf
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node

import ferrule
from ferrule.readers.files import Contents
from ferrule.readers.onnx import OLDEST_PROTOBUF, read_tensor
from ferrule.readers.onnx.wire import LARGE, without_weights
from tests.readers.onnx_format.graphs import graph, load, model

W = np.random.default_rng(0).normal(size=LARGE).astype(np.float32)


def holding(tensor):
    built = model([node("Identity", ["w"], ["y"])], {}, ["y"])
    built.graph.initializer.append(tensor)
    return built


@pytest.mark.parametrize("version", ["3.20.3", "4.21.12", "4.24.4"])
def test_an_old_protobuf_is_named_with_the_command_that_mends_it(monkeypatch, version):
    data = holding(numpy_helper.from_array(W, "w")).SerializeToString()
    monkeypatch.setattr(google.protobuf, "__version__", version)
    with pytest.raises(ferrule.ModelError, match=rf"{version}, is too old. Run `pip install -U 'protobuf>=4.25'`"):
        ferrule.load(data)


def test_the_command_starts_without_protobuf(tmp_path):
    onnx.save(holding(numpy_helper.from_array(W, "w")), tmp_path / "m.onnx")
    script = "import sys; sys.modules['google.protobuf'] = None; from ferrule.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "info", tmp_path / "m.onnx"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "pip install -U 'protobuf>=4.25'" in done.stderr


def test_the_package_asks_for_the_protobuf_that_the_reader_needs():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    assert "protobuf>={}.{}".format(*OLDEST_PROTOBUF) in project["dependencies"]


def places():
    """A model for each place in which a file can hold a large tensor, whose output is that tensor."""
    tensor = numpy_helper.from_array(W, "w")
    constant = node("Constant", [], ["inner"], value=tensor)
    branch = graph([constant], [], ["inner"])
    function = helper.make_function("local", "F", [], ["inner"], [constant], [helper.make_opsetid("", 17)])
    calling = model([node("F", [], ["y"], domain="local")], {}, ["y"])
    calling.functions.append(function)
    return {
        "raw": holding(tensor),
        "floats": holding(helper.make_tensor("w", TensorProto.FLOAT, W.shape, W)),
        "doubles": holding(helper.make_tensor("w", TensorProto.DOUBLE, W.shape, W)),
        "constant": model([node("Constant", [], ["y"], value=tensor)], {}, ["y"]),
        "subgraph": model(
            [node("If", ["flag"], ["y"], then_branch=branch, else_branch=branch)], {}, ["y"], {"flag": True}
        ),
        "function": calling,
    }


@pytest.mark.parametrize("place", places())
def test_protobuf_never_sees_a_large_tensor(place, tmp_path):
    data = places()[place].SerializeToString()
    assert len(without_weights(Contents(data), "Model")) < 1000
    (tmp_path / "m.onnx").write_bytes(data)
    for source in (data, tmp_path / "m.onnx"):
        np.testing.assert_array_equal(ferrule.load(source).run({})["y"], W)


def test_values_that_come_in_several_fields_are_joined(tmp_path):
    """protobuf merges two encodings of a message that follow each other."""
    first = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[W.size + 1], float_data=W)
    (tmp_path / "w.pb").write_bytes(first.SerializeToString() + TensorProto(float_data=[7]).SerializeToString())
    np.testing.assert_array_equal(read_tensor(tmp_path / "w.pb")[1], [*W, 7])


def test_large_lists_of_integers_and_attributes():
    numbers = np.arange(LARGE) * 1000
    listed = holding(helper.make_tensor("w", TensorProto.INT64, numbers.shape, numbers))
    attribute = model([node("Constant", [], ["y"], value_ints=numbers.tolist())], {}, ["y"])
    for built in (listed, attribute):
        np.testing.assert_array_equal(load(built).run({})["y"], numbers)


def test_floats_are_not_taken_for_the_bytes_of_another_type():
    with pytest.raises(ferrule.ModelError, match="holds 0 bytes"):
        load(holding(TensorProto(name="w", data_type=TensorProto.INT32, dims=W.shape, float_data=W)))


def test_a_large_file_that_is_cut_or_damaged_is_judged_as_protobuf_judges_it():
    data = places()["subgraph"].SerializeToString()
    for length in (*range(LARGE, len(data), 997), len(data) - 1):
        with pytest.raises(ferrule.ModelError, match="cut short"):
            ferrule.load(data[:length])
    for at in range(data.index(W.tobytes())):
        for byte in (0, 0x7F, 0xFF):
            damaged = data[:at] + bytes([byte]) + data[at + 1 :]
            try:
                without_weights(Contents(damaged), "Model")
            except google.protobuf.message.DecodeError:
                with pytest.raises(google.protobuf.message.DecodeError):
                    onnx.ModelProto.FromString(damaged)

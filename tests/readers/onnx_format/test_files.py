"""What a file may hold, and what is refused."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node

import ferrule
from ferrule import ModelError, UnsupportedOperator
from ferrule.readers.onnx import read_tensor
from tests.readers.onnx_format.graphs import graph, load, model

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def adding():
    return model([node("Add", ["x", "w"], ["y"])], {"x": X}, ["y"], {"w": X * 2})


def holding(tensor):
    built = model([node("Identity", ["w"], ["y"])], {}, ["y"])
    built.graph.initializer.append(tensor)
    return built


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("name", [name for name in TensorProto.DataType.keys() if name not in ("UNDEFINED", "STRING")])  # noqa: SIM118
def test_every_element_type_is_read_as_onnx_reads_it(name, raw):
    code = TensorProto.DataType.Value(name)
    array = (
        np.array([1, 0, -1, 2, -2, 1, 1])
        .astype(np.float32)
        .astype(np.int8)
        .astype(helper.tensor_dtype_to_np_dtype(code))
    )
    tensor = numpy_helper.from_array(array, "w") if raw else helper.make_tensor("w", code, [7], array)
    actual, expected = load(holding(tensor)).run({})["y"], numpy_helper.to_array(tensor)
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual.astype(np.complex128), expected.astype(np.complex128))


def with_sparse_weight(indices):
    built = model([node("Add", ["x", "w"], ["y"])], {"x": X}, ["y"])
    values = numpy_helper.from_array(np.float32([10, 20]), "w")
    built.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    )
    return built


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights(indices):
    assert load(with_sparse_weight(indices)).run(X)["y"].tolist() == [[0, 11, 2], [3, 4, 25]]


@pytest.mark.parametrize("indices", [[1, 6], [-1, 0], [[0, 3], [1, 2]], [1]])
def test_sparse_indices_are_checked(indices):
    with pytest.raises(ModelError, match="sparse tensor 'w'"):
        load(with_sparse_weight(indices))


def save_external(folder, location="data/weights.bin", **entries):
    """The weights lie at an odd offset of data/weights.bin, whatever the model says."""
    (folder / "data").mkdir(parents=True)
    (folder / "data/weights.bin").write_bytes(b"..." + (X * 2).tobytes())
    built = adding()
    tensor = built.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": 3, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    (folder / "model.onnx").write_bytes(built.SerializeToString())
    return folder / "model.onnx"


def test_external_data(tmp_path):
    assert (ferrule.load(save_external(tmp_path)).run(X)["y"] == X * 3).all()


def test_external_data_as_onnx_saves_it(tmp_path):
    onnx.save(adding(), tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    assert (ferrule.load(tmp_path / "model.onnx").run(X)["y"] == X * 3).all()


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_stays_in_the_models_folder(tmp_path, way):
    outside = tmp_path / "outside.bin"
    outside.write_bytes(bytes(99))
    path = save_external(tmp_path / "model", {"parent": "../outside.bin", "absolute": outside, "link": "link.bin"}[way])
    (path.parent / "link.bin").symlink_to(outside)
    with pytest.raises(ModelError, match="outside the model's folder"):
        ferrule.load(path)


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"location": "absent.bin"}, "missing"),
        ({"location": "data"}, "missing"),
        ({"offset": 4}, "Download that file again"),
        ({"offset": -8}, "Download that file again"),
        ({"length": 8}, "its shape needs 24"),
        ({"offset": "soon"}, "damaged"),
    ],
)
def test_external_data_that_does_not_fit(tmp_path, entries, words):
    with pytest.raises(ModelError, match=words):
        ferrule.load(save_external(tmp_path, **entries))


def test_external_data_needs_a_path(tmp_path):
    with pytest.raises(ModelError, match="from its path"):
        ferrule.load(save_external(tmp_path).read_bytes())


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, "holds 8 bytes"),
        ({"dims": [3], "float_data": [1]}, "holds 4 bytes"),
        ({"dims": [-1, -2], "raw_data": bytes(8)}, "negative"),
        ({"dims": [2**62, 4], "raw_data": b""}, "tensor_bytes"),
        ({"dims": [2**62, 0]}, "tensor_bytes"),
        ({"dims": [2], "data_type": TensorProto.STRING, "string_data": [b"one"]}, "holds 1 values"),
        ({"dims": [1], "data_type": 77}, "not an element type"),
    ],
)
def test_tensors_that_do_not_fit_their_shape(fields, words):
    with pytest.raises(ModelError, match=words):
        load(holding(TensorProto(**{"name": "w", "data_type": TensorProto.FLOAT, **fields})))


def test_any_byte_but_zero_is_true():
    tensor = TensorProto(name="w", data_type=TensorProto.BOOL, dims=[3], raw_data=bytes([0, 1, 200]))
    assert load(holding(tensor)).run({})["y"].view(np.uint8).tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([node("Neg", ["y"], ["a"]), node("Neg", ["a"], ["y"])], "depends on its own output"),
        ([node("Neg", ["y"], ["y"])], "depends on its own output"),
        ([node("Neg", ["x"], ["y"]), node("Abs", ["x"], ["y"])], "written twice"),
        ([node("Neg", ["ghost"], ["y"])], "ghost"),
        ([node("Neg", ["x"], ["z"])], "'y'"),
        ([node("Neg", ["x"], ["z", "y"])], "only 1 outputs"),
    ],
)
def test_graphs_that_are_not_well_formed(nodes, words):
    with pytest.raises(ModelError, match=words):
        load(model(nodes, {"x": X}, ["y"]))


def test_nodes_may_come_in_any_order():
    built = model([node("Add", ["a", "x"], ["y"]), node("Mul", ["x", "x"], ["a"])], {"x": X}, ["y"])
    assert (load(built).run(X)["y"] == X * X + X).all()


def test_a_file_cut_at_any_byte_is_refused():
    data = model([node("Add", ["x", "w"], ["y"])], {"x": X}, ["y"], {"w": X})
    del data.opset_import[1:]
    data = data.SerializeToString()
    for length in range(len(data)):
        with pytest.raises(ModelError):
            ferrule.load(data[:length])


def test_one_error_lists_all_that_is_lacking():
    branch = graph([node("Warp", ["c"], ["inner"], "hidden", domain="local")], [], ["inner"])
    nodes = [
        node("Teleport", ["x"], ["a"], "one"),
        node("Teleport", ["a"], ["b"], "two"),
        node("Relu", ["b"], ["c"], "three", ceiling=6.0),
        node("If", ["flag"], ["y"], then_branch=branch, else_branch=branch),
    ]
    with pytest.raises(UnsupportedOperator) as caught:
        load(model(nodes, [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n"])], ["y"], {"flag": True}))
    for words in ("'Teleport', in 'one', 'two'", "'Relu with ceiling', in 'three'", "'local.Warp', in 'hidden'"):
        assert words in str(caught.value)


def test_the_node_limit_counts_before_anything_is_built():
    nodes = [node("Neg", [f"t{at}"], [f"t{at + 1}"]) for at in range(20)]
    with pytest.raises(ModelError, match="`nodes`"):
        load(model(nodes, {"t0": X}, ["t20"]), config={"limits": {"nodes": 10}})


def test_inputs_are_described_and_weights_are_not_among_them():
    built = adding()
    built.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", None, -1, "?", 0, 3]))
    built.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [2, 3]))
    assert load(built).inputs == [ferrule.TensorInfo("x", np.float32, ("batch", None, None, None, 0, 3))]


def test_only_the_wanted_outputs_are_built():
    nodes = [node("Neg", ["x"], ["inner"]), node("Reshape", ["inner", "impossible"], ["y"])]
    assert (load(model(nodes, {"x": X}, ["y"], {"impossible": [7]}), outputs=["inner"]).run(X)["inner"] == -X).all()


def test_a_tensor_file(tmp_path):
    onnx.save_tensor(numpy_helper.from_array(X, "x"), tmp_path / "x.pb")
    name, array = read_tensor(tmp_path / "x.pb")
    assert (name, array.tolist()) == ("x", X.tolist())
    (tmp_path / "x.pb").write_bytes(b"\xff\xff")
    with pytest.raises(ModelError, match=r"x\.pb"):
        read_tensor(tmp_path / "x.pb")


def test_a_common_model_imports_neither_onnx_nor_ml_dtypes(tmp_path):
    onnx.save(adding(), tmp_path / "model.onnx")
    script = "import sys, ferrule; ferrule.load(sys.argv[1]); print({'onnx', 'ml_dtypes'} & set(sys.modules))"
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.onnx"], text=True)
    assert output.strip() == "set()"


def test_a_rare_operator_names_the_package_that_it_needs(monkeypatch):
    monkeypatch.setattr("importlib.metadata.distributions", lambda **_: iter(()))
    built = model([node("SoftmaxCrossEntropyLoss", ["x", "labels"], ["y"])], {"x": X}, ["y"], {"labels": [0]})
    with pytest.raises(UnsupportedOperator, match="pip install onnx"):
        load(built)

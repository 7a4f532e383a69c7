"""Files that break ONNX's rules in ways that onnxruntime passes over."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node

import ferrule
from tests.readers.onnx_format.graphs import assert_model_agrees, graph, info, load, model

X = np.arange(12, dtype=np.float32).reshape(2, 3, 2)
NEGATE = node("Neg", ["x"], ["y"])


def hollow(**fields):
    return TensorProto(**{"name": "w", "data_type": TensorProto.FLOAT, "dims": X.shape, **fields})


def with_weights(nodes, *weights, outputs=("y",)):
    built = model(nodes, {"x": X}, outputs)
    built.graph.initializer.extend(weights)
    return built


ELSEWHERE = [onnx.StringStringEntryProto(key="location", value="gone.bin")]
FAULTS = [
    {},
    {"raw_data": b"1234"},
    {"dims": [-1]},
    {"dims": [2**40]},
    {"data_location": 1, "external_data": ELSEWHERE},
]


@pytest.mark.parametrize("fields", FAULTS)
def test_an_unused_weight_needs_no_data(fields, tmp_path):
    built = with_weights([NEGATE], hollow(**fields))
    assert_model_agrees(built, {"x": X})
    (tmp_path / "m.onnx").write_bytes(built.SerializeToString())
    np.testing.assert_array_equal(ferrule.load(tmp_path / "m.onnx").run(X)["y"], -X)


def test_nor_does_an_unused_constant_or_a_weight_that_is_replaced():
    assert_model_agrees(with_weights([NEGATE, node("Constant", [], ["c"], value=hollow())]), {"x": X})
    replaced = with_weights([node("Add", ["x", "w"], ["y"])], hollow(), numpy_helper.from_array(X, "w"))
    assert_model_agrees(replaced, {"x": X})


def test_it_does_not_become_an_input():
    built = with_weights([NEGATE], hollow())
    built.graph.input.append(info("w", X))
    built.ir_version = 3
    assert_model_agrees(built, {"x": X})


BRANCH = graph([node("Neg", ["w"], ["inner"])], [], ["inner"])
CHOOSE = [node("Constant", [], ["c"], value=numpy_helper.from_array(np.array(True)))]
CHOOSE += [node("If", ["c"], ["y"], then_branch=BRANCH, else_branch=BRANCH)]


@pytest.mark.parametrize(
    "built",
    [
        with_weights([node("Add", ["x", "w"], ["y"])], hollow()),
        with_weights([NEGATE], hollow(), outputs=["y", "w"]),
        with_weights(CHOOSE, hollow()),
        with_weights([node("Constant", [], ["y"], value=hollow())]),
    ],
)
def test_one_that_is_read_does(built):
    with pytest.raises(ferrule.ModelError, match="'w' holds 0 bytes"):
        load(built)


@pytest.mark.parametrize(
    ("operator", "imported"),
    [
        (node("Softmax", ["x"], ["y"]), "com.microsoft"),  # before opset 13, it takes other axes
        (node("LabelEncoder", ["x"], ["y"], domain="ai.onnx.ml", keys_floats=[1.0], values_floats=[5.0]), ""),
    ],
)
def test_a_domain_that_is_not_imported_has_its_newest_operators(operator, imported):
    built = model([operator], {"x": X}, ["y"])
    del built.opset_import[:]
    built.opset_import.append(helper.make_opsetid(imported, 1 if imported else 13))
    assert_model_agrees(built, {"x": X})

"""A model's strings are UTF-8, and bytes that are not are kept, in every format and every place."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node as node

import ferrule
from tests.readers.mnn import building as mnn
from tests.readers.onnx_format.graphs import model
from tests.readers.tflite import building as tflite

X = np.float32([1, -2])
#: Two names in Latin-1, which a decoder that replaces bytes would take for the same.
SAVED = {b"in_A": b"caf\xe9", b"in_B": b"caf\xe8"}


def difference(format, folder):
    if format == "onnx":
        return model([node("Sub", ["in_A", "in_B"], ["y"])], {"in_A": X, "in_B": X}, ["y"]).SerializeToString()
    if format == "tflite":
        inputs = [tflite.fed(X, fields={"name": name}) for name in SAVED]
        return tflite.single("SUB", inputs).bytes()
    graph = mnn.single("BinaryOp", [mnn.Fed(X), mnn.Fed(X)], BinaryOp={"opType": "SUB"})
    graph.tensors[:2] = "in_A", "in_B"
    return graph.save(folder).read_bytes()


@pytest.mark.parametrize("format", ["onnx", "tflite", "mnn"])
def test_names_that_are_not_utf8(format, tmp_path):
    data = difference(format, tmp_path)
    for placeholder, name in SAVED.items():
        data = data.replace(placeholder, name)
    session = ferrule.load(data)
    first, second = (info.name for info in session.inputs)
    assert [name.encode(errors="surrogateescape") for name in (first, second)] == [*SAVED.values()]
    (y,) = session.run({first: X * 3, second: X}).values()
    assert y.tolist() == [2, -4]


def test_a_string_is_the_same_in_a_tensor_and_in_an_attribute():
    texts = [*SAVED.values(), "café".encode()]
    nodes = [node("Constant", [], ["listed"], value_strings=texts), node("Equal", ["listed", "w"], ["y"])]
    built = model(nodes, {}, ["y"])
    built.graph.initializer.append(helper.make_tensor("w", TensorProto.STRING, [1], texts[:1]))
    assert ferrule.load(built.SerializeToString()).run({})["y"].tolist() == [True, False, False]

"""Files that are damaged, incomplete or beyond Ferrule get an error that says so."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import ferrule
from tests.readers.tflite.building import Model, T, fed, ints, options, single
from tests.readers.tflite.test_weights import sparse

FLOATS = np.float32([1, -2, 3])


def refused(model, words, error=ferrule.ModelError, **settings):
    with pytest.raises(error, match=words) as caught:
        ferrule.load(model.bytes(), backend="reference", **settings)
    return str(caught.value)


def addition(constant=FLOATS):
    return single("ADD", [fed(FLOATS), constant], given=options("Add"))


def test_missing_operators_are_listed_together_from_every_subgraph():
    model = Model()
    branch = model.graph()
    branch.gives(*branch.apply("SKIP_GRAM", [fed(FLOATS)], [T(fields={"name": "inner"})]))
    (x,) = model.main.apply("FlexErf", [fed(FLOATS), T(shape=(4,))], custom=b"")
    given = options("If", thenSubgraphIndex=1, elseSubgraphIndex=1)
    model.main.gives(*model.main.apply("IF", [fed([True]), x], given=given))
    message = refused(model, "lacks", ferrule.UnsupportedOperator)
    assert "'FlexErf', in 't2'" in message
    assert "'SKIP_GRAM', in 'inner'" in message


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("inputs", [0, 9], "tensor 9, and has 3"),
        ("inputs", [0, -2], "tensor -2"),
        ("inputs", [0, -1], "input 1 is missing"),
        ("inputs", [0, 2], "before it is read"),
        ("outputs", [0], "written twice"),
        ("opcodeIndex", 4, "operator code 4"),
    ],
)
def test_operators(field, value, words):
    model = addition()
    setattr(model.main.table.operators[0], field, value)
    refused(model, words)


@pytest.mark.parametrize(
    ("constant", "words"),
    [
        (T(FLOATS, fields={"buffer": 5}), "no buffer 5"),
        (T(FLOATS, fields={"buffer": 0}), "no weights"),
        (T(FLOATS, fields={"shape": [4]}), "12 bytes of data in place of 16"),
        (T(FLOATS, fields={"shape": [-3]}), "the shape"),
        (T(FLOATS, fields={"shape": [2**30] * 4}), "tensor_bytes"),
        (T(FLOATS, fields={"type": 99}), "unknown type"),
        (T(FLOATS, fields={"externalBuffer": 3}), "no external buffer"),
        (T(FLOATS, fields={"type": schema.TensorType.STRING}), "cut short"),
        (T(FLOATS[:2]), "do not broadcast"),
        (T(ints(1, 2, 3)), "different types"),
        (T(np.int8([1, 2, 3]), scale=[1, 2]), "2 scales"),
        (T(np.int8([1, 2, 3]), scale=np.nan), "not finite"),
        (T(np.int8([1, 2, 3]), scale=1, zero=200), "cannot hold"),
    ],
)
def test_tensors(constant, words):
    refused(addition(constant), words)


def test_a_buffer_outside_the_file():
    model = addition()
    model.table.buffers[1] = schema.BufferT(offset=2**40, size=12)
    refused(model, "past the end")


@pytest.mark.parametrize(
    ("vector", "values"), [("arrayIndices", [0, 2]), ("arrayIndices", [0, -1]), ("arraySegments", [0, 3, 2])]
)
def test_sparse_indices(vector, values):
    weights = sparse(np.eye(2, dtype=np.float32), (1, 1))
    getattr(weights.fields["sparsity"].dimMetadata[1], vector).values = values
    refused(single("DENSIFY", [weights]), "sparse layout")


@pytest.mark.parametrize("fields", [{"strideH": 0}, {"dilationHFactor": -1}, {"fusedActivationFunction": 9}])
def test_attributes(fields):
    x, given = np.ones((1, 3, 3, 1), np.float32), options("Conv2D", **{"strideH": 1, "strideW": 1, **fields})
    refused(single("CONV_2D", [fed(x), x, None], given=given), r"Node 't2' \(CONV_2D\)")


def nested(depth, last_calls=None, calls=1):
    model = Model()
    for level, graph in enumerate([model.main, *(model.graph() for _ in range(depth))]):
        x, callee = graph.add(fed(FLOATS)), level + 1 if level < depth else last_calls
        for _ in range(calls if callee is not None else 0):
            given = options("If", thenSubgraphIndex=callee, elseSubgraphIndex=callee)
            (x,) = graph.apply("IF", [np.array([True]), x], given=given)
        graph.gives(x)
    return model


def test_subgraphs():
    refused(nested(2, last_calls=1), "calls itself")
    refused(nested(2, last_calls=7), "subgraph 7, and has 3")
    refused(nested(4), "nesting", config={"limits": {"nesting": 3}})
    refused(nested(40, calls=2), "nodes")
    assert len(ferrule.load(nested(3).bytes(), config={"limits": {"nesting": 3}}).run(FLOATS)) == 1


def test_every_truncation_is_refused_or_harmless():
    content = addition().bytes()
    for length in range(len(content)):
        try:
            (y,) = ferrule.load(content[:length], backend="reference").run(FLOATS).values()
        except ferrule.ModelError:
            continue
        np.testing.assert_array_equal(y, FLOATS * 2)

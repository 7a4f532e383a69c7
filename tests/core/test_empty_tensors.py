"""A run leaves out what is empty, but the tracer computes it in numpy when a shape or a branch waits for it."""

from dataclasses import replace

import numpy as np

import ferrule
from ferrule.graph.ir import Value
from ferrule.kinds import KINDS
from ferrule.ops import Tensor
from ferrule.ops.builder import Builder, evaluate
from ferrule.testing.test_conformance import CASES
from tests.onnx_builder import OnnxBuilder, assert_same, oracle, random_floats


def nodes_of(case):
    arrays = [draw(np.random.default_rng(0)) for draw in case.input_sets[0]]
    with Builder() as builder:
        case.function(*(Tensor(Value(array.dtype, array.shape)) for array in arrays))
    return builder.nodes


def with_no_batch(node):
    """The node with no rows in its computed inputs and the shapes of its results, or None if its kind refuses that."""
    inputs = [Value(v.dtype, (0, *v.shape[1:])) if v.data is None and v.shape else v for v in node.inputs]
    try:
        return replace(node, inputs=tuple(inputs)), [shape for _, shape in KINDS[node.kind].infer(inputs, node.attrs)]
    except ferrule.FerruleError:
        return None


def test_every_kind_computes_a_batch_of_none():
    nodes = [node for case in CASES if "large" not in case.name for node in nodes_of(case) if node.kind != "host"]
    emptied = [found for found in map(with_no_batch, nodes) if found and all(0 in shape for shape in found[1])]
    assert {"conv", "conv_transpose", "pool", "matmul", "attention"} <= {node.kind for node, _ in emptied}
    for node, shapes in emptied:
        arrays = [np.zeros(value.shape, value.dtype) if value.data is None else value.data for value in node.inputs]
        assert [array.shape for array in evaluate(node, arrays)] == list(map(tuple, shapes)), node.kind


def test_a_count_that_waits_for_a_convolution_of_no_pictures():
    m = OnnxBuilder()
    features = m.Conv(m.input("x", ["n", 2, 5, 5]), random_floats(3, 2, 3, 3))
    model, inputs = m.finish(m.NonZero(m.Less(m.ReduceSum(features, [0]), 1.0))), {"x": random_floats(0, 2, 5, 5)}
    assert_same(ferrule.load(model).run(inputs), oracle(model)(inputs))

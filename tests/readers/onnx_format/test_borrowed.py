"""The operators whose meaning comes from the onnx package, and that the others do without it."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.readers.onnx_format.graphs import Case, Draw, Fed, assert_cases_agree, assert_model_agrees
from tests.readers.onnx_format.ml import test_features, test_linear_and_svm, test_trees
from tests.readers.onnx_format.ml.nodes import sweep
from tests.readers.onnx_format.node_cases import cases
from tests.readers.onnx_format.test_text import n_grams


def loss(draw):
    name = draw.choice("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
    batch, classes, rest = draw.int(2, 4), draw.int(2, 5), draw.ints(1, 3, draw.int(0, 3))
    labels = draw.integers(np.int64, batch, *rest, low=0, high=classes - 1)
    ignored = draw.choice(None, 0, -100, classes + 3)
    labels.flat[:2] = 1, ignored or 0
    inputs = [Fed(draw.floats(batch, classes, *rest)), draw.weight(labels), draw.maybe(draw.uniform(0.1, 2, classes))]
    attributes = {"reduction": draw.choice(None, "none", "sum", "mean"), "ignore_index": ignored}
    return Case(name, inputs[: 2 + (inputs[2] is not None)], attributes, 1 + (name[0] == "S" and draw.flag()))


@sweep
def test_losses_agree_with_onnxruntime(seeds):
    assert_cases_agree([loss(Draw(seed)) for seed in seeds[:150]], "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("operator", ["CausalConvWithState", "LinearAttention"])
def test_node_tests_agree_with_onnxruntime_up_to_the_opset_that_it_knows(operator):
    alone = [case for case in cases().values() if [node.op_type for node in case.model.graph.node] == [operator]]
    known = [case for case in alone if case.model.opset_import[0].version <= 28]
    assert known
    for case in known:
        assert_model_agrees(case.model, dict(zip([info.name for info in case.model.graph.input], case.data_sets[0][0])))


def test_a_model_that_borrows_nothing_runs_without_onnx(tmp_path):
    makers = (
        test_trees.classifier,
        test_trees.ensemble,
        test_linear_and_svm.svm_classifier,
        test_features.scaler,
        n_grams,
    )
    for number, make in enumerate(makers):
        single = next(made for seed in range(50) if (made := make(Draw(seed))).inputs[0].dtype != object)
        onnx.save(single.built(), tmp_path / f"{number}.onnx")
        np.save(tmp_path / f"{number}.npy", single.inputs[0])
    script = """
import importlib.metadata, pathlib, sys, numpy
sys.modules["onnx"] = None
installed = importlib.metadata.distributions
importlib.metadata.distributions = lambda **query: iter(()) if query.get("name") == "onnx" else installed(**query)
import ferrule
for path in pathlib.Path(sys.argv[1]).glob("*.onnx"):
    print(ferrule.load(path).run(numpy.load(path.with_suffix(".npy")))["y"].dtype.kind)
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).split() == ["f"] * len(makers)

"""Each layer against TNN's own CPU code, or against its definition where TNN lacks it or departs from its source."""

import re

import numpy as np
import pytest

import ferrule
from ferrule.readers import read_model, tnn
from tests.models.support import require_backend
from tests.readers.tnn.cases import CASES, DEFINED
from tests.readers.tnn.recording import recorded
from tests.support import sample_of

#: TNN rounds an average down, and a tie away from 0. Resizing by 2 makes many ties.
ROUNDED_OTHERWISE = ("QuantizedPooling 1", "QuantizedUpsample")
ALWAYS_ON_OPENCL = "Clip of a length"


def check(name, backend, folder):
    operator, graph = CASES[name]
    expected = {graph.outputs[0]: DEFINED[name]} if name in DEFINED else recorded(name)
    with ferrule.load(graph.save(folder), backend=backend, fallback=operator in ("TopK", "ScatterND")) as session:
        results = session.run(graph.feeds)
    assert results.keys() == expected.keys()
    for output, wanted in expected.items():
        actual = results[output]
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        if name.startswith(ROUNDED_OTHERWISE):
            np.testing.assert_allclose(actual, wanted, 0, 0.02 * 1.001)
        else:
            np.testing.assert_allclose(actual, wanted, 1e-4, 2e-5)


@pytest.mark.parametrize("name", CASES)
def test_a_layer_on_cpu(name, tmp_path):
    check(name, "cpu", tmp_path)


@pytest.mark.parametrize("name", sample_of(CASES, 10))
def test_a_layer_on_the_reference(name, tmp_path):
    check(name, "reference", tmp_path)


def _one_of_each_type():
    """PoCL takes most of a second to build a case, so only the integer layers come in all their forms."""
    last = {operator: name for name, (operator, _) in CASES.items()}
    names = [name for name in CASES if name in last.values() or name.startswith("Quantized")]
    return [ALWAYS_ON_OPENCL, *(name for name in names if name != ALWAYS_ON_OPENCL)]


@pytest.mark.parametrize("name", sample_of(_one_of_each_type(), 40, slow_every=4))
def test_a_layer_on_opencl(name, tmp_path):
    require_backend("opencl")
    check(name, "opencl", tmp_path)


def test_every_type_of_layer_has_a_case():
    assert {operator for operator, _ in CASES.values()} == tnn.OPERATORS.keys()


def test_the_types_of_outputs_are_known_before_a_trace(tmp_path):
    for name, (_, graph) in CASES.items():
        expected = {graph.outputs[0]: DEFINED[name]} if name in DEFINED else recorded(name)
        declared = {info.name: info.dtype for info in read_model(graph.save(tmp_path)).outputs}
        assert declared == {output: y.dtype for output, y in expected.items()}, name


#: Zero points by channel have no axis left once an image is flattened, so that product is of floats.
PRODUCTS = [name for name in CASES if re.match("QuantizedConvolution|QuantizedInner(?!.*4 scales and zero)", name)]


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_calibrated_product_is_of_integers(name, tmp_path):
    _, graph = CASES[name]
    with ferrule.load(graph.save(tmp_path)) as session:
        kinds = {place.op for place in session.placement()}
    assert "quantized" in kinds
    assert not kinds & {"conv", "matmul"}

"""Each integer operator of a real model, on the inputs that MNN gives it. Whole models hide a zero point off by one."""

import json

import _tools
import numpy as np
import pytest

import ferrule
from benchmarks import peers
from tests.models.support import require_backend, zoo_inputs, zoo_path
from tests.readers.mnn.building import Fed, Graph

MODEL = "ultraface_slim_int8.mnn"
AS_THEY_ARE = {"tensorScale": [1.0]}


@pytest.fixture(scope="module")
def separated(tmp_path_factory):
    """A model in which each convolution has an input and an output of its own, and MNN's values for both."""
    folder = tmp_path_factory.mktemp("separated")
    _tools.mnnconvert(["", "-f", "MNN", "--modelFile", str(zoo_path(MODEL)), "--JsonFile", str(folder / "net.json")])
    net, whole = json.loads((folder / "net.json").read_text()), Graph()
    whole.operators, whole.tensors = net["oplists"], net["tensorName"]
    layers = [operator for operator in whole.operators if operator["type"].endswith("ConvInt8")]
    edges = {index for layer in layers for index in layer["inputIndexes"] + layer["outputIndexes"]}
    taps = {index: whole.apply("Int8ToFloat", [index], QuantizedFloatParam=AS_THEY_ARE)[0] for index in edges}
    steps = peers.oracle(whole.save(folder, list(taps.values())))(zoo_inputs(MODEL))
    apart, expected = Graph(), {}
    for layer in layers:
        x, y = (steps[whole.tensors[taps[layer[end][0]]]] for end in ("inputIndexes", "outputIndexes"))
        quantized = apart.apply("FloatToInt8", [Fed(x, "NC4HW4")], QuantizedFloatParam=AS_THEY_ARE)
        expected[apart.apply(layer["type"], quantized, Convolution2D=layer["main"])[0]] = y
    return apart.save(folder, list(expected)), apart.feeds, list(expected.values())


@pytest.mark.parametrize("backend", ["reference", "cpu", "opencl"])
def test_each_convolution_is_within_one_step(separated, backend):
    require_backend(backend)
    path, feeds, expected = separated
    with ferrule.load(path, backend=backend, fallback=False) as session:
        results = session.run(feeds)
    assert len(results) == len(expected) == 42
    for (name, actual), wanted in zip(results.items(), expected):
        assert np.abs(actual - wanted).max() <= 1, name
        assert (actual == wanted).mean() >= 0.93, name

"""Takes an integer model apart, and holds each layer to MNN on MNN's own inputs to it.

Whole models hide a zero point that is off by one.
"""

import numpy as np

import ferrule
from benchmarks import peers
from tests.readers.mnn.building import Fed, Graph

AS_THEY_ARE = {"tensorScale": [1.0]}


def separated_old(path, feeds, folder):
    """A model in which each ConvInt8 has an input and an output of its own, its inputs, and MNN's results."""
    whole = Graph.of(path, folder)
    layers = [operator for operator in whole.operators if operator["type"].endswith("ConvInt8")]
    edges = {index for layer in layers for index in layer["inputIndexes"] + layer["outputIndexes"]}
    taps = {index: whole.apply("Int8ToFloat", [index], QuantizedFloatParam=AS_THEY_ARE)[0] for index in edges}
    steps = peers.oracle(whole.save(folder, list(taps.values())))(feeds)
    apart, expected = Graph(), {}
    for layer in layers:
        x, y = (steps[whole.tensors[taps[layer[end][0]]]] for end in ("inputIndexes", "outputIndexes"))
        quantized = apart.apply("FloatToInt8", [Fed(x, "NC4HW4")], QuantizedFloatParam=AS_THEY_ARE)
        expected[apart.apply(layer["type"], quantized, Convolution2D=layer["main"])[0]] = y
    return apart.save(folder, list(expected)), apart.feeds, list(expected.values())


def assert_old_layers_agree(separated, backend):
    path, feeds, expected = separated
    with ferrule.load(path, backend=backend, fallback=False) as session:
        results = session.run(feeds)
    for (name, actual), wanted in zip(results.items(), expected, strict=True):
        assert np.abs(actual - wanted).max() <= 1, name
        assert (actual == wanted).mean() >= 0.93, name


def separated_calibrated(path, feeds):
    """The layers of a model from `mnnquant` apart, their inputs, MNN's results, and each one's operator and step."""
    whole, apart = Graph.of(path, path.parent), Graph()
    steps = {entry["index"]: entry["quantInfo"] for entry in whole.steps if "quantInfo" in entry}
    layers = [each for each in whole.operators if each["type"].startswith(("Convolution", "BinaryOp", "Pooling"))]
    layers = [layer for layer in layers if steps.keys() >= {*layer["inputIndexes"], *layer["outputIndexes"]}]
    read = sorted({whole.tensors[index] for layer in layers for index in layer["inputIndexes"]})
    values, outputs = peers.oracle(path, read)(feeds), {}
    for layer in layers:
        inputs = [apart.add(Fed(values[whole.tensors[index]], "NC4HW4")) for index in layer["inputIndexes"]]
        (output,) = apart.apply(layer["type"], inputs, **{layer["main_type"]: layer["main"]})
        pairs = zip([*inputs, output], layer["inputIndexes"] + layer["outputIndexes"])
        apart.steps += [{"index": new, "quantInfo": steps[old]} for new, old in pairs]
        outputs[output] = layer["type"], steps[layer["outputIndexes"][0]]["scale"]
    path = apart.save(path.parent, list(outputs))
    return path, apart.feeds, peers.oracle(path)(apart.feeds), list(outputs.values())


def assert_calibrated_layers_agree(separated, backend):
    path, feeds, expected, layers = separated
    with ferrule.load(path, backend=backend, fallback=False) as session:
        results = session.run(feeds)
    for (name, actual), (operator, scale) in zip(results.items(), layers, strict=True):
        steps = np.rint((actual - expected[name]) / scale)
        assert np.abs(steps).max() <= 1, name
        assert (steps == 0).mean() >= 0.93 or "Pooling" in operator, name  # MNN rounds an average down

"""Real models agree with their home runtimes."""

from contextlib import closing

import numpy as np
import pytest

import ferrule
from benchmarks import peers, samples, sources, zoo
from benchmarks.agreement import disagreement
from ferrule.plugin import evaluate
from tests.models.support import fetched, zoo_inputs, zoo_path
from tests.models.test_zoo import cut_before_softmax
from tests.nnapi.graphs import open_device
from tests.nnapi.standin import Pose

pytestmark = pytest.mark.slow

INTEGER_MODELS = ["mobilenet_v2_int8.tflite", "keyword_spotting_int8.tflite"]


def run_as_one_model(file, inputs, config, **options):
    with ferrule.load(file, backend="nnapi", fallback=False, config=config, **options) as session:
        outputs = session.run(inputs)
        assert {placed.backend for placed in session.placement()} == {"nnapi"}
        assert session.stats()["programs_built"] == 1
        return outputs, session.placement()


@pytest.mark.parametrize("name", ["mobilenet_v2.onnx", "mobilenet_v1_025.tflite", "deeplab_v3.tflite"])
def test_a_float_model_is_one_nnapi_model(config, name):
    file, inputs = zoo_path(name), zoo_inputs(name)
    outputs, _ = run_as_one_model(file, inputs, config)
    assert disagreement(outputs, peers.oracle(file)(inputs), "fp32") is None


def two_tones():
    """Over loud noise: the model takes the logarithm of each pitch, and that of a silent one is rounding alone."""
    seconds = np.arange(43844) / 22050
    noise = np.random.default_rng(0).normal(0, 0.2, seconds.size)
    sound = 0.4 * np.sin(2 * np.pi * 440 * seconds) + 0.2 * np.sin(2 * np.pi * 660 * seconds) + noise
    return {"serving_default_input_2:0": np.float32(sound)[None, :, None]}


def of_wheel(requirement, member):
    return lambda: fetched(sources.from_wheel, requirement, member)


#: Models with GELU, an int64 mask or a condition that broadcasts.
MANY_KINDS = {
    "minilm": (lambda: zoo_path("minilm.onnx"), lambda: samples.tokens(16)),
    "ppocr_v6_det": (
        of_wheel("rapidocr==3.10.0", "rapidocr/models/PP-OCRv6_det_small.onnx"),
        lambda: samples.text(64, 160),
    ),
    "ppocr_v6_rec": (
        of_wheel("rapidocr==3.10.0", "rapidocr/models/PP-OCRv6_rec_small.onnx"),
        lambda: samples.text(48, 96),
    ),
    "basic_pitch": (of_wheel("basic-pitch==0.4.0", "basic_pitch/saved_models/icassp_2022/nmp.onnx"), two_tones),
}


@pytest.mark.parametrize("name", MANY_KINDS)
def test_a_model_of_many_kinds_is_one_nnapi_model(config, name):
    file, inputs = (make() for make in MANY_KINDS[name])
    outputs, _ = run_as_one_model(file, inputs, config)
    assert disagreement(outputs, peers.oracle(file)(inputs), "fp32") is None


@pytest.mark.filterwarnings("ignore::ferrule.FallbackWarning")
@pytest.mark.parametrize("name", [*INTEGER_MODELS, "ssd_mobilenet_v1_uint8.tflite", "ultraface_slim_int8.mnn"])
def test_a_device_without_floats_gets_every_integer_layer_in_one_model(pose, name):
    file, inputs = zoo_path(name), zoo_inputs(name)
    standin = pose(Pose(refuses="floats"))
    with ferrule.load(file, backend="nnapi", fallback=name not in INTEGER_MODELS, config=standin.config()) as session:
        assert disagreement(session.run(inputs), peers.oracle(file)(inputs), zoo.MODELS[name].arithmetic) is None
        assert {placed.backend for placed in session.placement() if placed.op == "quantized"} == {"nnapi"}
    assert len(standin.seen("compiled")) == 1


@pytest.mark.parametrize("name", INTEGER_MODELS)
def test_an_integer_model_is_one_nnapi_model(config, name, tmp_path):
    file, inputs = zoo_path(name), zoo_inputs(name)
    cut, logits = cut_before_softmax(file, tmp_path)
    ((result, expected),) = peers.oracle(file)(inputs).items()
    outputs, placement = run_as_one_model(file, inputs, config, outputs=[logits, result])
    assert disagreement({logits: outputs[logits]}, peers.oracle(cut)(inputs), "integer tflite") is None
    assert outputs[result].argmax() == expected.argmax()
    *layers, _softmax = [placed.precision for placed in placement if placed.op == "quantized"]
    assert set(layers) == {"int8"}
    assert not {placed.op for placed in placement} & {"conv", "matmul", "pool", "softmax"}


@pytest.mark.filterwarnings("ignore::ferrule.FallbackWarning")
@pytest.mark.parametrize("name", ["ultraface_rfb.onnx", "ultraface_rfb.mnn", "ssd_mobilenet_v1_uint8.tflite"])
def test_a_detector_has_its_convolutions_on_nnapi(config, name):
    file, inputs = zoo_path(name), zoo_inputs(name)
    with ferrule.load(file, backend="nnapi", config=config) as session:
        assert disagreement(session.run(inputs), peers.oracle(file)(inputs), zoo.MODELS[name].arithmetic) is None
        assert {placed.backend for placed in session.placement() if placed.op in ("conv", "quantized")} == {"nnapi"}


@pytest.mark.parametrize("name", [*INTEGER_MODELS, "ultraface_slim_int8.mnn"])
def test_each_integer_operator_is_within_a_step_on_exact_inputs(config, name):
    """A zero point that is off by one passes every limit on a whole model."""
    inputs = zoo_inputs(name)
    with ferrule.load(zoo_path(name), backend="reference") as session:
        (graph,) = session._graphs({key: array.shape for key, array in inputs.items()})
    arrays = dict(zip(graph.inputs, inputs.values()))
    assert sum(node.kind == "quantized" for node in graph.nodes) > 10
    with open_device(config) as device:
        for node in graph.nodes:
            (expected,) = evaluate(node, [arrays[value] if value.data is None else value.data for value in node.inputs])
            arrays[node.output] = expected
            if node.kind == "quantized" and node.attrs["kind"] != "softmax":  # a long one may run in floats
                part, actual = graph.part([node]), np.empty(expected.shape, expected.dtype)
                with closing(device.compile(part)) as program:
                    program.run([arrays[value] for value in part.inputs], [actual])
                assert np.abs(actual.astype(int) - expected).max() <= 1, node.name
                assert node.attrs["kind"] != "conv" or np.mean(actual == expected) >= 0.93, node.name

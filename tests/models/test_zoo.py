"""Every real model against its home runtime, wholly on each backend."""

import numpy as np
import pytest
import tflite

import ferrule
from benchmarks import peers, zoo
from benchmarks.agreement import disagreement
from tests.models.support import require_backend, zoo_inputs, zoo_path

pytestmark = pytest.mark.slow

CLASSIFIERS = ["mobilenet_v2.onnx", "resnet18.onnx", "resnet50.onnx", "mobilenet_v2_int8.tflite"]
SOFTMAX_LAST = [name for name, model in zoo.MODELS.items() if model.arithmetic in ("integer tflite", "hybrid tflite")]
#: The inputs of each run of one session, for models whose default inputs alone would prove too little.
RUNS = {
    **{name: [{"photo": photo} for photo in zoo.PHOTO_CLASSES] for name in CLASSIFIERS},
    "minilm.onnx": [{"length": length, "batch": batch} for length in (128, 23) for batch in (1, 3)],
    "minilm_int8.onnx": [{"length": 128}, {"length": 23, "batch": 3}],
    "ppocr_det.onnx": [{}, {"height": 96, "width": 352}],
    "ppocr_rec.onnx": [{}, {"width": 517, "batch": 2}],
    "silero_vad.onnx": [{}, {"rate": 8000}, {"batch": 2, "index": 3}],
}
WHOLE = [name for name, model in zoo.MODELS.items() if name not in SOFTMAX_LAST and model.arithmetic != "no weights"]


@pytest.fixture(params=["cpu", "opencl"])
def load(request):
    require_backend(request.param)
    sessions = []

    def load(file, **options):
        sessions.append(ferrule.load(file, backend=request.param, fallback=False, **options))
        return sessions[-1]

    yield load
    for session in sessions:
        session.close()


def check_class(name, options, outputs):
    if name in CLASSIFIERS:
        (scores,) = outputs.values()
        assert scores.ravel()[-1000:].argmax() == zoo.PHOTO_CLASSES[options["photo"]]


@pytest.mark.parametrize("name", WHOLE)
def test_agrees_with_its_home_runtime(load, name):
    session, oracle = load(zoo_path(name)), peers.oracle(zoo_path(name))
    for options in RUNS.get(name, [{}]):
        inputs = zoo_inputs(name, **options)
        outputs, expected = session.run(inputs), oracle(inputs)
        assert disagreement(outputs, expected, zoo.MODELS[name].arithmetic) is None, options
        assert {k: v.dtype for k, v in outputs.items()} == {k: v.dtype for k, v in expected.items()}
        check_class(name, options, outputs)


def cut_before_softmax(file, folder):
    """A copy whose output is the softmax's input, and that tensor's name. XNNPACK shows no inner tensors."""
    data = bytearray(file.read_bytes())
    model = tflite.Model.GetRootAs(data)
    graph = model.Subgraphs(0)
    operators = [graph.Operators(index) for index in range(graph.OperatorsLength())]
    (softmax,) = [
        operator
        for operator in operators
        if model.OperatorCodes(operator.OpcodeIndex()).DeprecatedBuiltinCode() == tflite.BuiltinOperator.SOFTMAX
    ]
    graph.OutputsAsNumpy()[0] = softmax.Inputs(0)
    (folder / file.name).write_bytes(data)
    return folder / file.name, graph.Tensors(softmax.Inputs(0)).Name().decode()


@pytest.mark.parametrize("name", SOFTMAX_LAST)
def test_quantised_classifier_agrees_before_softmax(load, name, tmp_path):
    arithmetic = zoo.MODELS[name].arithmetic
    cut, logits = cut_before_softmax(zoo_path(name), tmp_path)
    oracle = peers.litert(cut, 1, exact=arithmetic == "integer tflite")
    (result,) = [output.name for output in load(zoo_path(name)).outputs]
    session = load(zoo_path(name), outputs=[logits, result])
    for options in RUNS.get(name, [{}]):
        inputs = zoo_inputs(name, **options)
        outputs = session.run(inputs)
        assert disagreement({logits: outputs[logits]}, oracle(inputs), arithmetic) is None, options
        assert outputs[result].argmax() == outputs[logits].argmax()
        check_class(name, options, {result: outputs[result]})


def test_silero_carries_its_state_through_speech(load):
    file = zoo_path("silero_vad.onnx")
    final = []
    for run in (load(file).run, peers.oracle(file)):
        state, chances = {}, []
        for index in range(20):
            outputs = run(zoo_inputs("silero_vad.onnx", index=index) | state)
            state = {"state": outputs["stateN"]}
            chances.append(outputs["output"])
        final.append({"chances": np.concatenate(chances), **state})
    assert disagreement(*final, "fp32") is None


def test_a_new_length_gives_what_a_fresh_session_gives(load):
    used, inputs = load(zoo_path("minilm.onnx")), zoo_inputs("minilm.onnx", length=37)
    used.run(zoo_inputs("minilm.onnx", length=64, batch=2))
    assert disagreement(used.run(inputs), load(zoo_path("minilm.onnx")).run(inputs), "fp32") is None


def test_a_graph_without_weights_is_refused():
    with pytest.raises(ferrule.ModelError, match="weights"):
        ferrule.load(zoo_path("mobilenet_v1_no_weights.mnn")).run(zoo_inputs("mobilenet_v1_no_weights.mnn"))


def test_a_file_that_mnn_ships_for_benchmarks_has_no_weights():
    with pytest.raises(ferrule.ModelError, match="weights were stripped"):
        ferrule.load(zoo_path("mobilenet_v1_no_weights.mnn"))

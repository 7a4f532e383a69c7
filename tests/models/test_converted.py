"""Every ONNX model of the zoo after MNN's converter, with plain, float16 and 8-bit weights."""

import pytest

import ferrule
from benchmarks import peers, sources, zoo
from benchmarks.agreement import disagreement
from tests.models.support import on_backends, require_backend, zoo_inputs, zoo_path

pytestmark = pytest.mark.slow

MODELS = [name for name in zoo.MODELS if name.endswith(".onnx")]
#: For a model whose last operator hides whether MNN and Ferrule agree: that operator's input.
BEFORE_THE_END = {
    # The converter puts the softmax on an axis of size 1, so that every score is 1.
    "squeezenet_fp16.onnx": "pool10_1",
    # The logits reach 200. After the sigmoid, MNN's own rounding of them is 3e-3 of the range from the source's.
    "ppocr_det.onnx": "p2o.Add.281",
}
#: The converter changes what these compute: the softmax above, and GELU by erf for GELU by tanh.
CHANGED = ("squeezenet_fp16.onnx", "minilm.onnx")


@pytest.mark.parametrize("weights", sources.MNN_WEIGHTS)
@on_backends(MODELS, always_on_opencl=["mobilenet_v2.onnx", "silero_vad.onnx"])
def test_agrees_with_mnn_and_with_its_source(name, backend, weights):
    require_backend(backend)
    file, inputs, arithmetic = zoo_path(name, weights), zoo_inputs(name), zoo.MODELS[name].arithmetic
    source = peers.oracle(zoo_path(name))(inputs)
    compared = [BEFORE_THE_END[name]] if name in BEFORE_THE_END else list(source)
    with ferrule.load(file, backend=backend, fallback=False, outputs=[*source, *compared]) as session:
        narrowed = {info.name: inputs[info.name].astype(info.dtype) for info in session.inputs}
        outputs = session.run(narrowed)
    if arithmetic != "dynamic int8":  # MNN's result for such a model is as far from the source's as 0 is
        expected = peers.oracle(file, compared)(narrowed)
        assert disagreement({key: outputs[key] for key in compared}, expected, "small weights") is None
    if arithmetic == "dynamic int8" or (weights == "fp32" and name not in CHANGED):
        assert disagreement({key: outputs[key] for key in source}, source, arithmetic) is None

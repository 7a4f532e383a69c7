"""Each integer operator of the corpus's models, on the inputs that its home runtime gives it."""

import pytest
from PIL import Image

from benchmarks import samples
from tests.models.support import EVERYTHING, fetched, require_backend, zoo_inputs, zoo_path
from tests.readers.mnn import separating
from tests.readers.mnn.building import calibrate
from tests.readers.tflite.separating import assert_operators_agree

pytestmark = pytest.mark.slow

BACKENDS = ["reference", "cpu", "opencl"]
TFLITE_MODELS = ["mobilenet_v2_int8", "ssd_mobilenet_v1_uint8", "keyword_spotting_int8", "lstm_mnist_int8"]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", TFLITE_MODELS)
def test_each_tflite_operator_is_within_one_step(name, backend):
    require_backend(backend)
    assert_operators_agree(zoo_path(f"{name}.tflite"), zoo_inputs(f"{name}.tflite"), backend)


@pytest.fixture(scope="module")
def ultraface(tmp_path_factory):
    name = "ultraface_slim_int8.mnn"
    return separating.separated_old(zoo_path(name), zoo_inputs(name), tmp_path_factory.mktemp("separated"))


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_old_mnn_convolution_is_within_one_step(ultraface, backend):
    require_backend(backend)
    assert len(ultraface[2]) == 42
    separating.assert_old_layers_agree(ultraface, backend)


@pytest.fixture(scope="module")
def mobilenet(tmp_path_factory):
    """MobileNetV2 from today's quantiser."""
    pictures = tmp_path_factory.mktemp("calibrated") / "pictures"
    pictures.mkdir()
    Image.fromarray(fetched(samples.photo, "parrot.jpg", 224, 224)).save(pictures / "parrot.png")
    path = calibrate(zoo_path("mobilenet_v2.onnx", "fp32"), pictures, 224)
    return separating.separated_calibrated(path, zoo_inputs("mobilenet_v2.onnx"))


@pytest.mark.parametrize("backend", ["cpu", "opencl"] if EVERYTHING else ["cpu"])
def test_each_calibrated_mnn_layer_is_within_one_step(mobilenet, backend):
    require_backend(backend)
    separating.assert_calibrated_layers_agree(mobilenet, backend)

"""Every model in MediaPipe's wheel, and the bundles that it writes, against MediaPipe itself."""

import numpy as np
import pytest
from matplotlib.cbook import get_sample_data
from PIL import Image

import ferrule
from tests.models import mediapipe_oracle
from tests.models.support import on_backends, require_backend

pytestmark = pytest.mark.slow

MODELS = """
    face_detection_full_range_sparse face_detection_short_range face_landmark face_landmark_with_attention
    hand_landmark_full hand_landmark_lite hand_recrop iris_landmark palm_detection_full palm_detection_lite
    pose_detection pose_landmark_full selfie_segmentation selfie_segmentation_landscape
""".split()  # noqa: SIM905
#: Its last layers magnify rounding, so it is compared as the mask that it becomes. test_families.py holds each layer.
POSE_MASK = "pose_landmark_full", "Identity_2"


def grey_levels(logits):
    return 255 * (1 + np.tanh(logits / 2)) / 2


def files():
    return {file.stem: file for file in mediapipe_oracle.site().rglob("*.tflite")}


def portrait():
    with Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)) as photo:
        return photo.crop((120, 70, 410, 360))


def assert_agrees(session, file):
    _, height, width, _ = session.inputs[0].shape
    x = np.float32(portrait().resize((width, height)))[None] / 255
    results = session.run(x)
    expected = mediapipe_oracle.infer(file.read_bytes(), x, len(results))
    for (name, actual), wanted in zip(results.items(), expected, strict=True):
        if (file.stem, name) == POSE_MASK:
            np.testing.assert_allclose(grey_levels(actual.ravel()), grey_levels(wanted), rtol=0, atol=1)
        else:
            np.testing.assert_allclose(actual.ravel(), wanted, rtol=0, atol=1e-4 * np.abs(wanted).max(), err_msg=name)


def test_the_list_is_whole():
    assert sorted(files()) == MODELS


@on_backends(MODELS, always_on_opencl=["face_landmark_with_attention"])
def test_agrees_with_mediapipe(name, backend):
    require_backend(backend)
    with ferrule.load(files()[name], backend=backend, fallback=False) as session:
        assert_agrees(session, files()[name])

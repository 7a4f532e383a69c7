"""Every model in MediaPipe's wheel, and the bundles that it writes, against MediaPipe itself."""

import numpy as np
import pytest
from matplotlib.cbook import get_sample_data
from PIL import Image

import ferrule
from ferrule.readers import read_model
from ferrule.readers.annotations import ClassNames, Normalization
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


@pytest.fixture(scope="module")
def gestures(tmp_path_factory):
    """Laid out as MediaPipe's gesture recogniser is. Its models end in zip archives of their own."""
    folder, content = tmp_path_factory.mktemp("bundles"), {name: file.read_bytes() for name, file in files().items()}
    hands = {"hand_detector.tflite": content["palm_detection_full"]}
    hands["hand_landmarks_detector.tflite"] = content["hand_landmark_lite"]
    members = {"hand_landmarker.task": mediapipe_oracle.bundle(hands, folder / "inner.task").read_bytes()}
    members |= {"geometry.binarypb": b"\x08\x01", "selfie.tflite": content["selfie_segmentation"]}
    return mediapipe_oracle.bundle(members, folder / "gestures.task")


@pytest.mark.parametrize(
    ("signature", "name"),
    [
        ("hand_detector", "palm_detection_full"),
        ("hand_landmarker.task/hand_landmarks_detector.tflite", "hand_landmark_lite"),
        ("selfie", "selfie_segmentation"),
    ],
)
def test_a_model_in_its_own_bundle(gestures, signature, name):
    assert gestures.read_bytes().startswith(b"\0\0PK")
    with ferrule.load(gestures, signature=signature) as session:
        assert_agrees(session, files()[name])


def test_the_models_of_a_bundle_are_listed(gestures):
    with pytest.raises(ferrule.ConfigError, match="'hand_detector', 'hand_landmarks_detector', 'selfie'"):
        ferrule.load(gestures)


def test_its_metadata_is_read(gestures):
    faces = read_model(files()["face_detection_short_range"]).annotations()
    assert faces.about["name"] == "Short Range Face Detection"
    assert faces.normalization == {"input": Normalization((127.5,), (127.5,))}
    palms = read_model(gestures, signature="hand_detector").annotations()
    assert palms.labels == {"Identity_1": ClassNames("labels.txt", False, ("palm",))}

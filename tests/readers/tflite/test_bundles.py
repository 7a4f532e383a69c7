"""MediaPipe's .task files."""

import io
import pickle
import zipfile

import numpy as np
import pytest

import ferrule
from tests.readers.tflite.building import fed, single
from tests.support import slow

X = np.float32([1, -2])
NEGATING = single("NEG", [fed(X)]).bytes()


def signed():
    model = single("ABS", [fed(X)])
    model.sign("serve", 0, {"x": 0}, {"size": 1})
    return model.bytes()


def zipped(members, compression=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


SEVERAL = zipped({"detector.tflite": NEGATING, "inner.task": zipped({"marks.tflite": signed()})})


@pytest.mark.parametrize(("padding", "compression"), [(b"", zipfile.ZIP_DEFLATED), (b"\0\0", zipfile.ZIP_STORED)])
def test_one_model(padding, compression, tmp_path):
    members = {"labels.txt": "a\nb", "__MACOSX/._m.tflite": "other", "TF_LITE": NEGATING}
    (tmp_path / "m.task").write_bytes(padding + zipped(members, compression))
    session = pickle.loads(pickle.dumps(ferrule.load(tmp_path / "m.task")))
    np.testing.assert_array_equal(session.run(X)["t1"], -X)


@pytest.mark.parametrize(
    ("signature", "expected"),
    [
        ("detector", {"t1": [-1, 2]}),
        ("marks.tflite", {"t1": [1, 2]}),
        ("inner.task/marks.tflite:serve", {"size": [1, 2]}),
    ],
)
def test_choosing(signature, expected):
    assert {name: y.tolist() for name, y in ferrule.load(SEVERAL, signature=signature).run(X).items()} == expected


def test_a_lone_model_keeps_its_signatures():
    assert ferrule.load(zipped({"m.tflite": signed()}), signature="serve").outputs[0].name == "size"


@pytest.mark.parametrize("signature", [None, "other"])
def test_the_error_lists_the_models(signature):
    with pytest.raises(ferrule.ConfigError, match="'detector', 'marks'"):
        ferrule.load(SEVERAL, signature=signature)


def test_another_kind_of_archive():
    with pytest.raises(ferrule.ModelError, match="PyTorch"):
        ferrule.load(zipped({"archive/data.pkl": b"\x80\x02"}))


def test_a_member_past_the_limit_is_not_unpacked():
    content = zipped({"m.tflite": NEGATING + bytes(10**6)}, zipfile.ZIP_DEFLATED)
    with pytest.raises(ferrule.ModelError, match="tensor_bytes"):
        ferrule.load(content, config={"limits": {"tensor_bytes": 10**5}})


@pytest.mark.parametrize("step", [11, slow(1)])
def test_damage_is_an_error_or_changes_nothing(step):
    content = zipped({"m.tflite": NEGATING}, zipfile.ZIP_DEFLATED)
    for at in range(0, len(content), step):
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 0xFF]) + content[at + 1 :]):
            try:
                session = ferrule.load(damaged, backend="reference")
            except ferrule.ModelError as error:
                assert "bug in Ferrule" not in str(error)
            else:
                np.testing.assert_array_equal(session.run(X)["t1"], -X)


def test_a_free_batch_shows_as_one_and_stays_free():
    rows = np.float32([[1, -2], [3, 4], [5, 6]])
    content = single("NEG", [fed(rows[:1], fields={"shapeSignature": [-1, 2]})]).bytes()
    session = ferrule.load(zipped({"m.tflite": content}))
    assert (session.inputs[0].shape, ferrule.load(content).inputs[0].shape) == ((1, 2), (None, 2))
    for count in (1, 3):
        np.testing.assert_array_equal(session.run(rows[:count])["t1"], -rows[:count])

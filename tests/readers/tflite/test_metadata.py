"""Labels and normalisation in a model's own file."""

import zipfile

import numpy as np
import pytest

import ferrule
from ferrule.readers import read_model
from ferrule.readers.annotations import Annotations, ClassNames, Normalization
from tests.readers.tflite.describing import CLASSIFIER, FILES, LABELLED, NORMALIZED, described, flattening, normalized
from tests.support import slow


def test_what_is_read():
    assert read_model(CLASSIFIER).annotations() == Annotations(
        {"name": "Colours", "author": "A. Uthor"},
        {"t0": Normalization((10, 20, 30), (2,))},
        {"t2": ClassNames("en.txt", False, ("red", "green", "blue"))},
    )


def test_a_signature_names_the_tensors():
    model = flattening()
    model.sign("serve", 0, {"picture": 0}, {"scores": 2})
    found = read_model(described(model, [NORMALIZED], [LABELLED], FILES), signature="serve").annotations()
    assert (list(found.normalization), list(found.labels)) == (["picture"], ["scores"])


@pytest.mark.parametrize("text", ["\ufeffré\r\n\r\nb\x85c \r\n\r\n", "ré\r\rb\x85c", "ré\n \nb\x85c\n"])
def test_labels_as_editors_save_them(text):
    content = described(flattening(), outputs=[LABELLED], files={"en.txt": text}, compression=zipfile.ZIP_DEFLATED)
    assert read_model(content).annotations().labels["t2"].names == ("ré", "", "b\x85c")


@pytest.mark.parametrize(
    ("problem", "parts"),
    [
        ("describes 2 inputs", {"inputs": [NORMALIZED, NORMALIZED]}),
        (r"std \(0.0,\)", {"inputs": [normalized((1,), (0,))]}),
        (r"mean \(nan,\)", {"inputs": [normalized((np.nan,), (1,))]}),
        (r"mean \(\)", {"inputs": [normalized((), (1,))]}),
        ("archive of its labels is damaged", {"outputs": [LABELLED]}),
        ("lacks its file 'en.txt'", {"outputs": [LABELLED], "files": {"de.txt": ""}}),
        ("labels take more", {"outputs": [LABELLED], "files": {"en.txt": "\n" * (2**24 + 1)}}),
    ],
)
def test_a_fault_is_named_and_stops_no_run(problem, parts):
    content = described(flattening(), **parts, compression=zipfile.ZIP_DEFLATED)
    with pytest.raises(ferrule.ModelError, match=problem):
        read_model(content).annotations()
    assert ferrule.load(content).run(np.ones((1, 1, 3), np.float32))["t2"].tolist() == [[1, 1, 1]]


@pytest.mark.parametrize("step", [7, slow(1)])
def test_damage_is_the_files_fault(step):
    content = described(flattening(), [NORMALIZED], [LABELLED], FILES, zipfile.ZIP_DEFLATED)
    for at in range(0, len(content), step):
        flips = [content[:at] + bytes([content[at] ^ bits]) + content[at + 1 :] for bits in (0x01, 0x0C, 0xFF)]
        for damaged in (content[:at], *flips):
            try:
                read_model(damaged).annotations()
            except ferrule.ModelError as error:
                assert "bug in Ferrule" not in str(error)

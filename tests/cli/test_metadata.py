"""The commands use a TFLite model's own labels and normalisation."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks import sources
from tests.models.support import fetched, zoo_path
from tests.readers.tflite.building import fed, single
from tests.readers.tflite.describing import (
    CLASSIFIER,
    FILES,
    LABELLED,
    NORMALIZED,
    VALUE_LABELS,
    described,
    flattening,
    labelled,
    normalized,
)


@pytest.fixture
def run(command):
    """Runs a model on one pixel."""
    Image.new("RGB", (1, 1), (20, 255, 0)).save("p.png")

    def run(content, *more, given="p.png", **options):
        Path("m.tflite").write_bytes(content)
        return command("run", "m.tflite", "-i", given, *more, **options)

    return run


def values(found):
    return found["outputs"][0]["values"]


@pytest.mark.parametrize("more", [[], ["--shape", "1,1,3"], ["--crop", "0.9"]])
def test_no_option_is_needed(run, more):
    for _ in ("cold", "warm"):
        found = run(CLASSIFIER, "--json", *more)
        assert values(found) == [5, 117.5, -15]
        assert [one["label"] for one in found["classes"]] == ["green", "red", "blue"]
    said = run(CLASSIFIER, *more)
    assert "'t0' gets --mean 10,20,30 --std 2 from the model's metadata" in said
    assert "those of en.txt in the model's metadata" in said


@pytest.mark.parametrize(
    ("option", "expected"),
    [(["--mean", "0"], [20, 255, 0]), (["--scale", "1/5"], [4, 51, 0]), (["--std", "1"], [20, 255, 0])],
)
def test_any_option_sets_the_normalization_aside(run, option, expected):
    assert values(run(CLASSIFIER, "--json", *option)) == expected
    assert "'t0' gets" not in run(CLASSIFIER, *option)


def test_an_array_is_taken_as_it_is(run):
    np.save("x.npy", np.float32([[[1, 2, 3]]]))
    found = run(CLASSIFIER, "--json", "--top", 1, given="x.npy")
    assert (values(found), [one["label"] for one in found["classes"]]) == ([1, 2, 3], ["blue"])


@pytest.mark.parametrize(("text", "best"), [("a\nb\nc", "b"), ("b\nc", "b")])
def test_a_file_of_labels_wins(run, text, best):
    Path("own.txt").write_text(text)
    assert run(CLASSIFIER, "--json", "--labels", "own.txt")["classes"][0]["label"] == best
    assert "en.txt" not in run(CLASSIFIER, "--labels", "own.txt")


@pytest.mark.parametrize(
    ("dtype", "zero", "expected"), [(np.int8, 2, [-106, 127, -126]), (np.uint8, 128, [20, 255, 0])]
)
def test_an_integer_input(run, dtype, zero, expected):
    content = described(flattening(dtype, scale=1 / 128, zero=zero), [normalized((127.5,), (127.5,))])
    assert values(run(content, "--json")) == expected


def test_the_classes_of_a_map_are_counted(run):
    pixels = np.eye(3, dtype=np.float32)[[[[0, 2], [2, 2]]]].reshape(1, 2, 2, 3)
    np.save("x.npy", pixels)
    content = described(single("ABS", [fed(pixels)]), outputs=[LABELLED], files=FILES)
    counts = run(content, "--json", given="x.npy")["counts"]
    assert [(one["label"], one["count"]) for one in counts] == [("blue", 3), ("red", 1)]


def test_a_detectors_classes_keep_their_order(run):
    numbers = np.float32([[2, 0, 0, 7, np.nan]])
    np.save("x.npy", numbers)
    content = described(single("ABS", [fed(numbers)]), outputs=[labelled(("en.txt", VALUE_LABELS))], files=FILES)
    counts = run(content, "--json", given="x.npy")["counts"]
    assert [(one["index"], one["label"], one["count"]) for one in counts] == [
        (2, "blue", 1),
        (0, "red", 2),
        (7, None, 1),
    ]
    Path("own.txt").write_text("a\nb\nc\nd")
    assert run(content, "--json", "--labels", "own.txt", given="x.npy")["counts"][0]["label"] == "c"


def test_labels_that_do_not_fit_are_not_used(run, command):
    said = run(described(flattening(), outputs=[LABELLED], files={"en.txt": "left\nright"}))
    assert "do not fit 't2'" in said
    assert "left" not in said
    assert "2 labels that do not fit" in command("info", "m.tflite", "-b", "reference")


def test_a_mean_that_does_not_fit(run):
    assert "Give --mean and --std" in run(described(flattening(), [normalized((1, 2), (1,))]), status=2)


@pytest.mark.filterwarnings("default")
def test_damaged_metadata_is_a_warning(run):
    assert "metadata is not used, since it describes 2 inputs" in run(described(flattening(), [NORMALIZED] * 2))


def test_labels_hold_no_escape_codes(run, command):
    said = run(described(flattening(), outputs=[LABELLED], files={"en.txt": b"\x1b[2J\n[bold]\n\xff"}))
    for text in (said, command("info", "m.tflite", "-b", "reference")):
        assert r"\x1b[2J" in text
        assert "[bold]" in text


def test_info_shows_it(command):
    Path("m.tflite").write_bytes(CLASSIFIER)
    said = command("info", "m.tflite", "-b", "reference")
    for part in ("mean 10,20,30, std 2", "3 labels for its last axis, in en.txt: red; green; blue", "A. Uthor"):
        assert part in said
    found = command("info", "m.tflite", "-b", "reference", "--json")
    assert found["normalization"] == {"t0": {"mean": [10, 20, 30], "std": [2]}}
    assert found["labels"]["t2"]["names"] == ["red", "green", "blue"]


@pytest.mark.parametrize("name", ["compare", "profile"])
def test_other_commands_normalize_too(run, command, name):
    run(CLASSIFIER)
    assert "from the model's metadata" in command(name, "m.tflite", "-i", "p.png")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "photo", "key", "place", "label"),
    [
        ("mobilenet_v2_int8.tflite", "parrot.jpg", "classes", 0, "macaw"),
        ("ssd_mobilenet_v1_uint8.tflite", "cat_720p.jpg", "counts", 0, "cat"),
        ("deeplab_v3.tflite", "cat_720p.jpg", "counts", 1, "cat"),
    ],
)
def test_real_models(command, model, photo, key, place, label):
    found = command("run", zoo_path(model), "-i", fetched(sources.from_corpus, f"photos/{photo}"), "--json")
    assert found[key][place]["label"] == label

"""Raw inputs, and what the commands say when a result would mislead."""

import re
import zipfile

import numpy as np
import pytest
from PIL import Image

from ferrule.cli.display import shortened
from tests.readers.tflite.describing import CLASSIFIER

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
COPY = "(float[1,h,w,3] x) => (float[1,h,w,3] y) { y = Identity(x) }"
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


@pytest.fixture(autouse=True)
def picture(scratch_folder):
    Image.fromarray(PIXELS).save("p.png")


def listed(numbers):
    return ",".join(map(str, numbers))


@pytest.mark.parametrize(
    "rest",
    [["--std", listed(STD)], ["--std", listed(STD), "--scale", "1/255"], ["--scale", listed(f"1/{n}" for n in STD)]],
)
def test_the_question_about_units_gives_pytorchs_recipe(command, write_model, rest):
    running = "run", write_model(COPY), "-i", "p.png", "-o", "y.npz"
    advice = re.search(r"write (--mean \S+ --std \S+)", command(*running, "--mean", listed(MEAN), *rest))[1]
    assert "0 to 1" not in command(*running, *advice.split())
    np.testing.assert_allclose(np.load("y.npz")["y"][0], (PIXELS / 255 - MEAN) / STD, atol=1e-5)


def test_other_deviations(command, write_model):
    running = "run", write_model(COPY), "-i", "p.png", "--std"
    assert "--scale 1/255" in command(*running, "0.5")
    assert "cannot be 0" in command(*running, "0", status=2)
    assert "2 numbers" in command(*running, "1,2", status=2)


@pytest.mark.parametrize("verb", ["run", "compare"])
def test_a_picture_that_does_not_fit(command, write_model, verb):
    model = write_model("(float[n,3,h,w] x) => (float[n,12,a,b] y) { y = SpaceToDepth<blocksize = 2>(x) }")
    assert "--shape x=1,3,SIZE,SIZE" in command(verb, model, "-i", "p.png", status=2)
    command(verb, model, "-i", "p.png", "--shape", "x=1,3,4,4")


def test_raw_inputs(command, write_model):
    model = write_model("(float[n,2] x) => (float[n,2] y) { y = Neg(x) }")
    np.float32([1, 2, 3, 4]).tofile("x.bin")
    (output,) = command("run", model, "-i", "x.bin", "--json")["outputs"]
    assert (output["shape"], output["values"]) == ([2, 2], [-1, -2, -3, -4])
    assert "needs 24" in command("run", model, "-i", "x.bin", "--shape", "n=3", status=2)
    np.float32([1, 2, 3]).tofile("x.raw")
    assert "a multiple of 8" in command("run", model, "-i", "x.raw", status=2)


def test_an_input_that_has_a_default(command, write_model):
    running = "run", write_model("(float[1] x, float[1] k) => (float[1] y) { y = Mul(x, k) }", k=[2]), "--json"
    np.float32([3]).tofile("three.bin")
    assert command(*running, "-i", "three.bin")["outputs"][0]["values"] == [6]
    assert command(*running, "-i", "three.bin", "-i", "k=three.bin")["outputs"][0]["values"] == [9]


def test_long_node_names(command, write_model):
    name = "first/" + "middle/" * 40 + "last"
    model = write_model("(float[2] x) => (float[2] y) { y = Exp(x) }", rename={"y": name})
    assert re.search(r"make_first/\S{1,10}\.\.\.\S{1,30}/last", command("profile", model))
    assert command("profile", model, "--json")["steps"][0]["nodes"] == [f"make_{name}"]


def test_a_precision_that_was_ignored(command, write_model):
    comparing = "compare", write_model("(float[2] x) => (float[2] y) { y = Exp(x) }"), "-b", "reference"
    assert "fp16 was ignored" in command(*comparing, "--precision", "fp16", "--precision", "fp32")
    assert "ignored" not in command(*comparing)


def test_info_gives_the_shapes_that_a_file_leaves_out(command, write_model):
    model = write_model("(float[2,3] x) => (float[] y) { y = Transpose(x) }")
    assert command("info", model, "-b", "cpu", "--json")["outputs"][0]["shape"] == [3, 2]


@pytest.mark.filterwarnings("default")
def test_a_raw_file_of_a_wider_dtype_is_questioned(command, write_model):
    model = write_model("(int8[n, 3] x) => (int8[n, 3] y) { y = Identity(x) }")
    np.float32([1, 2, 3]).tofile("x.bin")
    assert "read as int8 [4, 3]" in command("run", model, "-i", "x.bin")
    assert "Warning" not in command("run", model, "-i", "x.bin", "--shape", "n=4")


def test_a_mean_may_be_pasted_from_python(command, write_model):
    model = write_model("(float[1, 3, 1, 1] x) => (float[1, 3, 1, 1] y) { y = Identity(x) }")
    Image.new("RGB", (1, 1), (10, 20, 30)).save("p.png")
    found = command("run", model, "-i", "p.png", "--mean", "[2, 4, 6]", "--std", "(2, 2, 4)", "--json")
    assert found["outputs"][0]["values"] == [4, 8, 6]


def test_info_says_what_shape_comes_to(command, write_model):
    model = write_model("(float[n, 3] x) => (float[m, 3] y) { y = Concat<axis = 0>(x, x) }")
    arguments = "info", model, "--shape", "n=4", "-b", "reference"
    assert command(*arguments, "--json")["shapes"] == {"x": [4, 3], "y": [8, 3]}
    assert "[8, 3]" in command(*arguments)


def test_a_bundle_names_the_option(command):
    with zipfile.ZipFile("m.task", "w") as bundle:
        for name in ("a.tflite", "b.tflite"):
            bundle.writestr(name, CLASSIFIER)
    assert "--signature NAME" in command("info", "m.task", status=2)


def test_fused_names_stay_distinct_when_they_are_shortened():
    tail = "functional_1/depthwise_conv2d/BiasAdd/ReadVariableOp/resource1"
    names = [shortened(f"functional_1/activation_{number}/Relu;{tail}") for number in (1, 3)]
    assert names == ["functional_1/activation_1/Relu;...", "functional_1/activation_3/Relu;..."]

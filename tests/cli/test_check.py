import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from benchmarks import peers
from tests.models.support import zoo_inputs, zoo_path

DIVIDE = "(float[n] a, float[n] b) => (float[n] y) { q = Div(a, b)\n y = Neg(q) }"
INPUTS = [{"name": "a", "shape": [2]}, {"name": "b", "shape": [2], "value": 2}]


def mnn_folder(description, **texts):
    Path("data").mkdir()
    Path("data/input.json").write_text(json.dumps(description), encoding="utf-8-sig")
    for name, text in texts.items():
        Path("data", f"{name}.txt").parent.mkdir(exist_ok=True)
        Path("data", f"{name}.txt").write_text(text)
    return "data"


def onnx_set(number, **files):
    folder = Path("data", f"test_data_set_{number}")
    folder.mkdir(parents=True)
    for file, (name, values) in files.items():
        (folder / f"{file}.pb").write_bytes(onnx.numpy_helper.from_array(np.float32(values), name).SerializeToString())


@pytest.mark.parametrize(
    ("a", "y", "options", "status"),
    [
        ("200 2", "-100 -1.99", [], 0),
        ("200 2", "-100 -2.01", [], 1),
        ("200 2", "-100 -2.01", ["--tolerance", "0.02"], 0),
        ("200 2", "-100 -1.99", ["--rtol", "0.01"], 1),
        ("0 0", "0 0", [], 0),
        ("inf 2", "-inf -1", [], 1),
        ("nan 2", "nan -1", ["--atol", "0"], 0),
        ("200 2", "nan -1", [], 1),
    ],
)
def test_the_rule(command, write_model, a, y, options, status):
    folder = mnn_folder({"inputs": INPUTS, "outputs": ["y"], "shapeMutable": False}, a=a, y=y)
    assert command("check", write_model(DIVIDE), folder, *options, "--json", status=status)["passed"] == (not status)


def test_repeat_inner_outputs_and_files_named_by_position(command, write_model):
    folder = mnn_folder({"inputs": INPUTS, "outputs": ["y", "q"], "repeat": 2}, a="2 4", y="-1 -2", **{"1": "1 2"})
    assert "4 passed, 0 failed" in command("check", write_model(DIVIDE), folder, "--backend", "0")


@pytest.mark.parametrize("file", ["net/y", "net_y"])
def test_a_name_with_a_slash(command, write_model, file):
    folder = mnn_folder({"inputs": INPUTS}, a="2 4", **{file: "-1 -2"})
    assert "1 passed" in command("check", write_model(DIVIDE, {"y": "net/y"}), folder)


def test_a_name_does_not_lead_out_of_the_folder(command, write_model):
    Path("y.txt").write_text("-1 -2")
    folder = mnn_folder({"inputs": INPUTS}, a="2 4")
    assert "is missing" in command("check", write_model(DIVIDE, {"y": "../y"}), folder, status=2)


@pytest.mark.parametrize(
    ("description", "y", "message"),
    [
        ({"inputs": INPUTS}, "1 2 3", "y.txt holds 3 numbers, but 'y' has shape [2] and needs 2"),
        ({"inputs": INPUTS, "outputs": ["q"]}, "", "q.txt is missing"),
        ({"inputs": INPUTS, "outputs": "y"}, "", '"outputs" as a list'),
        ({"inputs": INPUTS, "repeat": 0}, "", '"repeat"'),
        ({"inputs": INPUTS * 2}, "", "each input once"),
        ({"inputs": [{"name": "c"}]}, "", "names the input 'c'"),
        ({"inputs": [{"name": "a", "shape": "2"}]}, "", '"shape"'),
        ({"inputs": [{"name": "a", "value": 1}]}, "", 'Give its "shape"'),
        ({"inputs": [{"name": "a", "shape": [2**70], "value": 1}]}, "", "cannot give 'a'"),
        ({"inputs": [{"name": "a", "shape": [2], "value": 10**400}]}, "", "cannot give 'a'"),
        ([], "", "an object"),
    ],
)
def test_a_bad_folder_is_explained(command, write_model, description, y, message):
    assert message in command("check", write_model(DIVIDE), mnn_folder(description, a="2 4", y=y), status=2)


def test_onnx_sets_run_in_order_by_name_or_by_number(command, write_model):
    onnx_set(2, input_0=("b", [2]), input_1=("a", [6]), output_0=("y", [-3]))
    onnx_set(10, input_0=("", [6, 8]), input_1=("", [2, 2]), output_0=("", [-3, 4]))
    results = command("check", write_model(DIVIDE), "data", "--json", status=1)["results"]
    assert [(r["case"], r["passed"], r["difference"]) for r in results] == [
        ("test_data_set_2", True, 0),
        ("test_data_set_10", False, 8),
    ]
    assert "1 passed" in command("check", "model.onnx", "data/test_data_set_2")


def test_a_folder_that_checks_nothing_is_an_error(command, write_model):
    assert "neither" in command("check", write_model(DIVIDE), ".", status=2)
    onnx_set(0, input_0=("a", [2]), input_1=("b", [6]))
    assert "0 output_N.pb" in command("check", "model.onnx", "data", status=2)


@pytest.mark.slow
def test_a_real_model_against_what_mnn_gives(command):
    model, inputs = zoo_path("ultraface_rfb.mnn"), zoo_inputs("ultraface_rfb.mnn")
    texts = {name: " ".join(map(str, array.ravel())) for name, array in (inputs | peers.oracle(model)(inputs)).items()}
    description = {"inputs": [{"name": "input", "shape": [1, 3, 240, 320]}], "outputs": ["scores", "boxes"]}
    assert "2 passed, 0 failed" in command("check", model, mnn_folder(description, **texts))

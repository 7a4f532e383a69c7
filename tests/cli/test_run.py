import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from benchmarks import zoo
from tests.models.support import zoo_path

SUM = "(float[n, 2] a, float[n, 2] b) => (float[n, 2] y) { s = Add(a, b)\n y = Neg(s) }"
SAME = "(float[1, 3] x) => (float[1, 3] y) { y = Relu(x) }"


def test_inputs_of_each_kind_and_saved_outputs(command, write_model):
    model = write_model(SUM)
    np.save("a.npy", np.float32([[1, 2]]))
    Path("b=2.txt").write_text("10, 20\n")
    np.savez("both.npz", a=np.float32([[1, 2]]), b=np.float32([[10, 20]]))
    for inputs in (["-i", "a=a.npy", "-i", "b=b=2.txt"], ["-i", "both.npz"], ["-i", "b=both.npz", "-i", "a=a.npy"]):
        (summary,) = command("run", model, *inputs, "-o", "out.npz", "--json")["outputs"]
        assert (summary["name"], summary["dtype"], summary["shape"]) == ("y", "float32", [1, 2])
        assert np.load("out.npz")["y"].tolist() == [summary["values"]] == [[-11, -22]]
    assert "11 22" in command("run", model, "-i", "both.npz", "--tensor", "s")


@pytest.mark.parametrize("name", ["file", "allow_pickle", "a/b:0", "[bold]\x1b[2J[/x]"])
def test_a_name_stays_text(command, write_model, name):
    Path("x.txt").write_text("1 2 3")
    printed = command("run", write_model(SAME, {"y": name}), "-i", "x.txt", "-o", "out.npz")
    assert name.replace("\x1b", "\\x1b") in printed
    assert np.load("out.npz")[name].tolist() == [[1, 2, 3]]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["mobilenet_v2.onnx", "mobilenet_v1_025.tflite"])
def test_a_photo_gets_its_class(command, model):
    file, photos = zoo_path(model), zoo.corpus() / "photos"
    how = ["--mean", "127.5", "--scale", "1/127.5", "--crop", "0.875", "--labels", photos / "imagenet_labels_1000.txt"]
    classes = command("run", file, "-i", photos / "parrot.jpg", *how, "--json")["classes"]
    assert len(classes) == 5
    assert classes[0]["label"] == "macaw"


def test_labels_as_windows_saves_them(command, write_model):
    Path("x.txt").write_text("1 3 2")
    Path("labels.txt").write_bytes("one\r\n\r\ncafé \r\n\r\n".encode("utf-16"))
    classes = command("run", write_model(SAME), "-i", "x.txt", "--labels", "labels.txt", "--json")["classes"]
    assert [(found["index"], found["label"]) for found in classes] == [(1, ""), (2, "café"), (0, "one")]


def test_nan_is_null_in_json(command, write_model):
    Path("x.txt").write_text("nan inf 2")
    assert command("run", write_model(SAME), "-i", "x.txt", "--json")["outputs"][0]["values"] == [None, None, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "No --input NAME=FILE is given for x (float32 [1, 3])"),
        (["-i", "z=x.txt"], "no input 'z'"),
        (["-i", "absent.npy"], "absent.npy: No such file"),
        (["-i", "."], "Is a directory"),
        (["-i", "x.txt", "-i", "x=x.txt"], "given twice"),
        (["-i", "double.npy"], "float64"),
        (["-i", "objects.npy"], "Python objects"),
        (["-i", "empty.npy"], "Cannot read empty.npy"),
        (["-i", "cut.npz"], "Cannot read cut.npz"),
        (["-i", "header.npy"], "Cannot read header.npy"),
        (["-i", "notes.npz"], "a zip archive of other files"),
        (["-i", "raw.dat"], "as a .npy file"),
        (["-i", "x="], "names no file"),
        (["-i", "~absent-user/x.npy"], "No such file"),
        (["-i", "x.txt", "--crop", "nan"], "'nan' is not a number"),
        (["-i", "x.txt", "-o", "/proc/out.npz"], "Cannot write /proc/out.npz"),
        (["-i", "x=~/cut.npz", "-o", "cut.npz"], "would replace"),
        (["-i", "x.txt", "--shape", "z=1"], "--shape names 'z'"),
        (["-i", "x.txt", "--shape", "x=1,-3"], "is not like"),
        (["-i", "x.txt", "--scale", "1/0"], "is not like"),
        (["-i", "x.txt", "--labels", "x.txt"], "x.txt has 1 lines"),
        (["-i", "x.txt", "-o", "model.onnx"], "would replace"),
        (["-i", "x=cut.npz", "-o", "cut.npz"], "would replace"),
        (["-i", "x.txt", "-o", "absent/out.npz"], "no folder absent"),
        (["-i", "x.txt", "-o", "out.npy"], ".npz"),
        (["-i", "x.txt", "--backend", "7"], "forward type 7"),
    ],
)
def test_a_mistake_gets_a_message(command, write_model, monkeypatch, tmp_path, arguments, message):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("x.txt").write_text("1 2 3")
    Path("empty.npy").touch()
    Path("cut.npz").write_bytes(b"PK\x03\x04 and no more")
    np.save("double.npy", np.zeros((1, 3)))
    np.save("objects.npy", np.array([{}]))
    Path("header.npy").write_bytes(Path("double.npy").read_bytes().replace(b"}", b"("))
    np.float32([0.7, -1, 3]).tofile("raw.dat")
    with zipfile.ZipFile("notes.npz", "w") as archive:
        archive.writestr("x", "a note")
    assert message in command("run", write_model(SAME), *arguments, status=2)


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ([], None),
        (["--shape", "(1,3,)"], None),
        (["--mean", "2"], "are for pictures"),
        (["--shape", "3"], "stays [1, 3]"),
    ],
)
def test_an_option_that_changes_nothing_is_a_warning(command, write_model, options, warning):
    np.save("x.npy", np.float32([[1, 2, 3]]))
    printed = command("run", write_model(SAME), "-i", "x.npy", *options)
    assert "1 2 3" in printed
    assert warning in printed if warning else "Warning" not in printed


def test_a_terminal_that_cannot_spell_a_name_gets_escapes(write_model):
    Path("x.txt").write_text("1 2 3")
    line = [sys.executable, "-m", "ferrule.cli", "run", write_model(SAME, {"y": "出力"}), "-i", "x.txt"]
    assert rb"\u51fa\u529b" in subprocess.check_output(line, env={**os.environ, "PYTHONIOENCODING": "latin-1"})


def test_ctrl_c_is_not_taken_for_a_failed_check(command, write_model, monkeypatch):
    monkeypatch.setattr("ferrule.load", lambda *_, **__: signal.default_int_handler(signal.SIGINT, None))
    assert command("compare", write_model(SAME), status=130) == ""


@pytest.mark.parametrize("name", ["info", "run", "bench", "profile", "compare"])
def test_exit_statuses(command, write_model, monkeypatch, name):
    assert "absent.onnx" in command(name, "absent.onnx", status=2)
    monkeypatch.setenv("FERRULE_OPENCL_LIBRARY_PATH", str(Path("libOpenCL.so").absolute()))
    assert "Fix:" in command(name, write_model(SAME), "--backend", "opencl", status=3)


def test_help_lists_every_command():
    printed = subprocess.check_output([sys.executable, "-m", "ferrule.cli", "--help"], text=True)
    listed = [line.split()[0] for line in printed.partition("Commands:\n")[2].splitlines()]
    assert listed == ["bench", "cache", "chat", "check", "compare", "doctor", "info", "profile", "run"]

"""No command writes over a file that it reads, or under a name that promises another format."""

import json
import os
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule

PRODUCT = "(float[1, 32] x) => (float[1, 32] y) { y = MatMul(x, w) }"
WRITERS = [("run", "--output", ".npz"), ("profile", "--trace", ".json"), ("profile", "--chart", ".png")]


def contents():
    return {file: file.read_bytes() for file in Path().iterdir() if file.is_file()}


@pytest.fixture
def model(write_model):
    np.save("x.npy", np.ones((1, 32), np.float32))
    name = write_model(PRODUCT, w=np.eye(32))
    onnx.save(onnx.load(name), name, save_as_external_data=True, location="weights")
    return name


@pytest.mark.parametrize(("verb", "option", "suffix"), WRITERS)
@pytest.mark.parametrize("source", ["model.onnx", "weights", "x.npy", "settings"])
@pytest.mark.parametrize("link", [None, os.symlink, os.link], ids=["itself", "symbolic link", "hard link"])
def test_what_is_read_is_never_written(command, model, monkeypatch, tmp_path, verb, option, suffix, source, link):
    Path("settings").write_text("threads = 1")
    monkeypatch.setenv("FERRULE_CONFIG", "settings")
    monkeypatch.setenv("HOME", str(tmp_path))
    if link:
        link(source, f"result{suffix}")
    before = contents()
    printed = command(verb, f"~/{model}", "-i", "x.npy", option, f"result{suffix}" if link else source, status=2)
    assert "would replace" in printed or "its name says" in printed
    assert contents() == before


def test_weights_whose_name_suits_a_result(command, write_model):
    name = write_model(PRODUCT, w=np.eye(32))
    onnx.save(onnx.load(name), name, save_as_external_data=True, location="w.json")
    assert "would replace" in command("profile", name, "--trace", "w.json", status=2)


@pytest.mark.parametrize(("verb", "option", "suffix"), WRITERS)
@pytest.mark.parametrize("name", ["mask.gif", "out.npy", "out.txt", "out.json.gz", "other.onnx"])
def test_a_name_of_another_format_is_refused_before_any_work(command, monkeypatch, verb, option, suffix, name):
    monkeypatch.setattr(ferrule, "load", pytest.fail)
    assert suffix in command(verb, "model.onnx", option, name, status=2)
    assert not contents()


def test_a_link_to_a_name_of_another_format(command, model):
    Path("mask.png").write_bytes(b"a picture")
    os.symlink("mask.png", "out.npz")
    assert "mask.png" in command("run", model, "-i", "x.npy", "-o", "out.npz", status=2)
    assert Path("mask.png").read_bytes() == b"a picture"


@pytest.mark.parametrize("name", ["out.npz", "OUT.NPZ", "out.zip", "out"])
def test_names_for_outputs(command, model, name):
    Path(name).write_text("an earlier result")
    command("run", model, "-i", "x.npy", "-o", name)
    assert zipfile.is_zipfile(name)
    assert np.load(name)["y"].tolist() == [[1] * 32]


def test_a_trace_and_a_chart(command, model):
    command("profile", model, "--trace", "trace", "--chart", "chart.PNG")
    assert json.loads(Path("trace").read_text())["traceEvents"]
    assert Path("chart.PNG").read_bytes().startswith(b"\x89PNG")
    os.symlink("trace", "link.svg")
    assert "same file" in command("profile", model, "--trace", "trace", "--chart", "link.svg", status=2)

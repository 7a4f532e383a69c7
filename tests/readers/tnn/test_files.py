"""The two files of a TNN model: how they are found, what people do to them, and what damage is told."""

import json
import pickle
import struct
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import ferrule
from tests.readers.tnn.building import Graph, floats, ints
from tests.readers.tnn.cases import CASES, convolve
from tests.readers.tnn.recording import recorded

X = floats([1, -2, 3])


def scaling(factor=2.0, version=2, dtype=np.float32):
    g = Graph(version)
    g.add("Clip", [g.add("Mul", [g.input(X)], "1", [np.array([factor], dtype)])], "-3.5 inf")
    return g


def result(path, **options):
    with ferrule.load(path, **options) as session:
        (y,) = session.run(X).values()
    return y.tolist()


def edited(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))
    return path


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("suffix", [".tnnproto", ".tnnmodel"])
def test_either_file_opens_the_model(suffix, version, tmp_path):
    assert result(scaling(version=version).save(tmp_path).with_suffix(suffix)) == [[2, -3.5, 6]]


@pytest.mark.parametrize(
    "names", [("a.opt.tnnproto", "a.opt.tnnmodel"), ("a.rapidproto", "a.rapidmodel"), ("a.txt", "a.tnnmodel")]
)
def test_other_names(names, tmp_path):
    (tmp_path / names[0]).write_bytes(scaling().proto())
    (tmp_path / names[1]).write_bytes(scaling().weights())
    assert result(tmp_path / names[0]) == [[2, -3.5, 6]]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_weights(dtype, tmp_path):
    assert result(scaling(1.5, dtype=dtype).save(tmp_path)) == [[1.5, -3, 4.5]]


def test_the_oldest_weights_have_no_mark_and_a_number_for_a_type(tmp_path):
    g = scaling(version=1)
    g.entries = [[42, "layer0", floats(2)]]
    path = g.save(tmp_path)
    path.with_suffix(".tnnmodel").write_bytes(g.weights()[4:])
    assert result(path) == [[2, -3.5, 6]]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"\n", b"\r\n"),
        (b"\n", b"\r"),
        (b"\n", b""),
        (b"\n", b"  \n\n"),
        (b" ", b"\t"),
        (b" ", b"  "),
        (b'"', b""),
        (b'"1 3 1', b'\xef\xbb\xbf"1 3 1'),
        (b'inf ,"\n', b'INF"'),
        (b'" 2 ,"', b'" 7 ,"'),
        (b"x0", b"caf\xe9:0"),
        (b"y0_0", b"x0"),
    ],
)
def test_text_as_people_save_and_edit_it(old, new, tmp_path):
    assert result(edited(scaling().save(tmp_path), old, new)) == [[2, -3.5, 6]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"4206624772", b"4206624779", "version, '4206624779'"),
        (b" 4206624772", b"", "version, 'missing'"),
        (b"x0 2 1 3 0", b"x0 2 1 three 0", "line 2 .* 'three' is not a number"),
        (b"x0 2 1 3 0", b"x0 2 1 3 9", "line 2 .* type"),
        (b"x0 2 1 3 0", b"x0 2 1 3 0 : x0 1 1 0", "line 2 .* same name"),
        (b'"y1_0 ,"', b'" ,"', "line 4 .* no outputs"),
        (b'"y1_0 ,"', b'"y9 ,"', "no layer gives its output 'y9'"),
        (b'" 2 ,"\n', b"", "line 5 .* number of layers"),
        (b"layer1 1 1", b"layer1 9 1", "line 7 .* needs 9 more fields"),
        (b"1 1 y0_0", b"1 1 y7", "'layer1'.* needs tensor 'y7'"),
        (b"-3.5", b"-3,5", "line 7 of its graph"),
        (b"-3.5", b"-3_5", "layer1.* '-3_5' is not a number"),
        (b"-3.5 inf", b"-3.5", "layer1.* needs 1 more"),
        (b'inf ,"\n', b"in", "cut short at line 7"),
        (b"Mul layer0", b"Mul renamed", "renamed.* has no weights for it"),
    ],
)
def test_a_damaged_graph(old, new, message, tmp_path):
    with pytest.raises(ferrule.ModelError, match=message):
        result(edited(scaling().save(tmp_path), old, new))


def test_a_graph_in_utf16(tmp_path):
    path = scaling().save(tmp_path)
    path.write_text(path.read_text(), "utf-16")
    for suffix in (".tnnproto", ".tnnmodel"):
        with pytest.raises(ferrule.ModelError, match="save it as UTF-8"):
            ferrule.load(path.with_suffix(suffix))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "weights file 'model.tnnmodel' is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "'model.tnnmodel' is a Git LFS pointer"),
        (b"<!DOCTYPE html>", "'model.tnnmodel' is an HTML page"),
        (scaling().weights()[:4] + struct.pack("<i", 2**30), "cannot hold"),
        (scaling().weights().replace(b"Mul", b"Mux"), "'Mux', which is no type of layer"),
    ],
    ids=["empty", "pointer", "page", "count", "type"],
)
def test_what_is_no_weights_file(contents, message, tmp_path):
    path = scaling().save(tmp_path)
    path.with_suffix(".tnnmodel").write_bytes(contents)
    with pytest.raises(ferrule.ModelError, match=message):
        ferrule.load(path)


@pytest.mark.parametrize("suffix", [".tnnproto", ".tnnmodel"])
def test_a_file_that_is_cut_anywhere_is_refused_or_whole(suffix, tmp_path):
    g = Graph()
    g.add("Clip", [g.add("Add", [g.add("Mul", [g.input(X)], "1", [floats(2)]), g.constant(floats(1))])], "-1 6.5")
    path = g.save(tmp_path)
    whole = path.with_suffix(suffix).read_bytes()
    for length in range(len(whole.rstrip(b'"\n'))):
        path.with_suffix(suffix).write_bytes(whole[:length])
        with pytest.raises(ferrule.ModelError) as raised:
            ferrule.load(path)
        assert "bug" not in str(raised.value)


def test_half_a_model(tmp_path):
    path = scaling().save(tmp_path)
    for data in (scaling().proto(), scaling().weights()):
        with pytest.raises(ferrule.ModelError, match=r"two files.* from its path"):
            ferrule.load(data)
    path.rename(tmp_path / "other.tnnproto")
    with pytest.raises(ferrule.ModelError, match=r"weights file 'other\.tnnmodel' is missing"):
        ferrule.load(tmp_path / "other.tnnproto")
    with pytest.raises(ferrule.ModelError, match=r"graph file 'model\.tnnproto' is missing"):
        ferrule.load(tmp_path / "model.tnnmodel")


def test_weights_that_do_not_fit(tmp_path):
    g = Graph()
    convolve(g, g.noise(1, 4, 5, 5), "1 4 2 3 3 1 1 0 0 1 -1", (2, 3, 3, 3))
    with pytest.raises(ferrule.ModelError, match=r"layer0.* 54 weights"):
        ferrule.load(g.save(tmp_path))


def test_a_quantised_layer_with_no_scale(tmp_path):
    g = Graph()
    g.add("QuantizedReLU", [g.steps(g.input(X), 0.1)])
    with pytest.raises(ferrule.ModelError, match="no scale for 'y0_0'"):
        ferrule.load(g.save(tmp_path))


def test_an_int8_input_is_steps(tmp_path):
    g = Graph()
    g.steps(g.add("QuantizedReLU", [g.steps(g.input(np.int8([[9, 1, 5]])), 0.5, 3)]), 0.5)
    session = ferrule.load(g.save(tmp_path))
    assert (session.inputs[0].quantization.scale, session.inputs[0].quantization.zero_point) == (0.5, 3)
    assert session.run(g.feeds)["y0_0"].tolist() == [[3, 0, 1]]


def test_layers_that_ferrule_lacks_stop_only_what_needs_them(tmp_path):
    g = Graph()
    x = g.input(X)
    g.add("Scatter", [x], "", [b"\1", ints(0), b"\0"])
    wanted = g.add("Mul", [x], "1", [floats(2)])
    g.add("Histogram", [g.add("Add", [wanted, "y0_0"])])
    with pytest.raises(ferrule.UnsupportedOperator, match=r"(?s)'Histogram', in 'layer3'.*'Scatter', in 'layer0'"):
        ferrule.load(g.save(tmp_path))
    assert result(g.save(tmp_path), outputs=[wanted]) == [[2, -4, 6]]


def test_the_limit_on_layers(tmp_path):
    with pytest.raises(ferrule.ModelError, match="more operators than the limit"):
        ferrule.load(scaling().save(tmp_path), config={"limits": {"nodes": 1}})


@pytest.mark.parametrize("shape", [(None, 4, None, None), (3, 4, 9, 8)])
def test_other_shapes(shape, tmp_path):
    def network(size):
        g = Graph()
        x = convolve(g, g.input(np.zeros(size, np.float32)), "1 4 2 3 3 2 2 0 0 1 0 1 1 1", (2, 4, 3, 3))
        x = g.add("Upsample", [g.add("Pooling", [x], "0 2 2 2 2 0 0 -1 -1 -1 1")], "2 1.5 2 0")
        g.add("Reshape", [x], "0 3 3 0 0 -1")
        (tmp_path / str(size)).mkdir()
        return g.save(tmp_path / str(size))

    session = ferrule.load(network((1, 4, 6, 6)), shapes={"x0": shape})
    for size in [(3, 4, 9, 8), (2, 4, 16, 13)][: 2 if None in shape else 1]:
        x = Graph().normal(*size)
        np.testing.assert_allclose(session.run(x)["y3_0"], ferrule.load(network(size)).run(x)["y3_0"], 1e-5, 1e-6)


def test_free_sizes_give_the_same_results(tmp_path):
    for name in ("Pooling 1 0 0 1 1 0 0 -1 -1 -1 0 1 3 4 of 2x4x5x6", "Reshape to a computed shape", "LSTMONNX 1"):
        _, g = CASES[name]
        shapes = {"x0": (None,) * g.feeds["x0"].ndim}
        results = ferrule.load(g.save(tmp_path), shapes=shapes).run(g.feeds)
        for output, wanted in recorded(name).items():
            np.testing.assert_allclose(results[output], wanted, 1e-4, 2e-5)


def test_a_session_outlives_its_files_and_a_pickle_notices(tmp_path):
    path = scaling().save(tmp_path)
    session = ferrule.load(path, shapes={"x0": (None, None)})
    pickled = pickle.dumps(session)
    assert pickle.loads(pickled).run(X)["y1_0"].tolist() == [[2, -3.5, 6]]
    scaling(3).save(tmp_path)
    assert session.run(floats([1], [2]))["y1_0"].tolist() == [[2], [4]]
    with pytest.raises(ferrule.ModelError):
        pickle.loads(pickled).run(X)


STARTING = """
import json, sys, numpy as np, ferrule
with ferrule.load(sys.argv[1], config={"cache_dir": sys.argv[2], "cache_bytes": 2**26}) as session:
    (y,) = session.run(np.float32([[1, -2, 3]])).values()
    is_warm = "ferrule.readers.tnn" not in sys.modules
print(json.dumps([y.tolist(), is_warm]))
"""


@pytest.mark.parametrize("suffix", [".tnnproto", pytest.param(".tnnmodel", marks=pytest.mark.slow)])
def test_a_warm_start_sees_a_change_to_either_file(suffix, tmp_path):
    path = scaling().save(tmp_path)

    def start():
        command = [sys.executable, "-c", STARTING, path.with_suffix(suffix), tmp_path / "cache"]
        return subprocess.run(command, capture_output=True, text=True)

    assert json.loads(start().stdout) == [[[2, -3.5, 6]], False]
    assert json.loads(start().stdout) == [[[2, -3.5, 6]], True]
    edited(path, b"-3.5", b"-2.5")
    assert json.loads(start().stdout) == [[[2, -2.5, 6]], False]
    edited(path.with_suffix(".tnnmodel"), floats(2).tobytes(), floats(3).tobytes())
    assert json.loads(start().stdout) == [[[3, -2.5, 9]], False]
    edited(path.with_suffix(".tnnmodel"), b"layer0", b"layer7")
    assert "has no weights for it" in start().stderr


def test_info(tmp_path):
    command = [sys.executable, "-m", "ferrule.cli", "info", scaling().save(tmp_path), "--json"]
    about = json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    assert (about["format"], about["operators"]) == ("tnn", {"Mul": 1, "Clip": 1})
    assert [output["shape"] for output in about["outputs"]] == [[1, 3]]

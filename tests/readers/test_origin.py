"""The files that a model is read from, in each format: which they are, what they cost, and what if they change."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx.helper import make_node as node

import ferrule
from ferrule.readers import read_model
from tests.readers.mnn.building import convert
from tests.readers.onnx_format.graphs import info, model
from tests.readers.tflite import building as tflite
from tests.support import require

FORMS = ["onnx", "onnx+data", "tflite", "tflite+data", "mnn", "mnn+data"]
W = np.random.default_rng(0).normal(size=(512, 512)).astype(np.float32)


def save(form, folder, w=W):
    """The files of `x @ w`, the model's own first. Its batch is free, so it may be traced again."""
    is_external = form.endswith("+data")
    if form.startswith("tflite"):
        x = tflite.fed(w[:1], fields={"shapeSignature": [-1, len(w)]})
        built = tflite.single("FULLY_CONNECTED", [x, w.T, None], given=tflite.options("FullyConnected"))
        if is_external:
            (folder / "w.bin").write_bytes(w.T.tobytes())
            built.table.buffers[1].data, built.main.table.tensors[1].externalBuffer = None, 7
            built.table.externalBufferGroups = [schema.ExternalBufferGroupT(name="w.bin")]
            built.table.externalBuffers = [schema.ExternalBufferT(id=7, length=w.nbytes)]
        (folder / "m.tflite").write_bytes(built.bytes())
        return [folder / "m.tflite", folder / "w.bin"][: 1 + is_external]
    x = info("x", w)
    x.type.tensor_type.shape.dim[0].dim_param = "batch"
    built = model([node("MatMul", ["x", "w"], ["y"])], [x], ["y"], {"w": w}, 17)
    onnx.save(built, folder / "m.onnx", save_as_external_data=form == "onnx+data", location="m.data")
    if form.startswith("onnx"):
        return [folder / "m.onnx", folder / "m.data"][: 1 + is_external]
    convert(folder / "m.onnx", *["--saveExternalData"] * is_external)
    return [folder / "m.mnn", folder / "m.mnn.weight"][: 1 + is_external]


@pytest.mark.parametrize("form", FORMS)
def test_a_model_knows_its_files_and_outlives_them(form, tmp_path):
    paths = save(form, tmp_path)
    assert [file.path for file in read_model(paths[0]).files] == paths
    # The reference backend reads the weights themselves in every run.
    sessions = [ferrule.load(paths[0], backend=backend) for backend in ("reference", "cpu")]

    def overwrite(path):
        with path.open("r+b") as file:
            file.write(bytes(path.stat().st_size))

    for batch, harm in enumerate([overwrite, lambda path: os.truncate(path, 0), os.remove], 1):
        for path in paths:
            harm(path)
        for session in sessions:
            (y,) = session.run(W[:batch]).values()
            np.testing.assert_allclose(y, W[:batch] @ W, atol=1e-2)


def test_a_model_from_a_pipe(tmp_path):
    (path,) = save("onnx", tmp_path)
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as writer:
        session = ferrule.load(f"/dev/fd/{writer.stdout.fileno()}")
    np.testing.assert_allclose(session.run(W[:1])["y"], W[:1] @ W, atol=1e-2)


def test_more_weights_files_than_a_process_may_keep_open(tmp_path):
    weights = {f"w{at}": np.float32([at]) for at in range(200)}
    built = model([node("Sum", list(weights), ["y"])], {}, ["y"], weights)
    onnx.save(built, tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0)
    script = """
import resource, sys, ferrule
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
print(ferrule.load(sys.argv[1]).run({})["y"].item())
"""
    assert float(subprocess.check_output([sys.executable, "-c", script, tmp_path / "m.onnx"])) == sum(range(200))


@pytest.mark.parametrize("form", ["onnx", "onnx+data", "tflite"])
def test_reading_holds_each_weight_once(form, tmp_path):
    require(os.path.exists("/proc/self/status"), "the peak of memory is read from /proc")
    (tmp_path / "small").mkdir()
    large = np.ones((3072, 3072), np.float32)
    script = """
import re, sys
from ferrule.readers import read_model
def peak_after(path):
    read_model(path)
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
small, large = map(peak_after, sys.argv[1:])
print(large - small)
"""
    paths = save(form, tmp_path / "small")[0], save(form, tmp_path, large)[0]
    assert int(subprocess.check_output([sys.executable, "-c", script, *paths])) < 1.15 * large.nbytes

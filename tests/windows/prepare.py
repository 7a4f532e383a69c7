"""Fills a folder with what the tests on Windows need: DLLs, and models with this machine's results for them.

Usage: python -m tests.windows.prepare FOLDER OPENBLAS, where the second is the package scipy_openblas32 for Windows.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import ferrule
from tests.language import seeded
from tests.language.support import greedy
from tests.onnx_builder import OnnxBuilder

ROOT = Path(__file__).parents[2]
CORPUS = Path(os.environ.get("FERRULE_CORPUS", ROOT.parent / "shared" / "corpus"))
#: A shell, or click in its place, would put files' names and a variable's value in it.
QUESTION = "Où est 海? * %PATH% $PATH"


def build_dlls(folder, openblas):
    def build(name, *arguments):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["x86_64-w64-mingw32-gcc", "-O1", "-shared", "-o", folder / name, *arguments], check=True)

    faults = Path(__file__).with_name("faults.c")
    build("dlls/faults.dll", faults)
    build("dlls/needy.dll", "-DNEEDY", faults, folder / "dlls/faults.dll")
    # This build of OpenBLAS has a prefix on every name.
    names = ("cblas_sgemm", "openblas_get_corename", "openblas_get_num_threads", "openblas_set_num_threads")
    options = [*(f"-D{name}=scipy_{name}" for name in names), f"-I{openblas}/include", f"-I{ferrule.get_include()}"]
    (library,) = openblas.glob("lib/*.dll")
    build("plugins/ferrule_blas.dll", *options, ROOT / "examples/native-backend/blas.c", library)
    shutil.copy(library, folder / "plugins")


def write_layers(path):
    """Its weights are large enough to be spilled to a file."""
    random, model = np.random.default_rng(0), OnnxBuilder()
    x = model.input("entrée 海", (4, 600))
    for _ in range(2):
        x = model.Tanh(model.MatMul(x, random.normal(0, 0.05, (600, 600)).astype(np.float32)))
    path.write_bytes(model.finish(x))


def sample(given):
    shape = [size if isinstance(size, int) else 1 for size in given.shape]
    return np.random.default_rng(0).uniform(0, 1 if given.dtype.kind == "f" else 100, shape).astype(given.dtype)


def record(model, results):
    with ferrule.load(model, backend="cpu") as session:
        feeds = {given.name: sample(given) for given in session.inputs}
        np.savez(results / f"{model.name}.in.npz", **feeds)
        np.savez(results / f"{model.name}.out.npz", **session.run(feeds))


def write_models(models, results):
    models.mkdir()
    results.mkdir()
    write_layers(models / "layers.onnx")
    for file in CORPUS.glob("*/*"):
        if file.parent.name != "photos" and "no_weights" not in file.name:
            shutil.copyfile(file, models / file.name)
    for model in models.iterdir():
        if model.suffix != ".tnnmodel":
            record(model, results)


def write_chat(folder):
    folder.mkdir()
    with ferrule.load_language_model(seeded.write_folder(folder)) as model:
        ids = greedy(model, [{"role": "user", "content": QUESTION}])
        (folder.parent / "chat.json").write_text(json.dumps({"question": QUESTION, "ids": ids}))


if __name__ == "__main__":
    prepared, openblas = map(Path, sys.argv[1:])
    shutil.rmtree(prepared, ignore_errors=True)
    build_dlls(prepared, openblas)
    write_models(prepared / "models", prepared / "results")
    write_chat(prepared / "language")

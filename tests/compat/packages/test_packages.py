"""Packages that depend on onnxruntime, unchanged: on the real one, and on the distribution that stands in for it."""

import json
import os
import pickle
import shutil
import string
import subprocess
import sys
import wave
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement
from scipy.signal import resample_poly

from benchmarks import samples, sources
from tests.compat.packages import seeded
from tests.onnx_builder import random_floats

MINILM = "Xenova/all-MiniLM-L6-v2"
TOKENIZER = ["config.json", "special_tokens_map.json", "tokenizer.json", "tokenizer_config.json"]
NO_REPORTS = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


class Files:
    """A program's folder, which is its home too. Each engine works in a copy."""

    def __init__(self, folder):
        self.folder = folder / "files"
        self.folder.mkdir()

    def __truediv__(self, name):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self.folder / name

    def from_hub(self, name, repository, remote):
        (self / name).symlink_to(sources.from_hub(repository, remote).resolve())

    def minilm(self, folder, model):
        for name in TOKENIZER:
            self.from_hub(f"{folder}/{name}", MINILM, name)
        if model:
            self.from_hub(f"{folder}/{model}", MINILM, "onnx/model.onnx")

    def page(self):
        page = samples.page(["Ferrule reads this page", "Invoice 20481 total 73.50", "The quick brown fox"], 260, 560)
        page.paste(samples.page(["upside down words"], 52, 320).rotate(180), (10, 200))
        page.save(self / "page.png")

    def table(self):
        """HTML, which only its contents give away."""
        rows = "".join(f"<tr><td>item {number}</td><td>{number * 3}</td></tr>\n" for number in range(20))
        head = "<!DOCTYPE html>\n<html><head><title>Stock</title></head>\n<body><h1>Stock</h1>\n"
        (self / "table").write_text(f"{head}<table><tr><th>Name</th><th>Count</th></tr>\n{rows}</table></body></html>")

    def result(self, program, engine):
        home = shutil.copytree(
            self.folder, self.folder.with_name(f"{program}-{engine}"), symlinks=True, copy_function=os.link
        )
        real = [os.environ["REAL_ONNXRUNTIME"]] if engine == "onnxruntime" else []
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "HF_"))}
        environment["NUMBA_DISABLE_JIT"] = "1"  # importing rembg would spend a minute on code that it does not call
        environment |= {**NO_REPORTS, "HOME": str(home), "PYTHONPATH": os.pathsep.join([*real, *sys.path])}
        command = [sys.executable, "-P", Path(__file__).with_name("programs.py"), program, "result"]
        done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"On {engine}: {done.stderr[-6000:]}"
        loaded, has_run_ferrule, result = pickle.loads((home / "result").read_bytes())
        assert (loaded, has_run_ferrule) == (engine, engine == "ferrule")
        return result

    def results(self, program):
        """Ours, then theirs."""
        with ThreadPoolExecutor() as pool:
            return list(pool.map(self.result, [program] * 2, ["ferrule", "onnxruntime"]))

    def agreed(self, program, tolerance=1e-4):
        ours, theirs = self.results(program)
        assert_alike(ours, theirs, tolerance, program)
        return ours


def assert_alike(ours, theirs, tolerance, place):
    """Floats to within a share of the largest in their array, and all else exactly."""
    assert type(ours) is type(theirs), place
    if isinstance(theirs, dict | list | tuple):
        assert len(ours) == len(theirs), place
        for key in theirs if isinstance(theirs, dict) else range(len(theirs)):
            assert_alike(ours[key], theirs[key], tolerance, f"{place}[{key!r}]")
    elif np.asarray(theirs).dtype.kind == "f":
        limit = tolerance * np.abs(theirs).max()
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=limit, err_msg=place, strict=True)
    else:
        np.testing.assert_array_equal(ours, theirs, err_msg=place, strict=True)


@pytest.fixture
def files(tmp_path):
    yield Files(tmp_path)
    shutil.rmtree(tmp_path)  # some hold copies of large models


@pytest.fixture(scope="module")
def spoken(tmp_path_factory):
    """Ours, theirs, and theirs with no optimisations."""
    files = Files(tmp_path_factory.mktemp("piper"))
    for suffix in ("", ".json"):
        files.from_hub(f"voice.onnx{suffix}", samples.PIPER_VOICES, samples.PIPER_VOICE + suffix)
    return [*files.results("piper"), files.result("piper_unoptimised", "onnxruntime")]


@pytest.fixture
def speech(files, spoken):
    """Two sentences at 16 kHz, with a second of silence around each."""
    silence = np.zeros(16000)
    first, second = (resample_poly(sentence, 320, 441) for sentence in spoken[1])
    with wave.open(str(files / "speech.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(np.int16(np.concatenate([silence, first, silence, second, silence]) * 20000).tobytes())


def test_the_stand_in_meets_every_requirement():
    needs = [Requirement(line) for package in metadata.distributions() for line in package.requires or ()]
    needs = [need for need in needs if need.name == "onnxruntime" and (not need.marker or need.marker.evaluate())]
    version = metadata.version("onnxruntime")
    assert version.endswith("+ferrule") and len(needs) >= 10
    assert [need for need in needs if version not in need.specifier] == []


def test_insightface(files):
    (files / "models/seeded/detector.onnx").write_bytes(seeded.face_detector())
    for side, width in [(112, 512), (192, 212), (96, 3)]:
        (files / f"models/seeded/{side}.onnx").write_bytes(seeded.face_reader(side, width))
    (found, of_crops), theirs = files.results("insightface")
    assert_alike(found, theirs[0], 1e-4, "insightface")
    # These are of crops that OpenCV cuts in fixed point, where the last digit of a box changes some pixels.
    assert_alike(of_crops, theirs[1], 1e-3, "of crops")
    assert found["tasks"] == ["detection", "genderage", "landmark_2d_106", "recognition"]
    assert [embedding.shape for embedding, *_ in of_crops] == [(512,)] * 3


def test_nudenet(files):
    files.page()
    found = files.agreed("nudenet")
    assert found["one"][0]["class"].startswith("FACE") and found["batch"][1] == []


def test_optimum_onnx(files):
    files.minilm("minilm", "onnx/model.onnx")
    found = files.agreed("optimum_onnx")
    assert found["saved"].shape[::2] == (3, 384)
    assert len(set(found["llama, binding True"][4:])) > 1 and len(found["t5, binding True"]) == 9


def test_sentence_transformers(files):
    files.minilm("minilm", "onnx/model.onnx")
    assert files.agreed("sentence_transformers").shape == (3, 384)


def test_fastembed(files):
    files.minilm("minilm", "model.onnx")
    assert files.agreed("fastembed").shape == (3, 384)


def test_chromadb(files):
    folder = ".cache/chroma/onnx_models/all-MiniLM-L6-v2/onnx"
    files.minilm(folder, "model.onnx")
    (files / f"{folder}/vocab.txt").touch()  # it is never read, but without it chromadb downloads the model
    assert files.agreed("chromadb")["ids"][0] == "cat"


def test_flashrank(files):
    folder = "flashrank/ms-marco-TinyBERT-L-2-v2"
    files.minilm(folder, None)
    model = seeded.cross_encoder(sources.from_hub(MINILM, "onnx/model.onnx"))
    (files / f"{folder}/flashrank-TinyBERT-L-2-v2.onnx").write_bytes(model)
    assert len({passage["score"] for passage in files.agreed("flashrank")}) == 3


def test_rapidocr(files):
    files.page()
    lines = files.agreed("rapidocr")["lines"]
    assert "20481" in lines[1] and len(lines) == 4


def test_ddddocr(files):
    samples.page(["4k7mw"], 52, 130).save(files / "code.png")
    files.page()
    found = files.agreed("ddddocr")
    assert found["texts"] == ["4k7mw"] * 2 and found["boxes"]


def test_rembg(files):
    (files / ".u2net/seeded.onnx").write_bytes(seeded.matte())
    ours, theirs = files.results("rembg")
    assert theirs.std() > 10
    # The mask is cut to bytes and then enlarged, so a value at a step may fall to either side.
    assert np.abs(np.int16(ours) - theirs).max() <= 1 and np.mean(ours != theirs) < 1e-3


def test_magika(files):
    files.page()
    files.table()
    assert [label for label, _ in files.agreed("magika")] == ["png", "html", "python"]


def test_markitdown(files):
    files.table()
    assert "| item 7 | 21 |" in files.agreed("markitdown")


def test_piper(spoken):
    """The voice magnifies rounding: onnxruntime itself is up to 1e-4 from a run in float64, and further from itself."""
    ours, theirs, unoptimised = spoken
    own_spread = max(np.abs(one - other).max() for one, other in zip(theirs, unoptimised, strict=True))
    assert own_spread < 1e-3
    assert_alike(ours, theirs, 1e-4 + own_spread, "piper")
    assert [len(sentence) > 10000 for sentence in spoken[0]] == [True, True]


def test_kokoro_onnx(files):
    trained = sources.from_hub("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    (files / "kokoro.onnx").write_bytes(seeded.without_phase(trained))
    np.savez(files / "voices.npz", seeded=np.broadcast_to(random_floats(256) / 10, (510, 1, 256)))
    ours, theirs = files.results("kokoro_onnx")
    assert ours.shape == theirs.shape and len(ours) > 10000
    # The source is a sine of summed pitches, which magnifies rounding: onnxruntime's optimiser moves it by 0.002.
    assert np.linalg.norm(ours - theirs) < 0.02 * np.linalg.norm(theirs)


def test_faster_whisper(files, speech):
    assert len(files.agreed("faster_whisper")["spans"]) == 2


def test_silero_vad(files, speech):
    assert len(files.agreed("silero_vad")["spans"]) == 2


def test_onnx_asr(files, speech):
    letters = [*string.ascii_lowercase, "<blk>"]
    (files / "ctc/model.onnx").write_bytes(seeded.speech_recogniser(len(letters)))
    (files / "ctc/vocab.txt").write_text("".join(f"{letter} {number}\n" for number, letter in enumerate(letters)))
    (files / "ctc/config.json").write_text(json.dumps({"features_size": 80, "subsampling_factor": 4}))
    (found, twins), (theirs, _) = files.results("onnx_asr")
    assert_alike(found, theirs, 1e-4, "onnx_asr")
    assert all(len(one["text"]) > 5 for one in found["recognised"])
    # onnxruntime's STFT of 320 or 400 points is up to 2e-3 off in these, so the package's own numpy is their oracle.
    for ours, in_numpy in twins:
        assert_alike(ours, in_numpy, 1e-4, "features")

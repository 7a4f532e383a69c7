"""Packages that are built on onnxruntime, with their source unchanged, on it and then on Ferrule."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from benchmarks import samples, sources
from tests.models.support import zoo_path
from tests.support import require

SWITCH = """
import sys, warnings
import ferrule.compat.onnxruntime
sys.modules["onnxruntime"] = ferrule.compat.onnxruntime
warnings.simplefilter("error", ferrule.FallbackWarning)
"""
PROOF = """
assert "onnxruntime_pybind11_state" not in open("/proc/self/maps").read()
"""


def on_both(package, script, folder):
    """What the script leaves in `result`. Each engine has a process of its own."""
    require(find_spec(package), f"{package} is not installed")
    script += "\nimport json; print(json.dumps(result))\n"
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1"}
    return [
        json.loads(subprocess.check_output([sys.executable, "-c", source], cwd=folder, env=environment))
        for source in (script, SWITCH + script + PROOF)
    ]


@pytest.mark.slow
def test_rapidocr_reads_the_same_text(tmp_path):
    page = samples.page(["Ferrule reads this page", "Invoice 20481 total 73.50", "The quick brown fox"], 260, 560)
    page.paste(samples.page(["upside down words"], 52, 320).rotate(180), (10, 200))
    page.save(tmp_path / "page.png")
    script = "from rapidocr_onnxruntime import RapidOCR\nresult, _ = RapidOCR()('page.png')"
    theirs, ours = (list(zip(*lines)) for lines in on_both("rapidocr_onnxruntime", script, tmp_path))
    assert ours[1] == theirs[1]
    assert "20481" in ours[1][1] and "upside" in ours[1][3]
    np.testing.assert_allclose(ours[0], theirs[0], atol=1)
    np.testing.assert_allclose(ours[2], theirs[2], atol=1e-3)


def test_magika_tells_the_same_file_types(tmp_path):
    samples.page(["text"], 64, 64).save(tmp_path / "picture", "PNG")
    script = f"""
from magika import Magika
found = Magika().identify_paths(["picture", {__file__!r}])
result = [(str(one.output.label), one.score) for one in found]
"""
    theirs, ours = (list(zip(*files)) for files in on_both("magika", script, tmp_path))
    assert ours[0] == theirs[0] == ("png", "python")
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-4)


@pytest.mark.slow
def test_fastembed_gives_the_same_embeddings(tmp_path):
    (tmp_path / "model.onnx").symlink_to(zoo_path("minilm.onnx"))
    for name in ("tokenizer.json", "tokenizer_config.json", "config.json", "special_tokens_map.json"):
        (tmp_path / name).symlink_to(sources.from_hub("Xenova/all-MiniLM-L6-v2", name))
    script = """
from fastembed import TextEmbedding
model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=".", cache_dir="cache")
result = [vector.tolist() for vector in model.embed(["A short one.", "And one that is a good deal longer than that."])]
"""
    theirs, ours = on_both("fastembed", script, tmp_path)
    assert np.shape(ours) == (2, 384)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)

"""Runs the Python blocks and the `ferrule` commands of the README and the docs.

A page runs in a folder with a few real files. `<!-- not run: why -->` above a block leaves it out.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt

from benchmarks import peers, zoo
from ferrule.cli import main
from tests.models.support import zoo_inputs, zoo_path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PRELUDE = "import ferrule, numpy as np; image = np.load('input.npy')"


def steps(page):
    """The page as lines of Python. A block keeps its line numbers, so that a traceback points into the page."""
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    for before, token in zip([None, *tokens], tokens):
        if token.type != "fence" or (before and before.content.startswith("<!-- not run: ")):
            continue
        if token.info == "python":
            source = "\n" * (token.map[0] + 1) + token.content
            yield f"exec(compile({source!r}, {str(page)!r}, 'exec'))"
        elif token.info in ("sh", "bash", "shell"):
            for command in re.findall(r"^(?:\w+=\S* )*ferrule .*", token.content.replace("\\\n", " "), re.MULTILINE):
                yield f"__import__('subprocess').run({command!r}, shell=True, check=True)"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    model, inputs = zoo_path("mobilenet_v2.onnx"), zoo_inputs("mobilenet_v2.onnx")
    for name, source in {
        "model.onnx": model,
        "model.mnn": zoo_path("mobilenet_v2.onnx", "fp32"),
        "model.tflite": zoo_path("mobilenet_v1_025.tflite"),
        "cat.jpg": zoo.corpus() / "photos/cat_720p.jpg",
        "labels.txt": zoo.corpus() / "photos/imagenet_labels_1000.txt",
    }.items():
        shutil.copyfile(source, folder / name)
    np.save(folder / "input.npy", inputs["input"])
    (folder / "test-data").mkdir()
    for name, array in {**inputs, **peers.oracle(model)(inputs)}.items():
        np.savetxt(folder / "test-data" / f"{name}.txt", array.ravel())
    description = {"inputs": [{"name": "input", "shape": [1, 3, 224, 224]}], "outputs": ["logits"]}
    (folder / "test-data/input.json").write_text(json.dumps(description))
    (folder / "ferrule-bin").mkdir()
    (folder / "ferrule-bin/ferrule").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m ferrule.cli "$@"\n')
    (folder / "ferrule-bin/ferrule").chmod(0o755)
    return folder


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("page", [page for page in PAGES if any(steps(page))], ids=lambda p: p.name)
def test_the_code_runs(page, files, tmp_path):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    script = "\n".join([PRELUDE if page.parent.name == "docs" else "", *steps(page)])
    environment = {
        **os.environ,
        "PATH": f"{files / 'ferrule-bin'}{os.pathsep}{os.environ['PATH']}",
        "FERRULE_CACHE_DIR": str(tmp_path / "cache"),
    }
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]


def anchors(page):
    """As GitHub makes them from headings."""
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    headings = [text.content for tag, text in pairwise(tokens) if tag.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, target):
    name, _, anchor = target.partition("#")
    file = page.parent / name if name else page
    return file.exists() and (not anchor or anchor in anchors(file))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    inline = [child for token in MarkdownIt().parse(page.read_text(encoding="utf-8")) for child in token.children or ()]
    targets = [token.attrs.get("href") or token.attrs.get("src") for token in inline]
    assert [target for target in targets if target and ":" not in target and not leads_somewhere(page, target)] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("name", main.commands)
def test_every_option_of_the_command_is_described(name):
    text = (ROOT / "docs/command.md").read_text(encoding="utf-8")
    flags = [flag for option in main.commands[name].params for flag in option.opts if flag.startswith("--")]
    assert [word for word in [f"ferrule {name}", *flags] if word not in text] == []

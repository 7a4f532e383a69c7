"""Folders at hf://, from a hub of our own on loopback."""

import json
import threading

import pytest

from tests.language import seeded
from tests.language.support import greedy
from tests.readers import test_hub
from tests.readers.test_hub import NEW, OLD

CLIENT = """
import json, pickle, sys, ferrule
def outcome(address):
    try:
        model = ferrule.load_language_model(address)
        return [[token.id for token in model.generate("the sea", max_tokens=8)], model.__reduce__()[1][0]]
    except ferrule.ModelError as error:
        return str(error)
print(json.dumps([*map(outcome, sys.argv[1:])]))
"""


class Listing(test_hub.Request):
    def do_GET(self):
        if not self.path.startswith("/api/models/owner/repo"):
            return super().do_GET()
        revision = self.path.partition("/revision/")[2].partition("?")[0] or "main"
        commit = self.server.references.get(revision, revision)
        files = [{"rfilename": name} for name in self.server.commits[commit]]
        body = json.dumps({"id": "owner/repo", "sha": commit, "siblings": files}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def hub(llama_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(test_hub, "CLIENT", CLIENT)
    files = {path.name: path.read_bytes() for path in llama_folder.iterdir()}
    with test_hub.Hub(tmp_path) as server:
        server.RequestHandlerClass = Listing
        server.commits[NEW] = {**files, "pytorch_model.bin": b"large", "onnx/model.onnx": b"large too"}
        server.commits[OLD] = {f"inner/{name}": data for name, data in files.items()}
        server.commits[OLD]["m.gguf"] = seeded.write_gguf(tmp_path / "m.gguf").read_bytes()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_only_what_is_needed_is_downloaded_and_it_then_needs_no_network(hub, llama):
    old = f"hf://owner/repo@{OLD}"
    pinned = {
        "hf://owner/repo": f"hf://owner/repo@{NEW}",
        f"{old}/inner/": f"{old}/inner",
        f"{old}/m.gguf": f"{old}/m.gguf",
    }
    expected = [[greedy(llama, "the sea"), address] for address in pinned.values()]
    *found, missing = hub.load(*pinned, "hf://owner/repo/other")
    assert found == expected
    assert "holds no language model" in missing
    assert not {"pytorch_model.bin", "onnx/model.onnx"} & {name for _, name in hub.asked}
    hub.asked.clear()
    assert hub.load(*pinned, HF_HUB_OFFLINE="1") == expected
    assert not hub.asked

"""Models at hf://, from a hub of our own on loopback, and the cache that huggingface_hub makes of them."""

import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading
from urllib.parse import unquote

import numpy as np
import onnx
import pytest
from huggingface_hub.utils import _shared_blobs
from onnx.helper import make_node as node

import ferrule
from ferrule.readers.hub import HubFile
from tests.readers.mnn.building import convert
from tests.readers.onnx_format.graphs import model
from tests.readers.tnn.building import Graph

X = np.ones((1, 64), np.float32)
OLD, NEW = "a" * 40, "b" * 40
CLIENT = """
import json, sys, numpy as np, ferrule
def outcome(address):
    try:
        (y,) = ferrule.load(address).run(np.ones((1, 64), np.float32)).values()
        return float(y.mean())
    except ferrule.ModelError as error:
        return str(error)
print(json.dumps([*map(outcome, sys.argv[1:])]))
"""


def scaling(factor):
    return model([node("MatMul", ["x", "w"], ["y"])], {"x": X}, ["y"], {"w": np.eye(64, dtype=np.float32) * factor}, 17)


def files_of(folder, factor, location="m.data"):
    """A model that multiplies by `factor`, which only its weights file says."""
    folder.mkdir(parents=True)
    built = scaling(factor)
    onnx.save(built, folder / "m.onnx", save_as_external_data=True, location="m.data")
    (entry,) = (entry for entry in built.graph.initializer[0].external_data if entry.key == "location")
    entry.value = location
    return built.SerializeToString(), (folder / "m.data").read_bytes()


class Hub(http.server.ThreadingHTTPServer):
    """The repository owner/repo. It says that the files in `shared` lie in Xet storage."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Request)
        self.cache = folder / "hub"
        self.commits, self.shared, self.asked = {}, set(), []
        self.references = {"main": NEW}
        self.after_answer = lambda: None

    def load(self, *addresses, **variables):
        """huggingface_hub reads its settings once, so the client is a process of its own."""
        own = {key: value for key, value in os.environ.items() if not key.startswith(("HF_", "HUGGING"))}
        own |= {"HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}", "HF_HOME": str(self.cache.parent)}
        own |= {"HF_HUB_DISABLE_TELEMETRY": "1", "no_proxy": "127.0.0.1", **variables}
        done = subprocess.run([sys.executable, "-c", CLIENT, *addresses], env=own, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])


class Request(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        revision, _, name = self.path.removeprefix("/owner/repo/resolve/").partition("/")
        commit = hub.references.get(unquote(revision), revision)
        hub.asked.append((commit, unquote(name)))
        data = hub.commits.get(commit, {}).get(unquote(name))
        self.send_response(404 if data is None else 200)
        if data is None:
            self.send_header("X-Error-Code", "EntryNotFound" if commit in hub.commits else "RevisionNotFound")
        else:
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", digest(data))
        if data in hub.shared:
            self.send_header("X-Xet-Hash", digest(data))
            self.send_header("X-Xet-Refresh-Route", f"http://127.0.0.1:{hub.server_port}/xet")
        self.send_header("Content-Length", str(len(data or b"")))
        self.end_headers()
        return data

    def do_GET(self):
        data = self.do_HEAD()
        self.server.after_answer()
        self.wfile.write(data or b"")

    def log_message(self, *_):
        pass


def digest(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture
def hub(tmp_path):
    with Hub(tmp_path) as server:
        for commit, factor in ((OLD, 2), (NEW, 3)):
            server.commits[commit] = dict(zip(["onnx/m.onnx", "onnx/m.data"], files_of(tmp_path / commit, factor)))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_weights_come_from_the_revision_that_is_asked_for(hub):
    hub.references |= {"v1": OLD, "refs/pr/7": OLD, "team/branch": OLD}
    pins = ["", f"@{OLD}", "@v1", "@refs/pr/7", "@team%2Fbranch"]
    addresses = [f"hf://owner/repo{pin}/onnx/m.onnx" for pin in pins]
    assert hub.load(*addresses) == [3, 2, 2, 2, 2]
    hub.asked.clear()
    assert hub.load(*addresses, HF_HUB_OFFLINE="1") == [3, 2, 2, 2, 2]
    assert not hub.asked


def test_either_file_of_a_tnn_model_brings_the_other(hub):
    for commit, factor in ((OLD, 2), (NEW, 3)):
        graph = Graph()
        graph.add("Mul", [graph.input(X)], "1", [np.float32([factor])])
        hub.commits[commit] |= {"tnn/m.tnnproto": graph.proto(), "tnn/m.tnnmodel": graph.weights()}
    addresses = ["hf://owner/repo/tnn/m.tnnproto", f"hf://owner/repo@{OLD}/tnn/m.tnnmodel"]
    assert hub.load(*addresses) == [3, 2]


def test_a_push_between_the_model_and_its_weights_changes_nothing(hub):
    hub.references["main"] = OLD
    hub.after_answer = lambda: hub.references.update(main=NEW)
    assert hub.load("hf://owner/repo/onnx/m.onnx", "hf://owner/repo/onnx/m.onnx") == [2, 3]


def test_an_mnn_model_gets_its_weights_file(hub, tmp_path):
    onnx.save(scaling(5), tmp_path / "m.onnx")
    converted = convert(tmp_path / "m.onnx", "--saveExternalData")
    hub.commits[NEW] = {name: (tmp_path / name).read_bytes() for name in (converted.name, "m.mnn.weight")}
    assert hub.load("hf://owner/repo/m.mnn") == [5]


def test_the_blobs_that_repositories_share(hub):
    """huggingface_hub makes the links itself, to files that another repository has brought."""
    store = _shared_blobs.shared_blobs_dir(hub.cache)
    store.mkdir(parents=True)
    (store / _shared_blobs.SHARED_BLOBS_MARKER_NAME).write_text(f"{_shared_blobs.SHARED_BLOBS_LAYOUT_VERSION}\n")
    hub.shared = {hub.commits[NEW]["onnx/m.data"]}
    for data in hub.shared:
        blob = _shared_blobs.shared_blob_path(hub.cache, digest(data))
        blob.parent.mkdir()
        blob.write_bytes(data)
    assert hub.load("hf://owner/repo/onnx/m.onnx") == [3]
    snapshot = hub.cache / "models--owner--repo/snapshots" / NEW
    assert (snapshot / "onnx/m.data").resolve() == blob
    assert ferrule.load(snapshot / "onnx/m.onnx").run(X)["y"].mean() == 3


def test_what_cannot_be_had_is_named_and_what_lies_outside_is_not_asked_for(hub, tmp_path):
    files = hub.commits[NEW]
    files["secret"] = files["onnx/m.data"]
    for name, location in {"parent": "../secret", "absolute": "/secret", "absent": "absent.data"}.items():
        files[f"onnx/{name}.onnx"] = files_of(tmp_path / name, 1, location)[0]
    names = ["/onnx/parent.onnx", "/onnx/absolute.onnx", "/onnx/absent.onnx", "@v9/onnx/m.onnx"]
    parent, absolute, absent, revision = hub.load(*(f"hf://owner/repo{name}" for name in names))
    assert "outside the model's folder" in parent
    assert "outside the model's folder" in absolute
    assert f"Could not download 'hf://owner/repo@{NEW}/onnx/absent.data'" in absent
    assert "Could not download 'hf://owner/repo@v9/onnx/m.onnx'" in revision
    assert not [name for _, name in hub.asked if "secret" in name]


@pytest.mark.parametrize(
    "address", ["owner", "owner/repo", "owner/repo/", "owner/repo@/m", "owner/repo@v1", "o/r/../m"]
)
def test_an_address_that_names_no_file(address):
    with pytest.raises(ferrule.ModelError, match="does not name a file"):
        HubFile.parse(f"hf://{address}")


def test_only_the_repository_is_followed_by_a_revision():
    parsed = HubFile.parse("hf://owner/repo/models/m@2x.onnx")
    assert (parsed.revision, str(parsed.name)) == (None, "models/m@2x.onnx")


def cached(folder, location="m.data"):
    """A snapshot whose files both lead, by way of their repository's blobs, to shared blobs."""
    snapshot = folder / "cache/repo/snapshots/commit"
    snapshot.mkdir(parents=True)
    (folder / "cache/repo/blobs").mkdir()
    for name, blob, data in zip(["m.onnx", "m.data"], ["aa11", "bb22"], files_of(folder / "made", 2, location)):
        (folder / "cache/blobs" / blob[:2]).mkdir(parents=True)
        (folder / "cache/blobs" / blob[:2] / blob).write_bytes(data)
        (folder / "cache/repo/blobs" / blob).symlink_to(f"../../blobs/{blob[:2]}/{blob}")
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    return snapshot / "m.onnx"


def test_a_cache_behind_a_link(tmp_path):
    path = cached(tmp_path).relative_to(tmp_path / "cache")
    (tmp_path / "link").symlink_to("cache")
    for cache in ("cache", "link"):
        assert ferrule.load(tmp_path / cache / path).run(X)["y"].mean() == 2


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("repo/snapshots/commit/m.data", "made/m.data"),
        ("repo/snapshots/commit/m.data", "cache/blobs/bb/bb22"),  # which could be any repository's
        ("repo/blobs/bb22", "made/m.data"),
        ("blobs/bb/bb22", "made/m.data"),
    ],
)
def test_no_link_of_a_cache_leads_anywhere_else(tmp_path, link, target):
    path = cached(tmp_path)
    (tmp_path / "cache" / link).unlink()
    (tmp_path / "cache" / link).symlink_to(tmp_path / target)
    with pytest.raises(ferrule.ModelError, match="outside the model's folder"):
        ferrule.load(path)


@pytest.mark.parametrize("location", ["../../blobs/bb22", "../../../blobs/bb/bb22"])
def test_a_model_cannot_name_a_blob(tmp_path, location):
    with pytest.raises(ferrule.ModelError, match="outside the model's folder"):
        ferrule.load(cached(tmp_path, location))

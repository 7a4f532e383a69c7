import dataclasses
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from ferrule.errors import ConfigError
from ferrule.settings import settings_file
from tests.settings.support import load_settings


@pytest.fixture
def file():
    settings_file().parent.mkdir(parents=True)
    return settings_file()


def test_defaults():
    found = load_settings(backend=None, threads=None)
    assert (found.backend, found.fallback, found.precision) == (("cpu",), True, "fp32")
    assert (found.memory, found.power, found.plugin_path) == ("normal", "normal", ())
    assert found.section("opencl")["tuning"] == "off"
    assert found.section("nnapi")["device"] is None
    assert set(found.sources.values()) == {"default"}


def test_an_argument_beats_config_then_the_environment_then_the_file(file, monkeypatch):
    file.write_text('threads = 5\n[opencl]\ntuning = "fast"\n')

    def threads(*config, **arguments):
        found = load_settings(*config, **arguments)
        assert found.section("opencl")["tuning"] == "fast"
        return found.threads, found.sources["threads"]

    assert threads() == (5, str(file))
    monkeypatch.setenv("FERRULE_THREADS", "")
    assert threads() == (5, str(file))
    monkeypatch.setenv("FERRULE_THREADS", "6")
    assert threads() == (6, "FERRULE_THREADS")
    assert threads({"threads": 7, "opencl": {"device": 0}}) == (7, "the config argument")
    assert threads({"threads": 7}, threads=np.int64(8)) == (8, "an argument")


def test_variables(monkeypatch):
    for name, value in {
        "BACKEND": "opencl, cpu",
        "FALLBACK": "0",
        "CACHE_DIR": "~/kept",
        "PLUGIN_PATH": ":/a::/b c:",
        "OPENCL_LIBRARY_PATH": "libmali.so:/vendor/lib64:./here.so",
        "OPENCL_DEVICE": "1",
        "NNAPI_DEVICE": "nnapi-reference",
        "LIMITS_NODES": "10",
    }.items():
        monkeypatch.setenv(f"FERRULE_{name}", value)
    found = load_settings()
    assert (found.backend, found.fallback, found.cache_dir) == (("opencl", "cpu"), False, Path.home() / "kept")
    assert found.plugin_path == (Path("/a"), Path("/b c"))
    assert found.section("opencl")["library_path"] == ("libmali.so", "/vendor/lib64", str(Path.cwd() / "here.so"))
    assert (found.section("opencl")["device"], found.section("nnapi")["device"]) == (1, "nnapi-reference")
    assert found.limits.nodes == 10


def test_paths_in_a_file_start_from_its_folder(tmp_path, monkeypatch):
    (tmp_path / "named.toml").write_text('cache_dir = "cache"\nplugin_path = "lib"\nopencl.library_path = ["./a.so"]')
    monkeypatch.setenv("FERRULE_CONFIG", str(tmp_path / "named.toml"))
    found = load_settings()
    assert (found.cache_dir, found.plugin_path) == (tmp_path / "cache", (tmp_path / "lib",))
    assert found.section("opencl")["library_path"] == (str(tmp_path / "a.so"),)


@pytest.mark.parametrize("config_home", [".", ""])
def test_the_current_folder_is_never_read(tmp_path, monkeypatch, config_home):
    (tmp_path / "ferrule").mkdir()
    for name in ("config.toml", "ferrule.toml", "ferrule/config.toml"):
        (tmp_path / name).write_text("threads = 99")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", config_home)
    monkeypatch.setenv("XDG_CACHE_HOME", config_home)
    assert load_settings().sources["threads"] == "default"
    assert load_settings().cache_dir == tmp_path / "home/.cache/ferrule"


@pytest.mark.parametrize("name", ["a\N{IDEOGRAPHIC SPACE}b", "a\N{NO-BREAK SPACE}b", os.fsdecode(b"caf\xe9")])
def test_a_folder_may_have_any_name_that_people_give_one(monkeypatch, name):
    monkeypatch.setenv("FERRULE_CACHE_DIR", f"/{name}")
    assert load_settings().cache_dir == Path("/", name)


def test_a_file_saved_on_windows(file):
    file.write_bytes('\ufeffprecision = "FP16"\r\n[opencl]\r\ndevice = "Mali™"\r\n'.encode())
    assert (load_settings().precision, load_settings().section("opencl")["device"]) == ("fp16", "Mali™")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"bakend = 'cpu'", "Did you mean 'backend'"),
        (b"[opencl]\nlibary_path = []", "Did you mean 'library_path'"),
        (b"[opencll]\ndevice = 0", "Did you mean 'opencl'"),
        (b"[opencll]", "Did you mean 'opencl'"),
        (b"[OpenCL]\ndevice = 0", "Did you mean 'opencl'"),
        (b"tuning = 'fast'", "Did you mean 'opencl.tuning'"),
        (b"[opencl]\nthreads = 2", "above the first section"),
        (b"[opencl]\ncontext = 1", "Python object"),
        (b"[reference]\nspeed = 1", "Unknown setting 'reference.speed'"),
        (b"opencl = true", "must be a section"),
        (b"[threads]\ncount = 2", "whole number"),
        (b"backend = opencl", "line 1"),
        (b'cache_dir = "C:\\temp"', "single quotes"),
        ("threads = 2".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_the_way_out(file, content, message):
    file.write_bytes(content)
    with pytest.raises(ConfigError, match=message) as caught:
        load_settings()
    assert str(file) in str(caught.value)


def test_a_named_file_must_exist(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_CONFIG", str(tmp_path / "absent.toml"))
    with pytest.raises(ConfigError, match=r"absent\.toml"):
        load_settings()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("threads", value) for value in (0, -1, 1.5, True, "many", 10**6)),
        *(("backend", value) for value in ("", [], ["cpu", 1], 3, "cpu,")),
        ("precision", "int8"),
        ("fallback", "perhaps"),
        ("cache_dir", 3),
        ("plugin_path", [""]),
    ],
)
def test_a_bad_value_is_named(name, value):
    with pytest.raises(ConfigError, match=f"Bad value .* for {name}"):
        load_settings({name: value})


def test_config_is_a_mapping():
    with pytest.raises(ConfigError, match="FERRULE_CONFIG"):
        load_settings("config.toml")


def test_live_objects_pass_through_config():
    context = object()
    assert load_settings({"opencl": {"context": context}}).section("opencl")["context"] is context


def test_settings_are_frozen_and_pickle():
    found = load_settings({"opencl": {"device": "gpu"}})
    assert pickle.loads(pickle.dumps(found)) == found
    with pytest.raises(dataclasses.FrozenInstanceError):
        found.threads = 1
    with pytest.raises(TypeError):
        found.section("opencl")["device"] = 0

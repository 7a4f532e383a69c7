import os
import pickle
from pathlib import Path
from typing import Literal

import pytest

import ferrule
from ferrule.plugin import Libraries, Setting
from tests.discovery.support import Acme, negation


def section_of(*declared, name="acme", **written):
    backend = Acme(declared_settings=declared, name=name)
    ferrule.load(negation(), backend=backend, config={name: written}).close()
    return backend.section


def even(value):
    if int(value) % 2:
        raise ValueError("expected an even number")
    return int(value)


@pytest.mark.parametrize(
    ("kind", "written", "text", "meant", "bad"),
    [
        (bool, False, "off", False, "perhaps"),
        (int, -3, "-3", -3, 1.5),
        (int, 0, "0", 0, True),
        (float, 2, "2e0", 2.0, "nan"),
        (str, "a, b", "a, b", "a, b", 3),
        (int | str, 1, "1", 1, 1.5),
        (Literal["Fast", "exact"], "Fast", "fast", "Fast", "slow"),
        (Path, "/a", "/a", Path("/a"), 3),
        (list[str], ["a", "b"], "a, b", ("a", "b"), [1]),
        (list[Path], ["/a", "/b"], f"/a{os.pathsep}/b", (Path("/a"), Path("/b")), [""]),
        (Libraries, ["liba.so", "/b"], f"liba.so{os.pathsep}/b", ("liba.so", "/b"), [3]),
        (even, 4, "4", 4, 3),
    ],
)
def test_each_type_is_read_from_config_and_from_a_variable(monkeypatch, kind, written, text, meant, bad):
    setting = Setting("key", kind, "the default")
    assert section_of(setting) == {"key": "the default"}
    assert repr(section_of(setting, key=written)["key"]) == repr(meant)
    with pytest.raises(ferrule.ConfigError, match=r"Bad value .* for acme\.key \(from the config argument\): expected"):
        section_of(setting, key=bad)
    monkeypatch.setenv("FERRULE_ACME_KEY", text)
    assert repr(section_of(setting)["key"]) == repr(meant)


def test_config_beats_a_variable_which_beats_the_file(tmp_path, monkeypatch):
    (tmp_path / "named.toml").write_text('[my-npu]\nblob = "a.bin"')
    monkeypatch.setenv("FERRULE_CONFIG", str(tmp_path / "named.toml"))
    blob = Setting("blob", Path)
    assert section_of(blob, name="my-npu") == {"blob": tmp_path / "a.bin"}
    monkeypatch.setenv("FERRULE_MY_NPU_BLOB", "/b")
    assert section_of(blob, name="my-npu") == {"blob": Path("/b")}
    assert section_of(blob, name="my-npu", blob="/c") == {"blob": Path("/c")}


def test_a_misspelt_key_gets_the_one_that_was_meant():
    with pytest.raises(ferrule.ConfigError, match=r"'acme\.levle'.*Did you mean 'level'"):
        section_of(Setting("level", int), levle=2)
    with pytest.raises(ferrule.ConfigError, match=r"Did you mean 'acme\.level'"):
        ferrule.load(negation(), backend=Acme(declared_settings=[Setting("level", int)]), config={"level": 2})


def test_a_section_is_checked_though_its_backend_is_not_used():
    with pytest.raises(ferrule.ConfigError, match="Did you mean 'tuning'"):
        ferrule.load(negation(), config={"opencl": {"tunning": "fast"}})


def test_a_bad_secret_is_not_quoted():
    with pytest.raises(ferrule.ConfigError, match=r"acme\.key") as caught:
        section_of(Setting("key", even, secret=True), key="hunter2")
    assert "hunter2" not in str(caught.value)


def test_a_session_that_was_given_a_live_object_is_not_pickled():
    backend = Acme(declared_settings=[Setting("bus", object)])
    pickle.dumps(ferrule.load(negation(), backend=backend))
    with pytest.raises(ferrule.ConfigError, match=r"acme\.bus cannot be pickled"):
        pickle.dumps(ferrule.load(negation(), backend=backend, config={"acme": {"bus": 3}}))


@pytest.mark.parametrize(
    ("name", "kind"), [("Level", int), ("a.b", int), ("level", "int"), ("level", list[int]), ("level", list)]
)
def test_a_bad_declaration_fails_where_it_is_written(name, kind):
    with pytest.raises((TypeError, ValueError), match=name):
        Setting(name, kind)


@pytest.mark.parametrize(
    ("name", "declared", "message"),
    [
        ("acme", {"level": 1}, "not a list of Setting objects"),
        ("acme", [Setting("level", int)] * 2, "FERRULE_ACME_LEVEL"),
        ("cache", [Setting("dir", Path)], "FERRULE_CACHE_DIR"),
    ],
)
def test_declarations_that_cannot_work_are_explained(name, declared, message):
    with pytest.raises(ferrule.BackendUnavailable, match=message):
        ferrule.load(negation(), backend=Acme(name=name, declared_settings=declared))

"""As in a container that runs under an arbitrary user id."""

import os
import pwd
import stat
import tempfile

import numpy as np
import pytest
from click.testing import CliRunner

import ferrule
from ferrule.cli import main
from ferrule.settings import load_settings
from tests.discovery.support import negation


@pytest.fixture(autouse=True)
def private_folder(isolated, tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    for name in ("temporary", "current"):
        (tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.chdir(tmp_path / "current")
    yield tmp_path / f"temporary/ferrule-{os.geteuid()}"
    assert not os.listdir(tmp_path / "current")


def assert_load_and_doctor_work():
    (result,) = ferrule.load(negation()).run(np.ones(3, np.float32)).values()
    assert result.tolist() == [-1, -1, -1]
    for arguments in (["cache"], ["doctor", "--json"], ["doctor"]):
        done = CliRunner().invoke(main, arguments, env={"FERRULE_OPENCL_LIBRARY_PATH": "/absent"})
        assert done.exit_code == 0, done.output
    assert "no home folder" in done.output


def test_the_cache_is_a_private_temporary_folder(private_folder):
    assert_load_and_doctor_work()
    assert load_settings().cache_dir == private_folder
    assert stat.S_IMODE(private_folder.stat().st_mode) == 0o700


@pytest.mark.parametrize("fault", ["open to all", "a link", "a file"])
def test_a_folder_that_others_could_fill_is_not_used(private_folder, tmp_path, fault):
    if fault == "open to all":
        private_folder.mkdir()
        private_folder.chmod(0o777)
    elif fault == "a link":
        private_folder.symlink_to(tmp_path)
    else:
        private_folder.touch()
    assert_load_and_doctor_work()
    assert not load_settings().cache_dir.is_relative_to(tmp_path)


def test_a_variable_still_places_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert load_settings().cache_dir == tmp_path / "ferrule"


def test_a_tilde_is_refused():
    with pytest.raises(ferrule.ConfigError, match="no home folder"):
        load_settings({"cache_dir": "~/cache"})

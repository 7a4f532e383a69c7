"""These run in a Windows Python, on an installed wheel and on a folder that prepare.py fills. See .ci/windows."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

collect_ignore_glob = [] if sys.platform == "win32" else ["test_*.py"]


@pytest.fixture(scope="session")
def prepared():
    return Path(os.environ["PREPARED_FOLDER"])


@pytest.fixture
def folder(tmp_path):
    """With a name that no one code page can spell."""
    made = tmp_path / "Zoë's 模型 папка"
    made.mkdir()
    return made


@pytest.fixture
def cache(folder, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(folder / "cache"))
    monkeypatch.delenv("FERRULE_CACHE_BYTES", raising=False)
    return folder / "cache"


@pytest.fixture
def command(cache):
    """Runs the installed ferrule.exe, and gives what it printed."""

    def run(*arguments, lines="", status=0, **options):
        program = Path(sys.executable).with_name("ferrule.exe")
        done = subprocess.run([program, *map(str, arguments)], input=lines.encode(), capture_output=True, **options)
        assert done.returncode == status, done.stderr.decode(errors="replace")
        return (done.stderr if status > 1 else done.stdout).decode()

    return run

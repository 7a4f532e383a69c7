"""The disk cache of programs."""

import os
import subprocess
import sys

import pytest

from ferrule_opencl.driver.binding import Library
from ferrule_opencl.runtime import caches
from tests.opencl.sketch import Sketch, opened


def run(folder, **pretence):
    """How many programs were built, and how many were loaded."""
    s = Sketch()
    s.relu(s.input(5))
    with opened(config={"cache_dir": str(folder)}, **pretence) as device:
        s.check(device)
        return device.stats()["programs_built"], device.stats()["programs_from_cache"]


def test_a_second_process_builds_nothing(tmp_path):
    assert run(tmp_path) == (1, 0)
    script = "import sys; from tests.opencl.test_cache import run; print(run(sys.argv[1]))"
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).strip() == "(0, 1)"


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: stored[: len(stored) // 2],
        lambda stored: stored[:-9] + bytes([stored[-9] ^ 1]) + stored[-8:],
        lambda stored: b"",
        lambda stored: stored.replace(b"cache 1\n", b"cache 9\n", 1),
    ],
    ids=["truncated", "one bit", "empty", "another format"],
)
def test_a_damaged_binary_never_reaches_the_driver_and_is_replaced(tmp_path, monkeypatch, damage):
    run(tmp_path)
    (file,) = tmp_path.glob("opencl/*.program")
    file.write_bytes(damage(file.read_bytes()))
    calls, create = [], Library.create
    monkeypatch.setattr(Library, "create", lambda self, name, *rest: calls.append(name) or create(self, name, *rest))
    assert run(tmp_path) == (1, 0)
    assert "clCreateProgramWithBinary" not in calls
    assert run(tmp_path) == (0, 1)


def test_another_driver_version_builds_again(tmp_path):
    assert run(tmp_path, identity="driver 1") == run(tmp_path, identity="driver 2") == (1, 0)
    assert run(tmp_path, identity="driver 1") == (0, 1)


def test_a_folder_that_cannot_be_written_does_not_stop_a_run(tmp_path):
    # A file in the folder's place refuses even root.
    (tmp_path / "opencl").write_text("")
    assert run(tmp_path) == run(tmp_path) == (1, 0)


def test_programs_never_crowd_out_tuning_results(tmp_path, monkeypatch):
    monkeypatch.setattr(caches, "PROGRAM_BYTES", 2500)
    programs, tunings = caches.program_cache(tmp_path, "device"), caches.tuning_cache(tmp_path, "device")
    tunings.write("layer", b"tile")
    os.utime(next(tmp_path.glob("opencl/*")), (0, 0))
    for key in "abc":
        programs.write(key, bytes(1000))
    assert len(list(tmp_path.glob("opencl/*.program"))) == 2
    assert tunings.read("layer") == b"tile"

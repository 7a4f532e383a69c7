"""The disk cache of programs."""

import os
import subprocess
import sys

import pytest

from ferrule_opencl.driver.binding import Library
from ferrule_opencl.runtime import cache
from ferrule_opencl.runtime.cache import DiskCache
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


def test_a_failed_write_leaves_nothing_behind(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError("no space left")

    monkeypatch.setattr(os, "replace", refuse)
    DiskCache(tmp_path, "device").put("program", "key", b"binary")
    assert not list(tmp_path.iterdir())


WRITE_AND_READ = """
import pathlib, sys
from ferrule_opencl.runtime.cache import DiskCache
own, payloads = DiskCache(pathlib.Path(sys.argv[1]), "device"), [bytes([number]) * 200_000 for number in range(4)]
print(flush=True)
sys.stdin.read()
for _ in range(200):
    own.put("program", "key", payloads[int(sys.argv[2])])
    assert own.get("program", "key") in payloads
"""


def test_readers_see_one_whole_entry_while_other_processes_write(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", WRITE_AND_READ, tmp_path, str(n)], **pipes) for n in range(4)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:  # all are ready, and start together
        writer.stdin.close()
        writer.stdout.close()
    assert [writer.wait() for writer in writers] == [0] * 4
    assert len(list(tmp_path.iterdir())) == 1


def test_the_programs_used_longest_ago_go_first_and_tuning_results_stay(tmp_path, monkeypatch):
    monkeypatch.setitem(cache.MAX_BYTES, "program", 2500)
    disk = DiskCache(tmp_path, "device")
    disk.put("tuning", "layer", b"tile")
    os.utime(next(tmp_path.iterdir()), (0, 0))
    for age, key in enumerate("abc"):
        before = set(tmp_path.iterdir())
        disk.put("program", key, bytes(1000))
        os.utime((set(tmp_path.iterdir()) - before).pop(), (age, age))
    disk.get("program", "a")
    disk.trim("program")
    assert [key for key in "abc" if disk.get("program", key)] == ["a", "c"]
    assert disk.get("tuning", "layer") == b"tile"

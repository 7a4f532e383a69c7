"""The one store on disk."""

import os
import resource
import shutil
import subprocess
import sys

import numpy as np
import pytest

from ferrule.system.mapped_store import MappedStore
from ferrule.system.store import Store


@pytest.fixture(params=["read", "map"])
def opened(request, tmp_path):
    """A store, and a function that gives an entry's bytes in one of the two ways."""
    store = (Store if request.param == "read" else MappedStore)(tmp_path / "cache", "thing", "things 1", 2500)

    def get(key):
        found = getattr(store, request.param)(key)
        return None if found is None else bytes(found)

    return store, get


def only_file(tmp_path):
    (file,) = (tmp_path / "cache").iterdir()
    return file


def test_parts_come_back_joined(opened):
    store, get = opened
    assert get("key") is None
    assert store.write("key", b"ab", np.array([[1, 2]], "<u2"), memoryview(b"c"))
    assert store.write("empty \udcff")
    assert (get("key"), get("empty \udcff")) == (b"ab\1\0\2\0c", b"")


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: stored[:-1],
        lambda stored: stored[:12],
        lambda stored: b"",
        lambda stored: stored + b"\0",
        lambda stored: stored[:-9] + bytes([stored[-9] ^ 1]) + stored[-8:],
        lambda stored: stored.replace(b"things 1", b"things 2"),
    ],
    ids=["truncated", "half a header", "empty", "longer", "one bit", "another format"],
)
def test_a_damaged_entry_is_absent(opened, tmp_path, damage):
    store, get = opened
    store.write("key", bytes(range(200)))
    only_file(tmp_path).write_bytes(damage(only_file(tmp_path).read_bytes()))
    assert get("key") is None


def test_an_entry_under_another_keys_name_is_absent(opened, tmp_path):
    store, get = opened
    store.write("first", b"1")
    first = only_file(tmp_path).rename(tmp_path / "aside")
    store.write("second", b"2")
    first.replace(only_file(tmp_path))
    assert get("second") is None


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_what_is_no_file_is_absent(opened, tmp_path, make):
    store, get = opened
    store.write("key", b"contents")
    file = only_file(tmp_path)
    file.unlink()
    make(file)
    assert get("key") is None


def test_what_another_user_could_have_written_is_absent(opened, tmp_path, monkeypatch):
    store, get = opened
    store.write("key", b"contents")
    file = only_file(tmp_path)
    file.chmod(0o666)
    assert get("key") is None
    file.chmod(0o644)
    assert get("key") == b"contents"
    if os.geteuid() == 0:
        os.chown(file, 1, 1)
    monkeypatch.setattr(os, "geteuid", lambda: 2**31 - 7)
    assert get("key") is None
    assert not store.write("other", b"contents")


def test_a_folder_that_cannot_be_made_is_no_error(opened, tmp_path):
    store, get = opened
    (tmp_path / "cache").write_text("")
    assert not store.write("key", b"contents")
    assert get("key") is None
    store.clear()


def test_a_full_disk_leaves_the_old_entry_and_nothing_else(opened, tmp_path):
    store, get = opened
    store.write("key", b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        written = store.write("key", bytes(2000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (written, get("key"), only_file(tmp_path).suffix) == (False, b"old", ".thing")


def test_the_entries_used_longest_ago_go_first_and_other_files_stay(opened, tmp_path):
    store, get = opened
    folder = tmp_path / "cache"
    for age, key in enumerate("ab"):
        before = set(folder.glob("*"))
        store.write(key, bytes(1000))
        os.utime((set(folder.iterdir()) - before).pop(), (age, age))
    mine, abandoned = folder / "mine.thing", folder / f"{'0' * 64}.1.partial"
    for file in (mine, abandoned):
        file.write_bytes(bytes(3000))
        os.utime(file, (0, 0))
    get("a")
    store.write("c", bytes(1000))
    assert not store.write("too large", bytes(2500))
    assert [key for key in "abc" if get(key)] == ["a", "c"]
    store.clear()
    assert list(folder.iterdir()) == [mine]


def test_a_mapped_entry_is_aligned_and_outlasts_its_file(tmp_path):
    store = MappedStore(tmp_path / "cache", "thing", "things 1", 2**20)
    store.write("key", np.arange(50_000, dtype=np.int32))
    array = np.frombuffer(store.map("key"), np.int32)
    store.write("key", b"new")
    shutil.rmtree(tmp_path / "cache")
    assert (array.ctypes.data % 64, array.flags.writeable) == (0, False)
    np.testing.assert_array_equal(array, np.arange(50_000))


WRITE_AND_READ = """
import pathlib, sys
from ferrule.system.store import Store
store = Store(pathlib.Path(sys.argv[1]), "thing", "things 1", 2**20)
payloads = [bytes([number]) * 200_000 for number in range(4)]
print(flush=True)
sys.stdin.read()
for _ in range(200):
    store.write("key", payloads[int(sys.argv[2])])
    assert store.read("key") in payloads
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

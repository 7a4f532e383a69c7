"""Caches and spilled weights, on a system that holds on to open files."""

import ctypes
import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ferrule.settings.cores import usable_cores
from ferrule.system.mapped_store import MappedStore
from ferrule.system.spill import Spill
from ferrule.system.windows import api

HOLD = """
import pathlib, sys
from ferrule.system.mapped_store import MappedStore
contents = MappedStore(pathlib.Path(sys.argv[1]), "thing", "things 1", 2**20).map("key")
print(flush=True)
input()
print(bytes(contents).decode())
"""


@pytest.fixture
def store(folder):
    return MappedStore(folder, "thing", "things 1", 2**20)


@pytest.mark.parametrize("later", [b"second", None])
def test_an_entry_is_replaced_or_removed_while_another_process_has_it_mapped(store, folder, later):
    assert store.write("key", b"first")
    with subprocess.Popen([sys.executable, "-c", HOLD, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        if later:
            assert store.write("key", later)
        else:
            store.clear()
        assert store.read("key") == later
        assert other.communicate(b"\n")[0].strip() == b"first"


def test_an_entry_that_everyone_may_write_is_absent(store, folder):
    assert store.write("key", b"contents")
    assert store.read("key") == b"contents"
    (file,) = folder.iterdir()
    descriptor, only_the_rules = api.VoidPointer(), 4
    convert = "ConvertStringSecurityDescriptorToSecurityDescriptorW"
    api.call(convert, "D:P(A;;FA;;;WD)", 1, ctypes.byref(descriptor), None, library="advapi32")
    api.call("SetFileSecurityW", str(file), only_the_rules, descriptor, library="advapi32")
    assert store.read("key") is None
    assert store.write("key", b"again")
    assert store.read("key") == b"again"


def test_a_spill_grows_under_its_mappings_and_leaves_no_file(folder):
    spill = Spill([folder])
    arrays = [np.arange(size, dtype=np.int32) for size in (5000, 2**24, 7000)]
    moved = [spill.moved(array) for array in arrays]
    spill.close()
    assert not any(array.flags.writeable for array in moved)
    assert all(map(np.array_equal, moved, arrays))
    del moved
    gc.collect()
    assert not list(folder.iterdir())


def test_threads_follow_the_affinity_mask():
    before, everything = ctypes.c_size_t(), ctypes.c_size_t()
    api.call("GetProcessAffinityMask", api.THIS_PROCESS, ctypes.byref(before), ctypes.byref(everything))
    api.call("SetProcessAffinityMask", api.THIS_PROCESS, ctypes.c_size_t(before.value & -before.value))
    try:
        assert usable_cores() == 1
    finally:
        api.call("SetProcessAffinityMask", api.THIS_PROCESS, before)


def test_a_build_with_no_compiler_says_in_one_line_what_to_install(folder):
    script = Path(__file__).parents[2] / "csrc" / "build.py"
    bare = {**os.environ, "CC": "", "PATH": str(Path(sys.executable).parent), "PROGRAMFILES": str(folder)}
    done = subprocess.run([sys.executable, script], env=bare, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "clang or MinGW" in line and "winget install" in line

"""Builds and steers the stand-in NNAPI library. `python -m tests.nnapi.standin` prints the path of a build."""

import ctypes
import functools
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

SOURCES = Path(__file__).parent
BUILDS = SOURCES.parents[2] / "build" / "nnapi-standin"
NEWEST = 1_000_008
NO_TIME = 2**64 - 1
OTHER, CPU, GPU, ACCELERATOR = 1, 2, 3, 4


class Pose(NamedTuple):
    """A device for the stand-in to list. Its times are in nanoseconds."""

    name: str = "standin-npu"
    type: int = ACCELERATOR
    level: int = NEWEST
    refuses: str = ""
    hardware_time: int = 2000
    driver_time: int = 3000


def _compile(target, *arguments):
    if not target.exists():
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            made = Path(scratch, target.name)
            subprocess.run([os.environ.get("CXX", "c++"), "-std=c++20", "-fPIC", *arguments, "-o", made], check=True)
            made.replace(target)
    return target


@functools.cache
def build(level=NEWEST):
    """The library as a runtime of this feature level. Builds are kept until a source changes."""
    sources = sorted([*SOURCES.glob("*.cpp"), *SOURCES.glob("*.h")])
    folder = BUILDS / hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    (folder / str(level)).mkdir(parents=True, exist_ok=True)
    objects = [
        _compile(folder / f"{name}.o", effort, "-c", SOURCES / f"{name}.cpp")
        for name, effort in {"api": "-O0", "operations": "-O1", "tensor": "-O2", "images": "-O2"}.items()
    ]
    library = folder / str(level) / "libneuralnetworks.so"
    return _compile(library, "-shared", "-Wl,-Bsymbolic", f"-DLEVEL={level}", SOURCES / "level.cpp", *objects)


class StandIn:
    """The library that the backend loads, seen from behind."""

    def __init__(self, level=NEWEST, devices=None):
        self.path = build(level)
        self._library = ctypes.CDLL(str(self.path))
        self._library.StandIn_takeJournal.restype = ctypes.c_char_p
        self._library.StandIn_liveHandles.restype = ctypes.c_long
        self._library.StandIn_clearDevices()
        for name, kind, its_level, refuses, *times in [Pose(level=level)] if devices is None else devices:
            numbers = map(ctypes.c_uint64, times)
            self._library.StandIn_addDevice(name.encode(), kind, ctypes.c_long(its_level), refuses.encode(), *numbers)
        self.fail("", 0, 0)
        self._library.StandIn_takeJournal()
        self._events = []
        self._handles_before = self._library.StandIn_liveHandles()

    def config(self, **settings):
        return {"nnapi": {"library_path": [str(self.path)], **settings}}

    def fail(self, call, nth, code):
        """Make the `nth` call from now of one function return `code`."""
        self._library.StandIn_fail(call.encode(), ctypes.c_long(nth), code)

    @property
    def live_handles(self):
        return self._library.StandIn_liveHandles() - self._handles_before

    def seen(self, kind):
        """The events of one kind so far: call, violation, compiled, devices, preference, token or folder."""
        self._events += [line.split(" ", 1) for line in self._library.StandIn_takeJournal().decode().splitlines()]
        return [text for its_kind, text in self._events if its_kind == kind]

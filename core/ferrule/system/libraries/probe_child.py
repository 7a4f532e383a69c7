"""What the child does that probes one library. See `probing.py`."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from ferrule.errors import FerruleError
from ferrule.system.libraries.loading import LibraryError

FIRST_STAGE = "loading"
_CPP_RUNTIMES = ("libstdc++.so", "libgcc_s.so")

#: Takes a library's path, and a function to call with the name of each stage. Gives facts that JSON can hold.
LibraryProbe = Callable[[str, Callable[[str], None]], dict[str, Any]]


def describe_probe(probe: LibraryProbe) -> dict[str, Any]:
    """What another process needs to make the same probe: a module-level function, or a `partial` of one."""
    function, arguments = (probe.func, probe.args) if isinstance(probe, partial) else (probe, ())
    return {"module": function.__module__, "function": function.__name__, "arguments": arguments}


def file_of(probe: LibraryProbe) -> str:
    return sys.modules[describe_probe(probe)["module"]].__file__ or ""


def run_probe(probe: LibraryProbe, path: str, announce: Callable[[str], None]) -> dict[str, Any]:
    """Give `facts`, or `outcome` and `fix`; and `files`, the libraries that came in with this one."""
    stages = []

    def stage(name: str) -> None:
        stages.append(name)
        announce(name)

    before = _mapped_libraries()
    stage(FIRST_STAGE)
    try:
        result: dict[str, Any] = {"facts": json.loads(json.dumps(probe(path, stage)))}
    except LibraryError as error:
        result = {"outcome": error.outcome, "fix": error.fix}
    except FerruleError as error:
        result = {"outcome": f"failed while {stages[-1]}: {error}"}
    except Exception as error:
        # The fault may be the probe's and not the library's, so it is not kept.
        result = {"outcome": f"failed while {stages[-1]}: {type(error).__name__}: {error}", "expires": 0}
    return {**result, "files": sorted(_mapped_libraries() - before)}


def _mapped_libraries() -> set[str]:
    if sys.platform == "win32":
        from ferrule.system.windows.processes import loaded_dlls

        return loaded_dlls()
    try:
        with open("/proc/self/maps", errors="surrogateescape") as maps:
            paths = {line.rstrip("\n").split(maxsplit=5)[-1] for line in maps}
    except OSError:
        return set()
    # Drivers also map the kernels that they build, from caches that come and go.
    return {path for path in paths if os.path.basename(path).startswith("lib") and ".so" in path}


def loaded_cpp_runtimes() -> list[str]:
    """A library gets the C++ runtime that its process already has, however old, so a child must have the same."""
    return sorted(path for path in _mapped_libraries() if os.path.basename(path).startswith(_CPP_RUNTIMES))


def serve(receive: Callable[[], Any], send: Callable[[Any], None]) -> None:
    import ctypes

    request = receive()

    def report(**message: Any) -> None:
        if sys.platform != "win32":
            # Ends a hung child whose parent was killed before it could. On Windows its job object does that.
            signal.alarm(2 * request["seconds"] + 5)
        send(message)

    for runtime in request["runtimes"]:
        with contextlib.suppress(OSError):  # an upgrade may have replaced the file
            ctypes.CDLL(runtime)
    function = getattr(importlib.import_module(request["module"]), request["function"])
    probe = partial(function, *request["arguments"])
    report(result=run_probe(probe, request["path"], lambda name: report(stage=name)))

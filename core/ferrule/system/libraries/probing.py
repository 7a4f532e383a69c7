"""Runs a probe in a child process, so that a library that crashes, hangs or exits takes nothing with it."""

from __future__ import annotations

import threading
import time
from typing import Any

from ferrule.system.children import Child, ChildFailed, name_of_crash
from ferrule.system.libraries import probe_child
from ferrule.system.libraries.probe_child import LibraryProbe, describe_probe

_START_SECONDS = 120
# A library that did not answer may only have met a busy machine.
_TIMEOUT_KEPT_SECONDS = 600
_ONE_AT_A_TIME = threading.RLock()
_FAULTY = "Reinstall or remove this library; it fails by itself, before Ferrule uses it."


def probe_library(probe: LibraryProbe, path: str, seconds: int) -> dict[str, Any]:
    """What `probe_child.run_probe` gives, with `seconds` allowed for each stage."""
    result = _in_child(probe, path, seconds)
    if result is None:
        with _ONE_AT_A_TIME:
            result = {**probe_child.run_probe(probe, path, lambda stage: None), "in_process": True}
    return result


def _in_child(probe: LibraryProbe, path: str, seconds: int) -> dict[str, Any] | None:
    """None if no child got as far as the library."""
    request = {**describe_probe(probe), "path": path, "seconds": seconds, "runtimes": probe_child.loaded_cpp_runtimes()}
    try:
        child = Child(probe_child.serve, imports=(request["module"],))
    except ChildFailed:
        return None
    stage = None
    try:
        child.send(request)
        while "result" not in (report := child.receive(seconds if stage else _START_SECONDS)):
            stage = report["stage"]
        return report["result"]
    except ChildFailed:
        status = child.status
    finally:
        child.close()
    return _failure(status, stage, seconds, child.last_words) if stage else None


def _failure(status: int | None, stage: str, seconds: int, printed: str | None) -> dict[str, Any]:
    last_words = f"; it printed {printed!r}" if printed else ""
    if status is None:
        return {
            "outcome": f"hung while {stage}: timed out after {seconds} s{last_words}",
            "fix": f"{_FAULTY} If the machine is only slow, set FERRULE_PROBE_TIMEOUT={seconds * 4}.",
            "expires": time.time() + _TIMEOUT_KEPT_SECONDS,
        }
    crash = name_of_crash(status)
    event = f"crashed with {crash}" if crash else f"ended the process with exit({status})"
    return {"outcome": f"{event} while {stage}{last_words}", "fix": _FAULTY}

"""Runs a probe in a child process, so that a library that crashes, hangs or exits takes nothing with it."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from typing import IO, Any

from ferrule.system.libraries import probe_child
from ferrule.system.libraries.folders import probe_environment
from ferrule.system.libraries.probe_child import MARK, Probe, describe_probe, file_of

_START_SECONDS = 120
# A library that did not answer may only have met a busy machine.
_TIMEOUT_KEPT_SECONDS = 600
_LONGEST_LINE = 2**20
_ONE_AT_A_TIME = threading.Lock()
_FAULTY = "Reinstall or remove this library; it fails by itself, before Ferrule uses it."


def probe_library(probe: Probe, path: str, seconds: int) -> dict[str, Any]:
    """What `probe_child.run_probe` gives, with `seconds` allowed for each stage."""
    result = _in_child(probe, path, seconds) if _has_interpreter() else None
    if result is None:
        with _ONE_AT_A_TIME:
            result = {**probe_child.run_probe(probe, path, lambda stage: None), "in_process": True}
    return result


def _has_interpreter() -> bool:
    """In an app or a frozen program, `sys.executable` is missing or would start the application again."""
    name = os.path.basename(sys.executable or "").lower()
    return name.startswith(("python", "pypy")) and not getattr(sys, "frozen", False)


def _in_child(probe: Probe, path: str, seconds: int) -> dict[str, Any] | None:
    """None if no child got as far as the library."""
    request = {**describe_probe(probe), "sys_path": _import_path(probe), "path": path, "seconds": seconds}
    request["runtimes"] = probe_child.loaded_cpp_runtimes()
    try:
        child = subprocess.Popen(
            [sys.executable, "-P", probe_child.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=os.path.dirname(probe_child.__file__),
            env=probe_environment(),
            start_new_session=True,
        )
    except OSError:
        return None
    assert child.stdin is not None
    reports: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
    printed: deque[str] = deque(maxlen=1)
    threading.Thread(target=_listen, args=(child.stdout, reports, printed), daemon=True).start()
    stage = None
    try:
        with contextlib.suppress(BrokenPipeError), child.stdin:
            child.stdin.write(json.dumps(request).encode())
        while report := reports.get(timeout=seconds if stage else _START_SECONDS):
            if "result" in report:
                return report["result"]
            stage = report["stage"]
        child.wait(seconds)
    except (queue.Empty, subprocess.TimeoutExpired):
        pass
    finally:
        status = child.poll()
        _kill(child)
    return _failure(status, stage, seconds, list(printed)) if stage else None


def _import_path(probe: Probe) -> list[str]:
    """This process's, except that the current folder is there only if the probe itself came from it."""
    home = file_of(probe)
    for _ in range(describe_probe(probe)["module"].count(".") + 1 + home.endswith("__init__.py")):
        home = os.path.dirname(home)
    return [*(os.path.abspath(entry) for entry in sys.path if entry), home]


def _listen(output: IO[bytes], reports: queue.SimpleQueue[dict[str, Any] | None], printed: deque[str]) -> None:
    with output:
        while line := output.readline(_LONGEST_LINE):
            if line.startswith(MARK):
                with contextlib.suppress(ValueError):
                    reports.put(json.loads(line.removeprefix(MARK)))
            elif line.strip():
                printed.append(line.strip()[:300].decode(errors="replace"))
    reports.put(None)


def _kill(child: subprocess.Popen[bytes]) -> None:
    """End the child and whatever the driver started, such as a compiler."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            child.kill()
        else:
            os.killpg(child.pid, signal.SIGKILL)
    # A process that is stuck inside a kernel driver cannot be killed.
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(1)


def _failure(status: int | None, stage: str, seconds: int, printed: list[str]) -> dict[str, Any]:
    last_words = "".join(f"; it printed {line!r}" for line in printed)
    if status is None:
        return {
            "outcome": f"hung while {stage}: timed out after {seconds} s{last_words}",
            "fix": f"{_FAULTY} If the machine is only slow, set FERRULE_PROBE_TIMEOUT={seconds * 4}.",
            "expires": time.time() + _TIMEOUT_KEPT_SECONDS,
        }
    if status < 0:
        names = {number.value: number.name for number in signal.Signals}
        event = f"crashed with {names.get(-status, f'signal {-status}')}"
    else:
        event = f"ended the process with exit({status})"
    return {"outcome": f"{event} while {stage}{last_words}", "fix": _FAULTY}

"""Work in a process of its own, where a driver may crash, hang or print without harm."""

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
from collections.abc import Callable
from typing import IO, Any

from ferrule.system import child_main
from ferrule.system.libraries.folders import child_environment

#: Runs in the child. It is given a function that waits for the parent's next message, and one that sends it one.
Serve = Callable[[Callable[[], Any], Callable[[Any], None]], None]

#: In seconds. On Windows, Ctrl-C does not end a wait for a lock, so a long wait is made of short ones.
LONGEST_WAIT = 0.1 if sys.platform == "win32" else 3600.0

# A console of its own, with no window: nothing flashes on the screen, and Ctrl-C reaches only this process.
_CREATION_FLAGS = getattr(subprocess, "CREATE_NO_WINDOW", 0)
_WINDOWS_CRASHES = {
    0xC0000005: "an access violation",
    0xC000001D: "an illegal instruction",
    0xC0000094: "a division by zero",
    0xC00000FD: "a stack overflow",
    0xC0000374: "a damaged heap",
    0xC0000409: "an abort",
}
_LONGEST_PRINTED_LINE = 2**20
_END = object()


class ChildFailed(Exception):
    """A child could not start, has ended, or did not answer in time."""


def name_of_crash(status: int) -> str | None:
    """None for the status of a process that ended itself."""
    if status < 0:
        return {number.value: number.name for number in signal.Signals}.get(-status, f"signal {-status}")
    # An exception that nothing handled becomes the status on Windows.
    return f"{_WINDOWS_CRASHES.get(status, 'an exception')} (0x{status:X})" if status >= 0x80000000 else None


class Child:
    """A new Python process that calls `serve(receive, send)`, a module-level function.

    Messages are whatever JSON can hold. What the child prints goes nowhere. It imports what this process can, but
    from the current folder only the package of `serve` and the modules in `imports`. Any thread may close it.
    """

    def __init__(self, serve: Serve, imports: tuple[str, ...] = ()) -> None:
        command, folder = _way_to_start()
        #: The last line that the child printed. It is complete once the child is closed.
        self.last_words: str | None = None
        self._messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=folder,
                env=child_environment(),
                start_new_session=True,
                creationflags=_CREATION_FLAGS,
            )
        except OSError as error:
            raise ChildFailed(str(error)) from error
        self._kill = _way_to_kill(self._process)
        self._overhearing = threading.Thread(target=self._overhear, args=(self._process.stderr,), daemon=True)
        try:
            self._overhearing.start()
            threading.Thread(target=self._listen, args=(self._process.stdout,), daemon=True).start()
        except RuntimeError as error:  # no more threads
            self.close()
            raise ChildFailed(str(error)) from error
        sys_path = [os.path.abspath(entry) for entry in sys.path if entry]
        sys_path += map(_import_root, (serve.__module__, *imports))
        self.send({"module": serve.__module__, "function": serve.__name__, "sys_path": sys_path})

    def send(self, message: Any) -> None:
        """If the child has ended, it is the next `receive` that says so."""
        assert self._process.stdin
        line = json.dumps(message).encode() + b"\n"
        with contextlib.suppress(OSError, ValueError):
            self._process.stdin.write(line)
            self._process.stdin.flush()

    def receive(self, seconds: float | None = None) -> Any:
        """The next message. Raises `ChildFailed` if there will be none, or none comes in time."""
        message = self._next_message(seconds)
        if message is not _END:
            return message
        self._messages.put(_END)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        raise ChildFailed("the process has ended")

    def _next_message(self, seconds: float | None) -> Any:
        deadline = time.monotonic() + (float("inf") if seconds is None else seconds)
        while True:
            left = max(deadline - time.monotonic(), 0)
            with contextlib.suppress(queue.Empty):
                return self._messages.get(timeout=min(left, LONGEST_WAIT))
            if left <= LONGEST_WAIT:
                raise ChildFailed(f"no answer in {seconds} s")

    @property
    def status(self) -> int | None:
        """The exit status, or a signal's number negated, or None while it runs."""
        return self._process.poll()

    def close(self) -> None:
        """End the child and whatever it started, such as a compiler."""
        process = self._process
        assert process.stdin
        if process.stdin.closed:
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            self._kill()
        # A process that is stuck inside a kernel driver cannot be killed.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(1)
        with contextlib.suppress(OSError):
            process.stdin.close()
        if self._overhearing.is_alive():
            self._overhearing.join(1)

    def _listen(self, channel: IO[bytes]) -> None:
        with channel:
            for line in channel:
                if line.startswith(child_main.MARK):
                    with contextlib.suppress(ValueError):  # it was killed in the middle of a line
                        self._messages.put(json.loads(line.removeprefix(child_main.MARK)))
        self._messages.put(_END)

    def _overhear(self, printed: IO[bytes]) -> None:
        with printed:
            while line := printed.readline(_LONGEST_PRINTED_LINE):
                if line.strip():
                    self.last_words = line.strip()[:300].decode(errors="replace")


def _way_to_kill(process: subprocess.Popen[bytes]) -> Callable[[], object]:
    """A child, and whatever it has started by then."""
    if sys.platform != "win32":
        return lambda: os.killpg(process.pid, signal.SIGKILL)
    from ferrule.system.windows.processes import ProcessFamily

    try:
        family = ProcessFamily(process.pid)
    except OSError:  # a sandbox may allow no further job
        return process.kill
    return lambda: family.end()


def _way_to_start() -> tuple[list[str], str]:
    """A child's command, and a folder for it that holds nothing of the user's."""
    # Set by the hook that runs first in a PyInstaller build, and that makes the program a child if it is given this.
    if argument := getattr(sys, "_ferrule_child_argument", None):
        return [sys.executable, argument], vars(sys)["_MEIPASS"]
    # In an app or any other frozen program, `sys.executable` is missing or would start the application again.
    name = os.path.basename(sys.executable or "").lower()
    if getattr(sys, "frozen", False) or not name.startswith(("python", "pypy")):
        raise ChildFailed("there is no Python interpreter to start")
    return [sys.executable, "-P", child_main.__file__], os.path.dirname(child_main.__file__)


def _import_root(module: str) -> str:
    """The folder from which a loaded module was imported."""
    path = sys.modules[module].__file__ or ""
    for _ in range(module.count(".") + 1 + path.endswith("__init__.py")):
        path = os.path.dirname(path)
    return path

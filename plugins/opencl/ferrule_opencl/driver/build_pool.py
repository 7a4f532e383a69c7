"""Building programs in several processes. NVIDIA's compiler takes one program at a time, however many threads ask."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Collection, Generator
from pathlib import Path
from typing import Any, NamedTuple

from ferrule_opencl.driver import cl
from ferrule_opencl.driver.context import Context

#: Each child has a context, which takes device memory while it lives, and the driver makes them one after another.
MAX_CHILDREN = 5
#: A child takes about as long to start as this much source takes to build.
CHARACTERS_PER_CHILD = 40_000
#: After this long with no answer from any child, this process builds what is left.
PATIENCE_SECONDS = 60


class Source(NamedTuple):
    text: str
    options: str


#: A source with its binary, or with None if this process is to build it.
Share = tuple[Source, bytes | None]


def share_out(sources: Collection[Source], context: Context) -> Generator[Share, None, None]:
    """Give each source once. While the caller builds those that come with no binary, children take the others."""
    waiting = deque(sorted(sources, key=lambda source: -len(source.text)))
    finished: queue.SimpleQueue[Share] = queue.SimpleQueue()
    unfinished, children = set(sources), []
    # Contexts that are made at once are all ready last. One at a time, the first child is soon at work.
    starting = threading.Lock()
    try:
        for _ in range(_children_for(sources)):
            with contextlib.suppress(OSError, RuntimeError):  # no more processes, or no more threads
                children.append(_start_child())
                serving = (children[-1], _driver_of(context), starting, waiting, finished)
                threading.Thread(target=_keep_busy, args=serving, daemon=True).start()
        while unfinished and (share := _next_share(waiting, finished)):
            unfinished.remove(share[0])
            yield share
    finally:
        waiting.clear()
        for child in children:
            child.kill()
    for source in unfinished:
        yield source, None


def _next_share(waiting: deque[Source], finished: queue.SimpleQueue[Share]) -> Share | None:
    with contextlib.suppress(IndexError):
        return waiting.popleft(), None
    with contextlib.suppress(queue.Empty):
        return finished.get(timeout=PATIENCE_SECONDS)
    return None


def _children_for(sources: Collection[Source]) -> int:
    # In an app or a frozen program, `sys.executable` would start the application again.
    if not Path(sys.executable or "").name.lower().startswith("python") or getattr(sys, "frozen", False):
        return 0
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    worth_starting = sum(len(source.text) for source in sources) // CHARACTERS_PER_CHILD - 1
    return min(MAX_CHILDREN, cores - 1, len(sources) - 1, worth_starting)


def _driver_of(context: Context) -> tuple[Any, ...]:
    """The arguments of `build_child.Driver`."""
    library, slots = context.library, {name: slot for name, (slot, _) in cl.REQUIRED.items()}
    platform_index = library.platforms().index(context.platform)
    return library.path, platform_index, library.devices(context.platform).index(context.device), slots


def _start_child() -> subprocess.Popen[bytes]:
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("build_child.py"))]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def _keep_busy(
    child: subprocess.Popen[bytes],
    driver: tuple[Any, ...],
    starting: threading.Lock,
    waiting: deque[Source],
    finished: queue.SimpleQueue[Share],
) -> None:
    """Hand a child one source after another, until there are none left or the child has ended."""

    def ask(request: tuple[Any, ...]) -> Any:
        assert child.stdin
        assert child.stdout
        pickle.dump(request, child.stdin)
        child.stdin.flush()
        return pickle.load(child.stdout)

    with contextlib.suppress(IndexError, OSError, EOFError, pickle.UnpicklingError), child:
        with starting:
            ask(driver)
        while True:
            source, binary = waiting.popleft(), None
            try:
                binary = ask(tuple(source))
            finally:
                finished.put((source, binary))

"""Building programs in several processes. NVIDIA's compiler takes one program at a time, however many threads ask."""

from __future__ import annotations

import base64
import contextlib
import os
import queue
import threading
from collections import deque
from collections.abc import Collection, Generator

from ferrule.plugin import Child, ChildFailed
from ferrule_opencl.driver import build_child
from ferrule_opencl.driver.context import Context
from ferrule_opencl.driver.programs import ProgramText

#: Each child has a context, which takes device memory while it lives, and the driver makes them one after another.
MAX_CHILDREN = 5
#: A child takes about as long to start as this much source takes to build.
CHARACTERS_PER_CHILD = 40_000
#: After this long with no answer from any child, this process builds what is left.
PATIENCE_SECONDS = 60

#: A source with its binary, or with None if this process is to build it.
Share = tuple[ProgramText, bytes | None]


def share_out(sources: Collection[ProgramText], context: Context) -> Generator[Share, None, None]:
    """Give each source once. While the caller builds those that come with no binary, children take the others."""
    waiting = deque(sorted(sources, key=lambda source: -len(source.text)))
    finished: queue.SimpleQueue[Share] = queue.SimpleQueue()
    unfinished, children = set(sources), []
    # Contexts that are made at once are all ready last. One at a time, the first child is soon at work.
    starting = threading.Lock()
    try:
        for _ in range(_children_for(sources)):
            with contextlib.suppress(ChildFailed, RuntimeError):  # no more processes, or no more threads
                children.append(Child(build_child.serve))
                serving = (children[-1], _place_of(context), starting, waiting, finished)
                threading.Thread(target=_keep_busy, args=serving, daemon=True).start()
        while unfinished and (share := _next_share(waiting, finished)):
            unfinished.remove(share[0])
            yield share
    finally:
        waiting.clear()
        for child in children:
            child.close()
    for source in unfinished:
        yield source, None


def _next_share(waiting: deque[ProgramText], finished: queue.SimpleQueue[Share]) -> Share | None:
    with contextlib.suppress(IndexError):
        return waiting.popleft(), None
    with contextlib.suppress(queue.Empty):
        return finished.get(timeout=PATIENCE_SECONDS)
    return None


def _children_for(sources: Collection[ProgramText]) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    worth_starting = sum(len(source.text) for source in sources) // CHARACTERS_PER_CHILD - 1
    return min(MAX_CHILDREN, cores - 1, len(sources) - 1, worth_starting)


def _place_of(context: Context) -> tuple[str, int, int]:
    """Where another process finds the device: its library, and the numbers of its platform and of itself."""
    library = context.library
    platform_index = library.platforms().index(context.platform)
    return library.path, platform_index, library.devices(context.platform).index(context.device)


def _keep_busy(
    child: Child,
    place: tuple[str, int, int],
    starting: threading.Lock,
    waiting: deque[ProgramText],
    finished: queue.SimpleQueue[Share],
) -> None:
    """Hand a child one source after another, until there are none left or the child has ended."""
    with contextlib.suppress(IndexError, ChildFailed):
        with starting:
            child.send(place)
            child.receive()
        while True:
            source, binary = waiting.popleft(), None
            try:
                child.send(source)
                binary = base64.b64decode(child.receive())
            finally:
                finished.put((source, binary))

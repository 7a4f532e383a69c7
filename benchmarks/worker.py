"""A process for each engine, stopped between its turns so that its spinning threads cannot slow another engine."""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.engines import Setup
from benchmarks.fresh import memory_bytes
from benchmarks.peers import Arrays, Runner

TURN_LIMIT_SECONDS = 300


class EngineFailed(Exception):
    """An engine raised, crashed or hung."""


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int
    #: What a session of Ferrule says that it holds. A second caller adds only its arena to that.
    counted_bytes: int = 0


class Bench:
    """What a worker can be asked to do. Times are taken here, around the call that a user would make."""

    run: Runner

    def __init__(self) -> None:
        self._callers = ThreadPoolExecutor()  # As in a server, the threads outlast a request.

    def load(self, setup: Setup) -> float:
        self.run = dict  # Frees the last model first.
        start = time.perf_counter()
        self.run = setup.load()
        return time.perf_counter() - start

    def each(self, stream: Sequence[Arrays], carry: Mapping[str, str]) -> tuple[list[float], Arrays]:
        """The time of each input of a stream, and the last outputs. `carry` maps outputs to the next run's inputs."""
        times = []
        state: Arrays = {}
        outputs: Arrays = {}
        for inputs in stream:
            start = time.perf_counter()
            outputs = self.run({**inputs, **state})
            state = {target: outputs[source] for source, target in carry.items()}
            times.append(time.perf_counter() - start)
        return times, outputs

    def repeat(self, stream: Sequence[Arrays], carry: Mapping[str, str], seconds: float) -> list[float]:
        """One untimed pass refills the caches that the other engines emptied; then at least two timed ones."""
        self.each(stream, carry)
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < 2 * len(stream) or time.perf_counter() < end:
            times += self.each(stream, carry)[0]
        return times

    def every(self, stream: Sequence[Arrays]) -> list[tuple[float, Arrays]]:
        """The time and the outputs of each input."""
        runs = [self.each([inputs], {}) for inputs in stream]
        return [(times[0], outputs) for times, outputs in runs]

    def together(self, requests: Sequence[Arrays], seconds: float) -> tuple[Cost, list[Arrays]]:
        """A thread for each request makes it again and again. Gives the time over the runs, and their last outputs."""

        everyone = threading.Barrier(len(requests))

        def caller(inputs: Arrays) -> tuple[int, Arrays]:
            everyone.wait()
            count, outputs = 0, {}
            while count < 2 or time.perf_counter() < start + seconds:
                count, outputs = count + 1, self.run(inputs)
            return count, outputs

        _forget_peak()
        start = time.perf_counter()
        counts, outputs = zip(*self._callers.map(caller, requests))
        taken = time.perf_counter() - start
        session = getattr(self.run, "__self__", None)
        counted = session.stats()["memory_bytes"] if hasattr(session, "stats") else 0
        return Cost(taken / sum(counts), memory_bytes(), counted), list(outputs)

    def job(self, setup: Setup, make_stream: Callable[[], Sequence[Arrays]]) -> tuple[Cost, Arrays]:
        """Loads a model and runs a stream through it. The peak is what that adds to the process."""
        stream = make_stream()
        _forget_peak()
        held = memory_bytes("VmRSS")
        loading = self.load(setup)
        times, outputs = self.each(stream, {})
        return Cost(loading + sum(times), memory_bytes() - held), outputs


def _forget_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def _serve(pipe: Connection, cpuid_mask: Path | None) -> None:
    with open(os.devnull, "w") as nowhere:  # Some engines print banners from C.
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    if cpuid_mask:
        ctypes.CDLL(str(cpuid_mask))
    bench = Bench()
    while True:
        method, arguments = pipe.recv()
        try:
            pipe.send((getattr(bench, method)(*arguments), None))
        except Exception as error:
            pipe.send((None, f"{type(error).__name__}: {error}"))


class Worker:
    """Calls the methods of a `Bench` in a child, which starts on the first call and again after a crash."""

    def __init__(self, cpuid_mask: Path | None = None) -> None:
        self._cpuid_mask = cpuid_mask
        self._process: Any = None

    def call(self, method: str, *arguments: Any) -> Any:
        if self._process is None:
            self._start()
        os.kill(self._process.pid, signal.SIGCONT)
        try:
            self._pipe.send((method, arguments))
            if not self._pipe.poll(TURN_LIMIT_SECONDS):
                raise TimeoutError
            result, error = self._pipe.recv()
        except (EOFError, OSError) as cause:
            self.close()
            raise EngineFailed("it hung" if isinstance(cause, TimeoutError) else "it crashed") from cause
        os.kill(self._process.pid, signal.SIGSTOP)
        if error:
            raise EngineFailed(error)
        return result

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, self._cpuid_mask))
        self._process.start()
        theirs.close()

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._process = None

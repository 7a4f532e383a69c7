"""Runs engines against each other on one model: checks their outputs, then times them in turns."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from benchmarks import agreement, peers, zoo
from benchmarks.engines import FERRULE, FORMATS, HOME, Setup
from benchmarks.peers import Arrays
from benchmarks.results import Figure, Row
from benchmarks.worker import TURN_LIMIT_SECONDS, Bench, EngineFailed, Worker

ROUNDS = 8


class FreshRun(NamedTuple):
    first_result_seconds: float
    peak_bytes: int
    idle_cpu_seconds: float


@dataclass
class Arena:
    """What the contests at one thread count share. MNN fixes its pool's size once for a process."""

    threads: int
    seconds: float
    cpuid_mask: Path | None = None
    workers: dict[str, Worker] = field(default_factory=dict)

    def worker(self, engine: str) -> Worker:
        return self.workers.setdefault(engine, Worker(self.cpuid_mask))

    def close(self) -> None:
        for worker in self.workers.values():
            worker.close()


class Contest:
    """An engine that fails leaves the contest with a note. So does Ferrule when its outputs are wrong."""

    def __init__(self, arena: Arena, model: str, engines: Sequence[str]) -> None:
        self.arena = arena
        self.model = model
        self.file = zoo.path(model)
        self.engines = [name for name in engines if name not in FORMATS or self.file.suffix in FORMATS[name]]
        self.notes: dict[str, str] = {}
        self._oracle = Bench()
        self._oracle.run = peers.oracle(self.file)

    def steady(self, stream: Sequence[Arrays], carry: Mapping[str, str]) -> dict[str, list[float]]:
        """Each engine's times for runs of one shape, once it is warm."""
        expected = self._oracle.each(stream, carry)[1]
        for engine in list(self.engines):
            with self._entered(engine) as worker:
                worker.call("load", self._setup(engine, stream[0]))
                self._check(engine, worker.call("each", stream, carry)[1], expected)
        times: dict[str, list[float]] = defaultdict(list)
        for _, engine in self._turns(ROUNDS):
            with self._entered(engine) as worker:
                times[engine] += worker.call("repeat", stream, carry, self.arena.seconds / ROUNDS)
        return times

    def changing(self, batches: Sequence[Sequence[Arrays]]) -> dict[str, list[float]]:
        """Each engine's time to load the model, then its time for each input, taking turns by the batch."""
        expected = [self._oracle.run(batch[-1]) for batch in batches]
        times = {}
        for engine in list(self.engines):
            with self._entered(engine) as worker:
                setup = self._setup(engine, None)
                worker.call("load", setup)  # The first load also imports the engine.
                times[engine] = [worker.call("load", setup)]
        for number, engine in self._turns(len(batches)):
            with self._entered(engine) as worker:
                taken, outputs = worker.call("each", batches[number], {})
                self._check(engine, outputs, expected[number])
                times[engine] += taken
        return times

    def fresh(self, rounds: int, more_runs: int = 0, idle_seconds: float = 0) -> dict[str, list[FreshRun]]:
        """Each engine's figures from new processes."""
        inputs = zoo.inputs(self.model)
        expected = self._oracle.run(inputs)
        runs = defaultdict(list)
        for _, engine in self._turns(rounds):
            with self._entered(engine):
                job = (self._setup(engine, inputs), inputs, more_runs, idle_seconds, self.arena.cpuid_mask)
                run, outputs = _in_fresh_process(job)
                self._check(engine, outputs, expected)
                runs[engine].append(run)
        return runs

    def row(self, table: str, figure: Callable[[str], Figure], label: str | None = None) -> Row:
        figures = {engine: figure(engine) for engine in self.engines}
        return Row(table, label or self.model, self.arena.threads, HOME[self.file.suffix], None, figures, self.notes)

    def _turns(self, rounds: int) -> Iterator[tuple[int, str]]:
        """The order rotates, so that no engine always follows the same one's heat."""
        for number in range(rounds):
            first = number % max(1, len(self.engines))
            for engine in self.engines[first:] + self.engines[:first]:
                yield number, engine

    @contextmanager
    def _entered(self, engine: str) -> Iterator[Worker]:
        try:
            yield self.arena.worker(engine)
        except (EngineFailed, zoo.Unavailable) as error:
            self.engines.remove(engine)
            self.notes[engine] = "not timed: " + " ".join(str(error).split())[:200]

    def _setup(self, engine: str, inputs: Arrays | None) -> Setup:
        file = zoo.path(self.model, "fp32") if engine == "mnn" and self.file.suffix != ".mnn" else self.file
        shapes = {name: array.shape for name, array in inputs.items()} if inputs else None
        return Setup(engine, file, self.arena.threads, shapes)

    def _check(self, engine: str, outputs: Arrays, expected: Arrays) -> None:
        """A peer that is off is timed all the same, since leaving it out could only flatter Ferrule."""
        problem = agreement.disagreement(outputs, expected, zoo.MODELS[self.model].arithmetic)
        if problem and engine.startswith(FERRULE):
            raise EngineFailed(f"wrong result: {problem}")
        if problem:
            self.notes[engine] = f"timed, although {problem}"


def _in_fresh_process(job: tuple) -> tuple[FreshRun, Arrays]:
    with tempfile.TemporaryDirectory() as scratch:
        question, answer = Path(scratch, "job"), Path(scratch, "answer")
        question.write_bytes(pickle.dumps(job))
        # Users' modules are compiled when they are installed.
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        start = time.monotonic()
        done = subprocess.run(
            [sys.executable, "-m", "benchmarks.fresh", question, answer],
            cwd=Path(__file__).parents[1],
            env=environment,
            capture_output=True,
            timeout=TURN_LIMIT_SECONDS,
        )
        if not answer.exists():
            raise EngineFailed(done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it crashed")
        first_result_at, peak, idle, outputs = pickle.loads(answer.read_bytes())
    return FreshRun(first_result_at - start, peak, idle), outputs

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

import platformdirs

from benchmarks import agreement, peers, zoo
from benchmarks.engines import BASELINE, FERRULE, FORMATS, HOME, Setup
from benchmarks.peers import Arrays
from benchmarks.results import Figure, Row
from benchmarks.streams import Stream
from benchmarks.worker import TURN_LIMIT_SECONDS, Bench, Cost, EngineFailed, Worker

ROUNDS = 8
#: Ferrule saves a model for warm starts soon after its first run. The memory of that is not a second caller's.
_SETTLING_SECONDS = 3.5


class FreshRun(NamedTuple):
    first_result_seconds: float
    exit_seconds: float
    peak_bytes: int
    idle_cpu_seconds: float


@dataclass
class Arena:
    """The processes and the scratch folder of one contest, so that none inherits another's plans or caches."""

    threads: int
    seconds: float
    cpuid_mask: Path | None = None
    baseline: Path | None = None
    workers: dict[str, Worker] = field(default_factory=dict)
    scratch: tempfile.TemporaryDirectory = field(default_factory=tempfile.TemporaryDirectory)

    def worker(self, engine: str) -> Worker:
        return self.workers.setdefault(engine, Worker(self.cpuid_mask))

    def rounds(self, usual: int) -> int:
        """With no time to spend, a suite only shows that it works."""
        return usual if self.seconds else 1

    def empty_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch.name))

    def end_workers(self) -> None:
        for worker in self.workers.values():
            worker.close()

    def close(self) -> None:
        self.end_workers()
        self.scratch.cleanup()


class Contest:
    """An engine that fails leaves the contest with a note. So does Ferrule when its outputs are wrong."""

    def __init__(self, arena: Arena, model: str, engines: Sequence[str]) -> None:
        self.arena = arena
        self.model = model
        self.file = zoo.path(model)
        self.engines = [name for name in engines if name not in FORMATS or self.file.suffix in FORMATS[name]]
        self.notes: dict[str, str] = {}
        #: Ferrule's and OpenVINO's.
        self.precision = "fp32"
        #: How far each engine's latest outputs were from the home runtime's, unless the precision is "fp32".
        self.distances: dict[str, float] = {}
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
        for _, engine in self._turns(self.arena.rounds(ROUNDS)):
            with self._entered(engine) as worker:
                times[engine] += worker.call("repeat", stream, carry, self.arena.seconds / ROUNDS)
        return times

    def changing(self, batches: Sequence[Sequence[Arrays]]) -> dict[str, list[float]]:
        """Each engine's time to load the model, then its time for each input, taking turns by the batch."""
        expected = [self._oracle.run(batch[-1]) for batch in batches]
        times = {}
        for engine in list(self.engines):
            with self._entered(engine) as worker:
                self._import(engine)
                times[engine] = [worker.call("load", self._setup(engine, None))]
        for number, engine in self._turns(len(batches)):
            with self._entered(engine) as worker:
                taken, outputs = worker.call("each", batches[number], {})
                self._check(engine, outputs, expected[number])
                times[engine] += taken
        return times

    def new_sizes(self, stream: Sequence[Arrays], passes: int, turn: int = 6) -> dict[str, list[float]]:
        """Each engine's mean time for the inputs after the first, in each pass. A pass has new processes."""
        expected = [self._oracle.run(inputs) for inputs in stream]
        starts = range(1, len(stream), turn)
        means = defaultdict(list)
        for _ in range(self.arena.rounds(passes)):
            self.arena.end_workers()
            for engine in list(self.engines):
                with self._entered(engine) as worker:
                    worker.call("load", self._setup(engine, None))
                    self._check(engine, worker.call("each", stream[:1], {})[1], expected[0])
            times = defaultdict(list)
            for number, engine in self._turns(len(starts)):
                part = slice(starts[number], starts[number] + turn)
                with self._entered(engine) as worker:
                    for (taken, outputs), wanted in zip(worker.call("every", stream[part]), expected[part]):
                        self._check(engine, outputs, wanted)
                        times[engine].append(taken)
            for engine in self.engines:
                means[engine].append(sum(times[engine]) / len(times[engine]))
        return means

    def shared(self, requests: Sequence[Arrays]) -> tuple[dict[str, Cost], dict[str, list[Cost]]]:
        """Each engine's cost with one calling thread, then its costs with a thread for each request."""
        expected = [self._oracle.run(inputs) for inputs in requests]
        seconds = self.arena.seconds / ROUNDS * 2
        alone, together = {}, defaultdict(list)
        for engine in list(self.engines):
            with self._entered(engine) as worker:
                worker.call("load", self._setup(engine, requests[0]))
                worker.call("together", requests[:1], _SETTLING_SECONDS if engine == FERRULE and seconds else 0)
                alone[engine] = worker.call("together", requests[:1], seconds)[0]
                worker.call("together", requests, 0)  # The second thread's first run allocates.
        for _, engine in self._turns(self.arena.rounds(ROUNDS)):
            with self._entered(engine) as worker:
                cost, results = worker.call("together", requests, seconds)
                for outputs, wanted in zip(results, expected):
                    self._check(engine, outputs, wanted)
                together[engine].append(cost)
        return alone, together

    def jobs(self, make_stream: Stream, rounds: int) -> dict[str, list[Cost]]:
        """What it costs each engine to load the model and run a stream, in new processes that make the stream."""
        expected = self._oracle.run(make_stream()[-1])
        costs = defaultdict(list)
        for _, engine in self._turns(self.arena.rounds(rounds)):
            self.arena.end_workers()
            with self._entered(engine) as worker:
                self._import(engine)
                cost, outputs = worker.call("job", self._setup(engine, None), make_stream)
                self._check(engine, outputs, expected)
                costs[engine].append(cost)
        return costs

    def fresh(
        self, rounds: int, more_runs: int = 0, idle_seconds: float = 0, rehearse_all: bool = True
    ) -> dict[str, list[FreshRun]]:
        """Each engine's figures from new processes. Plain Ferrule finds its cache as an earlier process left it."""
        inputs = zoo.inputs(self.model)
        expected = self._oracle.run(inputs)
        kept = {FERRULE: self.arena.empty_folder(), BASELINE: self.arena.empty_folder()}

        def launch(engine: str) -> FreshRun:
            setup = self._setup(engine, inputs, kept.get(engine))
            run, outputs = _in_fresh_process((setup, inputs, more_runs, idle_seconds, self.arena.cpuid_mask))
            self._check(engine, outputs, expected)
            return run

        # Untimed runs compile bytecode, read the files and fill the kept caches. A warm start has imports of its own.
        rehearsals = [*self.engines] if rehearse_all else []
        for engine in [*rehearsals, *kept]:
            if engine in self.engines:
                with self._entered(engine):
                    launch(engine)
        runs = defaultdict(list)
        for _, engine in self._turns(self.arena.rounds(rounds)):
            with self._entered(engine):
                os.sync()  # One process's cache is not written back during another's start.
                runs[engine].append(launch(engine))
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

    def _setup(self, engine: str, inputs: Arrays | None, cache: Path | None = None, model: str | None = None) -> Setup:
        model = model or self.model
        is_converted = engine == "mnn" and not model.endswith(".mnn")
        file = zoo.path(model, "fp32" if is_converted else None)
        shapes = {name: array.shape for name, array in inputs.items()} if inputs else None
        checkout = self.arena.baseline if engine == BASELINE else None
        return Setup(
            engine, file, self.arena.threads, shapes, cache or self.arena.empty_folder(), checkout, self.precision
        )

    def _import(self, engine: str) -> None:
        """Runs a model of one node, so that the engine's imports are in no figure."""
        worker = self.arena.worker(engine)
        worker.call("load", self._setup(engine, None, model="one_node.onnx"))
        worker.call("each", [zoo.inputs("one_node.onnx")], {})

    def _check(self, engine: str, outputs: Arrays, expected: Arrays) -> None:
        """A peer that is off is timed all the same, since leaving it out could only flatter Ferrule."""
        arithmetic = zoo.model(self.model).arithmetic
        if self.precision != "fp32":
            arithmetic, self.distances[engine] = self.precision, agreement.distance(outputs, expected)
        problem = agreement.disagreement(outputs, expected, arithmetic)
        if problem and engine.startswith(FERRULE):
            raise EngineFailed(f"wrong result: {problem}")
        if problem:
            self.notes[engine] = f"timed, although {problem}"


def level_the_field() -> None:
    """Sets the variables that every engine's processes inherit."""
    # numpy's own threads would spin beside the engines'.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Users' modules are compiled when they are installed, and a checkout's may never be. So all go into one folder.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(platformdirs.user_cache_path("ferrule-benchmarks") / "bytecode")


def _in_fresh_process(job: tuple) -> tuple[FreshRun, Arrays]:
    with tempfile.TemporaryDirectory() as scratch:
        question, answer = Path(scratch, "job"), Path(scratch, "answer")
        question.write_bytes(pickle.dumps(job))
        start = time.monotonic()
        done = subprocess.run(
            [sys.executable, "-m", "benchmarks.fresh", question, answer],
            cwd=Path(__file__).parents[1],
            capture_output=True,
            timeout=TURN_LIMIT_SECONDS,
        )
        end = time.monotonic()
        if done.returncode:
            raise EngineFailed(done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it crashed")
        found = pickle.loads(answer.read_bytes())
    first_result_at = found["first_result_at"]
    run = FreshRun(first_result_at - start, end - first_result_at, found["peak_bytes"], found["idle_cpu_seconds"])
    return run, found["outputs"]

"""`ferrule bench`."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click
import numpy as np

import ferrule
from ferrule.cli import display, language, options
from ferrule.cli.inputs.feeds import Feeds, NamedArrays
from ferrule.cli.inputs.shapes import parsed_model
from ferrule.cli.processes import in_new_process, peak_bytes
from ferrule.language.package import names_a_language_model
from ferrule.settings import load_settings

LEAST_RUNS = 3


@dataclass(frozen=True)
class RunCounts:
    warmup: int
    runs: int | None
    seconds: float

    def wants_more(self, runs: int, seconds: float) -> bool:
        return runs < self.runs if self.runs else runs < LEAST_RUNS or seconds < self.seconds


@dataclass(frozen=True)
class Timing:
    """`first_result_seconds` is loading and the first run. `ran_on` counts the nodes on each backend."""

    backend: str
    runs: int
    min_seconds: float
    median_seconds: float
    p90_seconds: float
    p99_seconds: float
    first_result_seconds: float
    memory_bytes: int
    peak_process_bytes: int
    ran_on: dict[str, int]
    shapes: dict[str, tuple[int, ...]]
    warnings: list[str]


@click.command(short_help="Time a model, on several backends side by side.")
@options.model
@options.backend("Backends to time, each by itself.")
@click.option("--warmup", type=click.IntRange(0), default=3, show_default=True, metavar="N", help="Untimed runs.")
@click.option("-n", "--runs", type=click.IntRange(1), metavar="N", help="Timed runs, in place of --seconds.")
@click.option("--seconds", type=options.Number(0), default=2.0, show_default=True, metavar="S", help="Timed for.")
@options.feeding
@options.language
@click.option("--prompt-tokens", type=click.IntRange(1), metavar="N", help="A language model's prompt.  [default: 128]")
@click.option("--tokens", type=click.IntRange(2), metavar="N", help="The tokens that it generates.  [default: 32]")
@options.precision
@options.loading
@options.as_json
def bench(
    model: str,
    backend: list[str] | None,
    warmup: int,
    runs: int | None,
    seconds: float,
    feeds: Feeds,
    prompt_tokens: int | None,
    tokens: int | None,
    as_json: bool,
    **loading: Any,
) -> None:
    """Time MODEL from host arrays in to host arrays out. Inputs that are not given are made up.

    A language model is timed in tokens a second, for its prompt and for its reply.

    \b
    ferrule bench model.onnx --backend cpu,opencl --shape input=1,3,224,224
    """
    choices = [[name] for name in backend] if backend else [list(load_settings().backend)]
    schedule = RunCounts(warmup, runs, seconds)
    if names_a_language_model(model):
        options.refuse("a language model", "files", "shapes", "signature")
        del loading["signature"]
        arguments = (prompt_tokens, tokens), schedule, loading
        _report(_time_each(language.time_generation, model, choices, *arguments), as_json, language.show_generation)
        return
    options.refuse("this model, since it is no language model", "weights", "context", "prompt_tokens", "tokens")
    del loading["weights"], loading["context"]
    inputs, loading["shapes"] = None, {}
    if feeds.shapes or feeds.has_picture():
        # Here, so that a second reading of the model adds nothing to the memory that is measured.
        inputs, loading["shapes"] = feeds.read_ahead(parsed_model(model, loading["signature"]), make_missing=True)
    _report(_time_each(_measure, model, choices, feeds, inputs, schedule, loading), as_json, _show)


def _time_each(measure: Callable[..., Any], model: str, choices: list[list[str]], *arguments: Any) -> list[Any]:
    return [in_new_process(measure, model, choice, *arguments) for choice in display.progress(choices, "Timing")]


def _report(timings: list[Any], as_json: bool, show: Callable[[list[Any]], None]) -> None:
    for message in (message for timing in timings for message in timing.warnings):
        warnings.warn(message, stacklevel=1)
    if as_json:
        display.print_json(timings)
    else:
        show(timings)


def _show(timings: list[Timing]) -> None:
    fastest = min(timing.median_seconds for timing in timings)
    columns = [_column(timing, fastest) for timing in timings]
    shapes = ", ".join(f"{name} {display.shape_text(shape)}" for name, shape in timings[0].shapes.items())
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    display.table(shapes, ["", *(f">{timing.backend}" for timing in timings)], rows)


def _column(timing: Timing, fastest: float) -> dict[str, object]:
    return {
        "Median (ms)": display.milliseconds(timing.median_seconds),
        "Against the fastest": f"{timing.median_seconds / fastest:.2f}x",
        "Minimum (ms)": display.milliseconds(timing.min_seconds),
        "90th percentile (ms)": display.milliseconds(timing.p90_seconds),
        "99th percentile (ms)": display.milliseconds(timing.p99_seconds),
        "Runs": timing.runs,
        "First result (ms)": display.milliseconds(timing.first_result_seconds),
        "Backend's memory": display.bytes_text(timing.memory_bytes),
        "Process's peak memory": display.bytes_text(timing.peak_process_bytes),
        "Nodes": ", ".join(f"{count} on {name}" for name, count in timing.ran_on.items()),
    }


def _measure(
    model: str,
    backend: list[str],
    feeds: Feeds,
    ready: NamedArrays | None,
    schedule: RunCounts,
    loading: dict[str, Any],
) -> Timing:
    with warnings.catch_warnings(record=True) as caught:
        start = time.perf_counter()
        with ferrule.load(model, backend=backend, **loading) as session:
            load_seconds = time.perf_counter() - start
            inputs = feeds.read(session.inputs, make_missing=True) if ready is None else ready

            def timed_run() -> float:
                before = time.perf_counter()
                session.run(inputs)
                return time.perf_counter() - before

            first_result = load_seconds + timed_run()
            for _ in range(schedule.warmup):
                timed_run()
            times: list[float] = []
            start = time.perf_counter()
            while schedule.wants_more(len(times), time.perf_counter() - start):
                times.append(timed_run())
            placed = [record.backend for record in session.placement()]
            memory = session.stats()["memory_bytes"]
    least, median, p90, p99 = map(float, np.percentile(times, [0, 50, 90, 99]))
    return Timing(
        backend=",".join(backend),
        runs=len(times),
        min_seconds=least,
        median_seconds=median,
        p90_seconds=p90,
        p99_seconds=p99,
        first_result_seconds=first_result,
        memory_bytes=memory,
        peak_process_bytes=peak_bytes(),
        ran_on={name: placed.count(name) for name in dict.fromkeys(placed)},
        shapes={name: array.shape for name, array in inputs.items()},
        warnings=[str(warning.message) for warning in caught],
    )

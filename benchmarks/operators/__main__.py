"""`python -m benchmarks.operators`: lists the operators that take much more time or memory than at home."""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import click

import ferrule
from benchmarks.operators import onnx_cases, onnx_flow_cases, tflite_cases  # noqa: F401

TIME_RATIO, MEMORY_RATIO = 2, 1.25
#: Differences under these are a call's overhead and the allocator's noise.
SPARE_SECONDS, SPARE_MEGABYTES = 1e-4, 8
_MOST_RUNS, _ENOUGH_SECONDS = 5, 0.05

FORMATS = {"onnx": onnx_cases, "tflite": tflite_cases}
Engine = Callable[[bytes], Callable[[dict[str, Any]], Any]]


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def on_ferrule(model: bytes) -> Callable[[dict[str, Any]], Any]:
    return ferrule.load(model, backend="cpu", threads=1).run


def _megabytes(key: str) -> float:
    lines = Path("/proc/self/status").read_text(encoding="ascii").splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(key)) / 1024


def _cost(format_name: str, name: str, engine: Engine) -> Cost:
    """The processor's time for the quickest run, and the peak memory of loading and running, less mapped code."""
    model, feeds = FORMATS[format_name].CASES[name]()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5", encoding="ascii")  # forgets the peak so far
    held, run = _megabytes("RssAnon"), engine(model)
    times: list[float] = []
    while len(times) < 2 or (len(times) < _MOST_RUNS and sum(times[1:]) < _ENOUGH_SECONDS):
        start = time.process_time()
        run(feeds)
        times.append(time.process_time() - start)
    return Cost(min(times), _megabytes("VmHWM") - _megabytes("RssFile") - held)


def measure(format_name: str, name: str, engine: Engine) -> Cost:
    """In a forked process, so that no case finds memory that another has left."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_cost, format_name, name, engine).result()


def is_cliff(ours: Cost, home: Cost) -> bool:
    is_slow = ours.seconds > TIME_RATIO * home.seconds + SPARE_SECONDS
    return is_slow or ours.megabytes > MEMORY_RATIO * home.megabytes + SPARE_MEGABYTES


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("starts", nargs=-1, metavar="[NAME]...")
@click.option("-a", "--all", "lists_all", is_flag=True, help="Also list the cases that hold.")
def main(starts: tuple[str, ...], lists_all: bool) -> None:
    """Run the cases whose names or formats begin with a NAME, or all. The exit status is 1 if one is a cliff."""
    chosen = [
        (format_name, name)
        for format_name, module in FORMATS.items()
        for name in module.CASES
        if not starts or format_name in starts or name.startswith(starts)
    ]
    if not chosen:
        raise click.UsageError("No case matches.")
    cliffs = 0
    with tempfile.TemporaryDirectory() as os.environ["FERRULE_CACHE_DIR"]:
        for module in FORMATS.values():  # so that imports are not counted
            model, feeds = module.CASES[module.FIRST]()
            for engine in (on_ferrule, module.at_home):
                engine(model)(feeds)
        click.echo("| Case | Ferrule, ms | Home, ms | Ferrule, MB | Home, MB | |\n|---|--:|--:|--:|--:|---|")
        for format_name, name in chosen:
            try:
                ours, home = (measure(format_name, name, each) for each in (on_ferrule, FORMATS[format_name].at_home))
            except Exception as error:  # each runtime has its own
                cliffs += 1
                click.echo(f"| {name} | | | | | failed: {' '.join(str(error).split())[:200]} |")
                continue
            cliffs += is_cliff(ours, home)
            if lists_all or is_cliff(ours, home):
                times = f"{1000 * ours.seconds:.2f} | {1000 * home.seconds:.2f}"
                sizes = f"{ours.megabytes:.0f} | {home.megabytes:.0f}"
                click.echo(f"| {name} | {times} | {sizes} | {'cliff' if is_cliff(ours, home) else ''} |")
    click.echo(f"\n{len(chosen) - cliffs} of {len(chosen)} cases hold.")
    sys.exit(bool(cliffs))


if __name__ == "__main__":
    main()

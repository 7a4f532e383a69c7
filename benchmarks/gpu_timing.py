"""How the GPU benchmark's tables run Ferrule, check a result and take a time."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import click
import numpy as np

import ferrule
from benchmarks import agreement, seeded

ROUNDS, SECONDS_PER_ROUND = 7, 0.04


def alternate(runs: Mapping[str, Callable[[], Any]]) -> dict[str, list[float]]:
    """Milliseconds for each: the median of each of its turns."""
    medians: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            run()
            times: list[float] = []
            while len(times) < 3 or sum(times) < SECONDS_PER_ROUND:
                started = time.perf_counter()
                run()
                times.append(time.perf_counter() - started)
            medians[name].append(1000 * statistics.median(times))
    return medians


def check(result: np.ndarray, expected: np.ndarray, precision: str, who: str) -> None:
    if problem := agreement.disagreement({"output": result}, {"output": expected}, precision):
        raise click.ClickException(f"{who}: {problem}")


def gpu_queue() -> Any:
    import pyopencl

    gpus = [d for p in pyopencl.get_platforms() for d in p.get_devices() if d.type & pyopencl.device_type.GPU]
    if not gpus:
        raise click.ClickException("pyopencl sees no GPU. Set OCL_ICD_VENDORS to a folder with NVIDIA's .icd file.")
    return pyopencl.CommandQueue(pyopencl.Context(gpus[:1]))


def on_the_device(
    file: bytes, inputs: seeded.Arrays, like: np.ndarray, **settings: Any
) -> tuple[Callable[[], None], np.ndarray, int]:
    """A run whose arrays stay on the device, its one result, and the memory that its session holds."""
    import pyopencl.array

    queue = gpu_queue()
    config = {"opencl": {"context": queue.context, "queue": queue}}
    session = ferrule.load(file, backend="opencl", fallback=False, config=config, **{"memory": "low"} | settings)
    arrays = {name: pyopencl.array.to_device(queue, array) for name, array in inputs.items()}
    result = pyopencl.array.empty(queue, like.shape, like.dtype)
    out = {session.outputs[0].name: result}

    def run() -> None:
        session.run(arrays, out=out)
        queue.finish()

    run()
    return run, result.get(), session.stats()["memory_bytes"]


def spread(times: list[float], digits: int = 3) -> str:
    return f"{statistics.median(times):.{digits}f} ({min(times):.{digits}f} to {max(times):.{digits}f})"

"""Memory over many runs and loads, and how loading grows: python -m tests.stress.endurance BACKEND RUNS LOADS"""

import gc
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import ferrule
from tests.stress.networks import convolutions, picture

RESNET_50_BLOCKS = 25


def in_new_process(function, *arguments):
    """Where to measure resident memory. A used heap hides a leak in its free space, and swings with its huge pages."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def resident_bytes():
    gc.collect()
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmRSS"))
    return int(line.split()[1]) * 1024


def growth(action, count):
    """Bytes of resident memory gained after the first tenth, in which allocators and caches fill."""
    for _ in range(count // 10):
        action()
    before = resident_bytes()
    for _ in range(count - count // 10):
        action()
    return resident_bytes() - before


def growth_over_runs(backend, count):
    with ferrule.load(convolutions(), backend=backend) as session:
        inputs = picture()
        return growth(lambda: session.run(inputs), count)


def growth_over_loads(backend, count):
    model, inputs = convolutions(), picture()

    def load_and_run():
        session = ferrule.load(model, backend=backend)
        for _ in range(2):  # A second run is recorded, where a driver can.
            session.run(inputs)

    return growth(load_and_run, count)


def seconds_to_load(backend, blocks):
    model = convolutions(blocks, size=(8, 8))
    times = []
    for _ in range(3):
        started = time.process_time()
        ferrule.load(model, backend=backend).close()
        times.append(time.process_time() - started)
    return min(times)


def main(backend, runs, loads):
    print(f"{backend}: {growth_over_runs(backend, int(runs)) / 2**20:+.2f} MiB over {runs} runs")
    print(f"{backend}: {growth_over_loads(backend, int(loads)) / 2**20:+.2f} MiB over {loads} loads")
    for times in (1, 10, 100):
        blocks = times * RESNET_50_BLOCKS
        print(
            f"{backend}: {7 * blocks} nodes load in {seconds_to_load(backend, blocks) * 1e3:.0f} ms of processor time"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])

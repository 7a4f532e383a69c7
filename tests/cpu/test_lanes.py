"""Runs that overlap on one device. .ci/sanitize runs these under ThreadSanitizer too."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from ferrule.plugin import Graph, InputError, Node, Value
from ferrule_cpu.device import CpuDevice
from tests.cpu.float32.nets import RELU, Net


def network(side=12):
    """A chain, a Winograd layer, a sum in parts and a product."""
    net = Net()
    x = net.tensor([1, side, side, 16])
    y = net.conv(net.depthwise(net.add("map", net.conv(x, 32), **RELU)), 16)
    y = net.add("reduce", net.conv(net.add("map", y, x, op="add"), 32, 3), op="mean", axes=(1, 2))
    y = net.add("matmul", y, net.tensor([32, 200], constant=True))
    return Graph(net.nodes, [x], [y])


def finely_shared(threads, power="normal"):
    device = CpuDevice(threads, power=power)
    sharing = device.processor.sharing
    sharing.task_work = sharing.piece_work = sharing.chains_freely = 1
    return device


def run(program, graph, seed):
    (x,), (y,) = graph.inputs, graph.outputs
    result = np.empty(y.shape, y.dtype)
    program.run([np.random.default_rng(seed).standard_normal(x.shape, np.float32)], [result])
    return result


@pytest.mark.parametrize("power", ["low", "normal"])
@pytest.mark.parametrize(("threads", "callers"), [(1, 3), (2, 2), (4, 2), (3, 5), (12, 10)])
def test_runs_at_once_give_the_bits_of_runs_in_turn(threads, callers, power):
    device, graph = finely_shared(threads, power), network()
    program = device.compile(graph)
    seeds = list(range(8)) * 5
    expected = {seed: run(program, graph, seed) for seed in set(seeds)}
    weights = device.weights.nbytes
    with ThreadPoolExecutor(callers) as pool:
        for seed, result in zip(seeds, pool.map(lambda seed: run(program, graph, seed), seeds)):
            np.testing.assert_array_equal(result, expected[seed])
    assert weights + program.arena_bytes <= device.stats()["memory_bytes"] <= weights + callers * program.arena_bytes
    device.close()


def test_compiling_goes_on_during_runs():
    device, graph = finely_shared(3), network()
    program = device.compile(graph)
    expected = run(program, graph, 0)
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda _: run(program, graph, 0), range(40))
        for _ in range(5):
            other = network()
            np.testing.assert_array_equal(run(device.compile(other), other, 0), expected)
        assert all(np.array_equal(result, expected) for result in results)
    device.close()


def test_a_bad_index_fails_only_its_own_run():
    table = np.arange(400, dtype=np.float32).reshape(100, 4)
    indices, y = Value(np.dtype(np.int64), (64,)), Value(table.dtype, (64, 4))
    node = Node("gather", (Value(table.dtype, table.shape, table), indices), (y,), {"axis": 0}, "rows")
    device = finely_shared(3)
    program = device.compile(Graph([node], [indices], [y]))

    def look_up(index):
        result = np.empty(y.shape, y.dtype)
        try:
            program.run([np.full(64, index)], [result])
        except InputError as error:
            return int(str(error).split()[1])
        return int(result[-1, 0]) // 4

    wanted = [index + 100 * (index % 2) for index in range(100)]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(look_up, wanted)) == wanted
    device.close()


@contextmanager
def kept_busy(work, callers=1):
    """Other threads repeat `work` meanwhile."""
    done = threading.Event()

    def repeat():
        while not done.is_set():
            work()

    with ThreadPoolExecutor(callers) as pool:
        futures = [pool.submit(repeat) for _ in range(callers)]
        try:
            yield
        finally:
            done.set()
        for future in futures:
            future.result()


def long_product(device):
    """A function that takes a good part of a second in one step."""
    x, weights, y = (Value(np.dtype(np.float32), (2000, 2000)) for _ in range(3))
    program = device.compile(Graph([Node("matmul", (x, weights), (y,), {}, "long")], [x, weights], [y]))
    ones = np.ones(x.shape, x.dtype)
    return lambda result: program.run([ones, ones], [result])


@pytest.mark.parametrize("threads", [1, 2])
def test_a_short_run_finishes_inside_a_long_one(threads):
    device, graph = CpuDevice(threads), network()
    short, long = device.compile(graph), long_product(device)
    progress = np.zeros((2000, 2000), np.float32)

    def overtakes():
        progress[...] = 0
        with ThreadPoolExecutor(1) as pool:
            pool.submit(long, progress)
            while not progress[0, 0]:
                time.sleep(0.001)
            run(short, graph, 0)
            return progress[:, -1].min() < 2000

    assert any(overtakes() for _ in range(5))
    device.close()


def busy_threads():
    """Those of this process that are running or ready to, besides the caller."""
    states = [path.read_text().rpartition(")")[2].split()[0] for path in Path("/proc/self/task").glob("*/stat")]
    return states.count("R") - 1


@pytest.mark.parametrize("callers", [2, 4])
def test_workers_stand_aside_for_callers(callers):
    device = CpuDevice(4, power="high")
    long, counts = long_product(device), []
    with kept_busy(lambda: long(np.empty((2000, 2000), np.float32)), callers):
        for _ in range(60):
            time.sleep(0.01)
            counts.append(busy_threads())
    assert np.median(counts[20:]) <= 4
    device.close()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("forks", [30, pytest.param(1000, marks=[pytest.mark.slow, pytest.mark.exhaustive])])
def test_a_child_forked_during_a_run_has_a_working_pool(forks):
    device, graph = finely_shared(4), network(40)
    program = device.compile(graph)
    expected = run(program, graph, 0)
    with kept_busy(lambda: run(program, graph, 1), 2):
        for _ in range(forks):
            time.sleep(0.001)
            if not (child := os.fork()):
                status = 1
                try:
                    signal.signal(signal.SIGALRM, signal.SIG_DFL)
                    signal.alarm(30)
                    is_right = np.array_equal(run(program, graph, 0), expected)
                    has_workers = len(os.listdir("/proc/self/task")) == 4
                    device.close()
                    status = 0 if is_right and has_workers else 1
                finally:
                    os._exit(status)
            assert os.waitpid(child, 0)[1] == 0
    device.close()

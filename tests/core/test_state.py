"""Caches that are given up to a run are overwritten only where nothing needs what they held."""

from contextlib import closing, contextmanager

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.compiler.arrays import on_host
from ferrule.registry.devices import Devices
from ferrule.runtime.runner import Runner
from ferrule.runtime.state import State
from ferrule.settings import load_settings


@contextmanager
def state_of(function, backend="cpu", limit=600):
    declared = [[1, "tokens", 2, 3], [1], [1, 2, "capacity", 3]]
    settings = load_settings(backend=backend)
    with closing(Devices(settings)) as devices, closing(Runner(function, declared, devices)) as runner:
        yield State(runner, [(1, 2, 3)], limit)


def step(state, position, number):
    return state.run([np.full((1, 1, 2, 3), number, np.float32), np.int32([position])], position + 1)


def write(x, positions, cache):
    return [ops.cache_write(cache, x, positions)]


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_cache_doubles_up_to_the_limit_and_keeps_its_entries(backend):
    with state_of(write, backend) as state:
        capacities = []
        for position in (0, 255, 256, 599):
            step(state, position, position + 1)
            capacities.append(state.capacity)
        assert capacities == [256, 256, 512, 600]
        held = on_host(state.caches[0])[0, 1, :, 2]
        assert held[held != 0].tolist() == (np.flatnonzero(held) + 1).tolist() == [1, 256, 257, 600]
        with pytest.raises(ferrule.InputError, match="601 tokens are more than the 600"):
            step(state, 600, 1)


def test_the_cpu_writes_where_the_cache_lies():
    with state_of(write) as state:
        step(state, 0, 1)
        memory = on_host(state.caches[0])
        step(state, 1, 2)
        assert on_host(state.caches[0]) is memory and memory[0, 0, :3, 0].tolist() == [1, 2, 0]


@pytest.mark.parametrize("reader", [lambda cache: cache, lambda cache: cache * 1.5 / 1.5], ids=["output", "node"])
def test_a_cache_that_is_read_again_is_not_overwritten(reader):
    def function(x, positions, cache):
        written = ops.cache_write(cache, x, positions)
        return [reader(cache), written]

    with state_of(function) as state:
        step(state, 0, 2)
        (before,) = step(state, 0, 4)
        assert before[0, 0, 0, 0] == 2 and on_host(state.caches[0])[0, 0, 0, 0] == 4


def test_a_run_that_fails_loses_no_entry():
    with state_of(write) as state:
        step(state, 0, 7)
        with pytest.raises(ferrule.InputError):
            step(state, -1, 8)
        step(state, 1, 9)
        assert on_host(state.caches[0])[0, 0, :3, 0].tolist() == [7, 9, 0]

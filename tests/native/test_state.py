from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.registry.devices import Devices
from ferrule.runtime.runner import Runner
from ferrule.runtime.state import State
from ferrule.settings import load_settings
from ferrule.testing.optional_parts import check_state
from tests.compiler import build_library


def keeper(folder, *flags):
    source = Path(__file__).with_name("keeper.c")
    build_library(folder / "libferrule_keeper.so", source, f"-I{ferrule.get_include()}", *flags)
    return closing(Devices(load_settings({"plugin_path": [folder]}, backend=["keeper", "reference"], fallback=False)))


def test_a_cache_in_a_librarys_memory_reaches_other_backends(tmp_path):
    with keeper(tmp_path) as devices:
        check_state(devices, Devices(load_settings(backend="reference")))


def test_a_cache_that_has_grown_is_released(tmp_path):
    def write(x, positions, cache):
        return [ops.cache_write(cache, x, positions)]

    with keeper(tmp_path) as devices, closing(Runner(write, [None] * 3, devices)) as runner:
        state = State(runner, [(1, 2, 3)], limit=1000)
        for position in (0, 300, 999):
            state.run([np.ones((1, 1, 2, 3), np.float32), np.int32([position])], position + 1)
        assert state.nbytes == 24_000
        assert devices.opened["keeper"].stats()["memory_bytes"] == state.nbytes


@pytest.mark.parametrize("name", ["fetch", "release", "keeps_state"])
def test_half_of_it_is_explained(tmp_path, name):
    with pytest.raises(ferrule.BackendUnavailable, match=f"ABI table without {name}"):
        keeper(tmp_path, f"-DWITHOUT={name}")

import pickle
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import ferrule
from ferrule.plugin import Graph, Node, Symbols, Value
from ferrule.registry.discovery import open_backend
from ferrule.settings import load_settings
from tests.compiler import build_library

FLOAT = np.dtype("float32")


def slicer(folder, *flags):
    source = Path(__file__).with_name("slicer.c")
    build_library(folder / "libferrule_slicer.so", source, f"-I{ferrule.get_include()}", *flags)
    return closing(open_backend("slicer", load_settings({"plugin_path": [folder]})))


def lower_half():
    symbols = Symbols()
    rows, columns = symbols.fresh(6), symbols.fresh(4)
    x, y = Value(FLOAT, (rows, columns)), Value(FLOAT, (rows - rows // 2, columns))
    attrs = {"op": "slice", "shape": y.shape, "starts": (rows // 2, 0), "steps": (1, 1)}
    return Graph([Node("view", (x,), (y,), attrs, "half")], [x], [y]), symbols


def assert_takes_lower_half(programs, rows, columns):
    x = np.arange(rows * columns, dtype=FLOAT).reshape(rows, columns)
    y = np.zeros_like(x[rows // 2 :])
    with closing(programs.bind([rows, columns])) as program:
        program.run([x], [y])
    np.testing.assert_array_equal(y, x[rows // 2 :])


def test_free_axes_and_attributes_reach_a_range_and_its_saved_form(tmp_path):
    graph, symbols = lower_half()
    with slicer(tmp_path) as device:
        assert device.has_lanes and device.takes_sizes and device.declines(graph) == {}
        compiled = device.compile_range(graph, symbols)
        restored = device.restore(pickle.loads(pickle.dumps(compiled.save())))
        for programs in (compiled, restored):
            for sizes in [(6, 4), (1, 1), (31, 7)]:
                assert_takes_lower_half(programs, *sizes)
            assert programs.bind([100, 100]) is None
            programs.close()


@pytest.mark.parametrize("name", ["bind", "free_range", "compile_range", "restore_program", "saved_format"])
def test_half_of_an_optional_part_is_explained(tmp_path, name):
    with pytest.raises(ferrule.BackendUnavailable, match=f"ABI table without {name}"):
        slicer(tmp_path, f"-DWITHOUT={name}")


def test_a_library_with_those_parts_conforms(tmp_path, monkeypatch):
    with slicer(tmp_path):
        monkeypatch.setenv("FERRULE_PLUGIN_PATH", str(tmp_path))
    chosen = ["-k", "resized or not agrees"]
    command = [sys.executable, "-m", "pytest", "-v", *chosen, "--pyargs", "ferrule.testing", "--backend", "slicer"]
    done = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for name in ("in_lanes", "in_any_order", "in_a_new_process", "resized-slice]"):
        assert f"{name} PASSED" in done.stdout

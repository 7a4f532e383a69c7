"""Process start to first result is part of Ferrule's speed, and imports are most of it."""

import subprocess
import sys

import pytest

from tests.discovery.support import negation
from tests.isolation import isolated  # noqa: F401


def imported_by(code):
    listing = f"import sys\nbefore = set(sys.modules)\n{code}\nprint(*set(sys.modules) - before)"
    return set(
        subprocess.run([sys.executable, "-c", listing], text=True, capture_output=True, check=True).stdout.split()
    )


def test_importing_ferrule_brings_only_its_errors_and_records():
    modules = imported_by("import ferrule")
    parts = {name.removeprefix("ferrule.") for name in modules if name.startswith("ferrule.")}
    assert parts == {"errors", "frozen", "garbage", "records"}
    assert "numpy" not in modules


def test_a_plugin_is_listed_and_probed_without_numpy():
    assert "numpy" not in imported_by("import ferrule_opencl, ferrule_nnapi; from ferrule.plugin import find_libraries")


def test_a_run_on_the_default_backend_imports_nothing_that_it_does_not_use():
    modules = imported_by(f"import ferrule\nferrule.load({negation()!r}).run([1, 2, 3])")
    unused = {"importlib.metadata", "tomllib", "difflib", "click", "rich", "onnx", "ferrule_opencl", "ferrule_nnapi"}
    assert not modules & {*unused, "pluggy"}


def test_a_warm_start_needs_no_reader_no_pass_and_no_op_library(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(negation())
    program = f"import ferrule\nferrule.load({str(path)!r}).run([1, 2, 3])"
    unused = {
        "google.protobuf",
        "ferrule.compiler.passes",
        "ferrule.kinds.heavy",
        "ferrule.ops",
        "ferrule_cpu.lowering",
    }
    assert imported_by(program) > unused
    assert not imported_by(program) & unused


def test_every_public_name_is_there():
    import ferrule

    assert all(hasattr(ferrule, name) and name in dir(ferrule) for name in ferrule.__all__)
    with pytest.raises(AttributeError, match="no attribute 'laod'"):
        ferrule.laod  # noqa: B018
    assert "ferrule.plugin" in imported_by("import ferrule\nferrule.plugin.Backend")

"""Each OpenCL call of a session fails in turn: the result is right or an error is clear, and nothing leaks."""

import gc
import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import onnx.parser
import pytest

import ferrule
from ferrule_opencl import device
from ferrule_opencl.runtime import program
from ferrule_opencl.runtime.describe import describe_target
from tests.opencl.shim import Shim
from tests.support import require, slow

MODEL = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["" : 17]>
faults (float[2, 3] x, int64[2] rows) => (float[2, 2] y) <float[3, 2] w = {1, 2, 3, 4, 5, 6}> {
    picked = Gather(x, rows)
    y = MatMul(picked, w)
}
""").SerializeToString()
INPUTS = {"x": np.array([[1, 0, 0], [0, 1, 1]], np.float32), "rows": np.array([1, 0])}
EXPECTED = [[8, 10], [1, 2]]


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    require({info.name: info.available for info in ferrule.backends()}["opencl"], "needs an OpenCL driver")
    return Shim(tmp_path_factory.mktemp("shim") / "libshim.so")


def use_a_session(config, before_closing):
    """The errors that a session met, with those that only cost it a feature. A failed run must then be right."""
    errors = []
    try:
        with ferrule.load(MODEL, backend="opencl", fallback=False, config=config) as session:
            try:
                for _ in range(2):  # the second is recorded and replayed
                    np.testing.assert_array_equal(session.run(INPUTS)["y"], EXPECTED)
                assert all(step.seconds >= 0 for step in session.profile(INPUTS))
            except ferrule.DeviceError as error:
                errors.append(str(error))
                np.testing.assert_array_equal(session.run(INPUTS)["y"], EXPECTED)
            errors += session._devices.opened["opencl"].context.refusals.values()
            before_closing()
    except (ferrule.DeviceError, ferrule.BackendUnavailable) as error:
        errors.append(str(error))
    return errors


@pytest.fixture(autouse=True)
def with_pinned_memory():
    """Only NVIDIA and AMD get it otherwise, and its calls must fail in turn too."""

    def describe(*given):
        target = describe_target(*given)
        return replace(target, vendor=replace(target.vendor, pinned_staging=True))

    with mock.patch.object(device, "describe_target", describe):
        yield


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(("cached", "every"), [(True, 11), slow(True, 1), slow(False, 1)])
def test_each_call_fails_in_turn(shim, tmp_path, cached, every, monkeypatch):
    monkeypatch.setattr(program, "LONG_RUN_SECONDS", np.inf)  # so that the calls do not depend on the clock
    config = {"cache_dir": tmp_path, "opencl": {"library_path": [shim.path]}}

    def attempt(fail_at, before_closing=lambda: None):
        if not cached:
            shutil.rmtree(tmp_path / "opencl", ignore_errors=True)
        shim.start(fail_at)
        return use_a_session(config, before_closing)

    while_open = []
    assert attempt(0) == attempt(0, lambda: while_open.extend(shim.calls)) == []
    calls = shim.calls
    assert "clEnqueueMapBuffer" in while_open
    assert {"clEnqueueNDRangeKernel", f"clCreateProgramWith{'Binary' if cached else 'Source'}"} <= set(calls)
    assert shim.handles == 0
    faults = []
    for number, name in list(enumerate(calls, 1))[::every]:
        errors = attempt(number)
        if shim.handles:
            gc.collect()
        if shim.handles:
            faults.append(f"call {number}, {name}, leaks {shim.handles} handles")
            break
        if not all(name in error for error in errors):
            faults.append(f"call {number}, {name}, gives {errors}")
        closing = number > len(while_open)  # no result depends on such a call
        if not errors and not closing and name.startswith(("clEnqueue", "clSetKernelArg", "clFinish")):
            faults.append(f"call {number}, {name}, goes unnoticed")
    assert faults == []
    assert attempt(0) == []

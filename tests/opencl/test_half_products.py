"""Half arithmetic. On a driver with cl_khr_fp16 it is real; elsewhere the halves are widened as they are loaded."""

import contextlib
import re

import numpy as np
import pytest

from ferrule_opencl.compiler.kernels.product import half_products
from ferrule_opencl.driver import cl
from ferrule_opencl.driver.binding import Library
from ferrule_opencl.runtime import builder
from ferrule_opencl.runtime.describe import describe_target
from tests.opencl.sketch import VENDOR, Sketch, opened


def widened(source):
    source = re.sub(r"\*\(__global const half([48]) \*\)\((.*)\);", r"vload_half\1(0, \2);", source)
    return re.sub(r"\bhalf([48])\b", r"float\1", source).replace("read_imageh", "read_imagef")


@pytest.fixture
def mali(monkeypatch):
    """Opens the default device with a Mali's kernels, and sees that some of them multiply halves."""

    @contextlib.contextmanager
    def open_device(storage="buffer"):
        facts = {"vendor": VENDOR["mali"], "compute_units": 1, "tensor_cores": False, "chains": False}
        with opened("fp16", {"opencl": {"storage": storage}}, half_arithmetic=True, **facts) as device:
            sources, program_source = [], builder.program_source

            def for_this_device(*given):
                sources.append(program_source(*given))
                return sources[-1] if "cl_khr_fp16" in device.context.extensions else widened(sources[-1])

            monkeypatch.setattr(builder, "program_source", for_this_device)
            yield device
        assert any("convert_float4" in source for source in sources)

    return open_device


@pytest.mark.parametrize("storage", ["buffer", "image"])
def test_convolutions_and_matmuls(mali, storage):
    s = Sketch()
    x = s.conv(s.relu(s.conv(s.input(1, 5, 7, 3), 8)), 24, taps=3, pad=1)
    s.conv(x, 6, taps=2, groups=2)
    s.dense(s.reshape(x, 7, 120), 10)
    with mali(storage) as device:
        s.check(device, 3e-3)


@pytest.mark.parametrize(("activation", "weight"), [(60000, 900), (60000, 1e-4), (0.01, 1e-4), (0.01, 900)])
def test_products_beyond_the_range_of_a_half_are_right(mali, activation, weight):
    s = Sketch()
    signs = np.float32([[1] * 64, [-1] * 64, [1, 1, -1, 1] * 16])
    x = s.node("matmul", s.given(signs * np.float32(activation)), s.constant(np.eye(64, dtype=np.float32)))
    s.node("matmul", x, s.constant(np.float32(weight) * s.random.uniform(0.9, 1, (64, 8)).astype(np.float32)))
    with mali() as device:
        s.check(device, 2e-3)


def test_a_long_sum_is_kept_as_a_float(mali):
    """A half stops counting ones at 2,048."""
    s = Sketch()
    ones = s.node("matmul", s.given(np.ones((256, 1), np.float32)), s.constant(np.ones((1, 10000), np.float32)))
    s.node("matmul", ones, s.constant(np.ones((10000, 4), np.float32)))
    with mali() as device:
        assert (s.run(device.compile(s.graph()))[0] == 10000).all()


def test_no_run_of_scaled_weights_adds_up_to_a_half():
    weights = (np.random.default_rng(0).standard_normal((3, 8, 10)) * np.logspace(-3, 4, 10)).astype(np.float16)
    runs = np.abs(half_products.scaled(weights, 2).astype(np.float32)).reshape(2, 6, 4, 8).sum(axis=2).max(axis=1)
    assert ((runs[:, :5] >= 0.25) & (runs[:, :5] < 0.5)).all()


@pytest.mark.parametrize(("config", "wanted"), [(0b111111, True), (0b010110, False)], ids=["mali", "adreno"])
def test_a_device_that_flushes_small_halves_gets_none(config, wanted, monkeypatch):
    """The two are what `clinfo` shows for those GPUs."""
    numbers = {cl.DEVICE_TYPE: cl.DEVICE_TYPE_GPU, cl.DEVICE_HALF_FP_CONFIG: config}
    number, text = Library.number, Library.text
    with opened() as device:
        monkeypatch.setattr(Library, "number", lambda *given: numbers.get(given[-1]) or number(*given))
        monkeypatch.setattr(Library, "text", lambda *given: text(*given) + " cl_khr_fp16")
        context = device.context
        assert describe_target(context.library, context.device, context.refusals).half_arithmetic == wanted

"""Ways in which generated kernels are known to go wrong."""

import locale
import shutil
import subprocess

import ml_dtypes
import numpy as np
import pytest

from ferrule.plugin import DeviceError, Value
from ferrule_opencl.compiler.codegen import scalar
from ferrule_opencl.compiler.codegen.numbers import literal
from ferrule_opencl.runtime import builder
from tests.opencl.sketch import VENDOR, Sketch, opened
from tests.support import require

SPECIAL = np.array([-np.inf, -1, 0, 1e-20, 3, np.inf, np.nan], np.float32)


@pytest.fixture
def sources(monkeypatch):
    """Every program's source, as it goes to the driver or the cache."""
    seen, original = [], builder.program_source
    monkeypatch.setattr(builder, "program_source", lambda *given: seen.append(original(*given)) or seen[-1])
    return seen


def test_infinite_and_nan_attributes_build_and_keep_their_values():
    s = Sketch()
    x = s.given(SPECIAL)
    s.map("clip", x, min=1e-12, max=np.inf)
    s.map("clip", x, min=-np.inf, max=1e300)
    s.node("pad", x, pads=((1, 0),), mode="constant", value=np.nan)
    with opened() as device:
        floor, unchanged, padded = s.run(device.compile(s.graph()))
    np.testing.assert_array_equal(floor, np.array([*[1e-12] * 4, 3, np.inf, np.nan], np.float32))
    np.testing.assert_array_equal(unchanged, SPECIAL)
    np.testing.assert_array_equal(padded, [np.nan, *SPECIAL])


@pytest.mark.parametrize(
    ("number", "dtype", "text"),
    [
        (0.5, "float32", "(0x1.0000000000000p-1f)"),
        (-0.0, "float32", "(-0x0.0p+0f)"),
        (0.1, "float32", "(0x1.99999a0000000p-4f)"),
        (0.1, "float64", "(0x1.999999999999ap-4)"),
        (-1e300, "float32", "((float)-INFINITY)"),
        (np.nan, "float64", "((double)NAN)"),
        (-(2**63), "int64", "((long)0x8000000000000000UL)"),
        (-128, "int8", "((char)-128)"),
        (True, "bool", "((uchar)1)"),
        (1.0, "float16", "((ushort)15360)"),
    ],
)
def test_literals(number, dtype, text):
    assert literal(number, np.dtype(dtype)) == text


def test_a_german_locale_gives_the_same_source_and_values(sources, tmp_path, monkeypatch):
    def run():
        s = Sketch()
        s.map("leaky_relu", s.given(np.float32([-3, 2])), alpha=0.5)
        with opened() as device:
            return s.run(device.compile(s.graph()))[0].tolist()

    command = ["localedef", "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "de_DE"]
    require(shutil.which("localedef") and not subprocess.run(command).returncode, "it needs Debian's locales")
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    before = locale.setlocale(locale.LC_NUMERIC)
    try:
        locale.setlocale(locale.LC_NUMERIC, "de_DE")
        assert locale.str(0.5) == "0,5"
        assert run() == [-1.5, 2]
    finally:
        locale.setlocale(locale.LC_NUMERIC, before)
    assert run() == [-1.5, 2]
    assert sources[0] == sources[1]


def test_names_never_reach_the_source(sources):
    s = Sketch('hostile */ "name"\n#error «x=1»')
    s.relu(s.dense(s.input(2, 4), 4))
    with opened() as device:
        steps = s.run(s.check(device), "profile")
    assert steps[0].nodes == tuple(node.name for node in s.nodes)
    assert sources
    assert not any("hostile" in source for source in sources)


def test_a_kernel_that_allows_smaller_groups_than_its_device(monkeypatch):
    monkeypatch.setattr(builder.ProgramBuilder, "_max_group", lambda *_: 64)
    s = Sketch()
    s.node("softmax", s.dense(s.input(1, 64), 1000), axis=1, log=False)
    with opened(vendor=VENDOR["amd"], max_group=1024, chains=False) as device:
        steps = s.run(s.check(device), "profile")
    assert [step.op for step in steps] == ["matmul", "softmax"]
    assert max(step.local_size for step in steps) == (64,)


def test_a_tensor_larger_than_the_largest_allocation_is_declined():
    s = Sketch()
    s.relu(s.input(40, 30))
    with opened(max_allocation=4096) as device:
        (reason,) = device.declines(s.graph()).values()
    assert "float32 tensor of shape (40, 30) is larger than the largest allocation" in reason


def test_weights_that_outgrow_the_largest_allocation_when_packed_are_an_error_that_names_the_node():
    s = Sketch("head")
    s.dense(s.input(1, 1000), 1)
    with opened(max_allocation=4096) as device, pytest.raises(DeviceError, match="'head0' takes 16,000 bytes"):
        device.compile(s.graph())


def test_in_fp16_the_mean_of_a_large_map_of_tens_is_ten():
    s = Sketch()
    ones = s.given(np.ones((1, 112, 112, 1), np.float32))
    geometry = {"strides": (1, 1), "dilations": (1, 1), "pads": ((0, 0),) * 2}
    tens = s.node("conv", ones, s.constant(np.full((1, 1, 1, 4), 10, np.float32)), groups=1, **geometry)
    s.node("reduce", tens, op="mean", axes=(1, 2))
    s.node("pool", tens, op="average", window=(112, 112), counted=geometry["pads"], **geometry)
    s.map("neg", s.node("reduce", tens, op="sum", axes=(1, 2)))
    with opened("fp16") as device:
        mean, pooled, total = s.run(device.compile(s.graph()))
    assert mean.ravel().tolist() == pooled.ravel().tolist() == [10] * 4
    assert total.ravel().tolist() == [-125440] * 4


def test_in_fp16_a_mask_keeps_its_range():
    s = Sketch()
    mask = s.map("mul", s.given(np.ones((1, 1, 1, 4), np.float32)), s.constant(np.full((1,) * 4, -3e38, np.float32)))
    q = s.input(1, 4, 1, 4)
    s.node("attention", q, q, q, mask, scale=1.0)
    with opened("fp16") as device:
        s.check(device, 3e-3)


@pytest.mark.parametrize("held_as", [np.float32, ml_dtypes.bfloat16])
def test_weights_beyond_the_range_of_a_half_are_an_error(held_as):
    s = Sketch("wide")
    s.node("matmul", s.input(2, 4), Value(np.dtype(np.float32), (4, 4), np.full((4, 4), 1e5, held_as)))
    with opened("fp16") as device, pytest.raises(DeviceError, match=r"'wide0' are too large for fp16"):
        device.compile(s.graph())


def test_a_kernel_that_fails_to_build_names_the_node_the_device_and_the_log(monkeypatch):
    monkeypatch.setitem(scalar.FLOAT, "cos", "no_such_variable")
    s = Sketch("layer")
    for op in ("sin", "cos", "abs"):
        s.map(op, s.input(4))
    with opened() as device, pytest.raises(DeviceError) as caught:
        device.compile(s.graph())
    assert f"node 'layer1' did not build on {device.info.name}" in str(caught.value)
    assert "no_such_variable" in str(caught.value)

"""Every core of the product generator, with tiles that no choice for this device would give it."""

from dataclasses import replace

import numpy as np
import pytest

from ferrule_opencl.compiler.kernels import is_product
from ferrule_opencl.compiler.kernels.product.tiles import Tile
from tests.opencl.portable_ptx import write_out_ptx
from tests.opencl.sketch import VENDOR, Sketch, opened
from tests.support import slow


def network():
    """Its sizes are multiples of no tile's. The layers load scalars, vectors under a window, and plain rows."""
    s = Sketch()
    x = s.relu(s.conv(s.input(1, 5, 7, 3), 8, taps=2, pad=1))
    x = s.conv(x, 40, taps=3, stride=2, pad=1)
    s.conv(s.relu(s.conv(x, 40, taps=3, pad=1, groups=40)), 10)
    return s


def check_with(device, tile, tolerance):
    def forced(steps):
        return {step: replace(tile, fused=tile.fused and bool(step.feeder)) for step in steps if is_product(step)}

    if tile.group_size > device.target.max_group:
        pytest.skip("the device's work-groups are too small for this tile")
    device._tuner.tune = forced
    sketch = network()
    kernels = sketch.kernels(sketch.check(device, tolerance))
    assert len(kernels) == (3 if tile.fused else 4)
    assert tile.label in kernels[-1]


@pytest.mark.parametrize(
    "tile",
    [
        Tile("direct", 2, 8, 4, 2, 1, 2),
        Tile("direct", 2, 4, 2, 2, 4, 2, fused=True),
        Tile("shared", 8, 4, 2, 4, 1, 8),
        Tile("shared", 4, 8, 4, 2, 2, 8),
    ],
    ids=lambda tile: tile.label,
)
def test_portable_cores(tile):
    with opened() as device:
        check_with(device, tile, 2e-5)


@pytest.mark.parametrize(
    ("precision", "storage", "rows", "columns", "slices", "step"),
    [
        ("fp32", "buffer", 7, 4, 2, 4),
        ("fp16", "buffer", 3, 8, 1, 8),
        slow("fp32", "image", 4, 8, 1, 4),
        slow("fp16", "image", 2, 16, 2, 4),
    ],
)
def test_the_streamed_core(precision, storage, rows, columns, slices, step):
    """Its layers have fewer rows than a tile and more, windows, strides, groups, and columns that end in a vector."""
    s = Sketch()
    x = s.relu(s.conv(s.input(1, 5, 7, 3), 16, taps=2, pad=1))
    y = s.conv(s.conv(x, 48, taps=3, pad=1), 32, groups=2)
    s.conv(s.map("add", s.conv(s.conv(y, 48, stride=4), 48), s.input(1, 2, 2, 48)), 22)
    s.dense(s.transpose(s.conv(s.conv(y, 32, taps=3, pad=1, groups=32), 16), 0, 2, 1, 3), 20)

    def forced(problems):
        whole, scalar = (Tile("streamed", rows, columns, 4, 2, *depth) for depth in ((slices, step), (1, 1)))
        return {each: whole if problem.width > 1 else scalar for each, problem in problems.items()}

    facts = {"vendor": replace(VENDOR["mali"], busy_items=8), "tensor_cores": False, "chains": False}
    with opened(precision, {"opencl": {"storage": storage}}, compute_units=1, **facts) as device:
        device._tuner.tune = forced
        kernels = s.kernels(s.check(device, 2e-5 if precision == "fp32" else 4e-3))
    assert sum("streamed" in name for name in kernels) == 8


@pytest.fixture
def with_tensor_cores(monkeypatch):
    """A device that has them, or Oclgrind with the PTX written out in OpenCL C."""
    with opened() as device:
        real, name = device.target.tensor_cores, device.target.name
    if not real:
        if "Oclgrind" not in name:
            pytest.skip("it needs tensor cores; test_oclgrind.py runs it with the instructions written out")
        write_out_ptx(monkeypatch)
    with opened("fp16", tensor_cores=True) as device:
        yield device


@pytest.mark.parametrize(
    "tile",
    [Tile("tensor", 24, 64, 1, 1, 1, 1), Tile("tensor", 8, 32, 1, 1, 2, 1, fused=True)],
    ids=lambda tile: tile.label,
)
def test_the_tensor_core(tile, with_tensor_cores):
    check_with(with_tensor_cores, tile, 3e-3)


def test_attention_on_tensor_cores(with_tensor_cores):
    s = Sketch()
    q = s.reshape(s.dense(s.input(1, 11, 8), 128), 1, 11, 2, 64)
    memory = s.input(1, 70, 8)
    k, v = (s.reshape(s.dense(memory, 64), 1, 70, 1, 64) for _ in range(2))
    mask = s.draw((1, 1, 11, 70))
    mask[..., 3, :66] = -np.inf
    s.node("attention", q, k, v, s.given(mask), scale=0.2)
    assert s.kernels(s.check(with_tensor_cores, 3e-3))[-1].startswith("attention_tensor")


@pytest.mark.parametrize(("bits", "depth"), [(4, 80), (5, 32)])
def test_weights_in_blocks_on_tensor_cores(bits, depth, with_tensor_cores):
    if with_tensor_cores.target.max_group <= 32:
        pytest.skip("the device's work-groups are too small for this tile")
    s = Sketch()
    codes = s.constant(s.random.integers(0, 256, (37, depth * bits // 8), np.uint8))
    scales, offsets = (s.constant(s.draw((37, depth // 16), np.float16)) for _ in range(2))
    s.node("block_matmul", s.input(11, depth), codes, scales, offsets, bits=bits, block=16, zero=3, shift="offsets")
    assert "tensor" in s.kernels(s.check(with_tensor_cores, 3e-3))[0]


def test_weights_in_blocks_where_a_kernel_leaves_no_room_for_tensor_cores():
    s = Sketch()
    pieces = s.constant(s.random.integers(0, 256, (5, 8), np.uint8)), s.constant(s.draw((5, 1)))
    s.node("block_matmul", s.input(11, 16), *pieces, bits=4, block=16, zero=8)
    with opened("fp16", tensor_cores=True, max_group=32, chains=False) as device:
        assert "direct" in s.kernels(s.check(device))[0]

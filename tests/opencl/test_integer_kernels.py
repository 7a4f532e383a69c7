"""The kernels on bytes, with every dot product. Those that the device lacks are written out in OpenCL C."""

import contextlib

import numpy as np
import pytest

from ferrule.plugin import Symbols
from ferrule_opencl.compiler.codegen.dots import DOT_PRODUCTS, DP4A
from ferrule_opencl.compiler.kernels.product.tiles import Tile
from tests.opencl.integer_sketch import IntegerSketch
from tests.opencl.portable_dots import write_out_dot_products
from tests.opencl.portable_ptx import write_out_ptx
from tests.opencl.sketch import VENDOR, Ranged, Sketch, opened, planned_only
from tests.support import slow

PORTABLE, QUALCOMM = "portable", "cl_qcom_dot_product8"
UNSIGNED = {"weights": np.uint8, "zeros": "one", "result": np.uint8}


@contextlib.contextmanager
def multiplying_with(way, monkeypatch, tile=None):
    on_tensor_cores = bool(tile and tile.on_tensor_cores)
    with opened() as device:
        own = device.target
    if tile and tile.group_size > own.max_group:
        pytest.skip("the device's work-groups are too small for this tile")
    if way not in own.dot_products:
        write_out_dot_products(monkeypatch)
    if DP4A not in own.dot_products:
        write_out_ptx(monkeypatch)
    elif on_tensor_cores and not own.tensor_cores:
        pytest.skip("it needs tensor cores")
    with opened(dot_products=() if way == PORTABLE else (way,), tensor_cores=on_tensor_cores) as device:
        if tile:
            device._tuner.tune = lambda problems: dict.fromkeys(problems, tile)
        yield device


def few_layers(s):
    """Between them they take both signs, bytes and words, padding, and zero points of weights."""
    s.convolved(s.operand(1, 4, 5, 3, dtype=np.uint8), 8, (3, 3), stride=2, pad=1, **UNSIGNED)
    s.convolved(s.operand(1, 3, 3, 16), 12, (2, 2), pad=1, clip=(0, 2))
    s.convolved(s.operand(1, 4, 5, 8), 8, (3, 3), pad=1, groups=8, zeros="many")


def packed_layers(s):
    """Their sizes are multiples of no tile's. They load one byte, and one, two and four words."""
    s.convolved(s.operand(2, 5, 4, 3), 10, (3, 3), stride=2, pad=1, zeros="many")
    s.convolved(s.operand(1, 4, 3, 24, dtype=np.uint8), 24, (2, 2), pad=1, dilation=2, groups=2, **UNSIGNED)
    s.convolved(s.operand(1, 3, 3, 40), 36, clip=(0, 6))
    s.convolved(s.operand(1, 3, 2, 32), 8, (3, 3), stride=2, pad=1, kind="conv_transpose", zeros="many")
    s.multiplied(s.computed_grid(s.operand(11, 64, dtype=np.uint8), (11, 1)), 33, zeros="one", result=None)


def computed_products(s):
    s.quantized("matmul", [s.operand(2, 5, 7), s.operand(2, 7, 6, dtype=np.uint8, scale=0.003, offset=20)])
    s.quantized("matmul", [s.operand(2, 3, 48, dtype=np.uint8), s.operand(1, 48, 8, scale=0.001, offset=0)])


def depthwise_layers(s):
    s.convolved(s.operand(2, 5, 7, 16), 16, (3, 3), pad=1, groups=16, clip=(0, 6))
    s.convolved(s.operand(1, 7, 9, 4, dtype=np.uint8), 4, (3, 3), stride=2, groups=4, **UNSIGNED)
    s.convolved(s.operand(1, 6, 5, 8), 8, (5, 5), pad=4, dilation=2, groups=8, zeros="many")
    s.convolved(s.operand(1, 4, 5, 5), 5, (2, 2), pad=1, groups=5, weights=np.uint8, zeros="many")
    s.convolved(s.computed_grid(s.operand(1, 1, 20, 4), (1, 1, 1, 1)), 4, (1, 11), groups=4, result=None)


def check(device, *builders):
    s = IntegerSketch()
    for build in builders:
        build(s)
    kernels = s.kernels(s.check(device))
    assert len(kernels) == len(s.nodes)
    return kernels


@pytest.mark.parametrize("way", [PORTABLE, QUALCOMM, *(slow(way) for way in DOT_PRODUCTS if way != QUALCOMM)])
def test_each_dot_product(way, monkeypatch):
    with multiplying_with(way, monkeypatch, Tile("direct", 1, 4, 4, 1, 1, 1)) as device:
        check(device, few_layers)


@pytest.mark.slow
@pytest.mark.parametrize("way", [PORTABLE, QUALCOMM, DP4A])
@pytest.mark.parametrize(
    "tile", [Tile("direct", 2, 8, 4, 2, 1, 2), Tile("direct", 2, 4, 2, 2, 4, 1)], ids=lambda tile: tile.label
)
def test_the_direct_core(tile, way, monkeypatch):
    with multiplying_with(way, monkeypatch, tile) as device:
        assert all(tile.label in kernel for kernel in check(device, packed_layers, computed_products))


@pytest.mark.slow
@pytest.mark.parametrize(
    "tile", [Tile("tensor", 16, 64, 1, 1, 1, 1), Tile("tensor", 8, 32, 1, 1, 2, 2)], ids=lambda tile: tile.label
)
def test_the_tensor_core(tile, monkeypatch):
    with opened() as device:
        if not device.target.tensor_cores and "Oclgrind" not in device.target.name:
            pytest.skip("it needs tensor cores; test_oclgrind.py runs it with the instructions written out")
    with multiplying_with(DP4A, monkeypatch, tile) as device:
        assert all(tile.label in kernel for kernel in check(device, packed_layers))


@pytest.mark.slow
@pytest.mark.parametrize("way", [PORTABLE, QUALCOMM, DP4A])
def test_depthwise_layers(way, monkeypatch):
    with multiplying_with(way, monkeypatch) as device:
        check(device, depthwise_layers)


@pytest.mark.parametrize("vendor", ["cpu", slow("mali")])
def test_dynamic_quantisation_finds_a_range_that_lies_in_different_groups(vendor):
    s = Sketch()
    for size, low, high in ((3001, -9, 7), (2400, 0, 9), (4, 0, 0)):
        x = np.clip(s.draw(size), low, high)
        x[1], x[-1] = high, low
        s.node("dynamic_quantize", s.given(x))
    with opened(vendor=VENDOR[vendor], compute_units=3) as device:
        s.check(device, tolerance=0 if device.target.exact_division else 3e-7)


def random_layer(s, random):
    def pick(*choices):
        return choices[random.integers(len(choices))]

    options = {"weights": pick(np.int8, np.uint8), "zeros": pick("none", "one", "many")}
    options["result"], dtype = pick(np.int8, np.uint8, None), pick(np.int8, np.uint8)
    window = pick((), (1, 1), (3, 3), (3, 3), (2, 3), (5, 5), (1, 3), (2, 2, 2))
    groups = pick(1, 1, 2, 4, 12) if window else 1
    depth, filters = (1, pick(1, 1, 2)) if groups > 2 else (pick(3, 4, 8, 16, 24, 64, 144), pick(5, 16, 40))
    shape = (pick(1, 3), *(2 * taps + pick(1, 2, 5) for taps in window or (4,)), groups * depth)
    spare = pick(0, 0, 1, 4)
    tensor, *grid = s.operand(*shape[:-1], shape[-1] + spare, dtype=dtype)
    x = [s.slice(tensor, (*[0] * (len(shape) - 1), spare), shape) if spare else tensor, *grid]
    if not window:
        return s.multiplied(x, filters, **options)
    geometry = {"stride": pick(1, 2), "pad": pick(0, 1), "dilation": pick(1, 1, 2), "groups": groups}
    kind = pick("conv", "conv", "conv_transpose") if groups == 1 else "conv"
    return s.convolved(x, groups * filters, window, kind=kind, **geometry, **options)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_random_layers_with_the_devices_own_kernels(seed):
    s, random = IntegerSketch(), np.random.default_rng(seed)
    for _ in range(8):
        random_layer(s, random)
    with opened() as device:
        s.check(device)


@pytest.mark.slow
def test_free_sizes():
    def layers(s, batch, side):
        s.convolved(s.operand(batch, side, side, 8), 12, (3, 3), stride=2, pad=1, zeros="one")
        s.convolved(s.operand(batch, side, side, 8), 8, (3, 3), groups=8)
        s.quantized("matmul", [s.operand(batch, 9, side), s.operand(batch, side, side, scale=0.003)])

    with opened() as device:
        ranged = Ranged(device, layers, (2, 6), IntegerSketch)
        for sizes in ((2, 6), (3, 9)):
            ranged.check(sizes)


@pytest.mark.parametrize("vendor", VENDOR)
@pytest.mark.parametrize("ways", [(), (QUALCOMM,)])
def test_every_vendor_has_a_tile_for_every_layer(vendor, ways, monkeypatch):
    planned_only(monkeypatch)
    s = IntegerSketch()
    s.convolved(s.operand(1, 224, 224, 3), 32, (3, 3), stride=2)
    for build in (few_layers, computed_products):
        build(s)
    with opened(vendor=VENDOR[vendor], dot_products=ways, tensor_cores=False, chains=False) as device:
        (schedule,) = device._plan(s.graph(), Symbols()).schedules
    assert [call.code.name.startswith("integer_") for call in schedule.launched] == [True] * len(s.nodes)

import itertools

import numpy as np
import pytest

from ferrule_cpu.float32 import strip_products
from tests.cpu.float32.nets import RELU, RELU6, Net


def test_every_tile_height_and_panel_width(device):
    lanes = device.kernels.lanes
    widths = {n * lanes // 2 + extra for n in range(11) for extra in (0, 1)} - {0}
    for rows, columns in itertools.product([*range(1, 10), 13, 17], widths):
        net = Net()
        product = net.add(
            "matmul", net.tensor([rows, 5]), net.tensor([5, columns], constant=True), net.tensor([columns])
        )
        summed = net.add("map", product, net.tensor([rows, columns]), op="add")
        assert net.check(device, net.add("map", summed, **RELU)) == ["matmul"]


@pytest.mark.parametrize("sizes", [(1, 1, 1), (1, 1300, 70), (9, 513, 130), (300, 1100, 150), (500, 3, 200)])
@pytest.mark.parametrize("constant", [True, False])
def test_blocks_of_rows_and_depth(device, sizes, constant):
    (rows, depth, columns), net = sizes, Net()
    b, bias = net.tensor([depth, columns], depth**-0.5, constant), net.tensor([columns], constant=constant)
    y = net.add("matmul", net.tensor([rows, depth]), b, bias)
    y = net.add("map", net.add("map", net.tensor([rows, columns]), y, op="add"), **RELU6)
    net.check(device, net.add("map", net.add("map", y, op="gelu"), net.tensor([rows, 1]), op="mul"))


@pytest.mark.parametrize("a", [(2, 3), (1, 3), (2, 1), (1, 1)])
@pytest.mark.parametrize("b", [(2, 3), (1, 3), (1, 1), ()])
def test_batches_broadcast(device, a, b):
    for constant in (True, False):
        net = Net()
        net.check(device, net.add("matmul", net.tensor([*a, 30, 40]), net.tensor([*b, 40, 70], constant=constant)))


@pytest.mark.parametrize("perm", [(0, 1, 3, 2), (0, 2, 3, 1), (1, 0, 2, 3)])
@pytest.mark.parametrize("batch", [1, 2])
def test_reads_through_a_transpose(device, perm, batch):
    net = Net()
    b = net.transpose(net.tensor([batch, 3, 37, 35]), *perm)
    net.check(device, net.add("matmul", net.tensor([*b.shape[:2], 5, b.shape[2]]), b))


def test_a_transposed_matrix_costs_no_copy(device):
    net = Net()
    y = net.add("matmul", net.tensor([4, 33]), net.transpose(net.tensor([50, 33]), 1, 0))
    assert net.check(device, y) == ["pack", "matmul"]


def test_nan_and_infinity_stay_in_their_rows(device):
    net = Net()
    a = np.ones((9, 7))
    a[2, 3], a[5, 0] = np.nan, np.inf
    y = net.add("map", net.add("matmul", net.given(a), net.tensor([7, 21], constant=True)), **RELU)
    net.check(device, y)


def test_only_the_sums_may_flush_subnormals(device):
    net = Net()
    x = net.given(np.full((1, 40, 40, 16), 95 / 16))
    attrs = {"strides": (1, 1), "dilations": (1, 1), "pads": ((0, 0), (0, 0)), "groups": 1}
    sums = [
        net.add("conv", x, net.given(np.full((n, n, 16, 16), -1 / n**2), constant=True), **attrs) for n in (1, 2, 3)
    ]
    results, kernels = net.run(device, [net.add("map", y, op="exp") for y in sums])
    assert [kernel.partition("_")[0] for kernel in kernels] == ["matmul", "layers", "winograd"]
    assert np.float32(1e-38) / np.float32(8) > 0
    if device.kernels.isa != "neon":  # 32-bit NEON has no subnormals
        for result in results:
            np.testing.assert_allclose(result, np.exp(-95), rtol=1e-2)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("last, kernel", [(2.0**-24, "half_matmul"), (1 + 2.0**-11, "matmul"), (7e4, "matmul")])
def test_a_large_matrix_is_held_in_halves_only_if_that_loses_nothing(device, monkeypatch, order, last, kernel):
    monkeypatch.setattr(strip_products, "_FEWEST_WIDENED", 1)
    net = Net()
    b = net.random.standard_normal((300, 301)).astype(np.float16).astype(np.float32, order=order)
    b[-1, -1] = last
    y = net.add("matmul", net.given(np.eye(300)[-2:]), net.given(b, constant=True))
    assert net.check(device, y) == [kernel]
    np.testing.assert_array_equal(net.run(device, [y])[0][0], b[-2:])

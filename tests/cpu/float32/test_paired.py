"""Paired products, held to float64 and to the error of plain sums."""

import itertools

import numpy as np
import pytest

from ferrule_cpu.float32 import convolution, paired
from tests.cpu.float32.nets import RELU, Net


@pytest.fixture
def packed(device, monkeypatch):
    """Makes every size pair, on any AVX-512 processor. Lists whether each matrix of weights was accepted."""
    if device.kernels.isa != "avx512":
        pytest.skip("paired products need AVX-512")
    monkeypatch.setattr(paired, "supports", lambda feature: True)
    monkeypatch.setattr(paired, "_LEAST_SIZES", (0, 0, 0, 0))
    accepted, pack = [], paired._pack

    def recorded(draft, matrix):
        result = pack(draft, matrix)
        accepted.append(result is not None)
        return result

    monkeypatch.setattr(paired, "_pack", recorded)
    return accepted


def product_of(device, a, b):
    net = Net()
    with np.errstate(all="ignore"):
        y = net.add("matmul", net.given(a), net.given(b, constant=True))
    return net.run(device, [y])[0][0]


def test_every_tile_height_and_panel_width(device, packed):
    lanes = device.kernels.lanes
    for rows, columns in itertools.product([*range(1, 14), 25], [5, lanes, lanes + 1, 2 * lanes, 5 * lanes - 1]):
        net, depth = Net(rows), lanes * (3 + rows % 4) + rows % 3 * 5
        b = net.tensor([depth, columns], depth**-0.5, constant=True)
        y = net.add("matmul", net.tensor([rows, depth]), b, net.tensor([columns]))
        y = net.add("map", net.add("map", y, net.tensor([rows, columns]), op="add"), **RELU)
        assert net.check(device, y) == ["matmul"]
    assert all(packed)


@pytest.mark.parametrize("sizes", [(1, 1296, 70), (9, 391, 130), (440, 1104, 150), (500, 32, 40), (30, 96, 1100)])
def test_blocks_of_rows_and_depth(device, packed, sizes):
    (rows, depth, columns), net = sizes, Net()
    y = net.add("matmul", net.tensor([rows, depth]), net.tensor([depth, columns], depth**-0.5, constant=True))
    y = net.add("map", net.add("map", net.tensor([rows, columns]), y, op="add"), op="gelu")
    net.check(device, net.add("map", y, net.tensor([rows, 1]), op="mul"))
    assert packed == [True]


def test_windows_and_chains(device, packed, monkeypatch):
    monkeypatch.setattr(convolution, "best_piece", lambda draft, node: None)
    net = Net()
    y = net.conv(net.conv(net.tensor([2, 75, 61, 16]), 48, 3, stride=2), 96)
    y = net.conv(net.depthwise(net.add("map", y, **RELU)), 32)
    net.check(device, net.conv(net.conv(y, 48, (1, 5), dilation=2), 20, stride=2))
    assert packed == [True] * 5


@pytest.mark.parametrize("inputs", ["normal", "positive", "constant", "sparse", "heavy"])
def test_the_error_is_that_of_plain_sums_at_any_scale(device, packed, inputs):
    random, depth = np.random.default_rng(0), 768
    a = {
        "normal": random.standard_normal((24, depth)),
        "positive": random.uniform(0, 1, (24, depth)),
        "constant": np.ones((24, depth)),
        "sparse": random.standard_normal((24, depth)) * (random.random((24, depth)) < 0.03),
        "heavy": random.standard_cauchy((24, depth)),
    }[inputs]
    by_row, by_depth, by_column = (10 ** random.uniform(-4, 4, shape) for shape in [(24, 1), depth, 64])
    a = (a * by_row * by_depth).astype(np.float32).astype(float)
    b = (random.standard_normal((depth, 64)) / by_depth[:, None] * by_column).astype(np.float32).astype(float)
    # Each result against the size of its own terms. Summed one by one in float32, the largest error is about 3e-6.
    errors = np.abs(product_of(device, a, b) - a @ b) / np.sqrt(a**2 @ b**2)
    assert packed == [True]
    assert errors.max() < 4e-6


@pytest.mark.parametrize("odd", [np.nan, np.inf, 3e38, 1e9, 1e-30])
def test_a_few_odd_inputs_reach_only_what_plain_sums_let_them(device, packed, odd):
    random = np.random.default_rng(0)
    a, b = random.standard_normal((30, 96)), random.uniform(-0.3, 0.3, (96, 40))
    a[2, [3, 19]], a[20], b[[3, 19], 7] = odd, odd, 0
    b /= 8 if odd > 1e30 else 1
    a, b = (x.astype(np.float32).astype(float) for x in (a, b))
    with np.errstate(invalid="ignore"):
        expected, size = a @ b, np.nan_to_num(np.abs(a) @ np.abs(b), nan=1, posinf=1)
        np.testing.assert_allclose(product_of(device, a, b) / size, expected / size, rtol=0, atol=1e-6)
    assert packed == [True]


def test_zeros_and_selections_are_exact(device, packed):
    random = np.random.default_rng(0)
    b = random.standard_normal((96, 40)).astype(np.float32)
    b[5], b[:, 9] = 0, 0
    np.testing.assert_array_equal(product_of(device, np.eye(96), b), b)
    a = random.standard_normal((20, 96))
    a[3] = 0
    result = product_of(device, a, b)
    assert not result[3].any()
    assert not result[:, 9].any()
    assert packed == [True, True]


def test_a_sparse_column_gets_no_error_from_inputs_that_it_ignores(device, packed):
    random = np.random.default_rng(0)
    a, b = random.standard_normal((20, 96)), random.standard_normal((96, 100))
    a[:, :40] *= 1e6
    b[:40, 70] = 0
    a, b = (x.astype(np.float32).astype(float) for x in (a, b))
    errors = np.abs(product_of(device, a, b) - a @ b) / np.sqrt(a**2 @ b**2)
    assert packed == [True]
    assert errors.max() < 4e-6


def test_dead_filters_keep_their_own_scale(device, packed):
    random = np.random.default_rng(0)
    a, b = random.standard_normal((20, 96)), random.standard_normal((96, 40))
    b[:, 3:6] *= [1e-20, 1e-30, 1e-41]
    b[7] *= 1e-25
    a, b = (x.astype(np.float32).astype(float) for x in (a, b))
    errors = np.abs(product_of(device, a, b) - a @ b)
    assert packed == [True]
    assert (errors < 4e-6 * np.sqrt(a**2 @ b**2) + np.finfo(np.float32).tiny).all()


@pytest.mark.parametrize("weights", ["identity", "blocks", "triangle", "infinite", "huge"])
def test_weights_that_cannot_be_balanced_are_not_paired(device, packed, weights):
    random = np.random.default_rng(0)
    b = random.standard_normal((96, 96))
    factor = {
        "identity": np.eye(96),
        "blocks": np.kron(np.eye(2), np.ones((48, 48))),
        "triangle": np.tri(96),
        "infinite": np.where(np.eye(96), np.inf, 1),
        "huge": 1e25,
    }[weights]
    net = Net()
    with np.errstate(invalid="ignore"):
        net.check(device, net.add("matmul", net.tensor([20, 96]), net.given(b * factor, constant=True)))
    assert packed == [False]

import itertools

import numpy as np
import pytest

from tests.cpu.float32.nets import Net

SIZES = [*range(1, 19), 31, 32, 33, 65, 1000]


@pytest.mark.parametrize("log", [False, True])
def test_softmax(device, log):
    for size, inner in itertools.product(SIZES, [1, 2, 17]):
        net = Net()
        net.check(device, net.add("softmax", net.tensor([19, size, inner], 5), axis=1, log=log))


@pytest.mark.parametrize("size", [3, 40])
def test_softmax_of_extremes(device, size):
    x = np.zeros((5, size))
    x[0], x[1, 1], x[2, 0], x[3, 2], x[4] = -1e30, -np.inf, 1e30, np.nan, -200
    net = Net()
    net.check(device, net.add("softmax", net.given(x), axis=1, log=False))


@pytest.mark.parametrize("op", ["sum", "mean"])
def test_sums(device, op):
    for outer, size, inner in itertools.product([1, 3], [1, 2, 17, 300, 5000], [1, 3, 16, 41]):
        net = Net()
        net.check(device, net.add("reduce", net.tensor([outer, size, 1, inner]), op=op, axes=(1, 2)))


@pytest.mark.parametrize("inner", [1, 5])
def test_a_long_mean_stays_accurate(device, inner):
    net = Net()
    y = net.add("reduce", net.given(np.full((640 * 640, inner), 10.1)), op="mean", axes=(0,))
    np.testing.assert_allclose(net.run(device, [y])[0][0], 10.1, rtol=3e-5)


@pytest.mark.parametrize("center", [False, True])
def test_norm(device, center):
    for size, per_row in itertools.product(SIZES[2:], [False, True]):
        net = Net()
        x = net.given(net.random.standard_normal((3, 20, size)) + 3)
        scale, bias = (net.tensor([1, 20, 1] if per_row else [1, 1, size]) for _ in range(2))
        net.check(device, net.add("norm", x, scale, bias, axes=(2,), epsilon=1e-5, center=center), tolerance=1e-5)


@pytest.mark.parametrize("mask", [None, "keys", "queries", "all"])
def test_attention(device, mask):
    for queries, keys, depth, value_depth in [(1, 1, 1, 1), (5, 17, 15, 9), (50, 70, 32, 32), (25, 600, 20, 70)]:
        net = Net()
        inputs = [
            net.tensor(shape) for shape in [(2, queries, 4, depth), (2, keys, 2, depth), (2, keys, 2, value_depth)]
        ]
        if mask:
            shape = {"keys": (2, 1, 1, keys), "queries": (1, 4, queries, 1), "all": (2, 4, queries, keys)}[mask]
            added = net.random.standard_normal(shape)
            added[..., 1::3] = -np.inf
            inputs.append(net.given(added))
        assert net.check(device, net.add("attention", *inputs, scale=depth**-0.5)) == ["attention"]


def test_a_mean_is_finite_where_its_sum_is_not(device):
    net = Net()
    x = net.given(np.full((2, 40), 2e38))
    (mean,), _ = net.run(device, [net.add("reduce", x, op="mean", axes=(1,))])
    np.testing.assert_array_equal(mean, np.float32(2e38))


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((5, 83), 1), ((37, 3), 1), ((3, 7, 19), 1)])
def test_a_softmax_overwrites_only_what_nothing_else_reads(device, shape, axis, log):
    net = Net()
    x = net.tensor(shape)
    alone, shared, wanted = (net.add("map", x, op=op) for op in ("neg", "abs", "tanh"))
    reshaped = net.add("view", shared, op="reshape", shape=shape)
    results = [net.add("softmax", one, axis=axis, log=log) for one in (x, alone, shared, reshaped, wanted)]
    twice = net.add("softmax", net.add("softmax", results.pop(1), axis=0, log=False), axis=axis, log=log)
    net.check(device, *results, twice, wanted, net.add("map", shared, x, op="add"))

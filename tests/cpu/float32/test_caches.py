import itertools

import numpy as np
import pytest

from ferrule.plugin import Graph, Node, Value
from tests.cpu.float32.nets import Net


def positions(net, *numbers):
    value = Value(np.dtype(np.int32), (len(numbers),))
    net.arrays[value] = np.array(numbers, np.int32)
    net.inputs.append(value)
    return value


def attend(net, queries, starts, heads=(4, 2), depths=(16, 16), spare=2, mask=None, **attrs):
    batch, capacity = len(starts), max(max(starts) + queries + spare, 1)
    caches = [net.tensor([batch, heads[1], capacity, depth]) for depth in depths]
    inputs = [net.tensor([batch, queries, heads[0], depths[0]]), *caches, positions(net, *starts)]
    masks = [] if mask is None else [net.given(mask(capacity))]
    return net.add("cached_attention", *inputs, *masks, scale=depths[0] ** -0.5, **attrs)


@pytest.mark.parametrize("queries", [1, 2, 5, 9, 17, 50])
def test_attention_at_edge_sizes(device, queries):
    for start, window in itertools.product([0, 1, 15, 16, 47, 130], [0, 7]):
        net = Net()
        net.check(device, attend(net, queries, [start], heads=(3, 1), window=window))
    for depths in [(1, 1), (3, 9), (17, 33), (64, 64), (80, 96), (128, 128), (130, 200)]:
        net = Net()
        net.check(device, attend(net, queries, [21, 3], depths=depths))


@pytest.mark.parametrize("attrs", [{}, {"window": 700}, {"softcap": 2.0}, {"causal": False}], ids=str)
def test_threads_share_the_keys_of_one_token(device, attrs):
    net = Net()
    kernels = net.check(device, attend(net, 2, [1500, 0], heads=(4, 1), depths=(64, 64), **attrs))
    assert ("join_key_spans" in kernels) == (device.processor.threads > 1)


@pytest.mark.parametrize("queries", [1, 30])
def test_positions_outside_the_cache(device, queries):
    for start, window in itertools.product([-(2**31), -40, -1, 2**31 - 1], [0, 3]):
        net = Net()
        caches = [net.tensor([1, 1, 20, 8]) for _ in range(2)]
        inputs = [net.tensor([1, queries, 2, 8]), *caches, positions(net, start)]
        net.check(device, net.add("cached_attention", *inputs, scale=1.0, window=window))


@pytest.mark.parametrize("queries", [1, 30])
@pytest.mark.parametrize("penalty", [-np.inf, np.finfo(np.float32).min, np.nan])
def test_masks_that_hide_the_first_keys_or_all(device, queries, penalty):
    def mask(capacity):
        return np.where(np.arange(capacity) < np.array([0, 1400, capacity])[:, None, None, None], penalty, 0)

    net = Net()
    net.check(device, attend(net, queries, [1500] * 3, heads=(2, 2), mask=mask), tolerance=1e-5)


@pytest.mark.parametrize("queries", [1, 30])
def test_masks_that_broadcast(device, queries):
    for shape in itertools.product([1, 2], [1, 4], [1, queries], [1, 53 + queries]):
        net = Net()
        mask = net.random.standard_normal(shape)
        net.check(device, attend(net, queries, [51, 9], mask=lambda _, mask=mask: mask))


def test_memory_is_linear_in_the_prompt(device):
    net, tokens = Net(), 30_000
    shapes = [(1, tokens, 4, 64), (1, 2, tokens, 64), (1, 2, tokens, 64)]
    inputs = [*(Value(np.dtype(np.float32), shape) for shape in shapes), positions(net, 0)]
    node = Node("cached_attention", tuple(inputs), (Value(inputs[0].dtype, shapes[0]),), {"scale": 1.0}, "long")
    assert device.compile(Graph([node], inputs, node.outputs)).arena_bytes < inputs[0].nbytes // 10


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary(device, interleaved):
    for pairs, rest in itertools.product([1, 3, 8, 17, 32], [0, 5]):
        net = Net()
        x, cos, sin = net.tensor([2, 3, 2, 2 * pairs + rest]), net.tensor([1, 3, pairs]), net.tensor([1, 3, pairs])
        net.check(device, net.add("rotary", x, cos, sin, interleaved=interleaved))


@pytest.mark.parametrize(("held", "capacity"), [(1, 700), (600, 700), (700, 700)])
def test_writes(device, held, capacity):
    for tokens in [1, 90, 500]:
        net = Net()
        inputs = net.tensor([2, 3, held, 65]), net.tensor([2, tokens, 3, 65]), positions(net, 7, capacity - tokens)
        net.check(device, net.add("cache_write", *inputs, capacity=capacity), tolerance=0)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_products_of_a_few_rows_pack_nothing(device, is_transposed):
    for rows, (depth, columns) in itertools.product([1, 2, 3, 4], [(1, 1), (5, 19), (64, 150), (150, 64), (33, 130)]):
        net = Net()
        a, b = net.tensor([2, 3, rows, depth]), net.tensor([2, 3, *(depth, columns)[:: -1 if is_transposed else 1]])
        y = net.add("matmul", a, net.transpose(b, 0, 1, 3, 2) if is_transposed else b)
        y = net.add("map", y, net.tensor([2, 1, 1, columns]), op="add") if rows % 2 else y
        assert net.check(device, net.add("concat", net.tensor([2, 3, rows, 2]), y, axis=3))[0] == "thin_matmul"

import itertools

import numpy as np
import pytest

from ferrule_cpu.float32 import convolution
from ferrule_cpu.float32.winograd import Method
from tests.cpu.float32.nets import RELU, RELU6, Net

# Winograd's transforms cancel large terms. Whole models must agree within 1e-4.
WINOGRAD = 2e-5
UNPADDED = ((0, 0), (0, 0))


def random_window(random, size, largest=5):
    """A window, strides, dilations and pads that fit an image."""
    while True:
        window, stride, dilation = (tuple(map(int, random.integers(1, n + 1, 2))) for n in (largest, 3, 3))
        pads = tuple(tuple(map(int, random.integers(0, 4, 2))) for _ in size)
        if all(n + sum(p) > (k - 1) * d for n, p, k, d in zip(size, pads, window, dilation)):
            return {"size": window, "stride": stride, "dilation": dilation, "pads": pads}


def test_random_convolutions(device):
    for seed in range(150):
        net = Net(seed)
        batch, height, width, inputs, outputs, groups = map(int, net.random.integers(1, [3, 14, 20, 20, 70, 4]))
        if seed % 3 == 0:
            inputs, outputs, groups = 1, 1, outputs
        x = net.tensor([batch, height, width, inputs * groups])
        window = random_window(net.random, (height, width))
        y = net.conv(x, outputs * groups, groups=groups, constant=seed % 5 > 0, bias=seed % 7 > 0, **window)
        if seed % 2:
            y = net.add("map", net.add("map", y, net.tensor(y.shape), op="add"), **RELU)
        net.check(device, y, tolerance=WINOGRAD)


@pytest.mark.parametrize("kind", ["conv", "conv_transpose"])
@pytest.mark.parametrize("channels", [1, 40])
def test_long_signals(device, kind, channels):
    net = Net()
    y = net.conv(net.tensor([2, 1, 3000, channels]), 24, (1, 5), (1, 2), (1, 3), kind=kind)
    net.check(device, net.add("map", y, net.tensor(y.shape), op="add"))


def test_every_gathered_tile(device):
    lanes = device.kernels.lanes
    for width, halves in itertools.product(range(1, 10), range(1, 9)):
        net = Net()
        net.check(device, net.conv(net.tensor([1, 1, width, 2]), halves * lanes // 2 - width % 2, (1, 3)))


@pytest.mark.parametrize("size", [3, 5, 7])
@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (1, 2), (1, 4)])
def test_every_depthwise_run(device, size, stride, dilation):
    margin = size // 2 * dilation
    for width, pads in itertools.product(range(1, 20), [(margin, margin), (margin - 1, margin), (margin, 0)]):
        if width + sum(pads) > 2 * margin:
            net = Net()
            x = net.tensor([1, 3, width, device.kernels.lanes * (1 + width % 2) + width % 3])
            y = net.depthwise(x, size, stride=stride, dilation=dilation, pads=((margin, margin), pads))
            net.check(device, net.add("map", y, **RELU6))


@pytest.mark.parametrize("method", [Method(2), Method(4), Method(4, lean=True)], ids=str)
def test_winograd_at_every_edge(device, method, monkeypatch):
    kernel = "winograd_lean" if method.lean else "winograd"
    if not device.kernels.has(kernel):
        pytest.skip("the lean kernel needs AVX-512's registers")
    monkeypatch.setattr(convolution, "best_method", lambda draft, node: method)
    monkeypatch.setattr(convolution, "_NARROW_OUTPUTS", 0)
    for seed, (height, width) in enumerate([*itertools.product(range(1, 7), repeat=2), (30, 41)]):
        net = Net(seed)
        pads = ((1, 1), (1, 1)) if seed % 2 else ((2, 0), (0, 3))
        x = net.tensor(
            [1 + seed % 2, height, width, 16 * (1 + seed % 20) if method.lean else device.kernels.lanes + seed]
        )
        y = net.conv(x, 1 + 3 * seed, 3, pads=pads, bias=seed % 3 > 0)
        y = net.add("map", net.add("map", y, net.tensor(y.shape), op="add"), **RELU)
        y = net.add("map", y, net.tensor(y.shape), op="mul") if seed % 4 == 0 else y
        assert net.check(device, y, tolerance=WINOGRAD) == [kernel]


@pytest.mark.parametrize("method", [Method(2), Method(4), Method(4, lean=True)])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 0, 1)])
@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf, 3e38])
def test_winograd_keeps_nan_and_infinity_to_their_windows(device, method, order, odd, monkeypatch):
    if method.lean and not device.kernels.has("winograd_lean"):
        pytest.skip("the lean kernel needs AVX-512's registers")
    monkeypatch.setattr(convolution, "best_method", lambda draft, node: method)
    net = Net()
    x = net.random.standard_normal((2, 9, 11, 32))
    x[0, 4, 5, 3] = x[1, 8, 0, 31] = odd
    weights = net.random.uniform(-0.1, 0.1, (3, 3, 32, 21)).transpose(order).copy().transpose(np.argsort(order))
    attrs = {"strides": (1, 1), "dilations": (1, 1), "pads": ((1, 1), (1, 1)), "groups": 1}
    y = net.add("conv", net.given(x), net.given(weights, constant=True), net.tensor([21], constant=True), **attrs)
    net.check(device, net.add("map", y, net.tensor(y.shape), op="add"), tolerance=WINOGRAD)


@pytest.mark.parametrize("width", [2, 3, 4, 8, 16, 24, 56, 80])
def test_winograd_in_groups_at_every_edge(device, width, monkeypatch):
    monkeypatch.setattr(convolution, "gains_in_groups", lambda draft, node: True)
    for seed, size in enumerate([(1, 1), (2, 5), (4, 4), (7, 9), (3, 6), (5, 3), (21, 18)]):
        net = Net(seed)
        groups = max(2, -(-device.kernels.lanes // width)) + seed * (1 + 19 // width) % (1 + 150 // width)
        pads = ((1, 1), (1, 1)) if seed % 2 else ((2, 0), (0, 3))
        x = net.tensor([1 + seed % 2, *size, groups * width])
        y = net.conv(x, groups * width, 3, pads=pads, groups=groups, bias=seed % 3 > 0)
        y = net.add("map", net.add("map", y, net.tensor(y.shape), op="add"), **RELU)
        y = net.add("map", y, net.tensor(y.shape), op="mul") if seed % 3 == 0 else y
        assert net.check(device, y, tolerance=WINOGRAD) == ["winograd_groups"]


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf, 3e38])
def test_winograd_keeps_nan_and_infinity_to_their_groups(device, odd):
    net = Net()
    x = net.random.standard_normal((2, 16, 16, 72))
    x[0, 4, 5, 3] = x[1, 8, 0, 71] = odd
    weights = net.random.uniform(-0.1, 0.1, (3, 3, 8, 72))
    attrs = {"strides": (1, 1), "dilations": (1, 1), "pads": ((1, 1), (1, 1)), "groups": 9}
    y = net.add("conv", net.given(x), net.given(weights, constant=True), **attrs)
    assert net.check(device, y, tolerance=WINOGRAD) == ["winograd_groups"]


@pytest.mark.parametrize("piece", range(3, 8))
def test_winograd_along_one_axis_at_every_edge(device, piece, monkeypatch):
    monkeypatch.setattr(convolution, "best_piece", lambda draft, node: piece)
    monkeypatch.setattr(convolution, "_NARROW_OUTPUTS", 0)
    for seed, length in enumerate([*range(1, 30), 333, 1000]):
        net = Net(seed)
        size, dilation, beside, before = map(int, net.random.integers([3, 1, 1, 0], [12, 5, 4, 20]))
        turn = slice(None, None, 1 if seed % 2 else -1)
        pads = ((0, 0), (before, max(0, (size - 1) * dilation - before)))[turn]
        x = net.tensor([1 + seed % 3 // 2, *(beside, length)[turn], device.kernels.lanes + seed])
        y = net.conv(x, 1 + 3 * seed, (1, size)[turn], 1, (1, dilation)[turn], pads=pads, bias=seed % 3 > 0)
        y = net.add("map", net.add("map", y, net.tensor(y.shape), op="add"), **RELU)
        y = net.add("map", y, net.tensor(y.shape), op="mul") if seed % 5 < 3 else y
        assert net.check(device, y, tolerance=WINOGRAD) == ["winograd_line"]


@pytest.mark.parametrize("window", [(1, 7), (5, 1)])
@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf, 3e38])
def test_winograd_along_one_axis_keeps_nan_and_infinity_to_their_windows(device, window, odd):
    net = Net()
    x = net.random.standard_normal((2, 39, 41, 64))
    x[0, 4, 5, 3] = x[1, 38, 0, 31] = odd
    weights = net.random.uniform(-0.1, 0.1, (69, 64, *window)).transpose(2, 3, 1, 0)
    attrs = {"strides": (1, 1), "dilations": (1, 1), "pads": tuple((n // 2, n // 2) for n in window), "groups": 1}
    y = net.add("conv", net.given(x), net.given(weights, constant=True), net.tensor([69], constant=True), **attrs)
    assert net.check(device, y, tolerance=WINOGRAD) == ["winograd_line"]


def test_layers_with_few_outputs(device, monkeypatch):
    kinds, layer = [], convolution.WindowLayer
    monkeypatch.setattr(convolution, "WindowLayer", lambda kind, *rest: (kinds.append(kind), layer(kind, *rest))[1])
    for seed in range(60):
        net = Net(seed)
        batch, height, width, inputs = map(int, net.random.integers([1, 1, 1, 8], [3, 14, 20, 140]))
        height, width = (height, width) if seed % 10 else (120, 130)  # large enough to be chained
        x = net.conv(net.tensor([batch, height, width, 4]), inputs)
        window = random_window(net.random, (height, width))
        window["dilation"] = (window["dilation"][0], 1)
        y = net.add("map", net.conv(x, 1 + seed % 4, bias=seed % 3 > 0, **window), **RELU)
        y = net.add("map", y, net.tensor(y.shape), op="add") if seed % 2 else y
        net.check(device, net.conv(y, 9) if seed % 3 == 0 else y, tolerance=WINOGRAD)
    assert kinds.count("NARROW") > 30


def test_a_wide_layer_uses_winograd(device):
    net = Net()
    assert net.check(device, net.conv(net.tensor([1, 28, 28, 64]), 64, 3), tolerance=WINOGRAD) == ["winograd"]


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("pad", [0, 3])
def test_a_picture_is_read_with_its_channels_first(device, channels, pad):
    net = Net()
    x = net.transpose(net.tensor([2, channels, 23, 31]), 0, 2, 3, 1)
    assert net.check(device, net.conv(x, 24, 7, 2, pads=((pad, pad), (pad, pad)))) == ["layers"]


def test_random_transposed_convolutions(device):
    for seed in range(80):
        net = Net(seed)
        batch, height, width, inputs, outputs, groups = map(int, net.random.integers(1, [3, 9, 9, 9, 30, 3]))
        window = random_window(net.random, (height, width))
        window["pads"] = tuple((int(net.random.integers(-2, 2 if n > 2 else 1)), seed % 3 - 2) for n in (height, width))
        x = net.tensor([batch, height, width, inputs * groups])
        y = net.conv(x, outputs * groups, groups=groups, kind="conv_transpose", **window)
        y = net.add("map", net.add("map", y, net.tensor([1, 1, 1, y.shape[3]]), op="mul"), op="sigmoid")
        net.check(device, net.add("map", y, net.tensor(y.shape), op="add") if seed % 2 else y)


@pytest.mark.parametrize("size", [(1, 1), (2, 2), (3, 1), (2, 4)])
@pytest.mark.parametrize("outputs", [5, 24, 50])
def test_a_transposed_convolution_whose_windows_tile_is_one_step(device, size, outputs):
    net = Net()
    y = net.conv(net.tensor([2, 9, 30, 7]), outputs, size, size, pads=UNPADDED, kind="conv_transpose")
    y = net.add("map", net.add("map", y, **RELU), net.tensor([1, 1, 1, outputs]), op="mul")
    assert net.check(device, y) == ["layers"]


@pytest.mark.parametrize("op", ["max", "average"])
def test_pools(device, op):
    for seed, (size, stride, dilation, pad) in enumerate(itertools.product([2, 3, 5], [1, 2, 3], [1, 2], [0, 1])):
        net = Net(seed)
        pads = ((pad, pad), (0, pad))
        x = net.random.standard_normal((2, 11, 13, 1 + seed)) - 3
        x[0, 4, 4, 0] = np.nan
        net.check(
            device, net.pool(net.given(x), op, size, stride, dilation, pads, pads if seed % 4 == 1 else ((0, 0),) * 2)
        )


def test_random_chains(device, monkeypatch):
    device.processor.sharing.chains_freely = True
    monkeypatch.setattr(convolution, "best_method", lambda draft, node: None)
    monkeypatch.setattr(convolution, "best_piece", lambda draft, node: None)
    device.processor.sharing.piece_work = 1
    for seed in range(60):
        net = Net(seed)
        y = net.tensor(list(map(int, net.random.integers([1, 5, 5, 5], [3, 50, 60, 20]))))
        for choice in net.random.integers(0, 6, 4):
            if choice == 0:
                y = net.conv(y, int(net.random.integers(5, 40)))
                y = net.add("map", y, net.tensor(y.shape), op="add")
            elif choice == 1:
                y = net.add("map", net.depthwise(y, stride=1 + seed % 2), op="hard_swish")
            elif choice == 2:
                y = net.add("map", net.conv(y, 10, **random_window(net.random, y.shape[1:3], 3)), op="silu")
            elif choice == 3:
                y = net.depthwise(y, **random_window(net.random, y.shape[1:3]))
            elif choice == 4 and y.size < 20_000:
                y = net.conv(
                    y, 5 + seed % 7, (2 + seed % 2, 2), (2 + seed % 2, 2), pads=UNPADDED, kind="conv_transpose"
                )
                y = net.add("map", y, net.tensor(y.shape), op="add")
            else:
                y = net.pool(y, "max", 3, 1 + seed % 2, pads=((1, 1), (1, 1)))
        assert net.check(device, y, tolerance=1e-5) == ["layers"]


@pytest.mark.parametrize(("height", "dilation"), [(1, 2), (3, 4), (16, 2), (33, 4)])
def test_dilated_chains_run_phase_by_phase(device, height, dilation):
    device.processor.sharing.chains_freely = True
    net = Net()
    x = net.tensor([2, height, 11, 6])
    y = net.depthwise(net.add("map", net.conv(x, 20), **RELU6), dilation=dilation)
    y = net.conv(net.add("map", y, net.tensor(y.shape), op="mul"), 9, 3, dilation=dilation)
    assert net.check(device, net.add("map", net.conv(y, 6), x, op="add")) == ["layers"]


def test_a_large_inverted_residual_is_one_step(device):
    net = Net()
    x = net.tensor([1, 112, 64, 16])
    y = net.add("map", net.depthwise(net.add("map", net.conv(x, 96), **RELU6)), **RELU6)
    assert net.check(device, net.add("map", net.conv(y, 16), x, op="add")) == ["layers"]


def test_a_chain_of_strides_is_cut_only_where_threads_would_repeat_much_of_it(device):
    net = Net()
    y = net.tensor([1, 96, device.kernels.cache_bytes // 8192, 16])  # three quarters of the cache
    for stride in (1, 2, 1, 2, 1):
        y = net.conv(net.depthwise(y, stride=stride), 16)
    steps = len(net.check(device, y))
    assert steps == 1 if device.processor.shares == 1 else 1 < steps < 10


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("reread", ["never", "as the input", "by an instruction", "later"])
def test_a_result_takes_the_place_of_its_residual_only_when_that_is_safe(device, size, reread):
    net = Net()
    x = net.tensor([1, 20, 20, 80])
    residual, other = net.add("map", x, op="tanh"), net.add("map", x, op="abs")
    y = net.add("map", net.conv(residual if reread == "as the input" else other, 80, size), residual, op="add")
    y = net.add("map", y, residual, op="mul") if reread == "by an instruction" else y
    y = net.add("softmax", y, axis=3, log=True)
    net.check(device, net.add("map", y, residual if reread == "later" else other, op="add"), tolerance=WINOGRAD)


@pytest.mark.parametrize("channels", [3, 20, 64])
def test_depthwise_transposed_convolutions(device, channels):
    for size, stride, dilation in [(4, 2, 1), (6, 2, 1), (2, 2, 1), (2, 3, 1), (8, 4, 1), (3, 2, 2), (5, 1, 1)]:
        net = Net()
        x = net.tensor((2, 7, 11, channels))
        y = net.conv(x, channels, size, stride, dilation, ((1, 0), (0, 1)), channels, "conv_transpose")
        net.check(device, net.add("map", net.add("map", y, net.tensor((1, 1, 1, channels)), op="mul"), **RELU))

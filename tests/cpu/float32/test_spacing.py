"""The parts of a concat and the slices of channels lie within the whole, and every reader finds them there."""

import numpy as np
import pytest

from tests.cpu.float32.nets import RELU, Net

WINOGRAD = 2e-5


def channels(net, x, start, count):
    rank = len(x.shape)
    attrs = {"starts": (*[0] * (rank - 1), start), "steps": (1,) * rank, "shape": (*x.shape[:-1], count)}
    return net.add("view", x, op="slice", **attrs)


def joined(net, *parts):
    return net.add("concat", *parts, axis=len(parts[0].shape) - 1)


def normalised(net, x):
    for op in ("mul", "add"):
        x = net.add("map", x, net.tensor([1, 1, 1, x.shape[-1]], constant=True), op=op)
    return net.add("map", x, **RELU)


def test_halves_that_are_joined_again_are_never_copied(device):
    net = Net()
    whole = net.conv(net.tensor([2, 14, 13, 5]), 40)
    left, right = channels(net, whole, 0, 20), channels(net, whole, 20, 20)
    more = net.add("map", net.conv(net.conv(right, 20, 3), 20, 3), right, op="add")
    kernels = net.check(device, net.conv(joined(net, left, right, more), 7), tolerance=WINOGRAD)
    assert "pointwise" not in kernels and not any("copy" in kernel for kernel in kernels)


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_growing_concat_is_never_copied(device, is_nested):
    net = Net()
    parts = [net.conv(net.tensor([2, 9, 10, 5]), 24)]
    for _ in range(4):
        whole = joined(net, *parts) if len(parts) > 1 else parts[0]
        parts = [*([whole] if is_nested else parts), net.conv(net.conv(normalised(net, whole), 17), 9, 3)]
    kernels = net.check(device, joined(net, *parts), tolerance=WINOGRAD)
    assert "pointwise" not in kernels and not any("copy" in kernel for kernel in kernels)


def test_a_gate_reads_both_halves_where_they_are(device):
    net = Net()
    both = net.tensor([3, 5, 38])
    gate = net.add("map", channels(net, both, 19, 19), op="sigmoid")
    assert net.check(device, net.add("map", channels(net, both, 0, 19), gate, op="mul")) == ["pointwise"]


def test_factors_and_biases_that_are_slices(device):
    net = Net()
    style, shifts = net.tensor([3, 1, 1, 50]), net.tensor([1, 1, 1, 40])
    y = net.add("map", net.tensor([3, 5, 6, 21]), channels(net, style, 9, 21), op="mul")
    y = net.add("map", y, channels(net, shifts, 3, 21), op="add")
    assert set(net.check(device, net.conv(y, 9))) == {"layers"}


def random_step(net, values):
    random = net.random

    def pick():
        return values[-1 - min(int(random.exponential(2)), len(values) - 1)]

    x, count = pick(), int(random.choice([3, 8, 16, 19, 32]))
    width = x.shape[-1]
    twins = [other for other in values if other.shape == x.shape]
    twin = twins[random.integers(len(twins))]
    steps = [
        lambda: [joined(net, *[pick() for _ in range(random.integers(2, 4))])],
        lambda: [joined(net, *values[-3:])],
        lambda: [channels(net, x, 0, (width + 1) // 2), channels(net, x, (width + 1) // 2, width // 2)][:width],
        lambda: [channels(net, x, int(random.integers(max(width - count, 0) + 1)), min(count, width))],
        lambda: [net.conv(x, count, [1, 3, (1, 7), (5, 1)][random.integers(4)])],
        lambda: [net.add("map", net.conv(pick(), width, int(random.choice([1, 3]))), x, op="add")],
        lambda: [net.add("map", net.depthwise(x), twin, op="sub")],
        lambda: [net.conv(x, width, 3, groups=width // 8 if width % 8 == 0 else 1)],
        lambda: [net.pool(x, "max", 3, pads=((1, 1), (1, 1)))],
        lambda: [net.conv(normalised(net, x), count)],
        lambda: [net.add("map", x, twin, op="max")],
        lambda: [net.add("map", net.tensor([*x.shape[:2], 1, 1]), x, op="add")],
        lambda: [net.conv(x, count, 3, kind="conv_transpose")],
        lambda: [net.add("view", x, op="reshape", shape=x.shape)],
        lambda: [net.add("softmax", x, axis=3, log=False)],
    ]
    return steps[min(random.integers(len(steps) + 3), random.integers(len(steps)))]()


def test_random_graphs_of_concats_and_slices(device):
    for seed in range(80):
        net = Net(seed)
        size = [(1, 1, 1), (2, 3, 5), (1, 13, 14)][seed % 3]
        values = [net.tensor([*size, 24])]
        while len(values) < 14 and values[-1].shape[-1] < 200:
            values += random_step(net, values)
        read = {value for node in net.nodes for value in node.inputs}
        wanted = [value for value in values[1:] if value not in read or net.random.random() < 0.1]
        net.check(device, *wanted, tolerance=WINOGRAD)


@pytest.mark.parametrize("images", [1, 3])
@pytest.mark.parametrize("size", [(1, 2), (5, 7), (90, 101)])
def test_squeeze_and_excite_leads_the_layers_after_it(device, images, size):
    net = Net()
    x = net.tensor([images, *size, 43])
    gate = net.add("map", net.conv(net.tensor([images, 1, 1, 4]), 43), op="sigmoid")
    y = net.add("map", *(x, gate)[:: 1 if images == 1 else -1], op="mul")
    assert "pointwise" not in net.check(device, net.conv(net.add("map", y, op="tanh"), 9))


def test_a_scaling_keeps_the_sign_of_zero_and_small_numbers(device):
    net = Net()
    small = 1e-30 if device.kernels.isa == "neon" else 1e-40  # 32-bit NEON has no subnormals
    x = net.given(np.tile([-0.0, small, -small, 0.0], (1, 2, 2, 2)))
    y = net.pool(net.add("map", x, net.given(np.full((1, 1, 1, 8), 2), constant=True), op="mul"), "max", 2)
    (result,), _ = net.run(device, [y])
    assert result.tobytes() == (2 * net.arrays[x][:, :1, :1]).tobytes()

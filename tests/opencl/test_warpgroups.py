"""The kernels for NVIDIA's Hopper: on the device if it is one, and else simulated."""

import random
from dataclasses import replace

import numpy as np
import pytest

from ferrule_opencl.compiler.codegen.sizes import ceil_div
from ferrule_opencl.compiler.kernels import is_product, patches
from ferrule_opencl.compiler.kernels.patches import Patch
from ferrule_opencl.compiler.kernels.product.problem import problem_of
from ferrule_opencl.compiler.kernels.product.warpgroup_tiles import ARRANGEMENTS, warpgroup_tile
from tests.opencl.simulated_hopper import HOPPER, Simulated
from tests.opencl.sketch import Ranged, Sketch, opened

TOLERANCE = 3e-3
#: Few, so that each work-group takes several blocks.
UNITS = 2


@pytest.fixture
def check(tmp_path):
    """Compares what `build` draws with numpy, and gives the names of its kernels."""

    def run(build, sizes, tile=None, free=False):
        def tile_of(step):
            if not (tile and is_product(step) and problem_of(step).in_slabs):
                return None
            return tile if ceil_div(problem_of(step).depth, 64) % 2 == 0 else replace(tile, slabs=1)

        sketch = Sketch()
        build(sketch, *sizes)
        with opened("fp16", compute_units=UNITS, chains=False) as device:
            if device.target.warpgroups:
                device._tuner.tune = lambda steps: {step: tile_of(step) for step in steps if tile_of(step)}
                program = Ranged(device, build, sizes).bind(sizes) if free else device.compile(sketch.graph())
                return sketch.kernels(sketch.compare(program, TOLERANCE))
        program = Simulated(build, sizes, tmp_path, replace(HOPPER, compute_units=UNITS), tile_of, free)
        return [kernel.name for kernel in sketch.compare(program, TOLERANCE).kernels]

    return run


def convolutions(s, height):
    """No size is a multiple of a tile's. They gather floats, and copy from under a window, in groups and from rows."""
    x = s.relu(s.conv(s.input(2, height, 17, 3), 16, taps=2, pad=1))
    x = s.map("silu", s.conv(x, 80, taps=3, pad=1))
    y = s.map("gelu", s.conv(x, 80, groups=2))
    s.conv(s.map("add", s.conv(y, 80), x), 8, taps=2, stride=2, kind="conv_transpose")


@pytest.mark.parametrize(
    ("tile", "free"),
    [
        (warpgroup_tile(64, 32, 1, 1, 2, steps=2, slabs=2), False),
        (warpgroup_tile(128, 64, 1, 2, 1, steps=4), True),
        pytest.param(warpgroup_tile(64, 96, 2, 1, 1, steps=3), False, marks=pytest.mark.slow),
        pytest.param(warpgroup_tile(64, 32, 1, 3, 1, steps=2), False, marks=pytest.mark.slow),
        pytest.param(warpgroup_tile(64, 64, 2, 2, 1, steps=5), False, marks=pytest.mark.slow),
    ],
    ids=lambda given: getattr(given, "label", None),
)
def test_products(tile, free, check):
    assert all(tile.label[:-1] in name for name in check(convolutions, [10], tile, free))


@pytest.mark.parametrize(
    ("depth", "features", "keys", "has_mask", "free"),
    [
        (64, 64, 150, False, False),
        (32, 80, 70, True, True),
        pytest.param(128, 16, 600, True, False, marks=pytest.mark.slow),
    ],
)
def test_attention(depth, features, keys, has_mask, free, check):
    def build(s, queries, keys):
        q = s.reshape(s.dense(s.input(1, queries, 8), 2 * depth), 1, queries, 2, depth)
        memory = s.input(1, keys, 8)
        k, v = (s.reshape(s.dense(memory, size), 1, keys, 1, size) for size in (depth, features))
        masks = [s.input(1, 1, queries, keys)] if has_mask else []
        if masks and s.arrays[masks[0]] is not None:
            s.arrays[masks[0]][..., 3, :66] = -np.inf
            s.arrays[masks[0]][..., 4, :] = np.finfo(np.float32).min
        s.node("attention", q, k, v, *masks, scale=0.2)

    assert check(build, [70, keys], free=free)[-1].startswith("attention_warpgroup")


@pytest.mark.parametrize("length", [24, 100, 768, 2056])
def test_lines_within_warps(length, check):
    def build(s, rows):
        x = s.dense(s.input(rows, 8), length)
        x = s.node("norm", x, s.weights(1, length), s.weights(1, length), axes=(1,), center=True, epsilon=1e-5)
        s.node("softmax", x, axis=1, log=False)

    check(build, [19])


@pytest.mark.parametrize(("patch", "free"), [(Patch(2, 7), False), (Patch(2, 2), True)])
def test_depthwise_patches(patch, free, check, monkeypatch):
    def build(s, batch):
        x = s.conv(s.input(batch, 9, 10, 8), 24)
        x = s.map("add", s.conv(x, 24, taps=7, pad=3, groups=24), x)
        x = s.map("silu", s.conv(x, 24, taps=3, stride=2, pad=1, groups=24))
        s.conv(x, 24, taps=2, stride=3, groups=24)

    monkeypatch.setattr(patches, "patch_for", lambda *_: patch)
    assert all(name.startswith("depthwise_patch") for name in check(build, [2], free=free)[1:])


@pytest.mark.parametrize("channels", [40, 12, 7])
def test_a_gate_is_part_of_the_convolution_after_it(channels, check):
    def build(s, batch):
        x = s.conv(s.input(batch, 5, 6, 8), channels)
        gate = s.map("sigmoid", s.conv(s.node("reduce", x, op="mean", axes=(1, 2)), channels))
        s.conv(s.map("mul", gate, x), 16, stride=2)

    assert len(check(build, [3], free=True)) == 4


def random_layers(seed):
    """What draws them at some height, and a tile."""
    chance = random.Random(seed)
    pick = chance.choice
    sides = [chance.randint(5, 12) for _ in range(pick((1, 1, 1, 2)))]
    channels, groups = pick((3, 8, 20, 32, 64, 136)), pick((1, 1, 1, 2))
    columns, taps = 8 * groups * chance.randint(1, 20), pick((1, 1, 2, 3))
    geometry = {"stride": pick((1, 1, 2)), "pad": pick((0, taps // 2)), "dilation": pick((1, 1, 2))}
    kind, op = pick(("conv", "conv", "conv_transpose")), pick(("gelu", "gelu_tanh", "silu", "sigmoid", "neg"))
    batch, window = pick((1, 2)), pick((3, 5))

    def build(s, height):
        x = s.conv(s.input(batch, height, *sides, 8), channels * groups)
        x = s.map(op, s.conv(x, columns, taps, groups=groups, kind=kind, **geometry))
        x = s.map("add", s.dense(s.conv(x, columns, window, pad=window // 2, groups=columns), columns), x)
        s.node("reduce", x, op="mean", axes=tuple(range(1, len(x.shape) - 1)))
        s.map("lt", s.map("abs", s.dense(x, 8)), s.constant(np.full([1] * len(x.shape), 1e4, np.float32)))

    while True:
        rows, *team = pick(ARRANGEMENTS)
        if tile := warpgroup_tile(rows, 32 * chance.randint(1, 8), *team, chance.randint(2, 12), pick((1, 2))):
            return build, [chance.randint(5, 14)], tile, pick((False, True))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_random_layers(seed, check):
    check(*random_layers(seed))

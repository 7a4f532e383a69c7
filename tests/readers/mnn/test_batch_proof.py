"""Random chains of operations: wherever the proof passes, a batch gives what its rows give one by one."""

import random

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ops.builder import current
from ferrule.readers.mnn.batch import BatchProof
from ferrule.registry.devices import Devices
from ferrule.runtime.runner import Runner
from ferrule.settings import load_settings
from tests.onnx_builder import random_floats

ROW = (2, 2, 4)
SHAPES = [(-1, 2, 2, 4), (1, -1, 2, 4), (2, -1, 2, 2), (1, 2, 2, -1), (-1, 2, 2, 2), (2, 2, -1, 1), (-1, 1, 4, 4)]


def step(x, draw):
    """The draws do not depend on sizes, so that a seed is one model for every batch."""
    axis, other = draw.sample(range(4), 2)
    shape, order = draw.choice(SHAPES), draw.sample(range(4), 4)
    along = (slice(None),) * axis
    choices = [
        lambda: x.reshape(shape),
        lambda: x.reshape(shape),
        lambda: x.transpose(order),
        lambda: ops.softmax(x, axis),
        lambda: ops.norm(x, [axis], epsilon=0.1),
        lambda: x * ops.reduce("max", x, [axis]),
        lambda: x + x[(*along, slice(0, 1))],
        lambda: x[(*along, slice(None, None, -1))],
        lambda: ops.concat([x, ops.tanh(x)], axis),
        lambda: x + x.moveaxis(axis, other).reshape(x.shape),
        lambda: ops.tanh(ops.matmul(x, x.transpose([0, 1, 3, 2]))),
        lambda: x + ops.tensor(np.float32(1)).broadcast_to(x.shape),
    ]
    return draw.choice(choices)()


def run(seed, x):
    def model(given):
        draw, y = random.Random(seed), given
        for _ in range(3):
            y = step(y, draw)
        y = y.reshape((-1, 4))
        if len(x) > 1:
            ops.check(BatchProof(current(), [given], given.shape[0]).stacks_rows(y), "not proved")
        return [y]

    return Runner(model, [("batch", *ROW)], Devices(load_settings(backend="reference"))).run([x])[0]


@pytest.mark.parametrize("seeds", [range(150), pytest.param(range(150, 2000), marks=pytest.mark.slow)])
def test_what_is_proved_is_true(seeds):
    proved = 0
    for seed in seeds:
        x = random_floats(2 + seed % 3, *ROW)
        try:
            actual = run(seed, x)
        except ferrule.ModelError:
            continue
        proved += 1
        expected = np.concatenate([run(seed, row[None]) for row in x])
        np.testing.assert_allclose(actual, expected, atol=1e-5, err_msg=f"seed {seed}")
    assert len(seeds) / 10 < proved < len(seeds) * 0.9

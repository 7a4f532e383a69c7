"""A large batch from the host runs in pieces, but only where its items do not meet."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from ferrule.plugin import InputError
from ferrule_opencl.compiler import batches
from ferrule_opencl.compiler.batches import BatchPieces
from ferrule_opencl.runtime import transfers
from ferrule_opencl.runtime.conveyor import Conveyor
from tests.opencl.integer_sketch import IntegerSketch
from tests.opencl.sketch import Ranged, Sketch, opened


@pytest.fixture
def cuts(monkeypatch):
    """The pieces of each run that had any. Every batch counts as large."""
    monkeypatch.setattr(batches, "LEAST_PIECE_COST", 1)
    monkeypatch.setattr(batches, "KERNEL_COST", 0)
    monkeypatch.setattr(transfers, "PIECE_BYTES", 256)
    found, run = [], Conveyor.run

    def noting(self, rig, sized, pieces, *rest):
        found.append(pieces)
        run(self, rig, sized, pieces, *rest)

    monkeypatch.setattr(Conveyor, "run", noting)
    return found


@pytest.fixture
def device():
    with opened() as first:
        vendor = replace(first.target.vendor, pinned_staging=True, overlaps_queues=True)
    with opened(vendor=vendor) as device:
        yield device


def classifier(s, batch, side=6):
    x = s.relu(s.conv(s.transpose(s.input(batch, 3, side, side), 0, 2, 3, 1), 8, taps=3, pad=1))
    gate = s.map("sigmoid", s.conv(s.node("reduce", x, op="mean", axes=(1, 2)), 8))
    x = s.node("pad", s.map("mul", x, gate), pads=((0, 0), (1, 0), (0, 0), (0, 0)), mode="edge", value=0)
    rows = s.dense(s.reshape(x, batch * (side + 1) * side, 8), 5)
    s.node("softmax", rows, axis=1, log=False)
    s.relu(gate)


def encoder(s, batch):
    words = s.node("gather", s.weights(9, 8), s.input(batch, 4, dtype=np.int32), axis=0)
    token = s.node("view", s.weights(1, 1, 8), op="broadcast", shape=(batch, 1, 8))
    x = s.node("concat", token, words, axis=1)
    q, k, v = (s.reshape(s.dense(x, 8), batch, 5, 2, 4) for _ in range(3))
    x = s.reshape(s.node("attention", q, k, v, s.input(batch, 1, 1, 5), scale=0.5), batch, 5, 8)
    x = s.node("norm", x, s.weights(1, 1, 8), s.weights(1, 1, 8), axes=(2,), epsilon=1e-5, center=True)
    s.slice(s.node("matmul", x, s.transpose(x, 0, 2, 1)), (0, 1, 0), (batch, 2, 5))


@pytest.mark.parametrize("build", [classifier, encoder])
@pytest.mark.parametrize(("batch", "items"), [(2, 1), (12, 3), (19, 5)])
def test_a_fixed_batch(device, cuts, build, batch, items):
    s = Sketch()
    build(s, batch)
    program = s.check(device)
    s.compare(device.restore(pickle.loads(pickle.dumps(program.save()))))
    assert cuts == [BatchPieces(batch, items)] * 2
    assert len(s.kernels(program)) == len(program.schedule.separate)


@pytest.mark.parametrize(("build", "others"), [(classifier, (5,)), (encoder, ())])
def test_a_free_batch(device, cuts, build, others):
    ranged = Ranged(device, build, (8, *others))
    for batch in (8, 1, 19, 5, 8):
        ranged.check((batch, *others))
    assert cuts == [BatchPieces(8, 2), BatchPieces(19, 5), BatchPieces(8, 2)]


def test_integer_layers(device, cuts):
    s = IntegerSketch()
    s.convolved(s.operand(8, 5, 5, 8), 12, (3, 3), zeros="many")
    s.check(device)
    assert cuts == [BatchPieces(8, 2)]


def test_only_a_batch_that_takes_long_to_send_is_cut():
    pictures, cost = 3 * 224 * 224 * 4, 54 * batches.KERNEL_COST
    assert [BatchPieces.of(count, count * pictures, cost) for count in (32, 128, 255, 512)] == [
        None,
        BatchPieces(128, 64),
        BatchPieces(255, 85),
        BatchPieces(512, 128),
    ]


MIXERS = {
    "a mean": lambda s, x, n: s.map("sub", x, s.node("reduce", x, op="mean", axes=(0,))),
    "a softmax": lambda s, x, n: s.node("softmax", x, axis=0, log=False),
    "a running sum": lambda s, x, n: s.node("scan", x, op="sum", axis=0, exclusive=False, reverse=False),
    "pairs": lambda s, x, n: s.node("matmul", x, s.transpose(x, 1, 0)),
    "a reversal": lambda s, x, n: s.slice(x, (n - 1, 0), (n, 8), (-1, 1)),
    "a reshape": lambda s, x, n: s.reshape(s.relu(s.transpose(s.reshape(x, 2, n, 4), 0, 2, 1)), n, 8),
    "twice the rows": lambda s, x, n: s.node("concat", x, s.relu(x), axis=0),
    "chosen rows": lambda s, x, n: s.node("gather", x, s.constant(np.int32([7, 0] * 4)), axis=0),
    "a pad of rows": lambda s, x, n: s.node("pad", x, pads=((n, 0), (0, 0)), mode="constant", value=0),
    "a constant for each": lambda s, x, n: s.map("add", x, s.slice(s.weights(8, 8), (0, 0), (n, 8))),
    "a shared input": lambda s, x, n: s.map("add", x, s.input(1, 8)),
}


@pytest.mark.parametrize("mix", MIXERS.values(), ids=MIXERS)
def test_items_that_meet_stay_together(device, cuts, mix):
    def build(s, batch):
        mix(s, s.input(batch, 8), batch)

    s = Sketch()
    build(s, 8)
    s.check(device)
    Ranged(device, build, (8,)).check((8,))
    assert cuts == []


@pytest.mark.parametrize(
    "use",
    [
        lambda s, x, n: s.node("pad", x, pads=((0, 0), (n, 0)), mode="constant", value=0),
        lambda s, x, n: s.slice(x, (0, n), (n, 4)),
    ],
)
def test_a_free_batch_that_is_another_size_too(device, cuts, use):
    Ranged(device, lambda s, batch: use(s, s.input(batch, 16), batch), (8,)).check((8,))
    assert cuts == []


@pytest.mark.parametrize("is_repeated", [False, True])
def test_a_constant_is_cut_if_its_rows_are_alike(device, cuts, is_repeated):
    s = Sketch()
    s.node("concat", s.constant(s.draw((1, 3)).repeat(8, 0) if is_repeated else s.draw((8, 3))), s.input(8, 5), axis=1)
    s.check(device)
    assert bool(cuts) == is_repeated


def test_a_bad_index_in_any_piece_is_an_error(device, cuts):
    s = Sketch()
    indices = s.input(8, 3, dtype=np.int32)
    s.node("gather", s.weights(9, 4), indices, axis=0)
    program = s.check(device)
    for row in (0, 7):
        s.arrays[indices][row, 1] = 9
        with pytest.raises(InputError, match="out of range"):
            s.run(program)
        s.arrays[indices][row, 1] = 8
        s.compare(program)
    assert len(cuts) == 5


def test_a_driver_without_pinned_memory(device, cuts):
    with device.context.refusals.noting(transfers.PINNED_MEMORY):
        raise transfers.CallFailed("clEnqueueMapBuffer", -30)
    s = Sketch()
    classifier(s, 8)
    s.check(device)
    assert cuts == [BatchPieces(8, 2)]

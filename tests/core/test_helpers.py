"""The helpers that `ferrule.plugin` gives to backends, and the layout tracking of the op library."""

import itertools

import numpy as np
import pytest

from ferrule import ModelError, ops
from ferrule.ops.builder import Builder
from ferrule.plugin import Strided, Value, evaluate, plan_arena


def random_view(random, x):
    """One step that works on an array and on a tensor alike."""
    shape, choice = x.shape, random.integers(4)
    if choice == 0:
        perm = random.permutation(len(shape)).tolist()
        return lambda x: x.transpose(perm)
    if choice == 1:
        index = tuple(slice(None, None, int(random.choice([1, 1, 2, -1]))) for _ in shape)
        return lambda x: x[index]
    if choice == 2:
        return lambda x: x[..., None] if len(shape) < 6 else x
    sizes, left = [], x.size
    for _ in range(random.integers(4)):
        sizes.append(int(random.choice([n for n in range(1, left + 1) if left % n == 0])))
        left //= sizes[-1]
    return lambda x: x.reshape([*sizes, left])


@pytest.mark.parametrize("seed", range(200))
def test_chains_of_views_match_numpy(seed):
    random = np.random.default_rng(seed)
    source = expected = np.arange(144).reshape(2, 6, 3, 4)
    with Builder() as builder:
        first = Value(source.dtype, source.shape)
        tensor = ops.Tensor(first)
        for _ in range(5):
            step = random_view(random, expected)
            tensor, expected = step(tensor), step(expected)
        last = tensor.value
    arrays, places = {first: source}, {first: (source, Strided.contiguous(source.shape))}
    for node in builder.nodes:
        (arrays[node.output],) = evaluate(node, [arrays[node.inputs[0]]])
        base, place = places[node.inputs[0]]
        place = place.then(node)
        if place is None:
            base, place = arrays[node.inputs[0]], Strided.of(node)
        places[node.output] = base, place
        positions = place.offset + sum(i * s for i, s in zip(np.indices(place.shape), place.strides))
        np.testing.assert_array_equal(base.ravel()[positions], arrays[node.output])
    np.testing.assert_array_equal(arrays[last], expected, strict=True)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("most_blocks", [3, 100])
def test_buffers_that_are_alive_together_never_overlap(seed, most_blocks, monkeypatch):
    monkeypatch.setattr("ferrule.plugin.arena._MOST_BLOCKS", most_blocks)
    random = np.random.default_rng(seed)
    buffers = {key: (int(random.integers(1, 999)), *sorted(random.integers(40, size=2))) for key in range(30)}
    offsets, total = plan_arena(buffers)
    for a, b in itertools.combinations(buffers, 2):
        if buffers[a][1] <= buffers[b][2] and buffers[b][1] <= buffers[a][2]:
            assert offsets[a] + buffers[a][0] <= offsets[b] or offsets[b] + buffers[b][0] <= offsets[a]
    assert all(offset % 64 == 0 and offset + buffers[key][0] <= total for key, offset in offsets.items())


def test_a_chain_needs_room_for_two_buffers():
    assert plan_arena({step: (128, step, step + 1) for step in range(50)})[1] == 256


def test_an_index_with_two_ellipses_is_a_model_error():
    with Builder(), pytest.raises(ModelError, match="more than one ellipsis"):
        ops.tensor(np.zeros((2, 3)))[..., 0, ...]


def test_a_reader_that_runs_out_of_items_gives_a_model_error():
    with Builder(), pytest.raises(ModelError, match="'cut'"), ops.named("cut", "Slice"):
        next(iter([]))

"""What shares a kernel, and what plans share."""

from dataclasses import replace

import numpy as np
import pytest

from ferrule.plugin import InputError
from ferrule_opencl.compiler import planner
from ferrule_opencl.driver.binding import ffi
from tests.opencl.sketch import Sketch, opened


def ops_of(sketch):
    with opened() as device:
        steps = sketch.run(sketch.check(device), "profile")
    assert all(step.seconds >= 0 and step.global_size[0] % step.local_size[0] == 0 for step in steps)
    assert {name for step in steps for name in step.nodes} == {node.name for node in sketch.nodes}
    return [step.op for step in steps]


def test_a_residual_block_is_one_kernel_for_each_convolution():
    s = Sketch()
    x = s.conv(s.transpose(s.input(1, 3, 4, 4), 0, 2, 3, 1), 8)
    y = s.conv(x, 8)
    s.reshape(s.relu(s.map("add", s.map("mul", y, s.map("sigmoid", y)), x)), 16, 8)
    assert ops_of(s) == ["conv", "conv"]


def test_embeddings_are_looked_up_inside_the_norm():
    s = Sketch()
    words, kinds = (s.node("gather", s.weights(9, 8), s.input(5, dtype=np.int64), axis=0) for _ in range(2))
    s.node("norm", s.map("add", words, kinds), s.weights(1, 8), s.weights(1, 8), axes=(1,), epsilon=1e-5, center=True)
    assert ops_of(s) == ["norm"]


def test_a_very_long_chain_of_maps_is_cut_into_kernels_that_devices_take():
    s = Sketch()
    x = s.input(4)
    for _ in range(60):
        x = s.map("add", x, s.weights(4))
    assert ops_of(s) == ["map"] * 3


def encoder(length, first=None):
    """A transformer layer. Given the sketch of another length, it has that one's constants and ids, as plans do."""
    s = Sketch()
    x = s.dense(s.input(1, length, 8), 8)
    q, k, v = (s.reshape(s.dense(x, 8), 1, length, 2, 4) for _ in range(3))
    x = s.map("add", x, s.reshape(s.node("attention", q, k, v, scale=0.5), 1, length, 8))
    s.node("norm", x, s.weights(1, 1, 8), s.weights(1, 1, 8), axes=(2,), epsilon=1e-5, center=True)
    for node, twin in zip(s.nodes, first.nodes if first else ()):
        node.inputs = tuple(own if own.data is None else other for own, other in zip(node.inputs, twin.inputs))
    graph = s.graph()
    free = {value.id: (1,) for value in (*graph.inputs, *(node.output for node in s.nodes))}
    s.graph = lambda: replace(graph, free=free, family="encoder")
    return s


def test_a_new_length_builds_no_program_and_uploads_no_weights():
    first = encoder(8)
    with opened() as device:
        programs = [first.check(device)]
        before = dict(device.stats())
        programs += [encoder(length, first).check(device) for length in (1, 4, 5, 7)]
        assert device.stats() == before
        programs.append(encoder(513, first).check(device))
        for counter in ("programs_built", "programs_from_cache"):
            assert device.stats()[counter] == before[counter]
        assert [step.op for step in first.run(programs[0], "profile")] == ["matmul", "matmul", "attention", "norm"]


def test_tensors_take_turns_in_buffers_which_go_with_their_program():
    s = Sketch()
    x = s.input(1, 32, 32, 4)
    for _ in range(8):
        x = s.node("softmax", x, axis=3, log=False)
    with opened(config={"memory": "low"}, chains=False) as device:
        program = s.check(device)
        assert device.stats()["memory_bytes"] == 2 * x.nbytes
        program.close()
        assert device.stats()["memory_bytes"] == 0


def test_a_new_length_takes_over_the_kernels_of_another(monkeypatch):
    first = encoder(8)
    with opened() as device:
        program = first.check(device)
        monkeypatch.setattr(planner, "generate", None)
        assert encoder(5, first).check(device)._schedule is program._schedule


def tail_of(length, count, op):
    """The last few rows of a sequence, and then an operation that is written differently for some lengths."""
    s = Sketch()
    x = s.slice(s.input(length, 4), (length - count, 0), (count, 4))
    if op == "sort":
        s.node("sort", x, axis=0, descending=False, k=2)
    elif op == "pad":
        s.node("pad", x, pads=((length, 0), (0, 0)), mode="edge", value=0)
    else:
        s.node("gather", x, s.constant(np.array([3])), axis=0)
    graph = s.graph()
    varying = (*graph.inputs, x, *(graph.outputs if op == "pad" else ()))
    s.graph = lambda: replace(graph, free={value.id: (0,) for value in varying}, family="tail")
    return s


@pytest.mark.parametrize(("op", "schedules"), [("sort", 2), ("pad", 3), ("gather", 1)])
def test_kernels_are_taken_over_only_where_they_suit(op, schedules):
    """A longer sort has more passes, and an attribute that follows the length is a number in the source."""
    with opened() as device:
        programs = [tail_of(*sizes, op).check(device) for sizes in ((9, 5), (20, 6), (99, 70))]
        assert len({program._schedule for program in programs}) == schedules
        if op == "gather":
            shorter = tail_of(9, 3, op)
            with pytest.raises(InputError, match="size 3"):
                shorter.run(device.compile(shorter.graph()))


def test_a_session_leaves_no_copy_of_its_library_behind():
    """cffi keeps about 12 kB for good each time that it opens one."""
    counts = []
    for _ in range(2):
        with opened():
            counts.append(len(ffi._libraries))
    assert counts[0] == counts[1]

"""Runs one node on the CPU device, and on numpy for comparison."""

import numpy as np
import pytest

from ferrule.kinds import KINDS
from ferrule.plugin import Graph, Node, Value, evaluate
from ferrule_cpu.device import CpuDevice
from ferrule_cpu.native import usable_instruction_sets

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float32", "float64"]


@pytest.fixture(
    params=[(isa, threads) for isa in usable_instruction_sets() for threads in (1, 3)],
    ids="{0[0]}-threads{0[1]}".format,
)
def device(request, monkeypatch):
    isa, threads = request.param
    monkeypatch.setenv("_FERRULE_CPU_ISA", isa)
    opened = CpuDevice(threads)
    opened.processor.sharing.task_work = 1  # so that small tensors are shared out too
    yield opened
    opened.close()


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def draw(rng, shape, dtype):
    """Values over the whole range of an integer, or near zero for a float."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = np.asarray(rng.standard_normal(shape))
    return np.asarray(values > 0) if dtype.kind == "b" else values.astype(dtype)


def make_node(kind, arrays, attrs, constants=()):
    inputs = tuple(Value(a.dtype, a.shape, a if place in constants else None) for place, a in enumerate(arrays))
    return Node(kind, inputs, tuple(Value(*result) for result in KINDS[kind].infer(inputs, attrs)), attrs, "tested")


def run_node(device, node, arrays):
    fed = [(value, array) for value, array in zip(node.inputs, arrays) if value.data is None]
    graph = Graph([node], [value for value, _ in fed], node.outputs)
    assert not device.declines(graph)
    results = [np.full(value.nbytes, 0xA5, np.uint8) for value in node.outputs]
    device.compile(graph).run([np.frombuffer(array.tobytes(), np.uint8).copy() for _, array in fed], results)
    return [raw.view(value.dtype).reshape(value.shape) for raw, value in zip(results, node.outputs)]


def check(device, kind, arrays, /, tolerance=0.0, constants=(), **attrs):
    """The device must give what numpy does: exactly, or within a share of each value plus as much again."""
    node = make_node(kind, arrays, attrs, constants)
    case = f"{kind} {attrs} on {[(a.dtype.name, a.shape) for a in arrays]}"
    for actual, expected in zip(run_node(device, node, arrays), evaluate(node, arrays), strict=True):
        if actual.dtype.isbuiltin == 2:
            actual, expected = actual.astype(np.float32), expected.astype(np.float32)
        if tolerance and actual.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=case)
        else:
            np.testing.assert_array_equal(actual, expected, case)

"""A graph with free sizes is lowered once, and gives at each size what a graph of that fixed size does."""

import itertools

import numpy as np
import pytest

import ferrule
from ferrule.plugin import Graph, Node, Symbols, Value, larger, smaller
from ferrule_cpu.device import CpuDevice
from tests.cpu.test_rounds import attention, chain, integer_conv, integer_pool, integers
from tests.onnx_builder import OnnxBuilder, assert_same, oracle, random_floats

ROWS, HEADS, PICTURE, SIGNAL = (1, "a", 32), ("a", 3, "b", 16), (2, 32, "a", "b"), (1, 8, "a")
#: They begin with equal sizes and pass those of the fixed axes, so that a guard on a coincidence would fail.
SIZES = [(8, 8), (9, 12), (32, 5), (16, 32), (3, 16), (70, 67), (5, 3)]


def ints(*numbers):
    return np.array(numbers, np.int64)


def resize(mode, scales=(1, 1, 2, 3), **attributes):
    return lambda m, x: m.Resize(x, "", np.array(scales, np.float32), mode=mode, **attributes)


def encoder(m, x):
    def heads(seed):
        projected = m.Add(m.MatMul(x, random_floats(32, 32, seed=seed) / 8), random_floats(32, seed=seed))
        return m.Transpose(m.Reshape(projected, ints(0, 0, 4, 8)), perm=[0, 2, 1, 3])

    scores = m.Softmax(m.MatMul(heads(0), m.Transpose(heads(1), perm=[0, 1, 3, 2])))
    mixed = m.Reshape(m.Transpose(m.MatMul(scores, heads(2)), perm=[0, 2, 1, 3]), ints(0, 0, 32))
    return m.LayerNormalization(m.Add(m.MatMul(mixed, random_floats(32, 32)), x), random_floats(32), random_floats(32))


def excitation(m, x):
    return m.Mul(x, m.Sigmoid(m.Conv(m.GlobalAveragePool(x), random_floats(32, 32, 1, 1))))


def pyramid(m, x):
    enlarged = resize("nearest", (1, 1, 2, 2))
    return m.Concat(enlarged(m, x), m.Conv(enlarged(m, m.Relu(x)), random_floats(8, 32, 1, 1)), axis=1)


def shrunk(m, x):
    sizes = m.Concat(m.Shape(x, end=2), ints(2, 2), axis=0)
    return m.Resize(x, "", "", sizes, mode="linear", antialias=1)


def recurrence(m, x):
    return m.LSTM(m.Transpose(x, perm=[1, 0, 2]), random_floats(1, 24, 32), random_floats(1, 24, 6), hidden_size=6)


def conv(*shape, operator="Conv", **attributes):
    return lambda m, x: getattr(m, operator)(x, random_floats(*shape), **attributes)


MODELS = {
    "encoder": (ROWS, encoder),
    "recurrence": (ROWS, recurrence),
    "attention": (HEADS, attention),
    "scores": (HEADS, lambda m, x: m.MatMul(x, m.Transpose(x, perm=[0, 1, 3, 2]))),
    "broadcast product": (HEADS, lambda m, x: m.MatMul(x, random_floats(1, 3, 16, 5))),
    "integer product": (HEADS, lambda m, x: m.MatMul(m.Cast(x, to=6), integers(16, 3, dtype=np.int32))),
    "broadcasts": (HEADS, lambda m, x: m.Where(m.Less(x, m.ReduceMean(x, ints(2))), x, m.ReduceSum(x, ints(0)))),
    "scattered mean": (HEADS, lambda m, x: m.ReduceMean(x, ints(0, 2))),
    "maximum": (HEADS, lambda m, x: m.ReduceMax(x, ints(2))),
    "along an axis": (HEADS, lambda m, x: m.ArgMax(m.CumSum(m.Softmax(x, axis=2), np.int64(0)), axis=3)),
    "top": (HEADS, lambda m, x: m.TopK(x, ints(2), axis=2, outputs=2)[0]),
    "slices": (HEADS, lambda m, x: m.Concat(m.Slice(x, ints(-1), ints(0), ints(2), ints(-1)), x, axis=2)),
    "gather": (HEADS, lambda m, x: m.Gather(x, ints(-1, 1), axis=2)),
    "dynamic bytes": (HEADS, lambda m, x: m.DynamicQuantizeLinear(x, outputs=3)[1]),
    "chain": (PICTURE, chain),
    "excitation": (PICTURE, excitation),
    "winograd": (PICTURE, conv(24, 32, 3, 3, pads=[1] * 4)),
    "row": (PICTURE, conv(48, 32, 1, 7, pads=[0, 6, 0, 6], dilations=[1, 2])),
    "column": (PICTURE, conv(48, 32, 5, 1, pads=[2, 0, 2, 0])),
    "same padding": (PICTURE, conv(8, 32, 3, 3, strides=[2, 2], auto_pad="SAME_UPPER")),
    "narrow": (PICTURE, conv(1, 32, 5, 5, pads=[2] * 4)),
    "spread": (PICTURE, conv(32, 8, 2, 2, operator="ConvTranspose", strides=[2, 2])),
    "phases": (PICTURE, conv(32, 8, 4, 4, operator="ConvTranspose", strides=[2, 2], pads=[1] * 4)),
    "average": (PICTURE, lambda m, x: m.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)),
    "int8 dense": (PICTURE, lambda m, x: integer_conv(m, x, integers(8, 32, 1, 1))),
    "int8 depthwise": (PICTURE, lambda m, x: integer_conv(m, x, integers(32, 1, 3, 3), group=32)),
    "int8 pool": (PICTURE, integer_pool),
    "pyramid": (PICTURE, pyramid),
    "linear": (PICTURE, resize("linear", coordinate_transformation_mode="align_corners")),
    "cubic": (PICTURE, resize("cubic")),
    "antialias": (PICTURE, shrunk),
    "zeros around": (PICTURE, lambda m, x: m.Pad(x, ints(0, 0, 1, 2, 0, 0, 2, 0))),
    "reflected": (PICTURE, lambda m, x: m.Pad(x, ints(0, 0, 1, 2, 0, 0, 2, 0), mode="reflect")),
    "volume": ((1, 4, "a", 3, "b"), conv(5, 4, 3, 2, 2)),
    "volume average": ((1, 4, "a", 3, "b"), lambda m, x: m.AveragePool(x, kernel_shape=[2] * 3, pads=[1] * 6)),
    "signal": (SIGNAL, conv(8, 8, 5, pads=[6, 6], dilations=[3], strides=[2])),
    "upsampled signal": (SIGNAL, conv(8, 4, 8, operator="ConvTranspose", strides=[4], pads=[2, 2])),
}


@pytest.fixture
def lowerings(monkeypatch):
    """The graphs that the backend lowers."""
    graphs, compile_range = [], CpuDevice.compile_range

    def note(device, graph, symbols):
        graphs.append(graph)
        return compile_range(device, graph, symbols)

    monkeypatch.setattr(CpuDevice, "compile_range", note)
    return graphs


def model_of(shape, layer):
    m = OnnxBuilder()
    return m.finish(layer(m, m.input("x", shape)))


def sized(shape, a, b):
    return tuple({"a": a, "b": b}.get(size, size) for size in shape)


@pytest.mark.parametrize("threads", [pytest.param(1, marks=pytest.mark.slow), 3])
@pytest.mark.parametrize("name", MODELS)
def test_one_lowering_serves_every_size(name, threads, lowerings):
    shape, layer = MODELS[name]
    model = model_of(shape, layer)
    expected = oracle(model)
    with ferrule.load(model, backend="cpu", fallback=False, threads=threads) as session:
        for number, sizes in enumerate(SIZES):
            inputs = {"x": random_floats(*sized(shape, *sizes))}
            assert_same(session.run(inputs), expected(inputs))
            if number == 0:
                lowerings.clear()
    assert not lowerings


@pytest.mark.parametrize("name", ["encoder", "chain", "excitation", "phases", "signal"])
def test_free_sizes_give_the_bits_and_the_steps_of_fixed_ones(name):
    shape, layer = MODELS[name]
    with ferrule.load(model_of(shape, layer), threads=2) as free:
        for sizes in [(4, 5), (120, 90), (1, 1), (7, 300)]:
            x = random_floats(*sized(shape, *sizes))
            with ferrule.load(model_of(x.shape, layer), threads=2) as fixed:
                if sizes != (1, 1):
                    assert [step.nodes for step in free.profile(x)] == [step.nodes for step in fixed.profile(x)]
                assert_same(free.run(x), fixed.run(x), 0 if sizes != (1, 1) else 1e-5)


@pytest.mark.parametrize("shape", [(1, 64, "a", "b"), ("a", 64, 4, 4)])
def test_rounding_does_not_depend_on_the_sizes_that_came_before(shape, lowerings):
    model = model_of(shape, conv(64, 64, 3, 3, pads=[1] * 4))
    pictures = [random_floats(*sized(shape, side, side + 1)) for side in range(2, 30)]
    with ferrule.load(model, threads=1) as session:
        growing = [session.run(x) for x in pictures]
    assert len(lowerings) <= 5
    with ferrule.load(model, threads=1) as session:
        for x, expected in zip(pictures[::-1], growing[::-1]):
            assert_same(session.run(x), expected, 0)


def filled(device, symbols, length):
    """A range that writes `length` sevens."""
    seven = Value(np.dtype(np.int8), (1,), np.full(1, 7, np.int8))
    y = Value(seven.dtype, (length,))
    node = Node("view", (seven,), (y,), {"op": "broadcast", "shape": y.shape}, "fill")
    return device.compile_range(Graph([node], [], [y]), symbols)


def count_written(program):
    room = np.zeros(300, np.int8)
    program.run([], [room])
    return np.count_nonzero(room)


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: 40 + (a - 7) // b,
        lambda a, b: 40 + (a - 7) // (1 - 2 * b),
        lambda a, b: 40 + (3 - a) % b,
        lambda a, b: a * a + smaller(a, b) + 2 * larger(a - 3, b),
    ],
)
def test_the_tape_computes_as_python_does(formula):
    device, symbols = CpuDevice(1), Symbols()
    programs = filled(device, symbols, formula(symbols.fresh(5), symbols.fresh(3)))
    for sizes in itertools.product(range(1, 12), repeat=2):
        assert count_written(programs.bind(sizes)) == formula(*sizes)


def test_sizes_are_out_of_range_when_a_guard_or_the_arithmetic_fails():
    device, symbols = CpuDevice(1), Symbols()
    a, b = symbols.fresh(5), symbols.fresh(3)
    assert a > 2 and a != 9 and b < 2**62
    programs = filled(device, symbols, a * a // b)
    assert count_written(programs.bind((10, 4))) == 25
    assert [programs.bind(sizes) for sizes in [(2, 1), (9, 1), (5, 2**62), (5, 0), (2**32, 2**60)]] == [None] * 5

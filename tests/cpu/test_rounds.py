"""A long step runs in rounds, so that Ctrl-C can stop it."""

import subprocess
import sys

import numpy as np
import pytest

import ferrule
from ferrule_cpu.native import usable_instruction_sets
from ferrule_cpu.processor import SHARING
from ferrule_cpu.program import CpuProgram
from tests.onnx_builder import OnnxBuilder, assert_same, oracle, random_floats

IMAGE = (2, 32, 61, 47)


def integers(*shape, dtype=np.int8):
    return np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)


def chain(m, x):
    wide = m.Relu(m.Conv(x, random_floats(192, 32, 1, 1)))
    return m.Conv(m.Conv(wide, random_floats(192, 1, 3, 3), group=192, pads=[1] * 4), random_floats(24, 192, 1, 1))


def attention(m, x):
    scores = m.Softmax(m.MatMul(x, m.Transpose(x, perm=[0, 1, 3, 2])))
    return m.MatMul(scores, x)


def on_bytes(m, x, layer):
    """The scales are powers of two and no sum is a tie, so each result has one right value."""
    grid = (np.float32(1 / 16), np.uint8(128))
    return m.DequantizeLinear(layer(m.QuantizeLinear(x, *grid), *grid), *grid)


def integer_conv(m, x, weights, **attributes):
    grids = (np.float32(1), np.int8(0), np.float32(63 / 16), np.uint8(128))
    return on_bytes(m, x, lambda *source: m.QLinearConv(*source, weights, *grids, **attributes))


def integer_pool(m, x):
    def pool(bytes_, *grid):
        return m.QuantizeLinear(m.MaxPool(m.DequantizeLinear(bytes_, *grid), kernel_shape=[3, 3]), *grid)

    return on_bytes(m, x, pool)


#: The start of the kernel's name, the input's shape, and the layer.
LAYERS = {
    "matmul": ("matmul", (5003, 96), lambda m, x: m.Add(m.MatMul(x, random_floats(96, 130)), random_floats(130))),
    "batched": ("matmul", (7, 701, 40), lambda m, x: m.MatMul(x, random_floats(7, 40, 50))),
    "dense": ("layers", IMAGE, lambda m, x: m.Conv(x, random_floats(40, 32, 5, 2), pads=[2, 1, 2, 1])),
    "narrow": ("layers", IMAGE, lambda m, x: m.Conv(x, random_floats(1, 32, 5, 5))),
    "depthwise": ("layers", IMAGE, lambda m, x: m.Conv(x, random_floats(32, 1, 5, 5), group=32)),
    "transposed": ("layers", IMAGE, lambda m, x: m.ConvTranspose(x, random_floats(32, 8, 2, 2), strides=[2, 2])),
    "pool": ("layers", IMAGE, lambda m, x: m.AveragePool(x, kernel_shape=[3, 3])),
    "chain": ("layers", (2, 32, 91, 47), chain),
    "winograd": ("winograd", IMAGE, lambda m, x: m.Conv(x, random_floats(48, 32, 3, 3), pads=[1] * 4)),
    "groups": ("winograd_groups", IMAGE, lambda m, x: m.Conv(x, random_floats(32, 16, 3, 3), pads=[1] * 4, group=2)),
    "scaling": ("layers", IMAGE, lambda m, x: m.MaxPool(m.Mul(x, random_floats(32, 1, 1)), kernel_shape=[2, 2])),
    "line": ("winograd_line", IMAGE, lambda m, x: m.Conv(x, random_floats(48, 32, 1, 5), pads=[0, 2, 0, 2])),
    "attention": ("attention", (1, 5, 170, 16), lambda m, x: attention(m, m.Tanh(x))),
    "cached attention": ("cached_attention", (1, 5, 330, 16), attention),
    "slide": ("slide", (1, 4, 20, 21, 22), lambda m, x: m.MaxPool(x, kernel_shape=[3, 3, 3])),
    "int32": ("product", (301, 40), lambda m, x: m.MatMul(m.Cast(x, to=6), integers(40, 30, dtype=np.int32))),
    "int8 dense": ("integer_dense", IMAGE, lambda m, x: integer_conv(m, x, integers(40, 32, 3, 3))),
    "int8 depthwise": ("integer_depthwise", IMAGE, lambda m, x: integer_conv(m, x, integers(32, 1, 3, 3), group=32)),
    "int8 pool": ("integer_pool", IMAGE, integer_pool),
}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("isa", usable_instruction_sets())
@pytest.mark.parametrize("name", LAYERS)
def test_a_step_in_rounds_gives_the_right_values(name, isa, threads, monkeypatch):
    kernel, shape, layer = LAYERS[name]
    in_rounds, start = [], CpuProgram.__init__

    def note_rounds(program, origin, binding):
        start(program, origin, binding)
        steps = binding.steps[0 : binding.step_count]
        in_rounds.extend(origin.listing.labels[step.number].kernel for step in steps if step.rounds > 1)

    monkeypatch.setenv("_FERRULE_CPU_ISA", isa)
    monkeypatch.setitem(SHARING, "round_work", 1)
    monkeypatch.setattr(CpuProgram, "__init__", note_rounds)
    m, inputs = OnnxBuilder(), {"x": random_floats(*shape)}
    model = m.finish(layer(m, m.input("x", shape)))
    with ferrule.load(model, backend="cpu", fallback=False, threads=threads) as session:
        assert_same(session.run(inputs), oracle(model)(inputs))
    assert any(found.startswith(kernel) for found in in_rounds)


INTERRUPTED = """
import signal
import numpy as np
import ferrule
from tests.onnx_builder import OnnxBuilder

m = OnnxBuilder()
session = ferrule.load(m.finish(m.Conv(m.input("x", [1, 1, "h", "w"]), m.input("k", [1, 1, "r", "s"]))), threads=2)

def ones(size, window):
    return {"x": np.ones((1, 1, size, size), np.float32), "k": np.ones((1, 1, window, window), np.float32)}

large = ones(2000, 1000)  # a million million products
session.placement({name: array.shape for name, array in large.items()})
out = {session.outputs[0].name: np.zeros((1, 1, 1001, 1001), np.float32)}
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.3)
try:
    session.run(large, out=out)
except KeyboardInterrupt:
    print(*(y.all() for y in out.values()), *(np.unique(y) for y in session.run(ones(9, 3)).values()))
"""


def test_ctrl_c_stops_one_huge_node_and_leaves_the_session_usable():
    finished, later = subprocess.check_output([sys.executable, "-c", INTERRUPTED], text=True).split()
    assert (finished, later) == ("False", "[9.]")

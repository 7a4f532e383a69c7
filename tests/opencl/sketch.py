"""Small graphs built node by node, and checked on a device against the kinds' numpy definitions."""

import contextlib
from dataclasses import replace
from unittest import mock

import numpy as np

from ferrule.graph.ir import Graph, Node, Value
from ferrule.kinds import KINDS
from ferrule.plugin import BackendUnavailable, Symbols, evaluate, is_symbolic
from ferrule.registry.discovery import with_sections
from ferrule.settings import load_settings
from ferrule_opencl import device as device_module
from ferrule_opencl.compiler.target import PROCESSOR, VENDORS
from ferrule_opencl.runtime.builder import ProgramBuilder
from ferrule_opencl.runtime.describe import describe_target
from tests.support import require

VENDOR = {vendor.name: vendor for vendor in (*VENDORS, PROCESSOR)}
H100 = {"vendor": VENDOR["nvidia"], "compute_units": 132, "max_group": 1024, "local_bytes": 49152}


def pretending(**facts):
    """Replaces facts of a device's target, so that it gets another's kernels."""
    if "vendor" in facts or "tensor_cores" in facts:
        facts = {"warpgroups": False, "acquire_fences": False, **facts}

    def describe(*given):
        return replace(describe_target(*given), **facts)

    return mock.patch.object(device_module, "describe_target", describe)


def planned_only(monkeypatch):
    """Lets a planner work with no kernel being built."""
    monkeypatch.setattr(ProgramBuilder, "group_limits", lambda _, codes: {code.name: 1024 for code in codes})


@contextlib.contextmanager
def opened(precision="fp32", config=None, **pretence):
    """The default OpenCL device. Other arguments are those of `pretending`."""
    try:
        with pretending(**pretence):
            device = device_module.OpenCLDevice(
                with_sections(load_settings(config, backend="opencl", precision=precision))
            )
    except BackendUnavailable as error:
        require(False, str(error))
    try:
        yield device
    finally:
        device.close()


class Sketch:
    """Every value that no node reads is an output."""

    def __init__(self, name="node"):
        self.name, self.nodes, self.arrays = name, [], {}
        self.random, self._for_weights = np.random.default_rng(0), np.random.default_rng(1)

    def draw(self, shape, dtype=np.float32):
        if np.dtype(dtype).kind == "f":
            return self.random.standard_normal(shape).astype(dtype)
        return self.random.integers(0, 2 if dtype is bool else 9, shape).astype(dtype)

    def given(self, array):
        array = np.asarray(array)
        value = Value(array.dtype, array.shape)
        self.arrays[value] = array
        return value

    def input(self, *shape, dtype=np.float32):
        if is_symbolic(shape):
            value = Value(np.dtype(dtype), shape)
            self.arrays[value] = None
            return value
        return self.given(self.draw(shape, dtype))

    def constant(self, array):
        array = np.asarray(array)
        return Value(array.dtype, array.shape, array)

    def weights(self, *shape):
        """They do not depend on the sizes of the inputs."""
        drawn = self._for_weights.standard_normal(shape).astype(np.float32)
        return self.constant(drawn / np.float32(np.sqrt(np.prod(shape[:-1]))))

    def node(self, kind, /, *inputs, **attrs):
        outputs = tuple(Value(np.dtype(dtype), tuple(shape)) for dtype, shape in KINDS[kind].infer(inputs, attrs))
        self.nodes.append(Node(kind, inputs, outputs, attrs, f"{self.name}{len(self.nodes)}"))
        return outputs[0]

    def map(self, op, *inputs, **attrs):
        return self.node("map", *inputs, op=op, **attrs)

    def relu(self, x):
        return self.map("clip", x, min=0.0, max=np.inf)

    def reshape(self, x, *shape):
        return self.node("view", x, op="reshape", shape=shape)

    def transpose(self, x, *perm):
        return self.node("view", x, op="transpose", perm=perm, shape=tuple(x.shape[axis] for axis in perm))

    def slice(self, x, starts, shape, steps=None):
        return self.node("view", x, op="slice", starts=starts, shape=shape, steps=steps or (1,) * len(shape))

    def conv(self, x, channels, taps=1, stride=1, pad=0, dilation=1, groups=1, kind="conv", weights=None):
        axes = len(x.shape) - 2
        weights = weights or self.weights(*[taps] * axes, x.shape[-1] // groups, channels)
        geometry = {"strides": (stride,) * axes, "dilations": (dilation,) * axes, "pads": ((pad, pad),) * axes}
        return self.node(kind, x, weights, self.weights(channels), groups=groups, **geometry)

    def dense(self, x, columns):
        return self.node("matmul", x, self.weights(x.shape[-1], columns), self.weights(columns))

    def graph(self):
        read = {value for node in self.nodes for value in node.inputs}
        outputs = [value for node in self.nodes for value in node.outputs if value not in read]
        return Graph(self.nodes, list(self.arrays), outputs)

    def expected(self):
        known = dict(self.arrays)
        for node in self.nodes:
            arrays = [known[value] if value.data is None else value.data.astype(value.dtype) for value in node.inputs]
            known.update(zip(node.outputs, evaluate(node, arrays)))
        return [known[value] for value in self.graph().outputs]

    def run(self, program, method="run"):
        outputs = [np.full(value.shape, 111, value.dtype) for value in self.graph().outputs]
        returned = getattr(program, method)(list(self.arrays.values()), outputs)
        return outputs if method == "run" else returned

    def check(self, device, tolerance=2e-5):
        """Run on the device and compare. Gives the program."""
        graph = self.graph()
        assert not device.declines(graph)
        return self.compare(device.compile(graph), tolerance)

    def compare(self, program, tolerance=2e-5):
        graph = self.graph()
        for value, actual, expected in zip(graph.outputs, self.run(program), self.expected()):
            node = graph.producers[value]
            about = f"{node.name}: {node.kind} {node.attrs}"
            if expected.dtype.kind == "f":
                scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
                np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, err_msg=about)
            else:
                np.testing.assert_array_equal(actual, expected, about)
        return program

    def kernels(self, program):
        return [step.kernel for step in self.run(program, "profile")]


class Ranged:
    """What `build(sketch, *sizes)` draws, compiled once with free sizes."""

    def __init__(self, device, build, sizes, sketch_type=Sketch):
        self._build, self._sketch_type, symbols = build, sketch_type, Symbols()
        self._sketch = self.at([symbols.fresh(size) for size in sizes])
        # The core holds the guards that the kinds' own checks record.
        symbols.guards.clear()
        graph = self._sketch.graph()
        assert not device.declines(graph)
        self.compiled = device.compile_range(graph, symbols)

    def at(self, sizes):
        sketch = self._sketch_type()
        self._build(sketch, *sizes)
        return sketch

    def bind(self, sizes):
        return self.compiled.bind(sizes)

    def check(self, sizes, tolerance=2e-5):
        program = self.bind(sizes)
        assert program is not None, f"{sizes} is out of range"
        return self.at(sizes).compare(program, tolerance)

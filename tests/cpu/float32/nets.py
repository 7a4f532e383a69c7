"""Small graphs, run on the CPU kernels and held to the graph's numpy definition."""

import numpy as np

from ferrule.kinds import KINDS
from ferrule.plugin import Graph, Node, Value, evaluate

RELU = {"op": "clip", "min": 0.0, "max": np.inf}
RELU6 = {"op": "clip", "min": 0.0, "max": 6.0}


class Net:
    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.nodes, self.inputs, self.arrays = [], [], {}

    def tensor(self, shape, scale=1.0, constant=False):
        return self.given(self.random.standard_normal(shape) * scale, constant)

    def given(self, array, constant=False):
        array = np.array(array, np.float32)
        value = Value(array.dtype, array.shape, array if constant else None)
        self.arrays[value] = array
        if not constant:
            self.inputs.append(value)
        return value

    def add(self, kind, *inputs, **attrs):
        outputs = tuple(Value(dtype, shape) for dtype, shape in KINDS[kind].infer(inputs, attrs))
        node = Node(kind, inputs, outputs, attrs, f"{kind}{len(self.nodes)}")
        self.nodes.append(node)
        self.arrays.update(zip(outputs, evaluate(node, [self.arrays[value] for value in inputs])))
        return outputs[0]

    def conv(
        self, x, outputs, size=1, stride=1, dilation=1, pads=None, groups=1, kind="conv", constant=True, bias=True
    ):
        size, stride, dilation = (
            item if isinstance(item, tuple) else (item, item) for item in (size, stride, dilation)
        )
        pads = pads or tuple((k // 2 * d,) * 2 for k, d in zip(size, dilation))
        shape = (*size, x.shape[-1] // groups, outputs)
        inputs = [x, self.tensor(shape, np.prod(shape[:3]) ** -0.5, constant)]
        inputs += [self.tensor([outputs], constant=constant)] if bias else []
        return self.add(kind, *inputs, strides=stride, dilations=dilation, pads=pads, groups=groups)

    def depthwise(self, x, size=3, **options):
        return self.conv(x, x.shape[-1], size, groups=x.shape[-1], **options)

    def pool(self, x, op, size, stride=1, dilation=1, pads=((0, 0), (0, 0)), counted=((0, 0), (0, 0))):
        attrs = {"window": (size, size), "strides": (stride, stride), "dilations": (dilation, dilation)}
        return self.add("pool", x, op=op, pads=pads, counted=counted, **attrs)

    def transpose(self, x, *perm):
        return self.add("view", x, op="transpose", perm=perm, shape=tuple(x.shape[axis] for axis in perm))

    def run(self, device, outputs):
        """The results, and the kernels that made them."""
        program = device.compile(Graph(self.nodes, self.inputs, outputs))
        # Whatever reads memory that it did not write gives NaN.
        arena = device.arenas.take(program.arena_bytes)
        arena.block[:] = 0xFF
        device.arenas.give_back(arena)
        results = [np.full(value.shape, np.nan, np.float32) for value in outputs]
        steps = program.profile([self.arrays[value] for value in self.inputs], results)
        return results, [step.kernel for step in steps]

    def check(self, device, *outputs, tolerance=3e-6):
        """Results must agree within `tolerance` of their range. Gives the kernels that ran."""
        results, kernels = self.run(device, outputs)
        for value, result in zip(outputs, results):
            expected = self.arrays[value]
            largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
            what = [(node.kind, [x.shape for x in node.inputs], node.attrs) for node in self.nodes]
            np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance * largest, err_msg=str(what))
        return kernels

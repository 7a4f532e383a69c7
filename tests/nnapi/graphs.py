"""Small graphs for the backend, built a node at a time and checked against the kinds' own definitions."""

from contextlib import closing

import numpy as np

from ferrule.graph.ir import Graph, Node, Value
from ferrule.kinds import KINDS
from ferrule.plugin import evaluate
from ferrule.registry.discovery import with_sections
from ferrule.settings import load_settings
from ferrule_nnapi import NnapiBackend

NO_PADS = ((0, 0), (0, 0))
NO_CLIP = (-np.inf, np.inf)


def open_device(config, **settings):
    return closing(NnapiBackend().open(with_sections(load_settings(config, backend="nnapi", **settings))))


def windowed(strides=(1, 1), dilations=(1, 1), pads=NO_PADS, **more):
    return {"strides": strides, "dilations": dilations, "pads": pads, **more}


def resize_attrs(shape, mode, coordinates, rounding="round_prefer_floor"):
    unused = {"scales": (None,) * len(shape), "roi": ((0.0, 1.0),) * len(shape), "exclude_outside": False}
    chosen = {"shape": shape, "mode": mode, "coordinates": coordinates, "rounding": rounding}
    return {**chosen, **unused, "cubic_a": -0.75, "antialias": False}


class Net:
    def __init__(self):
        self.random = np.random.default_rng(0)
        self.nodes, self.inputs, self.arrays = [], [], {}

    def numbers(self, shape, dtype=np.float32):
        if np.dtype(dtype).kind == "f":
            return np.asarray(self.random.normal(0, 2, shape), dtype)
        low, high = {"bool": (0, 2), "uint8": (0, 256)}.get(np.dtype(dtype).name, (-128, 128))
        return np.asarray(self.random.integers(low, high, shape), dtype)

    def feed(self, array):
        value = Value(array.dtype, array.shape)
        self.inputs.append(value)
        self.arrays[value] = array
        return value

    def input(self, *shape, dtype=np.float32):
        return self.feed(self.numbers(shape, dtype))

    def constant(self, array):
        array = np.asarray(array)
        value = Value(array.dtype, array.shape, array)
        self.arrays[value] = array
        return value

    def weights(self, *shape, dtype=np.float32):
        return self.constant(self.numbers(shape, dtype))

    def add(self, kind, /, *inputs, **attrs):
        outputs = tuple(Value(*result) for result in KINDS[kind].infer(inputs, attrs))
        node = Node(kind, inputs, outputs, attrs, f"{attrs.get('op', kind)}{len(self.nodes)}")
        self.nodes.append(node)
        self.arrays.update(zip(outputs, evaluate(node, [self.arrays[value] for value in inputs])))
        return outputs[0]

    def map(self, op, *inputs, **attrs):
        return self.add("map", *inputs, op=op, **attrs)

    def reshape(self, x, *shape):
        return self.add("view", x, op="reshape", shape=shape)

    def scaled(self, x, scale, zero):
        """An operand of a quantised node. Several scales lie along the last axis."""
        shape = (1,) * (len(x.shape) - 1) + (-1,)
        return (
            x,
            self.constant(np.reshape(np.float32(scale), shape)),
            self.constant(np.array(zero, x.dtype).reshape(shape)),
        )

    def quantized(self, kind, operands, scale, zero, clip=NO_CLIP, **attrs):
        _, *output = self.scaled(operands[0][0], scale, zero)
        inputs = [value for operand in operands for value in operand]
        return self.add("quantized", *inputs, *output, kind=kind, attrs=attrs, clip=clip)

    def graph(self, *outputs):
        return Graph(self.nodes, self.inputs, outputs or self.nodes[-1].outputs)

    def run(self, program, graph):
        outputs = [np.empty(value.shape, value.dtype) for value in graph.outputs]
        program.run([self.arrays[value] for value in graph.inputs], outputs)
        return outputs

    def reasons(self, config, **settings):
        with open_device(config, **settings) as device:
            declined = device.declines(self.graph())
        return {node.name: declined[node.id] for node in self.nodes if node.id in declined}

    def check(self, config, *outputs, steps=0, equal=0.0):
        """NNAPI takes every node and gives the right values. Quantised ones may be `steps` away.

        At least the share `equal` of them must be exact.
        """
        graph = self.graph(*outputs)
        with open_device(config) as device:
            assert device.declines(graph) == {}
            with closing(device.compile(graph)) as program:
                results = self.run(program, graph)
        for value, actual in zip(graph.outputs, results):
            expected = self.arrays[value]
            if value.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5 * np.abs(expected).max())
            else:
                np.testing.assert_allclose(actual.astype(np.int64), expected.astype(np.int64), rtol=0, atol=steps)
                assert np.mean(actual == expected) >= equal

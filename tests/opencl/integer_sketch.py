"""Graphs of quantised layers, each held to the same operator on its exact real values."""

import math

import numpy as np

from ferrule.plugin import Node, Quantized, evaluate
from tests.opencl.sketch import Sketch

UNBOUNDED = (-math.inf, math.inf)


class IntegerSketch(Sketch):
    """An operand is a tensor, its scale and its zero point. Results spread over most of their grid."""

    def bytes(self, shape, dtype, random=None):
        return (random or self.random).integers(0, 256, shape, np.uint8).view(dtype)

    def draw(self, shape, dtype=np.float32):
        return self.bytes(shape, dtype) if np.dtype(dtype).itemsize == 1 else super().draw(shape, dtype)

    def grid(self, rank, dtype, scale, offset):
        zero = offset + (128 if dtype == np.uint8 else 0)
        return [self.constant(np.full((1,) * rank, *each)) for each in ((scale, np.float32), (zero, dtype))]

    def operand(self, *shape, dtype=np.int8, scale=0.02, offset=-7):
        return [self.input(*shape, dtype=dtype), *self.grid(len(shape), dtype, scale, offset)]

    def computed_grid(self, x, shape):
        """The same tensor, with scales and zero points that are inputs."""
        scale = self.random.uniform(0.01, 0.03, shape).astype(np.float32)
        return [x[0], self.given(scale), self.given(self.bytes(shape, x[0].dtype))]

    def byte_weights(self, shape, dtype, zeros):
        """`zeros` is "none" for symmetric weights, "one", or "many" for a grid for each channel."""
        random, row = self._for_weights, (*(1,) * (len(shape) - 1), 1 if zeros == "one" else shape[-1])
        scale = random.uniform(0.5, 1, row) * 0.012 / np.sqrt(np.prod(shape[:-1]))
        offsets = np.zeros(row, int) if zeros == "none" else random.integers(1, 40, row)
        zero = (offsets + (128 if dtype == np.uint8 else 0)).astype(dtype)
        return [*map(self.constant, (self.bytes(shape, dtype, random), scale.astype(np.float32), zero))]

    def quantized(self, kind, operands, result=np.int8, clip=UNBOUNDED, **attrs):
        """A `result` of None is float32."""
        grid = self.grid(len(operands[0][0].shape), result, 0.03, 5) if result else []
        inputs = [value for operand in operands for value in operand]
        return [self.node("quantized", *inputs, *grid, kind=kind, attrs=attrs, clip=clip), *grid]

    def layer(self, kind, x, shape, weights=np.int8, zeros="none", **options):
        steps = self._for_weights.integers(-5000, 5000, shape[-1], np.int32)
        bias = [*map(self.constant, (steps, np.full(1, 1e-4, np.float32), np.zeros(1, np.int32)))]
        return self.quantized(kind, [x, self.byte_weights(shape, weights, zeros), bias], **options)

    def convolved(self, x, channels, window=(1, 1), stride=1, pad=0, dilation=1, groups=1, kind="conv", **options):
        axes, shape = len(window), (*window, x[0].shape[-1] // groups, channels)
        geometry = {"strides": (stride,) * axes, "dilations": (dilation,) * axes, "pads": ((pad, pad),) * axes}
        return self.layer(kind, x, shape, groups=groups, **geometry, **options)

    def multiplied(self, x, columns, **options):
        return self.layer("matmul", x, (x[0].shape[-1], columns), **options)

    def compare(self, program, tolerance=None):
        """Each output must come from inputs or views of them, so that no rounding is carried along."""
        graph = self.graph()
        for value, actual in zip(graph.outputs, self.run(program)):
            node = graph.producers[value]
            about, exact = f"{node.name}: {[each.shape for each in node.inputs]} {node.attrs}", self._exact(node)
            allowed = 1e-6 * np.abs(exact).max() if actual.dtype == np.float32 else 0.501
            assert len(np.unique(actual)) > min(actual.size // 8, 20), about
            np.testing.assert_allclose(actual, exact, rtol=0, atol=allowed, err_msg=about)
        return program

    def _exact(self, node):
        producers = self.graph().producers

        def array(value):
            if view := producers.get(value):
                return evaluate(view, [array(view.inputs[0])])[0]
            return (self.arrays[value] if value.data is None else value.data).astype(np.float64)

        pieces = Quantized.of(node)
        reals = [(array(each.tensor) - array(each.zero_point)) * array(each.scale) for each in pieces.operands]
        inner = Node(pieces.kind, tuple(map(self.constant, reals)), (), pieces.attrs, node.name)
        real = evaluate(inner, reals)[0].clip(*pieces.clip)
        if pieces.output is None:
            return real
        limits = np.iinfo(node.output.dtype)
        return (real / array(pieces.output.scale) + array(pieces.output.zero_point)).clip(limits.min, limits.max)

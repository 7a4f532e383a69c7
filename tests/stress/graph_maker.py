"""Seeded random ONNX graphs, so that passes and fusions meet in combinations that nobody wrote down."""

import math
from dataclasses import dataclass

import numpy as np

from tests.onnx_builder import OnnxBuilder
from tests.stress.graph_blocks import BlockSteps
from tests.stress.graph_counts import CountSteps
from tests.stress.graph_layers import SIZES, LayerSteps
from tests.stress.graph_masks import MaskSteps

LARGEST = 60_000


@dataclass(frozen=True)
class Made:
    name: str
    shape: tuple


class GraphMaker(LayerSteps, BlockSteps, MaskSteps, CountSteps):
    """Each `step_` method adds nodes that read `x`. It gives their result and its shape, or None if it cannot."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.model = OnnxBuilder()
        self.made = []
        self.counted = []  # outputs whose shapes depend on the data
        self.grids = {}  # the scale and zero point of each quantised tensor, as numbers or as the names of outputs

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def chance(self, share):
        return self.random.random() < share

    def floats(self, *shape, scale=1.0):
        return np.asarray(self.random.standard_normal(shape) * scale, np.float32)

    def axis(self, x):
        return int(self.random.integers(len(x.shape)))

    def build(self, free):
        """The model, and its input's shape. With `free`, the batch and the axes after the channels may change."""
        rank = self.pick([2, 3, 3, 4, 4, 4, 4])
        shape = (self.pick([1, 1, 2, 3]), *(self.pick(SIZES) for _ in range(rank - 1)))
        declared = [f"size{axis}" if free and axis != 1 else size for axis, size in enumerate(shape)]
        self.made.append(Made(self.model.input("x", declared), shape))
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        steps += [self.step_conv] * 5 + [self.step_activation, self.step_join, self.step_constant_operand] * 3
        steps += [self.step_self_attention, self.step_count, self.step_partial_convolution, self.step_local_energy] * 2
        steps += [self.step_selection]
        wanted = self.random.integers(3, 14)
        while len(self.made) < wanted:
            result = self.pick(steps)(self.made[-1] if self.chance(0.8) else self.pick(self.made))
            if result and math.prod(result[1]) <= LARGEST:
                self.made.append(Made(result[0], tuple(map(int, result[1]))))
        extra = [made.name for made in self.made[1:-1] if self.chance(0.1)]
        grids = [name for grid in self.grids.values() for name in grid if isinstance(name, str)]
        return self.model.finish(self.made[-1].name, *extra, *self.counted, *self.grids, *grids), shape

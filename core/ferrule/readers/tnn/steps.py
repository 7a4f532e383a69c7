"""The int8 steps of a tensor in a calibrated model. They are one grid, or one for each channel."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32
from ferrule.ops import Tensor, check, check_sizes
from ferrule.readers.tnn.stored import INT8
from ferrule.readers.tnn.weights import Entry

#: A tensor's steps are the entry with its name and this.
STEPS_SUFFIX = "_scale_data_"


def _shortest(values: np.ndarray) -> np.ndarray:
    return values[:1] if (values == values[0]).all() else values


@dataclass(frozen=True, eq=False)
class Steps:
    scale: np.ndarray
    zero_point: np.ndarray

    @classmethod
    def of(cls, entry: Entry) -> Steps:
        check("scale" in entry and entry["scale"].dtype == FLOAT32, "its integers have no scales")
        scale = entry["scale"].values.astype(FLOAT32)
        check((np.isfinite(scale) & (scale >= 0)).all(), "a scale is negative or not finite")
        zero_point = entry["zero_point"].values if "zero_point" in entry else np.zeros(1, INT8)
        return cls(_shortest(scale), _shortest(zero_point))

    @property
    def divisor(self) -> np.ndarray:
        """A channel that calibration never saw move has a scale of 0, and stays at its zero point."""
        return np.where(self.scale >= np.finfo(FLOAT32).tiny, self.scale, np.finfo(FLOAT32).max)

    def check_channels(self, channels: int) -> None:
        sizes = self.scale.size, self.zero_point.size
        fits = all(size == 1 or size == channels for size in sizes)
        check_sizes(fits, "{} scales and {} zero points do not fit {} channels", *sizes, channels)

    def _axis(self, x: Tensor, axis: int) -> int | None:
        if self.scale.size == self.zero_point.size == 1:
            return None
        self.check_channels(x.shape[x.axis(axis)])
        return axis

    def integers(self, x: Tensor) -> Tensor:
        return ops.quantize(x, ops.tensor(self.divisor), ops.tensor(self.zero_point), self._axis(x, 1))

    def reals(self, q: Tensor, axis: int = 1) -> Tensor:
        return ops.dequantize(q, ops.tensor(self.scale), ops.tensor(self.zero_point), self._axis(q, axis))

    def unscaled(self) -> Steps:
        return Steps(np.ones(1, FLOAT32), self.zero_point)

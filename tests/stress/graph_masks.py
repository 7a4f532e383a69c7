"""The steps of a random graph that mask and count, and read the results in ways that magnify a last digit."""

import numpy as np
from onnx import TensorProto

from tests.stress.graph_blocks import is_image

FLOAT = {"to": TensorProto.FLOAT}


class MaskSteps:
    """A part of `GraphMaker`. Masks come from the input, because a computed value could fall on either side."""

    #: Whether a comparison may turn a NaN into a number.
    hides_nan = False

    def fits_the_input(self, x):
        first = self.made[0]
        return is_image(x) and is_image(first) and (x.shape[0], *x.shape[2:]) == (first.shape[0], *first.shape[2:])

    def mask(self, channels):
        """Ones with a few holes, or zeros with a few ones, so that some windows are full and some empty."""
        m = self.model
        plane = m.Cast(m.Greater(m.Slice(self.made[0].name, [0], [1], [1]), self.pick([-1.5, 1.3])), **FLOAT)
        return plane if channels == 1 else m.Tile(plane, [1, channels, 1, 1])

    def summed(self, name, weights):
        return self.model.Conv(name, weights, pads=[weights.shape[-1] // 2] * 4)

    def trained(self, outputs, channels):
        return self.floats(outputs, channels, 3, 3, scale=(9 * channels) ** -0.5)

    def holed_features(self, x, width):
        return self.model.Mul(self.convolved(x.name, x.shape[1], width), self.mask(1))

    def tested_for_zero(self, size):
        """`size` is never negative."""
        m, self.hides_nan = self.model, True
        readers = [
            lambda: m.Cast(m.Equal(size, 0.0), **FLOAT),
            lambda: m.Cast(m.Greater(size, 0.0), **FLOAT),
            lambda: m.Sign(size),
            lambda: m.Ceil(m.Min(size, 0.5)),
            lambda: m.Log(m.Add(size, 1e-9)),
            lambda: m.Sqrt(size),
            lambda: m.Div(size, m.Add(size, 1e-9)),
        ]
        return self.pick(readers)()

    def step_count(self, x):
        """Erosion, dilation and the like, as a factor of x."""
        if not self.fits_the_input(x):
            return None
        m, width, window = self.model, self.pick([1, 16, 24]), self.pick([3, 3, 5])
        counts = self.summed(self.mask(width), np.ones((x.shape[1], width, window, window), np.float32))
        full = float(width * window**2)
        readers = [
            lambda: m.Cast(m.Equal(m.Div(counts, full), 1.0), **FLOAT),
            lambda: m.Floor(m.Div(counts, full)),
            lambda: m.Cast(m.Cast(m.Div(counts, float(width)), to=TensorProto.INT32), **FLOAT),
            lambda: m.Cast(m.GreaterOrEqual(counts, 2.0 * width), **FLOAT),
            lambda: self.tested_for_zero(counts),
        ]
        return m.Mul(x.name, self.pick(readers)()), x.shape

    def step_partial_convolution(self, x):
        if not self.fits_the_input(x):
            return None
        m, width, outputs = self.model, self.pick([16, 32]), self.pick([16, 40])
        sums = self.summed(self.holed_features(x, width), self.trained(outputs, width))
        counts = m.Add(self.summed(self.mask(width), np.ones((outputs, width, 3, 3), np.float32)), 1e-8)
        y = m.Div(m.Mul(sums, float(width)), counts) if self.chance(0.5) else m.Mul(sums, m.Div(float(width), counts))
        return y, (x.shape[0], outputs, *x.shape[2:])

    def step_local_energy(self, x):
        if not self.fits_the_input(x):
            return None
        m, width = self.model, self.pick([16, 32])
        features, weights = self.holed_features(x, width), self.trained(width, width)
        if self.chance(0.5):
            energy = self.summed(m.Mul(features, features), np.abs(weights))
        else:
            energy = m.ReduceSum(m.Abs(self.summed(features, weights)), [1])
        return m.Add(features, self.tested_for_zero(energy)), (x.shape[0], width, *x.shape[2:])

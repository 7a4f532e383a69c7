"""The steps of a random graph whose sizes are counted from the data, and are often 0 or 1."""

from statistics import NormalDist

import numpy as np
from onnx import TensorProto


class CountSteps:
    """A part of `GraphMaker`. The input chooses, because a computed value could fall on either side."""

    def chosen_along(self, x, axis):
        """A flag for each place of that axis, or for the first ones. Each input sets others."""
        m = self.model
        length = m.Shape(x.name, start=axis, end=axis + 1)
        values = m.Slice(m.Reshape(self.made[0].name, [-1]), [0], length)
        # One set flag on average makes the counts 0, 1 and 2 about equally likely.
        share = self.pick([0.5, *[1 / (x.shape[axis] + 1)] * 2])
        return m.Greater(values, NormalDist().inv_cdf(1 - share))

    def places_of(self, flags):
        return self.model.Squeeze(self.model.NonZero(flags), [0])

    def expert(self, rows, x, axis):
        """A layer that keeps the shape of the chosen `rows` of x."""
        depth = x.shape[-1]
        if axis < len(x.shape) - 1 and self.chance(0.6):
            rows = self.projected(rows, depth, depth)
        elif axis == 0 and len(x.shape) == 4 and self.chance(0.7):
            rows = self.convolved(rows, x.shape[1], x.shape[1], self.pick([1, 3]))
        return self.activated(rows)

    def step_selection(self, x):
        """Some slices go through a layer, and their sum or their mean joins x."""
        if not x.shape or 0 in x.shape:
            return None
        m, axis = self.model, self.axis(x)
        flags = self.chosen_along(x, axis)
        if self.chance(0.5):
            rows = m.Compress(x.name, flags, axis=axis)
        else:
            rows = m.Gather(x.name, self.places_of(flags), axis=axis)
        rows = self.expert(rows, x, axis)
        if self.chance(0.5):
            self.counted.append(rows)
        total = m.ReduceSum(rows, [axis])
        if self.chance(0.5):
            count = m.Cast(m.Shape(rows, start=axis, end=axis + 1), to=TensorProto.FLOAT)
            total = m.Div(total, m.Max(count, np.float32([1])))
        return m.Add(x.name, total), x.shape

    def step_routed_rows(self, x):
        """As in a mixture of experts: some rows go through a layer, and back to their places."""
        if not x.shape or 0 in x.shape:
            return None
        m = self.model
        places = self.places_of(self.chosen_along(x, 0))
        rows = self.expert(m.Gather(x.name, places), x, 0)
        return m.ScatterND(x.name, m.Unsqueeze(places, [1]), rows), x.shape

"""Models of one node of ai.onnx.ml, and their comparison with onnxruntime."""

from dataclasses import dataclass

import numpy as np
import pytest
from onnx import helper, numpy_helper

from tests.readers.onnx_format.graphs import DRAWS, assert_agrees, load, model, oracle

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
NUMBERS = (np.float32, np.float64, np.int32, np.int64)

#: A quick sample of seeds, and a long sweep.
sweep = pytest.mark.parametrize(
    "seeds", [pytest.param(range(DRAWS), id="sample"), pytest.param(range(100, 700), id="all", marks=pytest.mark.slow)]
)


@dataclass
class Single:
    """Attributes that are None are left out. The first axis of each input is free."""

    operator: str
    inputs: list
    attributes: dict
    version: int = 3
    domain: str = "ai.onnx.ml"

    @property
    def feeds(self):
        return {f"x{at}": x for at, x in enumerate(self.inputs)}

    def built(self, declared=None):
        attributes = {
            name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for name, value in self.attributes.items()
            if value is not None
        }
        outputs = ["label", "y"] if self.operator.endswith("Classifier") else ["y"]
        node = helper.make_node(self.operator, list(self.feeds), outputs, "culprit", domain=self.domain, **attributes)
        made = model([node], declared or [*map(_free_rows, self.feeds.items())], outputs)
        next(entry for entry in made.opset_import if entry.domain == "ai.onnx.ml").version = self.version
        return made

    def run(self, declared=None):
        with load(self.built(declared), threads=1) as session:
            return session.run(self.feeds)

    def assert_agrees(self, about="", stand_in=None):
        """`stand_in` is a node that onnxruntime has a kernel for, and that should give the same."""
        peer = stand_in or self
        actual = self.run()
        for name, expected in oracle(peer.built())(peer.feeds).items():
            pair = actual[name], expected
            if name == "y" and self.attributes.get("post_transform") in ("PROBIT", 4):
                pair = [y * abs(y) for y in pair]  # its root magnifies onnxruntime's rounding near 0
            assert_agrees(*pair, f"{name} of {self.operator}, {about}")


def _free_rows(feed):
    name, x = feed
    shape = [None, *x.shape[1:]] if x.ndim else []
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)


def features(draw, dtype, *shape):
    return (draw.floats(*shape) * (1 if np.dtype(dtype).kind == "f" else 2)).astype(dtype)


def listed(draw, count, scale=1.0):
    return draw.floats(count, scale=scale).tolist()


def labels(draw, count, integers="classlabels_ints"):
    numbers = draw.generator.permutation(50)[:count].tolist()
    return {integers: numbers} if draw.flag() else {"classlabels_strings": [f"é{number}" for number in numbers]}


def texts(*items):
    return np.array(items, object)

"""An input that has a default, through the stand-in."""

import numpy as np
import onnxruntime
import pytest
from onnx import parser

from ferrule.compat import onnxruntime as stand_in

SCALING = """<ir_version: 8, opset_import: ["": 17]>
scaling (float[2] x, float[1] factor) => (float[2] y) <float[1] factor = {2.0}> { y = Mul(x, factor) }"""


@pytest.mark.parametrize("runtime", [onnxruntime, stand_in], ids=["onnxruntime", "stand-in"])
def test_none_leaves_the_default(runtime):
    session = runtime.InferenceSession(parser.parse_model(SCALING).SerializeToString())
    (y,) = session.run(None, {"x": np.float32([1, 3]), "factor": None})
    assert y.tolist() == [2, 6]

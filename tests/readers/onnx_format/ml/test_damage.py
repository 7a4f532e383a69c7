"""Damaged attributes and inputs give results or a refusal, and never a failure of Ferrule's own."""

import numpy as np
import pytest

from ferrule import FerruleError
from ferrule.errors import Defect
from tests.readers.onnx_format import test_text
from tests.readers.onnx_format.graphs import Draw, load
from tests.readers.onnx_format.ml import test_features, test_linear_and_svm, test_trees
from tests.readers.onnx_format.ml.nodes import sweep

MAKERS = [
    *test_features.MAKERS,
    *test_linear_and_svm.MAKERS,
    *test_trees.MAKERS,
    *test_text.MAKERS,
]
ODD = {int: (0, -1, 1, 7, 2**31, 2**63 - 1, -(2**63)), float: (0.0, -1.0, 1e38, np.inf, np.nan), str: ("", "(", "LEAF")}


def damaged_array(draw, array):
    retyped = array if array.dtype == object else array.astype(draw.choice(bool, np.uint8, np.float16, np.int64, float))
    texts = array.astype(str).astype(object)
    return draw.choice(array.ravel()[:0], array.ravel()[1:], array.ravel()[:1].reshape(()), array[None], retyped, texts)


def damaged(draw, value):
    if isinstance(value, np.ndarray):
        return damaged_array(draw, value)
    if not isinstance(value, list):
        return draw.choice(*ODD.get(type(value), ODD[int]))
    at = draw.int(0, len(value) - 1)
    changed = [*value[:at], damaged(draw, value[at]), *value[at + 1 :]]
    return draw.choice(changed, changed, value[1:] or None, value + value[:1])


@sweep
@pytest.mark.filterwarnings("ignore:.*encountered in cast")
@pytest.mark.parametrize("make", MAKERS)
def test_damage_is_run_or_refused(make, seeds):
    for seed in seeds:
        draw = Draw(seed)
        single = make(draw)
        name = draw.choice(None, *single.attributes)
        if name is None:
            single.inputs[0] = damaged_array(draw, single.inputs[0])
        else:
            single.attributes[name] = damaged(draw, single.attributes[name]) if draw.int(0, 5) else None
        refusal = None
        try:
            load(single.built(), threads=1, config={"limits": {"tensor_bytes": 2**26}}).run(single.feeds)
        except FerruleError as error:
            refusal = error
        assert not isinstance(refusal, Defect) and "operator failed" not in str(refusal), f"seed {seed}, {name}"

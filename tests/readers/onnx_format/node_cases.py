"""ONNX's own node tests.

`python -m tests.readers.onnx_format.node_cases [BACKEND] [PATTERN] [STEP]` prints the failures, the tests that fall
back, and a tally. It runs every STEP-th test whose name has the pattern.
"""

import collections
import functools
import re
import sys
import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner

from ferrule.compat import onnx_backend

NATIVE = "on the backend alone"
# The inputs that give a shape, an axis, a count or a branch. A plan may depend on their values, and on no others.
_STEERING = {
    "AffineGrid": [1],
    "BlackmanWindow": [0],
    "CenterCropPad": [1],
    "Col2Im": [1, 2],
    "ConstantOfShape": [0],
    "CumProd": [1],
    "CumSum": [1],
    "DFT": [1, 2],
    "Expand": [1],
    "HammingWindow": [0],
    "HannWindow": [0],
    "If": [0],
    "MaxUnpool": [2],
    "OneHot": [1],
    "Pad": [1, 3],
    "Reshape": [1],
    "Resize": [1, 2, 3],
    "Slice": [1, 2, 3, 4],
    "Split": [1],
    "Squeeze": [1],
    "STFT": [1, 3],
    "Tile": [1],
    "TopK": [1],
    "Unsqueeze": [1],
    "Upsample": [1],
}


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in collect_testcases(None)}


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def _folds_data(case, session):
    steering = {
        name
        for node in case.model.graph.node
        for position, name in enumerate(node.input)
        if position in _STEERING.get(node.op_type, [1] if node.op_type.startswith("Reduce") else [])
    }
    return any(session.inputs[index].name not in steering for index in session._runner._routing[0])


def check(case, backend):
    """Compare as ONNX's runner does, and say how the case ran."""
    prepared = onnx_backend.prepare(case.model, backend=backend, threads=1)
    with prepared.session as session:
        for inputs, expected in case.data_sets:
            for wanted, actual in zip(expected, prepared.run([*map(plain, inputs)]), strict=True):
                pair = (wanted, actual) if isinstance(wanted, list) else ([wanted], [actual])
                Runner.assert_similar_outputs([*map(plain, pair[0])], pair[1], case.rtol, case.atol)
        others = {record.backend for record in session.placement()} - {backend}
        if others:
            return "with a host node" if others == {"host"} else "with fallback"
        return "with an input folded" if _folds_data(case, session) else NATIVE


def main(backend="cpu", pattern="", step=1):
    warnings.simplefilter("ignore")
    tally = collections.Counter()
    for name in [name for name in cases() if re.search(pattern, name)][:: int(step)]:
        try:
            outcome = check(cases()[name], backend)
        except Exception as error:
            tally["failed"] += 1
            print(name, type(error).__name__, " ".join(str(error).split())[:260], flush=True)
            continue
        tally[f"passed {outcome}"] += 1
        if outcome == "with fallback":
            print(name, outcome, flush=True)
    for outcome, count in tally.most_common():
        print(count, outcome)


if __name__ == "__main__":
    main(*sys.argv[1:])

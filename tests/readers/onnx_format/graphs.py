"""Small ONNX models for tests, and their comparison with onnxruntime."""

import os
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import ferrule

onnxruntime.set_default_logger_severity(4)

MICROSOFT = "com.microsoft"
#: More draws make a longer search: FERRULE_TEST_DRAWS=300 pytest tests/readers/onnx_format
DRAWS = int(os.environ.get("FERRULE_TEST_DRAWS", 30))


def info(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def graph(nodes, inputs, outputs, weights=None):
    """Inputs are example arrays by name, or value infos. Outputs are names, or value infos."""
    return helper.make_graph(
        nodes,
        "test",
        [info(*item) for item in inputs.items()] if isinstance(inputs, dict) else inputs,
        [onnx.ValueInfoProto(name=name) if isinstance(name, str) else name for name in outputs],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in (weights or {}).items()],
    )


def model(nodes, inputs, outputs, weights=None, opset=21, functions=()):
    domains = {"": opset, MICROSOFT: 1, "ai.onnx.ml": 3, "local": 1}
    opsets = [helper.make_opsetid(*item) for item in domains.items()]
    built = helper.make_model(graph(nodes, inputs, outputs, weights), opset_imports=opsets, functions=functions)
    built.ir_version = 10
    return built


def oracle(built):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(built.SerializeToString(), options)
    return lambda feeds: dict(zip([output.name for output in session.get_outputs()], session.run(None, feeds)))


def load(built, backend="cpu", **options):
    return ferrule.load(built.SerializeToString(), backend=backend, fallback=False, **options)


def assert_agrees(actual, expected, about="", steps=0):
    """Floats within 1e-4 of the largest magnitude, and integers within `steps`."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), about
    if expected.dtype.kind == "f":
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=1e-2)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * largest, err_msg=about)
    elif steps:
        np.testing.assert_allclose(actual.astype(int), expected.astype(int), rtol=0, atol=steps, err_msg=about)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=about)


def assert_model_agrees(built, *runs, backend="cpu"):
    expect = oracle(built)
    with load(built, backend) as session:
        for feeds in runs:
            actual = session.run(feeds)
            for name, expected in expect(feeds).items():
                assert_agrees(actual[name], expected, name)


@dataclass
class Fed:
    """An input that comes with each run. Any other array is a weight."""

    array: np.ndarray


@dataclass
class Case:
    """One node. `steps` is how far a quantised output may be from onnxruntime's."""

    operator: str
    inputs: list
    attributes: dict = field(default_factory=dict)
    outputs: int | tuple = 1
    domain: str = ""
    steps: int = 0
    #: onnxruntime infers no type for some outputs.
    declares_floats: bool = False

    def __str__(self):
        arrays = [getattr(x, "array", x) for x in self.inputs]
        shown = [x if x is None else x.tolist() if x.size < 9 else f"{x.dtype}{x.shape}" for x in map(_array, arrays)]
        return f"{self.operator}({shown}, {self.attributes})"


def _array(x):
    return None if x is None else np.asarray(x)


def assert_cases_agree(cases, backend, opset=21):
    """All in one model, so that a GPU driver builds one program."""
    nodes, feeds, weights, owners = [], {}, {}, {}
    for number, case in enumerate(cases):
        names = ["" if x is None else f"in{number}_{at}" for at, x in enumerate(case.inputs)]
        feeds |= {name: np.asarray(x.array) for name, x in zip(names, case.inputs) if isinstance(x, Fed)}
        weights |= {name: x for name, x in zip(names, case.inputs) if name and not isinstance(x, Fed)}
        wanted = range(case.outputs) if isinstance(case.outputs, int) else case.outputs
        outputs = [f"out{number}_{at}" if at in wanted else "" for at in range(max(wanted) + 1)]
        owners |= dict.fromkeys(filter(None, outputs), case)
        attributes = {key: value for key, value in case.attributes.items() if value is not None}
        nodes.append(helper.make_node(case.operator, names, outputs, str(case), domain=case.domain, **attributes))
        nodes[-1].name += f" {number}"
    floats = {name: helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in owners}
    declared = [floats[name] if case.declares_floats else name for name, case in owners.items()]
    built = model(nodes, feeds, declared, weights, opset)
    expected = oracle(built)(feeds)
    with load(built, backend) as session:
        actual = session.run(feeds)
    for name, case in owners.items():
        assert_agrees(actual[name], expected[name], f"{name} of {case}", case.steps)


class Draw:
    """Seeded choices, as the plain Python values that attributes need."""

    def __init__(self, seed):
        self.generator = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.generator.integers(low, high + 1))

    def ints(self, low, high, count):
        return [self.int(low, high) for _ in range(count)]

    def flag(self):
        return self.int(0, 1)

    def choice(self, *options):
        return options[self.int(0, len(options) - 1)]

    def maybe(self, value):
        return value if self.flag() else None

    def floats(self, *shape, scale=1.0):
        return np.asarray(self.generator.standard_normal(shape) * scale, np.float32)

    def uniform(self, low, high, *shape):
        return np.asarray(self.generator.uniform(low, high, shape), np.float32)

    def integers(self, dtype, *shape, low=None, high=None):
        low, high = np.iinfo(dtype).min if low is None else low, np.iinfo(dtype).max if high is None else high
        return np.asarray(self.generator.integers(low, high, shape, dtype, endpoint=True))

    def weight(self, array):
        """Usually a constant, and sometimes computed."""
        return array if self.int(0, 3) else Fed(array)


def check_draws(make, backend, opset=21):
    count = DRAWS // 10 if backend == "opencl" else DRAWS  # each draw brings kernels to compile
    assert_cases_agree([make(Draw(seed)) for seed in range(count)], backend, opset)

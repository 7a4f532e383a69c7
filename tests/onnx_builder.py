"""Small ONNX models in a few lines, and onnxruntime's answer for them."""

import os

import numpy as np
from onnx import helper, numpy_helper

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime


def _declared(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


class OnnxBuilder:
    """`model.Add(x, 2.0)` adds a node and gives its output's name. Arguments that are not names become constants."""

    def __init__(self, prefix=""):
        self.prefix = prefix
        self.nodes, self.inputs, self.constants = [], [], []

    def input(self, name, shape, dtype=np.float32):
        self.inputs.append(_declared(name, dtype, shape))
        return name

    def constant(self, contents):
        array = np.asarray(contents)
        if array.dtype == np.float64 and not isinstance(contents, np.ndarray):
            array = array.astype(np.float32)
        name = f"{self.prefix}constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def __getattr__(self, operator):
        if not operator[0].isupper():
            raise AttributeError(operator)

        def add(*inputs, outputs=1, **attributes):
            name = f"{self.prefix}{operator}{len(self.nodes)}"
            names = [name] if outputs == 1 else [f"{name}.{index}" for index in range(outputs)]
            inputs = [item if isinstance(item, str) else self.constant(item) for item in inputs]
            self.nodes.append(helper.make_node(operator, inputs, names, name, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def graph(self, *outputs, shapes=()):
        """`shapes` declares the dtype and shape of some outputs."""
        declared = [
            _declared(name, *shapes[name]) if name in shapes else helper.make_empty_tensor_value_info(name)
            for name in outputs
        ]
        return helper.make_graph(self.nodes, self.prefix or "test", self.inputs, declared, self.constants)

    def finish(self, *outputs, opset=19, shapes=()):
        opsets = [helper.make_opsetid("", opset)]
        return helper.make_model(
            self.graph(*outputs, shapes=shapes), opset_imports=opsets, ir_version=9
        ).SerializeToString()


def oracle(model):
    """onnxruntime with its optimisations off, as a function from inputs to outputs by name."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs)))


def random_floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def assert_same(actual, expected, tolerance=1e-4):
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape), name
        finite = np.abs(wanted[np.isfinite(wanted)].astype(float))
        limit = tolerance * finite.max(initial=0) if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(actual[name].astype(float), wanted.astype(float), rtol=0, atol=limit, err_msg=name)

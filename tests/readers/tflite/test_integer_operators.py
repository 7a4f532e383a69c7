"""Each operator of the integer models, on LiteRT's own inputs to it. Whole models hide a zero point off by one."""

import copy
import functools

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import ferrule
from tests.models.support import require_backend, zoo_inputs, zoo_path
from tests.readers.tflite.building import Model

MODELS = ["mobilenet_v2_int8", "ssd_mobilenet_v1_uint8", "keyword_spotting_int8", "lstm_mnist_int8"]
CONVOLUTIONS = (schema.BuiltinOperator.CONV_2D, schema.BuiltinOperator.DEPTHWISE_CONV_2D)


def every_tensor(path, feeds):
    """A function from a tensor's number to its value in LiteRT."""
    interpreter = Interpreter(
        str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF, experimental_preserve_all_tensors=True
    )
    interpreter.allocate_tensors()
    interpreter.reset_all_variables()
    for detail in interpreter.get_input_details():
        interpreter.set_tensor(detail["index"], feeds[detail["name"]])
    interpreter.invoke()
    return interpreter.get_tensor


@functools.cache
def separated(name):
    """A model in which each operator has inputs and outputs of its own, and LiteRT's values for both."""
    path, model = zoo_path(f"{name}.tflite"), Model()
    value_of = every_tensor(path, zoo_inputs(f"{name}.tflite"))
    model.table = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    (graph,), model.table.signatureDefs = model.table.subgraphs, []
    computed = {*graph.inputs, *(index for operator in graph.operators for index in operator.outputs)}
    graph.inputs, graph.outputs, feeds, expected = [], [], {}, []
    for operator in graph.operators:
        operator.inputs = list(operator.inputs)
        for slot, index in enumerate(operator.inputs):
            if index in computed:
                operator.inputs[slot] = len(graph.tensors)
                graph.inputs.append(len(graph.tensors))
                graph.tensors.append(copy.copy(graph.tensors[index]))
                graph.tensors[-1].name = f"input {len(feeds)}"
                feeds[graph.tensors[-1].name] = value_of(index)
        code = model.table.operatorCodes[operator.opcodeIndex]
        graph.outputs += list(operator.outputs)
        expected += [(max(code.builtinCode, code.deprecatedBuiltinCode), value_of(i)) for i in operator.outputs]
    return model.bytes(), feeds, expected


@pytest.mark.parametrize("backend", ["reference", "cpu", "opencl"])
@pytest.mark.parametrize("name", MODELS)
def test_each_operator_is_within_one_step(name, backend):
    require_backend(backend)
    content, feeds, expected = separated(name)
    with ferrule.load(content, backend=backend, fallback=False) as session:
        results = session.run(feeds)
    for (tensor, actual), (operator, wanted) in zip(results.items(), expected, strict=True):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), tensor
        bound = 1e-5 if wanted.dtype.kind == "f" else 1
        assert np.abs(actual.astype(np.float64) - wanted).max() <= bound, tensor
        if operator in CONVOLUTIONS:
            assert (actual == wanted).mean() >= 0.93, tensor

"""Takes a model apart, so that each operator can be run on LiteRT's own inputs to it."""

import copy

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import ferrule
from tests.readers.tflite.building import Model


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


def separated(path, feeds):
    """A model in which each operator has inputs and outputs of its own, and LiteRT's values for both."""
    model, value_of = Model(), every_tensor(path, feeds)
    model.table = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    (graph,), model.table.signatureDefs = model.table.subgraphs, []
    computed = set(graph.inputs)
    for operator in graph.operators:  # not the weights that an operator widens or unpacks
        if not computed.isdisjoint(operator.inputs):
            computed.update(operator.outputs)
    graph.inputs, graph.outputs, feeds, expected = [], [], {}, []
    for operator in graph.operators:
        if computed.isdisjoint(operator.outputs):
            continue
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


def assert_operators_agree(path, feeds, backend):
    """Each operator of an integer model is within one step. Whole models hide a zero point that is off by one."""
    content, feeds, expected = separated(path, feeds)
    with ferrule.load(content, backend=backend, fallback=False) as session:
        results = session.run(feeds)
    for (tensor, actual), (operator, wanted) in zip(results.items(), expected, strict=True):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), tensor
        bound = 1e-5 if wanted.dtype.kind == "f" else 1
        assert np.abs(actual.astype(np.float64) - wanted).max() <= bound, tensor
        if operator in (schema.BuiltinOperator.CONV_2D, schema.BuiltinOperator.DEPTHWISE_CONV_2D):
            assert (actual == wanted).mean() >= 0.93, tensor

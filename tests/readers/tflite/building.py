"""Builds small .tflite files with LiteRT's own schema, and holds Ferrule to LiteRT on them."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import ferrule

NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)
SAME, VALID = 0, 1


@dataclass
class T:
    """A tensor. With `data` it is a constant, unless it is `fed`."""

    data: np.ndarray | None = None
    dtype: object = np.float32
    shape: tuple = ()
    fed: bool = False
    scale: object = None
    zero: object = 0
    axis: int = 0
    fields: dict = field(default_factory=dict)
    raw: bytes | None = None

    def __post_init__(self):
        if self.data is not None:
            self.data = np.asarray(self.data)
            self.dtype, self.shape = self.data.dtype, self.data.shape


def fed(data, **more):
    return T(data, fed=True, **more)


def ints(*numbers):
    return np.array(numbers, np.int32)


def variable(shape, dtype=np.float32, **more):
    return T(None, dtype, shape, fields={"isVariable": True}, **more)


def type_number(dtype):
    return getattr(schema.TensorType, "STRING" if np.dtype(dtype).kind in "OUS" else np.dtype(dtype).name.upper())


def options(kind, /, **fields):
    made = getattr(schema, f"{kind}OptionsT")()
    for name, value in fields.items():
        assert hasattr(made, name), name
        setattr(made, name, value)
    return made


def _bytes(data):
    if data.dtype.kind not in "OUS":
        return data.tobytes()
    texts = [text.encode() for text in data.flat]
    offsets = np.cumsum([4 * (len(texts) + 2), *map(len, texts)])
    return ints(len(texts), *offsets).tobytes() + b"".join(texts)


class Graph:
    def __init__(self, model):
        self.model = model
        self.table = schema.SubGraphT()
        self.table.tensors, self.table.operators, self.table.inputs, self.table.outputs = [], [], [], []
        self.feeds = {}

    def add(self, spec):
        """The number of a tensor. A plain array is a constant."""
        if spec is None or isinstance(spec, int):
            return -1 if spec is None else spec
        spec = spec if isinstance(spec, T) else T(spec)
        index, tensor = len(self.table.tensors), schema.TensorT()
        tensor.name, tensor.shape, tensor.type = f"t{index}", list(spec.shape), type_number(spec.dtype)
        if spec.scale is not None:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = np.ravel(spec.scale).astype(np.float32)
            tensor.quantization.zeroPoint = np.zeros(np.size(spec.scale), np.int64) + spec.zero
            tensor.quantization.quantizedDimension = spec.axis
        if spec.data is not None and not spec.fed:
            tensor.buffer = len(self.model.table.buffers)
            self.model.table.buffers.append(schema.BufferT())
            self.model.table.buffers[-1].data = np.frombuffer(spec.raw or _bytes(spec.data), np.uint8)
        for name, value in spec.fields.items():
            setattr(tensor, name, value)
        if spec.fed:
            self.table.inputs.append(index)
            self.feeds[tensor.name] = spec.data
        self.table.tensors.append(tensor)
        return index

    def apply(self, name, inputs, outputs=(np.float32,), given=None, *, custom=None, intermediates=(), version=1):
        """Add an operator. An output is a `T` or just a dtype."""
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, name if custom is None else "CUSTOM")
        code.deprecatedBuiltinCode, code.version = min(code.builtinCode, 127), version
        if custom is not None:
            code.customCode, operator.customOptions = name, np.frombuffer(custom, np.uint8)
        operator.opcodeIndex = len(self.model.table.operatorCodes)
        self.model.table.operatorCodes.append(code)
        operator.inputs = [*map(self.add, inputs)]
        operator.outputs = [self.add(out if isinstance(out, T) else T(None, out)) for out in outputs]
        operator.intermediates = [*map(self.add, intermediates)]
        kind = type(given).__name__[:-1]
        if hasattr(schema.BuiltinOptions, kind):
            operator.builtinOptionsType, operator.builtinOptions = getattr(schema.BuiltinOptions, kind), given
        elif given is not None:
            operator.builtinOptions2Type, operator.builtinOptions2 = getattr(schema.BuiltinOptions2, kind), given
        self.table.operators.append(operator)
        return operator.outputs

    def gives(self, *outputs):
        self.table.outputs = list(outputs)
        return self.model


class Model:
    def __init__(self):
        self.table = schema.ModelT()
        self.table.version, self.table.buffers = 3, [schema.BufferT()]
        self.table.operatorCodes, self.table.subgraphs, self.table.signatureDefs = [], [], []
        self.main = self.graph()

    def graph(self):
        graph = Graph(self)
        self.table.subgraphs.append(graph.table)
        return graph

    def sign(self, key, number, inputs, outputs):
        def entries(indices):
            return [schema.TensorMapT(name=name, tensorIndex=index) for name, index in indices.items()]

        self.table.signatureDefs.append(
            schema.SignatureDefT(entries(inputs), entries(outputs), signatureKey=key, subgraphIndex=number)
        )

    def bytes(self):
        builder = flatbuffers.Builder(0)
        builder.Finish(self.table.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def single(*arguments, **more):
    """A model of one operator."""
    graph = Model().main
    return graph.gives(*graph.apply(*arguments, **more))


def litert(content, resolver=OpResolverType.BUILTIN_REF):
    """A function of inputs by name. Variables last from call to call."""
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=resolver)

    def run(feeds):
        for detail in interpreter.get_input_details():
            if tuple(detail["shape"]) != feeds[detail["name"]].shape:
                interpreter.resize_tensor_input(detail["index"], feeds[detail["name"]].shape)
        interpreter.allocate_tensors()
        for detail in interpreter.get_input_details():
            interpreter.set_tensor(detail["index"], feeds[detail["name"]])
        interpreter.invoke()
        return {detail["name"]: interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()}

    return run


def assert_close(actual, expected, *, steps=0, of_range=1e-5):
    assert list(actual) == list(expected), "the outputs have other names"
    for name, wanted in expected.items():
        got = actual[name]
        if wanted.dtype.kind in "OS":
            assert got.tolist() == np.vectorize(bytes.decode)(wanted).tolist()
            continue
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "fc":
            np.testing.assert_allclose(got, wanted, rtol=0, atol=of_range * np.abs(wanted).max(initial=1e-6))
        else:
            np.testing.assert_allclose(got.astype(np.int64), wanted.astype(np.int64), rtol=0, atol=steps)


def agree(model, *, runs=1, resolver=OpResolverType.BUILTIN_REF, backend="reference", **tolerance):
    """Each of several runs, so that state is compared too."""
    content = model.bytes()
    oracle, session = litert(content, resolver), ferrule.load(content, backend=backend)
    for _ in range(runs):
        assert_close(session.run(model.main.feeds), oracle(model.main.feeds), **tolerance)

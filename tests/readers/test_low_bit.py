"""Low-bit weights of every format stay in their bits, and give what their home runtime gives."""

import ml_dtypes
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType
from onnx import helper
from onnx.helper import make_node

import ferrule
from tests.onnx_builder import OnnxBuilder, assert_same, oracle, random_floats
from tests.readers.mnn import building as mnn
from tests.readers.tflite import building as tflite

random = np.random.default_rng(0)
ROWS, DEPTH = 72, 128


def in_blocks(session):
    """The attributes of each node that has weights in blocks. No large constant may be left as floats."""
    nodes = [node for graph in session._graphs(None) for node in graph.nodes]
    constants = [value for node in nodes for value in node.inputs if value.data is not None]
    assert not any(value.size >= ROWS * DEPTH and value.dtype.kind == "f" for value in constants)
    assert {record.backend for record in session.placement()} == {"cpu"}
    return [(node.kind, node.attrs["bits"], node.attrs["rounds"]) for node in nodes if node.kind.startswith("block_")]


def with_microsoft(m, output):
    for node in m.nodes:
        node.domain = "com.microsoft"
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(m.graph(output), opset_imports=opsets, ir_version=10).SerializeToString()


def check_onnx(model, inputs, expected, tolerance=1e-5):
    session = ferrule.load(model)
    assert_same(session.run(inputs), oracle(model)(inputs), tolerance)
    assert in_blocks(session) == [expected]


def random_bytes(*shape):
    return random.integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize(("level", "tolerance"), [(0, 1e-5), (1, 1e-5), (4, 1e-3)])
@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("rows", [1, 9])
def test_matmul_nbits_rounds_where_onnxruntime_does(rows, has_zero_points, level, tolerance):
    m = OnnxBuilder()
    pieces = [random_bytes(ROWS, 4, 16), random_floats(ROWS, 4), *[random_bytes(ROWS, 2)] * has_zero_points]
    y = m.MatMulNBits(m.input("x", [rows, DEPTH]), *pieces, K=DEPTH, N=ROWS, block_size=32, accuracy_level=level)
    check_onnx(with_microsoft(m, y), {"x": random_floats(rows, DEPTH)}, ("block_matmul", 4, level == 4), tolerance)


@pytest.mark.parametrize("has_whole_blocks", [True, False])
def test_matmul_nbits_with_a_block_for_each_column(has_whole_blocks):
    groups = random.permutation(np.arange(DEPTH) // 32) if has_whole_blocks else random.integers(0, 4, DEPTH)
    m = OnnxBuilder()
    pieces = [random_bytes(ROWS, 4, 16), random_floats(ROWS, 4), random_bytes(ROWS, 2), groups.astype(np.int32)]
    model = with_microsoft(m, m.MatMulNBits(m.input("x", [3, DEPTH]), *pieces, K=DEPTH, N=ROWS, block_size=32))
    x, session = random_floats(3, DEPTH), ferrule.load(model)
    codes, zeros = (np.stack([each & 15, each >> 4], -1).reshape(ROWS, -1) for each in (pieces[0], pieces[2]))
    matrix = (codes - zeros[:, groups].astype(np.float32)) * pieces[1][:, groups]
    assert_same(session.run(x), {"MatMulNBits0": x @ matrix.T}, 1e-5)
    assert not has_whole_blocks or in_blocks(session) == [("block_matmul", 4, False)]


@pytest.mark.parametrize(("rows", "depth", "block"), [(1, DEPTH, 64), (9, DEPTH, 16), (3, 144, 64), (2, 160, 256)])
@pytest.mark.parametrize("kind", [0, 1])
def test_matmul_bnb4(kind, rows, depth, block):
    m, sizes = OnnxBuilder(), {"K": depth, "N": ROWS, "block_size": block}
    pieces = random_bytes(ROWS * depth // 2), random_floats(ROWS * depth // block)
    y = m.MatMulBnb4(m.input("x", [rows, depth]), *pieces, quant_type=kind, **sizes)
    check_onnx(with_microsoft(m, y), {"x": random_floats(rows, depth)}, ("block_matmul", 4, False))


@pytest.mark.parametrize("pixels", [(1, 1), (70, 1), (4, 5), (9,)])
def test_dequantized_weights_of_a_convolution_that_is_a_product(pixels):
    m, steps = OnnxBuilder(), random_bytes(ROWS, DEPTH, *[1] * len(pixels))
    w = m.DequantizeLinear(steps, random_floats(ROWS), random_bytes(ROWS), axis=0)
    y = m.Conv(m.input("x", [2, DEPTH, *pixels]), w, random_floats(ROWS))
    check_onnx(m.finish(y, opset=21), {"x": random_floats(2, DEPTH, *pixels)}, ("block_matmul", 8, False))


@pytest.mark.parametrize("dtype", [np.uint8, ml_dtypes.int4, ml_dtypes.uint4])
def test_gather_block_quantized(dtype):
    in_a_byte = 2 if dtype == np.uint8 else 1
    table, zeros = (random_bytes(ROWS, count // in_a_byte).astype(dtype) for count in (DEPTH, 4))
    m = OnnxBuilder()
    y = m.GatherBlockQuantized(table, m.input("ids", [3], np.int64), random_floats(ROWS, 4), zeros, block_size=32)
    check_onnx(with_microsoft(m, y), {"ids": np.array([71, 0, -2])}, ("block_gather", 4, False))


@pytest.mark.parametrize(("dtype", "bits"), [(np.int8, 8), (np.uint8, 8), (ml_dtypes.int4, 4), (ml_dtypes.uint4, 4)])
@pytest.mark.parametrize("layout", ["tensor", "columns", "blocks", "transposed blocks", "gathered blocks"])
def test_dequantized_weights_that_meet_floats(layout, dtype, bits):
    shape, scales, attributes = {
        "tensor": ((DEPTH, ROWS), (), {}),
        "columns": ((DEPTH, ROWS), (ROWS,), {"axis": 1}),
        "blocks": ((DEPTH, ROWS), (4, ROWS), {"axis": 0, "block_size": 32}),
    }.get(layout, ((ROWS, DEPTH), (ROWS, 2), {"axis": 1, "block_size": 64}))
    m = OnnxBuilder()
    steps, zeros = (random_bytes(*each).astype(dtype) for each in (shape, scales))
    w = m.DequantizeLinear(steps, np.asarray(random_floats(*scales)), zeros, **attributes)
    if layout == "gathered blocks":
        y, inputs, kind = m.Gather(w, m.input("x", [2], np.int64)), {"x": np.array([5, -1])}, "block_gather"
    else:
        y = m.MatMul(m.input("x", [3, DEPTH]), m.Transpose(w) if layout == "transposed blocks" else w)
        inputs, kind = {"x": random_floats(3, DEPTH)}, "block_matmul"
    check_onnx(m.finish(y, opset=21), inputs, (kind, bits, False))


@pytest.mark.parametrize("bits", [3, 4, 8])
@pytest.mark.parametrize("flags", ["", "--weightQuantAsymmetric=0", "--weightQuantBlock 32"])
def test_mnn(flags, bits, tmp_path):
    session = checked_mnn_product(tmp_path, "--weightQuantBits", str(bits), *flags.split())
    assert in_blocks(session) == [("block_matmul", bits, False)]


@pytest.mark.parametrize("pixels", [(70, 1), (4, 5)])
def test_mnn_convolution_that_is_a_product(pixels, tmp_path):
    feeds, constants = {"x": mnn.normal(2, DEPTH, *pixels)}, {"w": mnn.normal(ROWS, DEPTH, 1, 1), "b": mnn.normal(ROWS)}
    source = mnn.onnx_file(tmp_path, [make_node("Conv", ["x", "w", "b"], ["y"])], feeds, constants)
    file = mnn.convert(source, "--weightQuantBits", "4", "--weightQuantBlock", "32")
    assert in_blocks(mnn.agree_on_file(file, feeds, backend="cpu")) == [("block_matmul", 4, False)]


def test_mnn_in_half_precision(tmp_path):
    (graph,) = checked_mnn_product(tmp_path, "--fp16")._graphs(None)
    assert [node.inputs[1].data.dtype for node in graph.nodes if node.kind == "matmul"] == [np.float16]


def checked_mnn_product(folder, *flags):
    feeds, constants = {"x": mnn.normal(5, DEPTH)}, {"w": mnn.normal(DEPTH, ROWS), "b": mnn.normal(ROWS)}
    source = mnn.onnx_file(folder, [make_node("Gemm", ["x", "w", "b"], ["y"])], feeds, constants)
    return mnn.agree_on_file(mnn.convert(source, *flags), feeds, backend="cpu")


def check_tflite(model, expected, **tolerance):
    tflite.agree(model, resolver=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES, backend="cpu", **tolerance)
    assert in_blocks(ferrule.load(model.bytes())) == [expected]


def test_tflite_hybrid():
    w = tflite.T(random.integers(-127, 128, (ROWS, DEPTH), np.int8), scale=random.uniform(0.01, 0.02, ROWS).tolist())
    inputs = [tflite.fed(random_floats(3, DEPTH)), w, random_floats(ROWS)]
    model = tflite.single("FULLY_CONNECTED", inputs, given=tflite.options("FullyConnected"))
    check_tflite(model, ("block_matmul", 8, False), of_range=2e-2)


@pytest.mark.parametrize("pixels", [(1, 1), (1, 70), (4, 5)])
def test_tflite_hybrid_convolution_that_is_a_product(pixels):
    steps = random.integers(-127, 128, (ROWS, 1, 1, DEPTH), np.int8)
    inputs = [
        tflite.fed(random_floats(2, *pixels, DEPTH)),
        tflite.T(steps, scale=random.uniform(0.01, 0.02, ROWS).tolist()),
    ]
    given = tflite.options("Conv2D", strideW=1, strideH=1)
    model = tflite.single("CONV_2D", [*inputs, random_floats(ROWS)], given=given)
    check_tflite(model, ("block_matmul", 8, False), of_range=2e-2)


def test_tflite_blocks():
    steps, scales = random.integers(-8, 8, (ROWS, DEPTH), np.int8), random.uniform(0.1, 1, (ROWS, 4)).astype(np.float16)
    graph, raw = tflite.Model().main, (steps[:, ::2] & 15 | steps[:, 1::2] << 4).tobytes()
    blocks = schema.BlockwiseQuantizationT(scales=graph.add(scales), zeroPoints=-1, blockSize=32)
    quantization = schema.QuantizationParametersT(detailsType=2, details=blocks)
    w = tflite.T(steps, raw=raw, fields={"type": schema.TensorType.INT4, "quantization": quantization})
    inputs = [tflite.fed(random_floats(3, DEPTH)), w, random_floats(ROWS)]
    model = graph.gives(*graph.apply("FULLY_CONNECTED", inputs, given=tflite.options("FullyConnected")))
    check_tflite(model, ("block_matmul", 4, True), of_range=2e-2)

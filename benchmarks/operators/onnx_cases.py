"""ONNX's operators, whose home is onnxruntime. A case's name begins with its operator's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from benchmarks.operators.operands import Operand, boxes, fixed, flags, reals, shares, weights, whole, word, words
from tests.onnx_builder import OnnxBuilder, onnxruntime

CASES: dict[str, Callable[[], tuple[bytes, dict[str, np.ndarray]]]] = {}
FIRST = "Conv 3x3"

MS: dict[str, Any] = {"domain": "com.microsoft"}
ML: dict[str, Any] = {"domain": "ai.onnx.ml"}
F32, I32, U8, I8 = np.float32, np.int32, np.uint8, np.int8
MAP, TOKENS = (1, 64, 80, 80), (1, 384, 768)


def at_home(model: bytes) -> Callable[[dict[str, Any]], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def serialized(m: OnnxBuilder, results: str | list[str], opset: int = 21) -> bytes:
    versions = {"": opset, "com.microsoft": 1, "ai.onnx.ml": 3}
    opsets = [helper.make_opsetid(*pair) for pair in versions.items()]
    graph = m.graph(*([results] if isinstance(results, str) else results))
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def case(name: str, *operands: Any, opset: int = 21, **attributes: Any) -> None:
    def build() -> tuple[bytes, dict[str, np.ndarray]]:
        m, feeds, inputs = OnnxBuilder(), {}, []
        for place, operand in enumerate(operands):
            array = operand.make() if isinstance(operand, Operand) else operand
            if isinstance(operand, Operand) and operand.is_fed:
                feeds[f"x{place}"] = array
                array = m.input(f"x{place}", array.shape, array.dtype)
            inputs.append(array)
        made = {key: item.make().tolist() if isinstance(item, Operand) else item for key, item in attributes.items()}
        return serialized(m, getattr(m, name.split()[0])(*inputs, **made), opset), feeds

    CASES[name] = build


def each(names: str, *operands: Any, suffix: str = "", **attributes: Any) -> None:
    for name in names.split():
        case(f"{name} {suffix}".strip(), *operands, **attributes)


X, T, POSITIVE = reals(*MAP), reals(*TOKENS), shares(*MAP)

# Elementwise
each("Abs Neg Sign Ceil Floor Round Exp Erf Sin Cos Tan Atan Sinh Cosh Tanh Asinh IsNaN IsInf Identity Dropout", X)
each("Relu LeakyRelu Elu Celu Selu Gelu Mish Sigmoid HardSigmoid HardSwish Softplus Softsign ThresholdedRelu Shrink", X)
each("Sqrt Log Reciprocal Asin Acos Atanh", POSITIVE)
case("Acosh", reals(*MAP, low=1, high=9))
each("Add Sub Mul Div Max Min Sum Mean Equal Less LessOrEqual Greater GreaterOrEqual", X, X)
each("Add Mul PRelu", X, weights(64, 1, 1), suffix="by channel")
each("Add Mul Div Mod Equal", whole(*MAP, high=999), 7, suffix="int64")
each("And Or Xor", flags(*MAP), flags(*MAP))
each("BitwiseAnd BitwiseOr BitwiseXor", *[whole(*MAP, high=999, dtype=I32)] * 2)
case("BitwiseNot", whole(*MAP, high=999, dtype=I32))
case("BitShift", whole(*MAP, high=255, dtype=U8), U8(4), direction="RIGHT")
case("Not", flags(*MAP))
case("Mod float", X, 0.7, fmod=1)
case("Clip", X, 0.0, 1.0)
for exponent in (2.0, 3.0, 0.5, -0.5, 0.3):
    case(f"Pow {exponent:g}", POSITIVE, exponent)
case("Where", flags(*MAP), X, X)
case("Where mask", flags(1, 1, 256, 256), reals(1, 12, 256, 256), -1e4)
for label, to in (("int64", TensorProto.INT64), ("float16", TensorProto.FLOAT16), ("bool", TensorProto.BOOL)):
    case(f"Cast to {label}", X, to=to)
for dtype in (U8, np.int64, np.float16, bool):
    case(f"Cast from {np.dtype(dtype)}", reals(*MAP, low=0, dtype=dtype), to=TensorProto.FLOAT)

# Along axes
REDUCTIONS = "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp"
each(REDUCTIONS + " ReduceLogSum", shares(*TOKENS), [-1])
each("ReduceSum ReduceMean ReduceMax ReduceL2", X, [1], suffix="of channels")
each("ReduceSum ReduceMax", reals(100_000, 4), [1], suffix="of short rows")
each("GlobalAveragePool GlobalMaxPool", X)
case("GlobalLpPool", X, opset=18)
each("ArgMax ArgMin", reals(32, 32_000), axis=-1)
case("ArgMax of channels", reals(1, 21, 256, 256), axis=1)
case("ArgMax of short rows", reals(8400, 80), axis=1)
each("Softmax LogSoftmax Hardmax", reals(12, 256, 256))
each("Softmax LogSoftmax", reals(1, 21, 256, 256), axis=1, suffix="of channels")
case("Softmax of pairs", reals(100_000, 2))
case("CumSum", T, 2)
case("CumSum of rows", T, 1)
for rows, size, k in ((1, 150_000, 50), (1, 200_000, 2000), (4096, 64, 2), (1024, 1024, 20), (1, 32_000, 32_000)):
    case(f"TopK {k} of {size}", reals(rows, size), [k], outputs=2)
case("LayerNormalization", T, weights(768), weights(768))
case("RMSNormalization", T, weights(768), opset=23)
case("SimplifiedLayerNormalization", T, weights(768))
each("InstanceNormalization", X, weights(64), weights(64))
case("GroupNormalization", X, weights(64), weights(64), num_groups=8)
case("BatchNormalization", X, *[fixed(shares(64))] * 4)
case("LpNormalization", T)
case("MeanVarianceNormalization", X)
case("LRN", X, size=5)

# Layers
case("Conv 3x3", X, weights(64, 64, 3, 3), pads=[1] * 4)
case("Conv 1x1", X, weights(128, 64, 1, 1))
case("Conv depthwise", X, weights(64, 1, 3, 3), pads=[1] * 4, group=64)
case("Conv with a multiplier", X, weights(128, 1, 3, 3), pads=[1] * 4, group=64)
case("Conv in small groups", X, weights(64, 4, 3, 3), pads=[1] * 4, group=16)
case("Conv of patches", reals(1, 3, 224, 224), weights(384, 3, 16, 16), strides=[16, 16])
case("Conv of a signal", reals(1, 1, 160_000), weights(258, 1, 256), strides=[128])
case("Conv depthwise of a signal", reals(1, 256, 1000), weights(256, 1, 31), pads=[15, 15], group=256)
case("Conv blur", reals(1, 3, 256, 256), weights(3, 1, 5, 5), group=3)
case("Conv 3-D", reals(1, 16, 16, 32, 32), weights(32, 16, 3, 3, 3), pads=[1] * 6)
case("Conv 3-D depthwise", reals(1, 48, 8, 28, 28), weights(48, 1, 3, 3, 3), pads=[1] * 6, group=48)
UP: dict[str, Any] = {"strides": [2, 2], "pads": [1] * 4}
case("ConvTranspose", reals(1, 64, 40, 40), weights(64, 32, 4, 4), **UP)
case("ConvTranspose to a picture", X, weights(64, 3, 3, 3), **UP)
for inputs, outputs, taps, stride in ((64, 1, 2, 2), (32, 2, 3, 2), (64, 3, 4, 2), (32, 4, 4, 4), (56, 1, 9, 3)):
    FEW: dict[str, Any] = {"strides": [stride] * 2, "pads": [(taps - stride + 1) // 2] * 4}
    LAYER = reals(1, inputs, 128, 128), weights(inputs, outputs, taps, taps), weights(outputs)
    case(f"ConvTranspose {taps}x{taps} by {stride} to {outputs}", *LAYER, **FEW)
case("ConvTranspose depthwise", reals(1, 64, 40, 40), weights(64, 1, 4, 4), group=64, **UP)
case("ConvTranspose of a signal", reals(1, 128, 400), weights(128, 64, 16), strides=[8], pads=[4, 4])
case("ConvTranspose with computed weights", reals(1, 64, 40, 40), reals(64, 64, 3, 3), **UP)
case("ConvTranspose 3-D", reals(1, 32, 16, 16, 16), weights(32, 16, 2, 2, 2), strides=[2] * 3)
case("DeformConv", reals(1, 64, 40, 40), weights(64, 64, 3, 3), reals(1, 18, 40, 40), pads=[1] * 4)
each("MaxPool AveragePool LpPool", X, kernel_shape=[3, 3], **UP)
each("MaxPool AveragePool", reals(1, 128, 20, 20), kernel_shape=[13, 13], pads=[6] * 4, suffix="wide")
each("MaxPool AveragePool", reals(1, 1, 512, 512), kernel_shape=[9, 9], pads=[4] * 4, suffix="of one channel")
each("MaxPool AveragePool", reals(1, 16, 16, 48, 48), kernel_shape=[2] * 3, strides=[2] * 3, suffix="3-D")
case("MaxPool with indices", X, kernel_shape=[2, 2], strides=[2, 2], outputs=2)
case("MaxUnpool", X, whole(*MAP, high=64 * 160 * 160), kernel_shape=[2, 2], strides=[2, 2])
case("MatMul", reals(128, 768), weights(768, 768))
case("MatMul of a row", reals(1, 1024), weights(1024, 1024))
case("MatMul by a column", reals(4096, 256), reals(256, 1))
case("MatMul of batches", reals(12, 128, 64), reals(12, 64, 128))
case("MatMul of tiny batches", reals(20_000, 3, 3), reals(20_000, 3, 1))
case("Gemm", reals(32, 1024), weights(1000, 1024), weights(1000), transB=1)
case("Einsum", reals(1, 100, 256), reals(1, 256, 40, 40), equation="bqc,bchw->bqhw")
for name, gates in (("LSTM", 4), ("GRU", 3), ("RNN", 1)):
    for batch in (1, 16):
        matrices = weights(1, gates * 256, 128), weights(1, gates * 256, 256)
        case(f"{name} batch {batch}", reals(50, batch, 128), *matrices, hidden_size=256)
case("Attention", *[reals(1, 8, 256, 64)] * 3, is_causal=1, opset=23)
case("RotaryEmbedding", reals(1, 8, 512, 64), *[reals(1, 512, 32)] * 2, opset=23)
case("STFT", reals(1, 160_000, 1), 160, weights(400), 400)
case("STFT long", reals(1, 160_000, 1), 512, weights(2048), 2048)
case("DFT", reals(256, 1024, 2))
case("DFT long", reals(1, 65_536, 1))

# Quantised
BYTES, GRID = whole(*MAP, high=255, dtype=U8), (0.05, U8(128))
ROWS, MATRIX = whole(128, 768, high=255, dtype=U8), fixed(whole(768, 768, low=-60, high=60, dtype=I8))
FILTERS = fixed(whole(64, 64, 3, 3, low=-60, high=60, dtype=I8))
case("QuantizeLinear", X, *GRID)
case("DequantizeLinear", BYTES, *GRID)
case("DynamicQuantizeLinear", X, outputs=3)
case("MatMulInteger", ROWS, MATRIX, U8(128))
DEEP = whole(128, 3072, high=255, dtype=U8), fixed(whole(3072, 768, low=-127, high=127, dtype=I8))
case("MatMulInteger deep", *DEEP, whole(high=255, dtype=U8))
case("ConvInteger", BYTES, fixed(whole(64, 64, 3, 3, high=255, dtype=U8)), U8(128), U8(128))
case("QLinearMatMul", ROWS, *GRID, MATRIX, 0.01, I8(0), *GRID)
case("QLinearConv", BYTES, *GRID, FILTERS, 0.01, I8(0), *GRID)
each("QLinearAdd QLinearMul", BYTES, *GRID, BYTES, *GRID, *GRID, **MS)
each("QLinearSigmoid QLinearLeakyRelu QLinearGlobalAveragePool", BYTES, *GRID, *GRID, **MS)
case("QLinearAveragePool", BYTES, *GRID, *GRID, kernel_shape=[2, 2], strides=[2, 2], **MS)
case("QLinearConcat", *GRID, BYTES, *GRID, BYTES, 0.1, U8(100), axis=1, **MS)
case("DynamicQuantizeMatMul", reals(128, 768), MATRIX, 0.01, **MS)
case("MatMulIntegerToFloat", ROWS, MATRIX, 0.05, 0.01, U8(128), **MS)
NIBBLES = fixed(whole(1024, 32, 16, high=255, dtype=U8))
case("MatMulNBits", reals(32, 1024), NIBBLES, weights(1024 * 32), K=1024, N=1024, bits=4, block_size=32, **MS)

# onnxruntime's fused operators
each("FastGelu QuickGelu", T, **MS)
case("BiasGelu", T, weights(768), **MS)
case("SkipLayerNormalization", T, T, weights(768), weights(768), **MS)
case("SkipSimplifiedLayerNormalization", T, T, weights(768), **MS)
case("FusedMatMul", *[reals(12, 128, 64)] * 2, transB=1, alpha=0.125, **MS)
case("FusedConv", X, weights(64, 64, 1, 1), activation="Relu", **MS)
case("MultiHeadAttention", *[reals(1, 256, 512)] * 3, num_heads=8, **MS)
case("Attention packed", reals(1, 128, 384), weights(384, 1152), weights(1152), num_heads=6, **MS)
case("CDist", reals(500, 64), reals(500, 64), metric="sqeuclidean", **MS)

# Movement
case("Reshape", X, [64, -1])
each("Flatten Squeeze Shape Size", X)
case("Unsqueeze", X, [0])
case("Transpose to channels last", X, perm=[0, 2, 3, 1])
case("Transpose of heads", reals(1, 384, 12, 64), perm=[0, 2, 1, 3])
case("Transpose of a picture", reals(1, 480, 640, 3), perm=[0, 3, 1, 2])
case("Transpose to a picture", reals(1, 3, 480, 640), perm=[0, 2, 3, 1])
case("Transpose of bytes", whole(1, 480, 640, 3, high=255, dtype=U8), perm=[0, 3, 1, 2])
case("Concat", X, X, axis=1)
case("Concat of pairs", *[reals(200_000, 1)] * 2, axis=1)
case("Split", T, axis=2, num_outputs=3, outputs=3)
case("Slice", X, [0, 0], [80, 80], [2, 3], [2, 2])
case("Slice backwards", T, [-1], [-9999], [2], [-1])
case("Expand", reals(1, 1, 80, 80), list(MAP))
case("Tile", reals(1, 64, 40, 40), [1, 1, 2, 2])
for mode in ("constant", "reflect", "edge"):
    case(f"Pad {mode}", X, [0, 0, 3, 3] * 2, mode=mode)
case("DepthToSpace", X, blocksize=2, mode="CRD")
case("SpaceToDepth", X, blocksize=2)
case("Trilu", reals(512, 512))
case("OneHot", whole(512, high=1000), 1000, F32([0, 1]))
case("ReverseSequence", reals(100, 16, 256), whole(16, low=1, high=100))
case("Gather", weights(8000, 384), whole(512, high=8000))
case("Gather of columns", T, whole(300, high=768), axis=2)
case("GatherElements", T, whole(*TOKENS, high=768), axis=2)
case("GatherElements of rows", T, whole(1, 300, 768, high=384), axis=1)
case("GatherND", reals(256, 256, 8), whole(50_000, 2, high=256))
case("ScatterND", reals(256, 256, 8), whole(50_000, 2, high=256), reals(50_000, 8))
case("ScatterElements", T, whole(*TOKENS, high=768), T, axis=2)
case("ScatterElements add", reals(2000, 64), whole(8000, 64, high=2000), reals(8000, 64), reduction="add")
case("Col2Im", reals(1, 32 * 9, 1600), [40, 40], [3, 3], pads=[1] * 4)
for mode in ("nearest", "linear", "cubic"):
    case(f"Resize {mode}", reals(1, 64, 40, 40), "", F32([1, 1, 2, 2]), mode=mode)
case("Resize antialias", reals(1, 3, 480, 640), "", "", [1, 3, 224, 224], mode="linear", antialias=1)
case("Resize bytes", whole(1, 3, 480, 640, high=255, dtype=U8), "", "", [1, 3, 224, 224], mode="linear")
case("Resize 3-D", reals(1, 8, 16, 32, 32), "", F32([1, 1, 2, 2, 2]), mode="linear")
case("Upsample", reals(1, 64, 40, 40), F32([1, 1, 2, 2]), opset=9)
case("GridSample", X, reals(1, 80, 80, 2, low=-1, high=1))
case("GridSample of a picture", reals(1, 3, 256, 256), reals(1, 256, 256, 2, low=-1, high=1))
case("GridSample of one channel", reals(1600, 1, 40, 40), reals(1600, 9, 9, 2, low=-1, high=1), align_corners=1)
case("AffineGrid", reals(1, 2, 3), [1, 3, 256, 256])
case("ConstantOfShape", whole(2, low=512, high=513), value=numpy_helper.from_array(F32([1])))
case("Range", 0, whole(low=100_000, high=100_001), 1)

# Sizes that depend on the data, regions and random numbers
case("NonZero", flags(*MAP, share=0.1))
case("Compress", reals(100_000, 4), flags(100_000), axis=0)
case("Unique", whole(100_000, high=5000), outputs=4)
case("NonMaxSuppression", boxes(1, 5000, side=640), shares(1, 1, 5000), [300], F32([0.5]), F32([0.25]))
case("NonMaxSuppression by class", boxes(1, 2000, side=640), shares(1, 80, 2000), [100], F32([0.5]), F32([0.98]))
REGIONS = reals(1, 256, 50, 50), boxes(100, side=50), whole(100, high=1)
case("RoiAlign", *REGIONS, output_height=7, output_width=7, sampling_ratio=2)
case("RoiAlign adaptive", *REGIONS, output_height=7, output_width=7)
case("MaxRoiPool", REGIONS[0], Operand(lambda: np.pad(REGIONS[1].make(), [(0, 0), (1, 0)])), pooled_shape=[7, 7])
each("RandomNormalLike RandomUniformLike Bernoulli", POSITIVE)
case("Multinomial", reals(8, 32_000))
case("Det", reals(10_000, 3, 3))

# Strings, as scikit-learn's pipelines have them
VOCABULARY, TEXTS, WORDS = [*map(word, range(5000))], words(200, kinds=6000, length=100), words(20_000, kinds=6000)
TOKENIZING: dict[str, Any] = {"mark": 0, "mincharnum": 1, "pad_value": "#", **MS}
case("StringNormalizer", TEXTS, case_change_action="LOWER", locale="C")
case("StringNormalizer with stop words", WORDS, stopwords=VOCABULARY[:300], locale="C")
case("Tokenizer", TEXTS, tokenexp="[a-zA-Z0-9_]+", **TOKENIZING)
case("Tokenizer by separators", TEXTS, separators=[" ", r"\.", r"\?", ",", ";", ":", "!"], **TOKENIZING)
case("StringSplit", TEXTS, outputs=2)
case("StringConcat", WORDS, WORDS)
case("RegexFullMatch", WORDS, pattern="[A-Z][a-z]+[0-9]{3}")
case("Equal of strings", WORDS, WORDS)
case("MurmurHash3", WORDS, **MS)
GRAMS: dict[str, Any] = {"mode": "TF", "min_gram_length": 1, "max_skip_count": 0, "ngram_counts": [0, 5000]}
for length in (1, 2):
    POOL = {"pool_strings": VOCABULARY * 2, "ngram_indexes": list(range(7500)), "max_gram_length": length}
    case(f"TfIdfVectorizer of {length}-grams", words(200, 100, kinds=6000), **GRAMS, **POOL)
case("LabelEncoder of strings", WORDS, keys_strings=VOCABULARY, values_int64s=list(range(5000)), **ML)
case("CategoryMapper", whole(20_000, high=5000), cats_strings=VOCABULARY, cats_int64s=list(range(5000)), **ML)
case("OneHotEncoder of strings", words(5000, 1, kinds=20), cats_strings=VOCABULARY[:20], **ML)

# Classical models
FEATURES, CLASSES = reals(5000, 30), {"classlabels_ints": list(range(10))}
case("Scaler", FEATURES, offset=reals(30), scale=reals(30), **ML)
for norm in ("MAX", "L1", "L2"):
    case(f"Normalizer {norm}", FEATURES, norm=norm, **ML)
case("Normalizer of chances", shares(5000, 3), norm="L1", **ML)
case("Binarizer", FEATURES, **ML)
case("Imputer", FEATURES, imputed_value_floats=reals(30), replaced_value_float=np.nan, **ML)
case("ArrayFeatureExtractor", FEATURES, [1, 5, 7], **ML)
case("OneHotEncoder", whole(5000, 1, high=20), cats_int64s=list(range(20)), **ML)
case("LabelEncoder", whole(50_000, high=20), keys_int64s=list(range(20)), values_floats=reals(20), **ML)
case("LinearRegressor", FEATURES, coefficients=reals(30), intercepts=[1.0], **ML)
case("LinearClassifier", FEATURES, coefficients=reals(300), intercepts=reals(10), outputs=2, **CLASSES, **ML)
VECTORS = {"support_vectors": reals(200 * 30), "coefficients": reals(200), "n_supports": 200, "rho": [0.0]}
case("SVMRegressor", FEATURES, kernel_type="RBF", kernel_params=[0.1, 0.0, 3.0], **VECTORS, **ML)
case("ZipMap", shares(5000, 10), classlabels_int64s=list(range(10)), **ML)


def _trees(prefix: str, count: int = 100, branches: int = 63) -> dict[str, Any]:
    nodes = np.arange(2 * branches + 1)
    is_branch, leaves = nodes < branches, nodes[branches:]
    of_a_tree = {
        "nodes_nodeids": nodes,
        "nodes_featureids": nodes % 30,
        "nodes_modes": np.where(is_branch, "BRANCH_LEQ", "LEAF"),
        "nodes_truenodeids": (2 * nodes + 1) * is_branch,
        "nodes_falsenodeids": (2 * nodes + 2) * is_branch,
        f"{prefix}_nodeids": leaves,
        f"{prefix}_ids": leaves % 3,
    }
    return {name: np.tile(values, count).tolist() for name, values in of_a_tree.items()} | {
        "nodes_treeids": np.arange(count).repeat(len(nodes)).tolist(),
        "nodes_values": reals(count * len(nodes)),
        f"{prefix}_treeids": np.arange(count).repeat(len(leaves)).tolist(),
        f"{prefix}_weights": shares(count * len(leaves)),
    }


case("TreeEnsembleRegressor", reals(1000, 30), n_targets=3, **_trees("target"), **ML)
case("TreeEnsembleRegressor of a row", reals(1, 30), n_targets=3, **_trees("target"), **ML)
case("TreeEnsembleClassifier", reals(1000, 30), classlabels_int64s=[0, 1, 2], outputs=2, **_trees("class"), **ML)

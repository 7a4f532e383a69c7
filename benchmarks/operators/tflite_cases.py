"""TFLite's operators, whose home is LiteRT with XNNPACK."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import OpResolverType

from benchmarks.operators.operands import Operand, flags, reals, shares, weights, whole
from tests.readers.tflite.building import TANH, T, fed, ints, litert, options, single, variable

CASES: dict[str, Callable[[], tuple[bytes, dict[str, np.ndarray]]]] = {}
FIRST = "CONV_2D"

MAP, I32 = (1, 80, 80, 64), np.int32


def at_home(model: bytes) -> Any:
    return litert(model, OpResolverType.AUTO)


def case(name: str, *operands: Any, gives: Any = (np.float32,), given: Any = None) -> None:
    def made(operand: Any) -> Any:
        if not isinstance(operand, Operand):
            return operand
        return fed(operand.make()) if operand.is_fed else operand.make()

    def build() -> tuple[bytes, dict[str, np.ndarray]]:
        model = single(name.split()[0], [*map(made, operands)], list(gives), given)
        return model.bytes(), model.main.feeds

    CASES[name] = build


def each(names: str, *operands: Any, **more: Any) -> None:
    for name in names.split():
        case(name, *operands, **more)


X, STRIDES = reals(*MAP), {"strideW": 1, "strideH": 1}
HALVING = options("Pool2D", strideW=2, strideH=2, filterWidth=2, filterHeight=2)

each("ABS NEG FLOOR CEIL ROUND EXP SIN COS TANH SQUARE LOGISTIC ELU RELU RELU6 HARD_SWISH GELU LOG_SOFTMAX", X)
each("SQRT RSQRT LOG", shares(*MAP))
each("ADD SUB MUL DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE FLOOR_DIV FLOOR_MOD ATAN2", X, X)
each("EQUAL LESS GREATER", X, X, gives=[bool])
case("POW", shares(*MAP), np.float32([1.5]))
case("PRELU", X, weights(1, 1, 64))
case("LEAKY_RELU", X, given=options("LeakyRelu", alpha=0.1))
case("SELECT_V2", flags(*MAP), X, X)
case("SOFTMAX", X, given=options("Softmax", beta=1.0))
case("L2_NORMALIZATION", X, given=options("L2Norm"))
each("MEAN SUM REDUCE_MAX", X, ints(1, 2), given=options("Reducer"))
case("ARG_MAX", reals(1, 256, 256, 21), ints(3), gives=[np.int64], given=options("ArgMax", outputType=4))
case("TOPK_V2", reals(1, 50_000), np.array(100, I32), gives=[np.float32, I32])
case("CONV_2D", X, weights(64, 3, 3, 64), weights(64), given=options("Conv2D", **STRIDES))
DEPTHWISE = options("DepthwiseConv2D", depthMultiplier=1, **STRIDES)
case("DEPTHWISE_CONV_2D", X, weights(1, 3, 3, 64), weights(64), given=DEPTHWISE)
UP = options("TransposeConv", strideW=2, strideH=2)
case("TRANSPOSE_CONV", ints(1, 160, 160, 2), weights(2, 4, 4, 64), X, given=UP)
case("FULLY_CONNECTED", reals(128, 768), weights(768, 768), weights(768), given=options("FullyConnected"))
case("BATCH_MATMUL", reals(12, 128, 64), reals(12, 64, 128), given=options("BatchMatMul"))
each("MAX_POOL_2D AVERAGE_POOL_2D L2_POOL_2D", X, given=HALVING)
case("RESIZE_BILINEAR", reals(1, 40, 40, 64), ints(80, 80), given=options("ResizeBilinear"))
case("RESIZE_NEAREST_NEIGHBOR", reals(1, 40, 40, 64), ints(80, 80), given=options("ResizeNearestNeighbor"))
BORDER = ints(0, 0, 2, 2, 2, 2, 0, 0).reshape(4, 2)
case("PAD", X, BORDER)
case("MIRROR_PAD", X, BORDER, given=options("MirrorPad"))
case("TRANSPOSE", X, ints(0, 3, 1, 2))
case("CONCATENATION", X, X, given=options("Concatenation", axis=3))
case("STRIDED_SLICE", X, ints(0, 0, 0, 0), ints(*MAP), ints(1, 2, 2, 1), given=options("StridedSlice"))
case("DEPTH_TO_SPACE", X, given=options("DepthToSpace", blockSize=2))
case("SPACE_TO_BATCH_ND", X, ints(2, 2), BORDER[1:3])
case("TILE", reals(1, 40, 40, 64), ints(1, 2, 2, 1))
case("GATHER", weights(8000, 384), whole(512, high=8000, dtype=I32), given=options("Gather"))
case("GATHER_ND", reals(256, 256, 8), whole(50_000, 2, high=256, dtype=I32))
case("WHERE", flags(*MAP, share=0.1), gives=[np.int64])
case("RFFT2D", reals(500, 1, 512), ints(1, 512), gives=[np.complex64])
case("COMPLEX_ABS", reals(500, 257, dtype=np.complex64))


def _lstm(is_integer: bool, is_normalised: bool, steps: int = 200, inputs: int = 128, cells: int = 256) -> Any:
    def tensor(*shape: int, dtype: Any, scale: float, reach: int = 127, is_fed: bool = False) -> T:
        numbers = whole(*shape, low=-reach, high=reach, dtype=dtype).make()
        return T(numbers, fed=is_fed, scale=scale) if is_integer else T(np.float32(numbers * scale), fed=is_fed)

    def gates(*shape: int, scale: float, **more: Any) -> list[T]:
        return [tensor(*shape, scale=scale * (1 - gate / 8), **more) for gate in range(4)]

    def held_in(dtype: Any, scale: float) -> dict[str, Any]:
        return {"dtype": dtype, "scale": scale} if is_integer else {}

    state = held_in(np.int8, 2**-7)
    tensors: list[Any] = [tensor(1, steps, inputs, dtype=np.int8, scale=2**-7, is_fed=True)]
    tensors += [matrix for depth in (inputs, cells) for matrix in gates(cells, depth, dtype=np.int8, scale=2**-10)]
    tensors += [None] * 3 + gates(cells, dtype=I32, scale=2 ** (-24 if is_normalised else -17), reach=9000) + [None] * 2
    tensors += [variable((1, cells), **state), variable((1, cells), **held_in(np.int16, 2**-11))]
    tensors += gates(cells, dtype=np.int16, scale=2**-14, reach=30_000) if is_normalised else []
    kept = [*[T(shape=(0,), **held_in(np.int16, 2**-12))] * 4, T(shape=(0,), **state)] if is_integer else []
    given = options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH)
    model = single("UNIDIRECTIONAL_SEQUENCE_LSTM", tensors, [T(**state)], given, intermediates=kept)
    return model.bytes(), model.main.feeds


CASES["UNIDIRECTIONAL_SEQUENCE_LSTM"] = partial(_lstm, is_integer=False, is_normalised=False)
CASES["UNIDIRECTIONAL_SEQUENCE_LSTM normalised"] = partial(_lstm, is_integer=False, is_normalised=True)
CASES["UNIDIRECTIONAL_SEQUENCE_LSTM int8"] = partial(_lstm, is_integer=True, is_normalised=False)
CASES["UNIDIRECTIONAL_SEQUENCE_LSTM int8 normalised"] = partial(_lstm, is_integer=True, is_normalised=True)

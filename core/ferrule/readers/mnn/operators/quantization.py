"""Between floats and int8. In old files each channel has its own scale."""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, INT32
from ferrule.ops import Tensor, check
from ferrule.readers.flatbuffer import Table
from ferrule.readers.mnn.call import Call, operator
from ferrule.readers.mnn.subgraph import Operation
from ferrule.readers.model import quantization_of
from ferrule.records import Quantization


def _per_channel(values: np.ndarray) -> Tensor:
    """One value, where all are the same."""
    check(len(values), "it has no scales")
    return ops.tensor(values[0] if (values == values[0]).all() else values)


def _zero_point(options: Table) -> tuple[Tensor, Tensor | None]:
    """As int8, and whatever fraction of it int8 cannot hold."""
    zeros = options.float_zero_point if len(options.float_zero_point) else np.array([options.zero_point], FLOAT32)
    check(np.isfinite(zeros).all(), "its zero point is not finite")
    whole = zeros.round().clip(-128, 127)
    return _per_channel(whole.astype(np.int8)), _per_channel(zeros - whole) if (zeros != whole).any() else None


def _dequantize(q: Tensor, options: Table) -> Tensor:
    scale, (zero, fraction) = _per_channel(options.tensor_scale), _zero_point(options)
    if q.dtype == np.uint8:  # the converter leaves ONNX's uint8 constants as they are, and moves only the zero point
        zero = (zero.astype(INT32) + 128).astype(np.uint8)
    x = ops.dequantize(q, scale, zero)
    return x if fraction is None else x - fraction * scale


def _quantize(x: Tensor, options: Table) -> Tensor:
    """The file has the steps in one unit, which is the reciprocal of a scale."""
    scale, (zero, fraction) = 1 / _per_channel(options.tensor_scale), _zero_point(options)
    q = ops.quantize(x if fraction is None else x + fraction * scale, scale, zero)
    return q if (options.lowest, options.highest) == (-128, 127) else ops.clip(q, options.lowest, options.highest)


def declared_steps(operation: Operation) -> Quantization | None:
    """Those of a `FloatToInt8` or an `Int8ToFloat`, if one scale and one whole zero point serve all channels."""
    options = operation.options
    scales = np.unique(options.tensor_scale)
    zeros = np.unique(options.float_zero_point if len(options.float_zero_point) else options.zero_point)
    if len(scales) != 1 or len(zeros) != 1 or not scales[0] > 0 or zeros[0] not in range(-128, 128):
        return None
    return quantization_of(1 / scales if operation.operator == "FloatToInt8" else scales, zeros.astype(int), 0)


@operator("FloatToInt8")
def _float_to_int8(call: Call) -> Tensor:
    return call.from_image(_quantize(call.image(), call.options))


@operator("Int8ToFloat")
def _int8_to_float(call: Call) -> Tensor:
    return call.from_image(_dequantize(call.image(), call.options))


@operator("EltwiseInt8")
def _eltwise_int8(call: Call) -> Tensor:
    """It is always a sum. The quantiser leaves the field for its function at the default, which says product."""
    a, b = _dequantize(call.image(0), call.options.first), _dequantize(call.image(1), call.options.second)
    return call.from_image(_quantize(a + b, call.options.output))


@operator("DynamicQuant")
def _dynamic_quant(call: Call) -> list[Tensor]:
    """The steps, their scale and, as a float, their zero point. The range need not hold 0."""
    x = call[0]
    low, high = (ops.reduce(op, x, keepdims=False) for op in ("min", "max"))
    scale = ops.where(high > low, high - low, 1) / 255
    zero = ops.elementwise("round", -low / scale) - 128
    return [ops.quantize(x + zero * scale, scale, ops.tensor(0, np.int8)), scale[None], zero[None]]

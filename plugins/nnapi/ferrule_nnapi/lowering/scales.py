"""Changes the scale that NNAPI has for a tensor of bytes.

In Ferrule's graph, each reader of the bytes says what they stand for. In NNAPI the tensor itself does.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ferrule_nnapi.codes import Fuse, Op
from ferrule_nnapi.lowering.builder import ModelBuilder, constant, reshape
from ferrule_nnapi.model import FLOAT32, NnapiOperand, Quant


def to_float(builder: ModelBuilder, x: NnapiOperand) -> NnapiOperand:
    return builder.each(Op.DEQUANTIZE, x, like=NnapiOperand(FLOAT32, x.shape))


def relabel(builder: ModelBuilder, x: NnapiOperand, quant: Quant) -> NnapiOperand:
    """The same bytes, standing for other numbers."""
    if x.quant == quant:
        return x
    if not x.computed:
        return replace(x, quant=quant)
    # NNAPI has no such operation, but a trip through floats is exact.
    real = to_float(builder, x.base or x)
    ratio = np.float32(quant.scale / x.quant.scale)
    shift = np.float32((x.quant.zero - quant.zero) * quant.scale)
    real = builder.emit(Op.MUL, [real, constant(ratio), Fuse.NONE], real)
    real = builder.emit(Op.ADD, [real, constant(shift), Fuse.NONE], real)
    return reshape(builder.emit(Op.QUANTIZE, [real], NnapiOperand(x.dtype, real.shape, quant)), x.shape)

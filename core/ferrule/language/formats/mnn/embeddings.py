"""The table of embeddings, which MNN's runtime reads itself: a file of its own, or the weights of the graph's head."""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.errors import ModelError
from ferrule.kinds.base import check
from ferrule.language.decoder.matrices import WeightMatrix
from ferrule.language.fields import Fields
from ferrule.readers.dtypes import narrow_dtype
from ferrule.readers.mnn.model import MnnModel
from ferrule.readers.origin import Origin

#: Older exports give the place of the table as a list of these.
_PLACE = ("weight_offset", "alpha_offset", "alpha_size", "quant_bit", "quant_block", "alpha_is_half")


def read_embeddings(model: MnnModel, config: Fields, origin: Origin) -> tuple[WeightMatrix, bool]:
    """The table, and whether it is the head's weights."""
    width, name = config.count("hidden_size"), config.text("embedding_file", "embeddings_bf16.bin")
    if "tie_embeddings" not in config:
        contents = origin.beside(name)
        check(contents.size and contents.size % (2 * width) == 0, "{!r} is cut short. Download it again", name)
        table = contents.part(0, contents.size).view(narrow_dtype("bfloat16")).reshape(-1, width)
        return WeightMatrix("bfloat16", (len(table), width), table), False
    if isinstance(config.values["tie_embeddings"], list):
        place = Fields("'tie_embeddings'", dict(zip(_PLACE, config.wholes("tie_embeddings"))))
    else:
        place = config.section("tie_embeddings")
    if place.offset("weight_offset"):
        return _of_head(model, place.offset("weight_offset"), width), True
    return _quantized(origin, name, place, width), False


def _of_head(model: MnnModel, offset: int, width: int) -> WeightMatrix:
    weights = model.weights_at(offset)
    if weights is None or weights.scales is not None or weights.size % width:
        raise ModelError("its 'tie_embeddings' points at no layer's weights. Download llm_config.json again")
    if weights.blocks is None:
        return WeightMatrix(
            str(weights.values.dtype), (weights.size // width, width), weights.values.reshape(-1, width)
        )
    check(weights.blocks.shape[1] == width, "its embeddings are not {} wide", width)
    return WeightMatrix(f"int{weights.blocks.attrs.bits}", weights.blocks.shape, weights.blocks)


def _quantized(origin: Origin, name: str, place: Fields, width: int) -> WeightMatrix:
    """Codes with the first in the high bits, then for each block a scale, or an offset and a scale."""
    bits, block, length = place.count("quant_bit"), place.whole("quant_block") or width, place.offset("alpha_offset")
    fits = (
        bits in (4, 8) and width % block == 0 and block * bits % 8 == 0 and length and length * 8 % (width * bits) == 0
    )
    check(fits, "its embeddings cannot be {} bytes of {} bits, in blocks of {}", length, bits, block)
    codes = origin.external(name, 0, length).reshape(-1, width * bits // 8)
    is_half = place.text("alpha_dtype", "fp32") == "fp16" or place.whole("alpha_is_half", 0)
    dtype, blocks = np.dtype("<f2" if is_half else "<f4"), len(codes) * (width // block)
    raw = origin.external(name, length, place.offset("alpha_size"))
    check(len(raw) in (blocks * dtype.itemsize, 2 * blocks * dtype.itemsize), "its embeddings' scales do not fit them")
    numbers = raw.view(dtype).reshape(len(codes), width // block, -1)
    weights = ops.block_weights(
        codes if bits == 8 else codes >> 4 | codes << 4,
        np.ascontiguousarray(numbers[..., -1]),
        bits=bits,
        block=block,
        zero=2 ** (bits - 1),
        offsets=np.ascontiguousarray(numbers[..., 0]) if numbers.shape[2] == 2 else None,
    )
    return WeightMatrix(f"int{bits}", (len(codes), width), weights)

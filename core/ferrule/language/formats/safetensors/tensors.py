"""The safetensors format: the length of a JSON header, the header, then each tensor's bytes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from ferrule.errors import ModelError
from ferrule.kinds.base import check
from ferrule.language.decoder.matrices import WeightMatrix
from ferrule.language.decoder.weights import StoredTensor
from ferrule.language.fields import Fields
from ferrule.language.package import INDEX
from ferrule.readers.dtypes import narrow_dtype
from ferrule.readers.origin import Origin

_Read = Callable[[int, int], np.ndarray]
_LONGEST_HEADER = 100_000_000  # the format's own limit
_DTYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}


def stored_tensors(origin: Origin) -> dict[str, StoredTensor]:
    assert origin.path is not None
    contents, name = origin.contents, origin.path.name

    def own_part(offset: int, length: int) -> np.ndarray:
        check(offset + length <= contents.size, "it is cut short, at {} bytes. Download it again", contents.size)
        return contents.part(offset, length)

    if name != INDEX:
        return _tensors_of(name, own_part)
    homes = Fields.of_json(name, contents.read(0, contents.size)).section("weight_map")
    tensors = {}
    for shard in sorted({*map(homes.text, homes.values)}):
        listed = _tensors_of(shard, functools.partial(origin.external, shard))
        tensors.update({key: tensor for key, tensor in listed.items() if homes.values.get(key) == shard})
    return tensors


def _tensors_of(file: str, read: _Read) -> dict[str, StoredTensor]:
    start = read(0, 8).tobytes()
    check(start != b"version ", "{!r} is a Git LFS pointer, not the weights. Run `git lfs pull`", file)
    length = int.from_bytes(start, "little")
    check(2 <= length <= _LONGEST_HEADER, "{!r} is not a safetensors file. Download it again", file)
    header = Fields.of_json(f"the header of {file!r}", read(8, length).tobytes())
    tensors, spans = {}, []
    for name in header.values:
        if name != "__metadata__":
            entry = header.section(name)
            span, shape = entry.wholes("data_offsets"), tuple(entry.wholes("shape"))
            check(len(span) == 2 and span[0] <= span[1], "the place of {!r} in {!r} is damaged", name, file)
            fetch = functools.partial(read, 8 + length + span[0], span[1] - span[0])
            tensors[name] = StoredTensor(shape, functools.partial(_matrix, name, entry.text("dtype"), shape, fetch))
            spans.append(span)
    spans.sort()
    is_apart = all(first[1] <= second[0] for first, second in zip(spans, spans[1:]))  # noqa: RUF007
    check(is_apart, "the tensors of {!r} overlap. Download it again", file)
    return tensors


def _matrix(name: str, type_name: str, shape: tuple[int, ...], fetch: Callable[[], np.ndarray]) -> WeightMatrix:
    if type_name not in _DTYPES:
        raise ModelError(
            f"{name!r} has the type {type_name!r}, and in safetensors Ferrule reads {', '.join(_DTYPES)}. "
            'Load the float model with weights="int8" or "int4", or a GGUF file'
        )
    dtype = narrow_dtype("bfloat16") if type_name == "BF16" else np.dtype(_DTYPES[type_name])
    raw = fetch()
    check(len(raw) == math.prod(shape) * dtype.itemsize, "{!r} has {} bytes for the shape {}", name, len(raw), shape)
    values = raw.view(dtype).reshape(-1, shape[-1])
    return WeightMatrix(_DTYPES[type_name], (len(values), shape[-1]), values)

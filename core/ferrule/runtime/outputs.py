"""What a session says of its outputs: from the file, and where that is silent, from a trace."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from ferrule.compiler.tracer import Tracer
from ferrule.errors import ConfigError
from ferrule.ops import Tensor
from ferrule.ops.builder import current
from ferrule.readers.model import Model
from ferrule.records import TensorInfo
from ferrule.runtime.feeding import Face, is_fixed
from ferrule.spelling import suggestion


def chosen_outputs(model: Model, names: Sequence[str] | None) -> list[TensorInfo]:
    """An inner tensor's dtype and shape are not known until the model is traced."""
    if names is None:
        return list(model.outputs)
    if isinstance(names, str) or not isinstance(names, Sequence) or not names:
        raise ConfigError(f"`outputs` is a list of one or more tensor names, but got {names!r}")
    declared = {info.name: info for info in (*model.inputs, *model.outputs)}
    known = {*declared, *model.tensors()}
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise ConfigError(f"The model has no tensor {name!r}. {suggestion(str(name), sorted(known)[:5000])}")
    return [
        declared.get(name) or model.with_quantization(TensorInfo(name, np.dtype(np.void), None))
        for name in dict.fromkeys(names)
    ]


def _keeps_free_sizes(info: TensorInfo, traced: Tensor) -> bool:
    """Whether each free dimension is a symbol in a trace. Sizes 0 and 1 are not."""
    declared = info.shape or (None,) * traced.ndim
    return all(isinstance(name, int) or not isinstance(size, int) for name, size in zip(declared, traced.shape))


def complete_outputs(face: Face, inputs: Sequence[Tensor], results: Sequence[Tensor], is_reshaped: bool) -> None:
    """Fill in what the file does not declare from a trace, but for sizes that hang on what it took as given."""
    branched = any(barrier.reading != "nothing" for barrier in cast(Tracer, current()).barriers)
    is_only_trace = not branched and all(map(is_fixed, face.inputs))
    sizes_hold = not branched and all(map(_keeps_free_sizes, face.inputs, inputs))
    for position, (info, result) in enumerate(zip(face.outputs, results)):
        is_open = not is_fixed(info) if is_reshaped else info.shape is None
        if is_open and info.name not in face.boxed and (is_only_trace or info.dtype == np.void):
            shape = tuple(size if sizes_hold and isinstance(size, int) else None for size in result.shape)
            face.outputs[position] = replace(info, dtype=result.dtype, shape=shape)

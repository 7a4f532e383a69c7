"""The `shapes` of a load: what the caller declares in place of the file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ferrule.errors import ConfigError
from ferrule.readers.limits import MAX_RANK
from ferrule.readers.model import Model
from ferrule.records import TensorInfo
from ferrule.spelling import suggestion

Shapes = Mapping[str, Sequence[int | str | None]]
DeclaredShape = tuple[int | str | None, ...]


def replace_shapes(model: Model, shapes: Shapes) -> None:
    """Give inputs other shapes, before the model is traced. What the file says of its outputs may no longer hold."""
    given = _checked(shapes, model)

    def reshaped(inputs: Sequence[TensorInfo]) -> list[TensorInfo]:
        return [replace(info, shape=given.get(info.name, info.shape)) for info in inputs]

    before, after = model.inputs, reshaped(model.inputs)
    model.accepted_inputs = reshaped(model.accepted_inputs)
    model.inputs = after
    if before != after:
        model.outputs = [replace(info, shape=_output_shape(info, before, after)) for info in model.outputs]


def _checked(shapes: Any, model: Model) -> dict[str, DeclaredShape]:
    names = [info.name for info in model.inputs]
    if not isinstance(shapes, Mapping):
        example = {names[0] if names else "input": (1, 3, None, None)}
        raise ConfigError(f"`shapes` maps input names to shapes, as in {example}, but got {shapes!r}")
    for name in shapes:
        if name not in names:
            raise ConfigError(f"`shapes` names {name!r}, which is no input. {suggestion(str(name), names)}")
        if name in model.boxed:
            raise ConfigError(f"Input {name!r} is a sequence, a map or an optional. Leave it out of `shapes`")
    return {name: _checked_shape(name, shape) for name, shape in shapes.items()}


def _checked_shape(name: str, shape: Any) -> DeclaredShape:
    sizes = shape.tolist() if isinstance(shape, np.ndarray) else shape
    if not isinstance(sizes, tuple | list) or len(sizes) > MAX_RANK or not all(map(_is_size, sizes)):
        raise ConfigError(
            f"{shape!r} is not a shape for input {name!r}. "
            "Give a tuple of whole numbers from 0 up, with None or a name for each free size"
        )
    return tuple(int(size) if isinstance(size, np.integer) else size for size in sizes)


def _is_size(size: Any) -> bool:
    if isinstance(size, int | np.integer):
        return int(size) >= 0 and not isinstance(size, bool)
    return size is None or isinstance(size, str)


def _output_shape(output: TensorInfo, before: list[TensorInfo], after: list[TensorInfo]) -> DeclaredShape | None:
    """As much as is still known. Where all sizes are fixed, the first trace fills in the rest."""
    changed = [(old.shape, new.shape or ()) for old, new in zip(before, after) if old.shape not in (None, new.shape)]
    if output.shape is None or any(len(old or ()) != len(new) for old, new in changed):
        return None
    sizes = [pair for old, new in changed for pair in zip(old or (), new)]
    if any(isinstance(old, int) and old != new for old, new in sizes):
        return (None,) * len(output.shape)
    renamed = {old: new for old, new in sizes if isinstance(old, str)}
    # The same name on two axes promises nothing, so one that became two sizes says nothing either.
    renamed |= {old: None for old, new in sizes if isinstance(old, str) and renamed[old] != new}
    return tuple(renamed.get(size, size) if isinstance(size, str) else size for size in output.shape)

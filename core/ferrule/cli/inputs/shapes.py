"""From --shape to the shapes of a model's inputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ferrule.errors import InputError
from ferrule.readers import read_model
from ferrule.readers.model import Model
from ferrule.records import TensorInfo
from ferrule.settings import load_settings

Shape = Sequence[int | str | None]
#: Keyed by an input's name. Those of --shape also by a dimension's name, or by "" for every input.
GivenShapes = Mapping[str, tuple[int | str | None, ...]]


def parsed_model(model: str, signature: str | None) -> Model:
    """The model as its file declares it, with nothing compiled."""
    return read_model(model, load_settings().limits, signature)


def shapes_to_load(inputs: Sequence[TensorInfo], shapes: GivenShapes) -> GivenShapes:
    """What --shape comes to as the `shapes` of `ferrule.load`."""
    pairs = zip(inputs, with_shapes(inputs, shapes))
    return {
        new.name: new.shape or () for old, new in pairs if new != old or not shapes.keys().isdisjoint(("", new.name))
    }


def admits(declared: Shape | None, shape: Shape) -> bool:
    if declared is None:
        return True
    return len(declared) == len(shape) and all(not isinstance(a, int) or a == b for a, b in zip(declared, shape))


def with_shapes(inputs: Sequence[TensorInfo], shapes: GivenShapes) -> list[TensorInfo]:
    """The inputs with the sizes from --shape. A dimension that has a name gets its size in the other inputs too."""
    names = [info.name for info in inputs]
    dimensions = sorted({size for info in inputs for size in info.shape or () if isinstance(size, str)})
    known: dict[str, int | str | None] = {}
    for key, sizes in shapes.items():
        if key in dimensions and key not in names and len(sizes) == 1:
            known[key] = sizes[0]
        elif key and key not in names:
            advice = f", and its named dimensions, which take one size, are {dimensions}" if dimensions else ""
            raise InputError(f"--shape names {key!r}, but the model's inputs are {names}{advice}.")
    given = {name: shapes[name if name in shapes else ""] for name in names if name in shapes or "" in shapes}
    known |= named_sizes(inputs, given)
    return [
        replace(info, shape=given[info.name]) if info.name in given else with_known_sizes(info, known)
        for info in inputs
    ]


def named_sizes(inputs: Iterable[TensorInfo], shapes: Mapping[str, Shape]) -> dict[str, int]:
    """What the shapes of some inputs say about the dimensions that have names."""
    return {
        dimension: size
        for info in inputs
        for dimension, size in zip(info.shape or (), shapes.get(info.name, ()))
        if isinstance(dimension, str) and isinstance(size, int)
    }


def with_batch_of_one(info: TensorInfo) -> TensorInfo:
    if info.shape is None or len(info.shape) < 2 or isinstance(info.shape[0], int):
        return info
    return replace(info, shape=(1, *info.shape[1:]))


def with_known_sizes(info: TensorInfo, known: Mapping[str, int | str | None]) -> TensorInfo:
    if info.shape is None:
        return info
    return replace(info, shape=tuple(known.get(size, size) if isinstance(size, str) else size for size in info.shape))

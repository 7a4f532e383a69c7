"""What a layer's function is given, and the table of those functions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ferrule import ops
from ferrule.ops import Tensor, check, check_sizes
from ferrule.readers.table import OperatorTable
from ferrule.readers.tnn.proto import Layer, RecordFields
from ferrule.readers.tnn.steps import STEPS_SUFFIX, Steps
from ferrule.readers.tnn.stored import INT8, Stored
from ferrule.readers.tnn.weights import Weights

#: Each function takes a `Call`, and gives a tensor or a list of them, with channels first.
OPERATORS = OperatorTable()
operator = OPERATORS.operator

_SCALE_SUFFIX = "_dynamic_range_quant_scale"


@dataclass(frozen=True)
class Blob:
    """A tensor, and the integers that it stands for if a quantised layer gave it."""

    tensor: Tensor
    integers: Tensor | None = None


def constant(weights: Weights, name: str) -> Tensor:
    x = weights.constants[name].tensor()
    if x.dtype == INT8 and name + _SCALE_SUFFIX in weights.constants:
        return Steps.of({"scale": weights.constants[name + _SCALE_SUFFIX]}).reals(x, -1)
    return x


class Call:
    """One layer while it is traced. Inputs go by position, and a quantised layer sees them rounded to their steps."""

    def __init__(self, layer: Layer, blobs: Mapping[str, Blob], weights: Weights) -> None:
        self.layer = layer
        self.options = RecordFields(layer.options)
        self.entry = weights.entries.get(layer.name, {})
        self._blobs = blobs
        self._weights = weights

    def has(self, index: int) -> bool:
        return index < len(self.layer.inputs)

    def _blob(self, index: int) -> Blob:
        check(self.has(index), "input {} is missing", index)
        name = self.layer.inputs[index]
        return self._blobs[name] if name in self._blobs else Blob(constant(self._weights, name))

    def __getitem__(self, index: int) -> Tensor:
        blob = self._blob(index)
        if self.layer.on_integers and blob.integers is None:
            return self.steps(self.layer.inputs[index]).reals(self.integers(index))
        return blob.tensor

    def all(self) -> list[Tensor]:
        return [self[index] for index in range(max(len(self.layer.inputs), 1))]

    def image(self, rank: int = 4) -> Tensor:
        """Input 0 with its channels last."""
        return as_image(self[0], rank)

    def steps(self, tensor: str) -> Steps:
        check(tensor + STEPS_SUFFIX in self._weights.entries, "the weights file has no scale for {!r}", tensor)
        return Steps.of(self._weights.entries[tensor + STEPS_SUFFIX])

    def integers(self, index: int) -> Tensor:
        blob = self._blob(index)
        if blob.integers is not None:
            return blob.integers
        return blob.tensor if blob.tensor.dtype == INT8 else self.steps(self.layer.inputs[index]).integers(blob.tensor)

    def stored(self, role: str = "weights") -> Stored:
        check(role in self.entry, "the weights file has no {} for it. Use the two files of one conversion", role)
        return self.entry[role]

    def by_channel(self, role: str, x: Tensor) -> Tensor:
        """One stored value, or one for each channel, shaped to broadcast to x."""
        values = self.stored(role).flat()
        if values.size == 1:
            return values.reshape([])
        check_sizes(x.ndim > 1 and x.shape[1] == values.size, "its {} {} do not fit {}", values.size, role, x.shape)
        return values.reshape([-1, *[1] * (x.ndim - 2)])


def as_image(x: Tensor, rank: int) -> Tensor:
    """With its channels last. The first version of TNN gave every tensor four axes, and its graphs count on that."""
    return ops.channels_last(ops.with_rank(ops.with_axes(x, 2).unsqueeze(range(x.ndim, rank)), rank))

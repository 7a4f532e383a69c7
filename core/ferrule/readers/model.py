"""What every format's reader gives."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING

import numpy as np

from ferrule.errors import UnsupportedOperator
from ferrule.ops import Tensor
from ferrule.readers.files import ModelFile
from ferrule.readers.hub import HubFile
from ferrule.records import Quantization, TensorInfo

if TYPE_CHECKING:
    from ferrule.readers.annotations import Annotations


class Model(ABC):
    """A parsed and validated model file. Tracing it builds the graph, and may happen several times."""

    format: str
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    weight_bytes: int
    #: Every file that was read: the model's own, then those of its weights. A model that came as bytes has none.
    files: tuple[ModelFile, ...] = ()
    #: For a model from the hub, its address with the commit for a revision.
    hub_file: HubFile | None = None
    metadata: Mapping[str, str] = MappingProxyType({})
    #: Inputs that have a value in the file. They are constants, unless a run gives them.
    defaults: Sequence[TensorInfo] = ()
    #: Variables that last from run to run, with their first values. Their names differ from every tensor's.
    state: Mapping[str, np.ndarray] = MappingProxyType({})
    #: Inputs and outputs that are sequences, maps or optionals. They cross the graph as `ops.box` makes them.
    boxed: frozenset[str] = frozenset()
    #: Whether `annotations` has anything to read.
    is_annotated = False

    @cached_property
    def accepted_inputs(self) -> list[TensorInfo]:
        """What a run may give. It is more than `inputs` where the format cannot say that a dimension is free."""
        return self.inputs

    @abstractmethod
    def operators(self) -> Counter[str]:
        """How often each of the format's operators occurs."""

    @abstractmethod
    def tensors(self) -> list[str]:
        """The names of the tensors that nodes compute, in order. Any of them can be asked for as an output."""

    def missing_operators(self, outputs: Sequence[str]) -> list[tuple[str, str]]:
        """The operator and the node of each use that these tensors need and Ferrule lacks."""
        return []

    def require_operators(self, outputs: Sequence[str] | None = None) -> None:
        """Reading refuses no operator, so this comes before any trace. By default it is for the model's outputs."""
        refuse_operators(self.missing_operators(outputs or [info.name for info in self.outputs]))

    def feed_defaults(self, names: Collection[str]) -> None:
        """Make inputs of some of `defaults`, before the model is traced."""
        self.inputs = [*self.inputs, *(info for info in self.defaults if info.name in names)]
        self.defaults = [info for info in self.defaults if info.name not in names]

    def draws_random(self) -> bool:
        """Whether it may keep the state of a random generator. The formats name such operators alike."""
        return any(re.search("(?i)random|multinomial|bernoulli|dropout", name) for name in self.operators())

    def producer(self, tensor: str) -> str:
        """The name of the node that computes one of `tensors()`. Many formats name a node after its output."""
        return tensor

    def quantization(self, tensor: str) -> Quantization | None:
        """What the integers of an input, an output or one of `tensors()` stand for, if the file says."""
        return None

    def annotations(self) -> Annotations:
        """They are only read here, so damage in them raises a `ModelError` here, and stops no load."""
        from ferrule.readers.annotations import Annotations

        return Annotations()

    def with_quantization(self, info: TensorInfo) -> TensorInfo:
        """The type `void` is that of a tensor which has not been traced."""
        return replace(info, quantization=self.quantization(info.name)) if info.dtype.kind in "iuV" else info

    @abstractmethod
    def trace(self, inputs: Mapping[str, Tensor], outputs: Sequence[str]) -> list[Tensor]:
        """Build the named tensors, in the layout that the file declares, with the op library.

        `inputs` holds the model's inputs and the variables. A variable's name in `outputs` asks for its next value.
        """

    def end_tracing(self) -> None:  # noqa: B027
        """No more traces will follow, so a weight that passes have replaced may be freed."""


def quantization_of(scale: np.ndarray, zero_point: np.ndarray, axis: int) -> Quantization | None:
    """None for arrays that do not fit together. The operator that has them reports that."""
    if not scale.size or zero_point.size not in (1, scale.size) or scale.dtype.kind not in "fV":
        return None
    if zero_point.dtype.kind not in "iu":
        return None
    scales = scale.astype(float).ravel().tolist()
    zero_points = np.broadcast_to(zero_point.ravel(), scale.size).tolist()
    if scale.size == 1:
        return Quantization(scales[0], zero_points[0])
    return Quantization(tuple(scales), tuple(zero_points), axis)


def refuse_operators(uses: Iterable[tuple[str, str]], fix: str | None = None) -> None:
    """Raise one error for all the operators that Ferrule lacks, given the operator and the node of each use."""
    missing = defaultdict(list)
    for operator, node in uses:
        missing[operator].append(node)
    if not missing:
        return
    lines = []
    for operator, nodes in sorted(missing.items()):
        more = f" and {len(nodes) - 5} more" if len(nodes) > 5 else ""
        lines.append(f"  {operator!r}, in {', '.join(map(repr, nodes[:5]))}{more}")
    fix = fix or "Export it again without them."
    raise UnsupportedOperator("\n".join(["The model has operators that Ferrule lacks:", *lines, fix]))

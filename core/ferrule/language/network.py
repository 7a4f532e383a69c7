"""What every format of language model gives: a `Model` with one fixed set of inputs and outputs."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ferrule.frozen import frozen
from ferrule.graph.dtypes import FLOAT32, INT32
from ferrule.language.sampling import Sampling
from ferrule.language.text.rules import TextRules
from ferrule.readers.model import Model
from ferrule.records import TensorInfo

if TYPE_CHECKING:
    from ferrule.language.package import Package
    from ferrule.ops import Tensor
    from ferrule.readers.origin import Origin
    from ferrule.settings import Limits


@frozen
class Outline:
    """All that generating needs to know of a network, which the cache keeps with the prepared model."""

    architecture: str
    vocabulary_size: int
    context: int
    #: The heads and the depth of each cache. A layer has one for keys, then one for values.
    caches: tuple[tuple[int, int], ...]
    #: By the type of the weights.
    weight_bytes: Mapping[str, int]
    #: Phi-3 turns the keys of a sequence that is longer than this by other angles, from its first token on.
    longest_short: int | None = None
    #: Whether a cache is as long as what it holds, and each run gives a longer one.
    caches_grow: bool = False
    #: Whether the graph gives only its last token's logits.
    scores_last_alone: bool = False


class TextSide(NamedTuple):
    rules: TextRules
    defaults: Sampling


@frozen
class LoadJob:
    """What a format's `read` is given."""

    package: Package
    origin: Origin
    limits: Limits
    #: The bits to quantise float weights to.
    bits: int | None
    threads: int
    #: Moves a converted weight to where it takes no memory once a backend has packed it.
    keep: Callable[[np.ndarray], np.ndarray]


class Chunk(NamedTuple):
    """The inputs of a run, but for the caches."""

    ids: Tensor
    #: The position of the first token, of shape [1].
    position: Tensor
    #: The tokens whose logits are wanted.
    rows: Tensor
    #: 1 if the sequence will be longer than the outline's `longest_short`, else 0. Of shape [1].
    is_long: Tensor


class LanguageNetwork(Model):
    """Takes a `Chunk` and the caches. Gives logits [rows, vocabulary], and the caches with the chunk in them."""

    def __init__(self, outline: Outline, text_side: Callable[[], TextSide]) -> None:
        self.outline = outline
        #: A function, since a network that is only read for another trace has no use for it.
        self.text_side = text_side
        self.weight_bytes = sum(outline.weight_bytes.values())
        caches = [
            TensorInfo(f"cache {place}", FLOAT32, (1, heads, "capacity", depth))
            for place, (heads, depth) in enumerate(outline.caches)
        ]
        shapes: list[tuple[int | str]] = [("tokens",), (1,), ("rows",), (1,)]
        self.inputs = [*(TensorInfo(name, INT32, shape) for name, shape in zip(Chunk._fields, shapes)), *caches]
        self.outputs = [TensorInfo("logits", FLOAT32, ("rows", outline.vocabulary_size)), *caches]

    @abstractmethod
    def advance(self, chunk: Chunk, caches: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The logits and the new caches."""

    def operators(self) -> Counter[str]:
        return Counter()

    def tensors(self) -> list[str]:
        return []

    def trace(self, inputs: Mapping[str, Tensor], outputs: Sequence[str]) -> list[Tensor]:
        given, count = [inputs[info.name] for info in self.inputs], len(Chunk._fields)
        logits, caches = self.advance(Chunk(*given[:count]), given[count:])
        return [logits, *caches]

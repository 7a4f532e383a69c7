"""All in which the decoders differ, but for their weights."""

from __future__ import annotations

from typing import NamedTuple

from ferrule.errors import ModelError
from ferrule.frozen import frozen
from ferrule.kinds.base import check
from ferrule.language.decoder.rotations import Rotation

_SUPPORTED = "Llama, Mistral, Qwen2, Qwen3, Gemma 3 and Phi-3"
_MOST_LAYERS = 1024
_DEEPEST_HEAD = 4096


class LayerSpan(NamedTuple):
    """How a layer sees positions. A window of 0 is the whole past."""

    rotation: Rotation
    window: int = 0


@frozen
class Architecture:
    name: str
    width: int
    heads: int
    key_heads: int
    depth: int
    context: int
    epsilon: float
    layers: tuple[LayerSpan, ...]
    score_scale: float
    activation: str = "silu"
    #: Qwen3 and Gemma normalise each head's query and key.
    norms_heads: bool = False
    #: Gemma normalises what each block adds, too.
    norms_results: bool = False
    #: What is added to the stored weights of a norm.
    norm_offset: float = 0.0
    embedding_scale: float = 1.0
    score_cap: float = 0.0
    logit_cap: float = 0.0

    def __post_init__(self) -> None:
        check(self.heads % self.key_heads == 0, "its {} heads cannot share {} key heads", self.heads, self.key_heads)


def checked_layers(count: int) -> int:
    check(count <= _MOST_LAYERS, "it claims {} layers, more than any model has", count)
    return count


def checked_depth(depth: int) -> int:
    check(2 <= depth <= _DEEPEST_HEAD, "its heads cannot have {} channels", depth)
    return depth


def unknown_architecture(name: str) -> ModelError:
    return ModelError(
        f"its architecture is {name!r}, and from weights alone Ferrule runs {_SUPPORTED}. "
        "Export it with optimum or onnxruntime-genai, whose folders hold the graph"
    )

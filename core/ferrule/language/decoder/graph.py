"""The decoder, in the op library."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ferrule import ops
from ferrule.language.decoder.architecture import Architecture
from ferrule.language.decoder.rotations import Rotation
from ferrule.language.decoder.weights import DecoderWeights, LayerWeights, Linear
from ferrule.language.network import Chunk, LanguageNetwork, Outline, TextSide
from ferrule.ops import Tensor

ACTIVATIONS = {
    "silu": ops.silu,
    "swish": ops.silu,
    "relu": ops.relu,
    "gelu": ops.gelu,
    "gelu_new": ops.gelu_tanh,
    "gelu_pytorch_tanh": ops.gelu_tanh,
}

_Angles = tuple[Tensor, Tensor]


class DecoderNetwork(LanguageNetwork):
    def __init__(
        self, format_name: str, architecture: Architecture, weights: DecoderWeights, text_side: Callable[[], TextSide]
    ) -> None:
        self.format = format_name
        self._architecture = architecture
        self._weights = weights
        outline = Outline(
            architecture=architecture.name,
            vocabulary_size=weights.embedding.shape[0],
            context=architecture.context,
            caches=((architecture.key_heads, architecture.depth),) * (2 * len(architecture.layers)),
            weight_bytes=dict(weights.bytes_by_type),
            longest_short=max(span.rotation.longest_short or 0 for span in architecture.layers) or None,
        )
        super().__init__(outline, text_side)

    def advance(self, chunk: Chunk, caches: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        shape, weights, written = self._architecture, self._weights, []
        with ops.named("embedding", "embedding"):
            x = weights.embedding.rows(chunk.ids)
            x = x if shape.embedding_scale == 1 else x * shape.embedding_scale
            angles = {rotation: _angles(rotation, chunk) for rotation in dict(shape.layers)}
        for number, (layer, (rotation, window)) in enumerate(zip(weights.layers, shape.layers)):
            with ops.named(f"layers.{number}.attention", "attention"):
                own = caches[2 * number : 2 * number + 2]
                seen, keys, values = self._attend(x, layer, own, chunk.position, angles[rotation], window)
                written += [keys, values]
                if layer is weights.layers[-1] and x.shape[0] != 1:  # the other rows reach no logits that are wanted
                    x, seen = ops.take(x, chunk.rows), ops.take(seen, chunk.rows)
                x = x + self._norm(_product(seen, layer.output), layer.attention_result_norm)
            with ops.named(f"layers.{number}.feed_forward", "feed-forward"):
                x = x + self._norm(self._feed(x, layer), layer.feed_result_norm)
        with ops.named("head", "head"):
            logits = _product(self._norm(x, weights.final_norm), weights.head)
            return ops.tanh(logits / shape.logit_cap) * shape.logit_cap if shape.logit_cap else logits, written

    def _norm(self, x: Tensor, scale: np.ndarray | None) -> Tensor:
        if scale is None:
            return x
        return ops.norm(x, [-1], ops.tensor(scale), epsilon=self._architecture.epsilon, center=False)

    def _attend(
        self, x: Tensor, layer: LayerWeights, caches: Sequence[Tensor], position: Tensor, angles: _Angles, window: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        shape, tokens = self._architecture, x.shape[0]
        sizes = [heads * shape.depth for heads in (shape.heads, shape.key_heads, shape.key_heads)]
        parts = _products(self._norm(x, layer.attention_norm), layer.qkv, sizes)
        q, k, v = (part.reshape([1, tokens, size // shape.depth, shape.depth]) for part, size in zip(parts, sizes))
        q = ops.rotary(self._norm(q, layer.query_norm), *angles)
        k = ops.rotary(self._norm(k, layer.key_norm), *angles)
        keys, values = ops.cache_write(caches[0], k, position), ops.cache_write(caches[1], v, position)
        seen = ops.cached_attention(
            q, keys, values, position, scale=shape.score_scale, softcap=shape.score_cap, window=window
        )
        return seen.reshape([tokens, sizes[0]]), keys, values

    def _feed(self, x: Tensor, layer: LayerWeights) -> Tensor:
        x = self._norm(x, layer.feed_norm)
        gate = ACTIVATIONS[self._architecture.activation](_product(x, layer.gate))
        return _product(gate * _product(x, layer.up), layer.down)


def _product(x: Tensor, linear: Linear) -> Tensor:
    return linear.matrix.times(x, linear.bias)


def _products(x: Tensor, linears: Sequence[Linear], sizes: Sequence[int]) -> list[Tensor]:
    """A result for each size. One product may give several."""
    results: list[Tensor] = []
    for linear in linears:
        y, start = _product(x, linear), 0
        while start < y.shape[-1]:
            end = start + sizes[len(results)]
            results.append(y[..., start:end])
            start = end
    return results


def _angles(rotation: Rotation, chunk: Chunk) -> _Angles:
    frequencies = ops.tensor(rotation.frequencies)
    if rotation.long_frequencies is not None:
        frequencies = ops.where(chunk.is_long > 0, rotation.long_frequencies, frequencies)
    return ops.rotary_angles(chunk.position, chunk.ids.shape[0], frequencies, rotation.gain)

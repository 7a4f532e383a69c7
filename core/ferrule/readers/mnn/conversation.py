"""What MNN's runtime for language models keeps beside the graph: the caches, and how far they are filled."""

from __future__ import annotations

from dataclasses import dataclass

from ferrule import ops
from ferrule.ops import Tensor
from ferrule.readers.mnn.subgraph import Subgraph


@dataclass
class Conversation:
    """In a trace with one, `Attention` is causal, and its mask is a constant of one number: the window, or 0.

    `caches` has the keys and the values of each such operator, in order. Tracing replaces them with the written ones.
    """

    positions: Tensor
    caches: list[Tensor]
    #: Of the scores, where the model's settings give one.
    scale: float = 0.0
    written: int = 0

    def write(self, x: Tensor) -> Tensor:
        place = self.written
        ops.check(place < len(self.caches), "the model has more layers than its settings say")
        self.caches[place] = ops.cache_write(self.caches[place], x, self.positions)
        self.written += 1
        return self.caches[place]


def cache_shapes(main: Subgraph) -> list[tuple[int, int, int]] | None:
    """The batch, heads and depth of each cache. Only a file whose keys come from `RoPE` says them."""
    rotations = {name: each.options for each in main.operations if each.operator == "RoPE" for name in each.outputs}
    shapes = []
    for operation in main.operations:
        if operation.operator == "Attention" and operation.options.keeps_cache:
            options = rotations.get(operation.inputs[1] or "") if len(operation.inputs) > 1 else None
            if options is None:
                return None
            ops.check(options.key_heads > 0 and options.depth > 0, "node {!r} has keys of no size", operation.name)
            shapes += [(1, options.key_heads, options.depth)] * 2
    return shapes

"""A matrix of weights in the width that it is stored in. Its rows are a product's outputs, or an embedding's tokens."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32
from ferrule.ops import Tensor
from ferrule.ops.blockwise import BlockWeights


@dataclass(frozen=True, eq=False)
class WeightMatrix:
    #: The name of its type, for people.
    type: str
    shape: tuple[int, int]
    contents: np.ndarray | BlockWeights[np.ndarray]

    @property
    def pieces(self) -> list[np.ndarray]:
        return self.contents.pieces if isinstance(self.contents, BlockWeights) else [self.contents]

    def mapped(self, function: Callable[[np.ndarray], np.ndarray]) -> WeightMatrix:
        """With `function` applied to each piece. It may only choose or reorder rows."""
        contents = self.contents
        contents = contents.mapped(function) if isinstance(contents, BlockWeights) else function(contents)
        rows = contents.shape[0]
        return WeightMatrix(self.type, (rows, self.shape[1]), contents)

    def times(self, x: Tensor, bias: np.ndarray | None = None) -> Tensor:
        added = None if bias is None else ops.tensor(bias)
        if isinstance(self.contents, BlockWeights):
            return ops.block_matmul(x, self.contents, added, rounds=True)
        return ops.matmul(x, ops.tensor(self.contents).transpose([1, 0]).astype(FLOAT32), added)

    def rows(self, ids: Tensor) -> Tensor:
        if isinstance(self.contents, BlockWeights):
            return ops.block_gather(self.contents, ids)[..., : self.shape[1]]
        return ops.take(ops.tensor(self.contents).astype(FLOAT32), ids)


def stacked(matrices: Sequence[WeightMatrix]) -> WeightMatrix:
    """One matrix of all their rows. They are in blocks of one form."""
    first = cast(BlockWeights[np.ndarray], matrices[0].contents)
    joined = (np.concatenate(pieces) for pieces in zip(*(matrix.pieces for matrix in matrices)))
    contents = first.mapped(lambda _: next(joined))
    return replace(matrices[0], shape=(contents.shape[0], matrices[0].shape[1]), contents=contents)

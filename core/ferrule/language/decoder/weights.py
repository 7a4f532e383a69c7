"""Gathers a decoder's weights from a file's tensors, and checks each against the architecture."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from ferrule.errors import ModelError
from ferrule.graph.mapped import drop_pages
from ferrule.kinds.base import check
from ferrule.language.decoder.architecture import Architecture
from ferrule.language.decoder.matrices import WeightMatrix, stacked
from ferrule.language.decoder.quantizing import DELICATE_BITS, quantized
from ferrule.language.network import LoadJob
from ferrule.language.progress import with_bar


class StoredTensor(NamedTuple):
    """A tensor of a file that is not read yet. It is read as a matrix, so a vector has one row."""

    shape: tuple[int, ...]
    read: Callable[[], WeightMatrix]


class Linear(NamedTuple):
    matrix: WeightMatrix
    bias: np.ndarray | None


@dataclass(frozen=True)
class LayerWeights:
    attention_norm: np.ndarray
    #: The products that give the queries, keys and values.
    qkv: list[Linear]
    output: Linear
    feed_norm: np.ndarray
    gate: Linear
    up: Linear
    down: Linear
    query_norm: np.ndarray | None
    key_norm: np.ndarray | None
    attention_result_norm: np.ndarray | None
    feed_result_norm: np.ndarray | None


class DecoderWeights:
    """`names` has the file's name for each role, with `{}` for a layer's number, and without ".weight" or ".bias"."""

    def __init__(
        self,
        architecture: Architecture,
        tensors: Mapping[str, StoredTensor],
        names: Mapping[str, str],
        job: LoadJob,
    ) -> None:
        self.bytes_by_type: Counter[str] = Counter()
        self._architecture = architecture
        self._left = dict(tensors)
        self._names = names
        self._job = job
        width, numbers = architecture.width, range(len(architecture.layers))
        self.layers = [*map(self._layer, with_bar(numbers, "Quantising" if job.bits else "Reading"))]
        self.final_norm = self._norm("final_norm", 0, width)
        self.embedding = self._kept(self._matrix("embedding", 0, None, width))
        self.head = Linear(self.embedding, None)
        if self._has("head", 0):
            (self.head,) = self._linears(0, width, {"head": self.embedding.shape[0]})
        if self._left:
            unused = ", ".join(map(repr, sorted(self._left)[:3]))
            raise ModelError(f"it has weights that {architecture.name} has no place for, such as {unused}")
        del self._job

    def _layer(self, number: int) -> LayerWeights:
        shape = self._architecture
        width, queries, keys = shape.width, shape.heads * shape.depth, shape.key_heads * shape.depth
        (down,) = self._linears(number, None, {"down": width})
        qkv = {"qkv": queries + 2 * keys} if self._has("qkv", number) else {"q": queries, "k": keys, "v": keys}
        gate, up = self._gate_and_up(number, down.matrix.shape[1])

        def norm_if(is_there: bool, role: str, size: int) -> np.ndarray | None:
            return self._norm(role, number, size) if is_there else None

        return LayerWeights(
            attention_norm=self._norm("attention_norm", number, width),
            qkv=self._linears(number, width, qkv),
            output=self._linears(number, queries, {"output": width})[0],
            feed_norm=self._norm("feed_norm", number, width),
            gate=gate,
            up=up,
            down=down,
            query_norm=norm_if(shape.norms_heads, "query_norm", shape.depth),
            key_norm=norm_if(shape.norms_heads, "key_norm", shape.depth),
            attention_result_norm=norm_if(shape.norms_results, "attention_result_norm", width),
            feed_result_norm=norm_if(shape.norms_results, "feed_result_norm", width),
        )

    def _gate_and_up(self, number: int, hidden: int) -> list[Linear]:
        """They stay apart, so that a backend can fuse the activation and the gating into their products."""
        width = self._architecture.width
        if self._has("gate", number):
            return [*self._linears(number, width, {"gate": hidden}), *self._linears(number, width, {"up": hidden})]
        ((matrix, bias),) = self._linears(number, width, {"gate_up": 2 * hidden})
        halves = (slice(hidden), slice(hidden, None))
        return [Linear(matrix.mapped(itemgetter(rows)), None if bias is None else bias[rows]) for rows in halves]

    def _name(self, role: str, number: int, part: str = "weight") -> str:
        return f"{self._names[role].format(number)}.{part}"

    def _has(self, role: str, number: int, part: str = "weight") -> bool:
        return self._name(role, number, part) in self._left

    def _take(self, name: str, shape: Sequence[int | None]) -> WeightMatrix:
        check(name in self._left, "it lacks the tensor {!r}. Download it again", name)
        stored = self._left.pop(name)
        fits = len(stored.shape) == len(shape) and all(
            wanted in (None, size) for wanted, size in zip(shape, stored.shape)
        )
        expected = ", ".join(str(size or "any") for size in shape)
        check(
            fits and all(stored.shape),
            "{!r} has the shape {}, and its configuration says ({})",
            name,
            stored.shape,
            expected,
        )
        return stored.read()

    def _vector(self, name: str, size: int) -> np.ndarray:
        matrix = self._take(name, [size])
        if not isinstance(matrix.contents, np.ndarray):
            raise ModelError(f"{name!r} is {matrix.type}, but only matrices may be quantised")
        self._count(matrix)
        with np.errstate(all="ignore"):
            return matrix.contents[0].astype(np.float32)

    def _norm(self, role: str, number: int, size: int) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._vector(self._name(role, number), size) + np.float32(self._architecture.norm_offset)

    def _bits_of(self, role: str) -> int | None:
        shape, bits = self._architecture, self._job.bits
        # Values that several heads share are few weights, and cause a third of the error at 4 bits.
        is_delicate = role in ("embedding", "head") or (role == "v" and shape.key_heads < shape.heads)
        return max(bits, DELICATE_BITS) if bits and is_delicate else bits

    def _matrix(self, role: str, number: int, rows: int | None, depth: int | None) -> WeightMatrix:
        matrix, bits = self._take(self._name(role, number), [rows, depth]), self._bits_of(role)
        return quantized(matrix, bits, self._job.threads) if bits else matrix

    def _linears(self, number: int, depth: int | None, rows: Mapping[str, int]) -> list[Linear]:
        """Products of one input. Neighbours in blocks of one form are joined, so that it is rounded once for them."""
        linears = [
            Linear(
                self._matrix(role, number, count, depth),
                self._vector(self._name(role, number, "bias"), count) if self._has(role, number, "bias") else None,
            )
            for role, count in rows.items()
        ]
        runs = itertools.groupby(linears, lambda linear: (linear.matrix.type, linear.bias is None))
        return [Linear(self._kept(matrix), bias) for _, run in runs for matrix, bias in _joined(list(run))]

    def _kept(self, matrix: WeightMatrix) -> WeightMatrix:
        self._count(matrix)
        kept = matrix.mapped(self._job.keep)
        for piece in kept.pieces:
            drop_pages(piece)
        return kept

    def _count(self, matrix: WeightMatrix) -> None:
        self.bytes_by_type[matrix.type] += sum(piece.nbytes for piece in matrix.pieces)


def _joined(linears: list[Linear]) -> list[Linear]:
    matrices, biases = zip(*linears)
    if len(linears) == 1 or isinstance(matrices[0].contents, np.ndarray):
        return linears
    return [Linear(stacked(matrices), None if biases[0] is None else np.concatenate(biases))]

"""Attention over a cache. A work-group takes one query of one head through the keys that it sees, and no others.

Each work-item scores one key of a block. Then the group splits into slices, each of which weighs its share of the
block's values with a running softmax of its own. The slices are joined at the end.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ferrule.plugin import CachedAttentionAttrs, Node, Strided
from ferrule_opencl.compiler.codegen.expression import fetch, write
from ferrule_opencl.compiler.codegen.indexing import coordinates, offset_of, row_major
from ferrule_opencl.compiler.codegen.kernel import Kernel
from ferrule_opencl.compiler.codegen.numbers import FLOAT32, c_type, lanes, literal, vector_of
from ferrule_opencl.compiler.codegen.sizes import ceil_div, ceil_power_of_two, is_number
from ferrule_opencl.compiler.kernels.scores import raise_peak
from ferrule_opencl.compiler.steps import Step
from ferrule_opencl.compiler.target import Target

#: The most vectors of features that a work-item holds.
MOST_OWN_VECTORS = 8
#: More queries than this gain from sharing the keys and values that they load.
FEW_QUERIES = 8


class _Split(NamedTuple):
    """How a group shares out the features: each slice has `members`, and each of those `own` vectors of `width`."""

    slices: int
    members: int
    own: int
    width: int


def _split_for(node: Node, target: Target) -> _Split:
    features = int(node.output.shape[-1])
    width = 4 if features % 4 == 0 else 1
    members = min(ceil_power_of_two(features // width), target.group)
    return _Split(target.group // members, members, ceil_div(features // width, members), width)


def cached_attention_fits(node: Node, target: Target) -> bool:
    split = _split_for(node, target)
    floats = int(node.inputs[0].shape[-1]) + target.group * (1 + split.own * split.width) + 2 * split.slices
    return split.own <= MOST_OWN_VECTORS and 4 * floats + 1024 <= target.local_bytes


def is_faster_as_parts(node: Node) -> bool:
    attrs, queries = CachedAttentionAttrs.of(node), node.inputs[0].shape[1]
    has_few_queries = is_number(queries) and queries <= FEW_QUERIES
    return not (attrs.causal or attrs.softcap or has_few_queries)


def cached_attention(step: Step, target: Target) -> list[Kernel]:
    return [_CachedAttention(Kernel("cached_attention", step, target)).kernel]


class _CachedAttention:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._node = node = kernel.step.node
        self._attrs = CachedAttentionAttrs.of(node)
        self._q, self._keys, self._values, self._positions, *self._masks = node.inputs
        self._split = split = _split_for(node, kernel.target)
        self._vectors = int(node.output.shape[-1]) // split.width
        size = kernel.target.group
        group, self._item = kernel.launch_groups(math.prod(self._q.shape[:3]), size)
        self._row = kernel.index(group)
        self._sequence, self._query, self._head = map(kernel.index, coordinates(group, self._q.shape[:3]))
        self._key_head = kernel.index(f"{self._head} / ({self._q.shape[2]} / {self._keys.shape[1]})")
        self._slice = kernel.index(f"{self._item} / {split.members}")
        self._member = kernel.index(f"{self._item} % {split.members}")
        self._peak = kernel.variable("float", "-INFINITY")
        self._total = kernel.variable("float")
        self._sums = [kernel.variable(c_type(FLOAT32, split.width)) for _ in range(split.own)]

        query = self._load_query()
        scores = kernel.local_array("float", size, 4)
        start, stop = self._seen()
        with kernel.loop(stop, start, size, unroll=1) as first_key:
            kernel.barrier()
            key = kernel.index(f"min({first_key} + {self._item}, {stop} - 1)")
            kernel.line(f"{scores}[{self._item}] = {self._score(query, key)};")
            kernel.barrier()
            self._weigh(scores, first_key, kernel.index(f"min({size}, {stop} - {first_key})"))
        self._join_slices(sees_keys=f"{start} < {stop}")

    def _load_query(self) -> str:
        kernel, depth = self.kernel, int(self._q.shape[-1])
        query = kernel.local_array("float", depth, 4)
        with kernel.loop(depth, self._item, kernel.group_size) as channel:
            (element,) = fetch(kernel, self._q, f"{self._row} * {depth} + {channel}")
            kernel.line(f"{query}[{channel}] = {element};")
        return query

    def _seen(self) -> tuple[str, str]:
        """The first key that the query sees, and the one after the last."""
        kernel, capacity = self.kernel, self._keys.shape[2]
        if not self._attrs.causal:
            return "0", kernel.let("int", f"{capacity}")
        (position,) = fetch(kernel, self._positions, self._sequence)
        after = kernel.let("long", f"(long){position} + {self._query} + 1")

        def in_cache(place: str) -> str:
            return kernel.let("int", f"clamp({place}, 0L, (long){capacity})")

        return in_cache(f"{after} - {self._attrs.window}L") if self._attrs.window else "0", in_cache(after)

    def _score(self, query: str, key: str) -> str:
        kernel, attrs, depth = self.kernel, self._attrs, int(self._q.shape[-1])
        width = 4 if depth % 4 == 0 else 1
        start = kernel.index(offset_of((self._sequence, self._key_head, key), row_major(self._keys.shape)))
        total = kernel.variable("float")
        with kernel.loop(depth, step=width, unroll=8) as channel:
            for lane, element in enumerate(fetch(kernel, self._keys, f"{start} + {channel}", width)):
                kernel.line(f"{total} += {query}[{channel} + {lane}] * {element};")
        score = f"{total} * {literal(attrs.scale, FLOAT32)}"
        if attrs.softcap:
            cap = literal(attrs.softcap, FLOAT32)
            score = f"tanh({score} / {cap}) * {cap}"
        for mask in self._masks:
            batch, queries, heads, _ = self._q.shape
            strides = Strided.contiguous(mask.shape).broadcast_to((batch, heads, queries, self._keys.shape[2])).strides
            (bias,) = fetch(kernel, mask, offset_of((self._sequence, self._head, self._query, key), strides))
            score = f"{score} + {bias}"
        return score

    def _weigh(self, scores: str, first_key: str, count: str) -> None:
        kernel, split = self.kernel, self._split
        highest = kernel.variable("float", self._peak)
        with kernel.loop(count, self._slice, split.slices) as number:
            kernel.line(f"{highest} = fmax({highest}, {scores}[{number}]);")
        base = raise_peak(kernel, self._peak, highest, [self._total, *self._sums], "exp")
        with kernel.loop(count, self._slice, split.slices, unroll=4) as number:
            weight = kernel.let("float", f"exp({scores}[{number}] - {base})")
            kernel.line(f"{self._total} += {weight};")
            place = (self._sequence, self._key_head, f"{first_key} + {number}")
            start = kernel.index(offset_of(place, row_major(self._values.shape)))
            for own, total in enumerate(self._sums):
                vector = f"min({self._member} + {own * split.members}, {self._vectors - 1})"
                elements = fetch(kernel, self._values, f"{start} + {vector} * {split.width}", split.width)
                kernel.line(f"{total} += {weight} * {vector_of(elements, FLOAT32)};")

    def _join_slices(self, sees_keys: str) -> None:
        kernel, split = self.kernel, self._split
        ctype, pitch = c_type(FLOAT32, split.width), split.own * split.members
        peaks = kernel.local_array("float", split.slices, 4)
        totals = kernel.local_array("float", split.slices, 4)
        sums = kernel.local_array(ctype, split.slices * pitch, 4 * split.width)
        with kernel.block(f"if ({self._member} == 0)"):
            kernel.line(f"{peaks}[{self._slice}] = {self._peak}; {totals}[{self._slice}] = {self._total};")
        for own, total in enumerate(self._sums):
            kernel.line(f"{sums}[{self._slice} * {pitch} + {own * split.members} + {self._member}] = {total};")
        kernel.barrier()
        with kernel.loop(self._vectors, self._item, kernel.group_size) as vector:
            peak = kernel.variable("float", "-INFINITY")
            with kernel.loop(split.slices) as other:
                kernel.line(f"{peak} = fmax({peak}, {peaks}[{other}]);")
            total, weighted = kernel.variable("float"), kernel.variable(ctype)
            with kernel.loop(split.slices) as other:
                fade = kernel.let("float", f"exp({peaks}[{other}] - {peak})")
                kernel.line(f"{total} += {fade} * {totals}[{other}];")
                kernel.line(f"{weighted} += {fade} * {sums}[{other} * {pitch} + {vector}];")
            results = [f"{sees_keys} ? {element} / {total} : 0.0f" for element in lanes(weighted, split.width)]
            write(kernel, f"({self._row} * {self._vectors} + {vector}) * {split.width}", results)

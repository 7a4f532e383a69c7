"""Attention over a cache. A work-group takes one query of one head through the keys that it sees, and no others.

Each work-item scores one key of a block. Then the group splits into slices, each of which weighs its share of the
block's values with a running softmax of its own. The slices are joined at the end.

One token has too few heads to fill a GPU. Each query's keys are then cut into parts, with a group for each, and a
second kernel joins the parts.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from ferrule.plugin import CachedAttentionAttrs, Node, Strided, Value
from ferrule_opencl.compiler.codegen import access
from ferrule_opencl.compiler.codegen.expression import fetch, write
from ferrule_opencl.compiler.codegen.indexing import coordinates, offset_of, quotient, row_major
from ferrule_opencl.compiler.codegen.kernel import DeviceTensor, Kernel
from ferrule_opencl.compiler.codegen.numbers import FLOAT32, c_type, lanes, literal, vector_of
from ferrule_opencl.compiler.codegen.sizes import ceil_div, ceil_power_of_two, is_number
from ferrule_opencl.compiler.kernels.scores import raise_peak
from ferrule_opencl.compiler.steps import Step
from ferrule_opencl.compiler.target import Target

#: The most vectors of features that a work-item holds.
MOST_OWN_VECTORS = 8
#: More queries than this gain from sharing the keys and values that they load.
FEW_QUERIES = 8
#: A group spends its time waiting for loads, so a work-item asks for this many together.
LOADS_AT_ONCE = 16
MOST_PARTS = 8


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


def _sinks(node: Node) -> Value | None:
    """`sink_attention` has them after the positions and any mask."""
    return node.inputs[-1] if len(node.inputs) > 4 and len(node.inputs[-1].shape) == 1 else None


def is_faster_as_parts(node: Node) -> bool:
    attrs, queries = CachedAttentionAttrs.of(node), node.inputs[0].shape[1]
    has_few_queries = is_number(queries) and queries <= FEW_QUERIES
    return not (attrs.causal or attrs.softcap or has_few_queries or _sinks(node))


class _Parts(NamedTuple):
    """What each part of each query's keys comes to: its weighted values, and its peak and total."""

    number: int
    sums: DeviceTensor
    peaks_and_totals: DeviceTensor


def cached_attention(step: Step, target: Target) -> list[Kernel]:
    *leading, features = step.node.output.shape
    queries = math.prod(leading)
    has_idle_units = target.vendor.parallel_groups and is_number(queries)
    number = min(2 * target.compute_units // queries, MOST_PARTS) if has_idle_units else 1
    kernel = Kernel("cached_attention", step, target)
    if number < 2:
        return [_CachedAttention(kernel, None).kernel]
    sums, peaks_and_totals = (DeviceTensor(Value(FLOAT32, (queries, number, size))) for size in (int(features), 2))
    parts = _Parts(number, sums, peaks_and_totals)
    return [_CachedAttention(kernel, parts).kernel, _join_parts(Kernel("join_parts", step, target), parts)]


def _seen(kernel: Kernel, sequence: str, query: str) -> tuple[str, str]:
    """The first key that a query sees, and the one after the last."""
    node = kernel.step.node
    attrs, capacity = CachedAttentionAttrs.of(node), node.inputs[1].shape[2]
    if not attrs.causal:
        return "0", kernel.let("int", f"{capacity}")
    (position,) = fetch(kernel, node.inputs[3], sequence)
    after = kernel.let("long", f"(long){position} + {query} + 1")

    def in_cache(place: str) -> str:
        return kernel.let("int", f"clamp({place}, 0L, (long){capacity})")

    return in_cache(f"{after} - {attrs.window}L") if attrs.window else "0", in_cache(after)


class _Softmax(NamedTuple):
    """A softmax over some of the keys, not yet divided by its total."""

    peak: str
    total: str
    sums: str


def _joined(kernel: Kernel, count: int, width: int, share: Callable[[str], _Softmax]) -> _Softmax:
    """From `count` softmaxes over different keys."""
    whole = _Softmax(
        kernel.variable("float", "-INFINITY"), kernel.variable("float"), kernel.variable(c_type(FLOAT32, width))
    )
    unroll = min(count, MOST_PARTS)
    with kernel.loop(count, unroll=unroll) as number:
        kernel.line(f"{whole.peak} = fmax({whole.peak}, {share(number).peak});")
    base = kernel.let("float", f"{whole.peak} == -INFINITY ? 0.0f : {whole.peak}")
    with kernel.loop(count, unroll=unroll) as number:
        other = share(number)
        fade = kernel.let("float", f"exp({other.peak} - {base})")
        kernel.line(f"{whole.total} += {fade} * {other.total}; {whole.sums} += {fade} * {other.sums};")
    return whole


def _write_result(kernel: Kernel, index: str, head: str, softmax: _Softmax, width: int, seen: tuple[str, str]) -> None:
    """A query that sees no key gives zeros."""
    sees = " < ".join(seen)
    if sinks := _sinks(kernel.step.node):
        (sink,) = fetch(kernel, sinks, head)
        highest = kernel.let("float", f"fmax({softmax.peak}, {sink})")
        base = raise_peak(kernel, softmax.peak, highest, [softmax.total, softmax.sums], "exp")
        kernel.line(f"{softmax.total} += exp({sink} - {base});")
        sees += f" && {softmax.total} != 0.0f"
    write(kernel, index, [f"{sees} ? {element} / {softmax.total} : 0.0f" for element in lanes(softmax.sums, width)])


def _join_parts(kernel: Kernel, parts: _Parts) -> Kernel:
    node = kernel.step.node
    *leading, features = node.output.shape
    width = _split_for(node, kernel.target).width
    index = kernel.index(f"{kernel.launch_items(node.output.size // width)} * {width}")
    row, feature = map(kernel.index, coordinates(index, (math.prod(leading), features)))
    sequence, query, head = coordinates(row, leading)

    def share(number: str) -> _Softmax:
        part = kernel.index(f"{row} * {parts.number} + {number}")
        peak, total = (access.load(kernel, parts.peaks_and_totals, f"{part} * 2 + {at}") for at in range(2))
        return _Softmax(peak, total, access.load(kernel, parts.sums, f"{part} * {features} + {feature}", width))

    seen = _seen(kernel, sequence, query)
    _write_result(kernel, index, head, _joined(kernel, parts.number, width, share), width, seen)
    return kernel


class _CachedAttention:
    def __init__(self, kernel: Kernel, parts: _Parts | None) -> None:
        self.kernel, self._parts = kernel, parts
        self._node = node = kernel.step.node
        self._attrs = CachedAttentionAttrs.of(node)
        self._q, self._keys, self._values, _, *self._masks = node.inputs[:-1] if _sinks(node) else node.inputs
        self._split = split = _split_for(node, kernel.target)
        self._vectors = int(node.output.shape[-1]) // split.width
        size = kernel.target.group
        groups_each = parts.number if parts else 1
        self._group, self._item = kernel.launch_groups(math.prod(self._q.shape[:3]) * groups_each, size)
        self._unroll = LOADS_AT_ONCE if kernel.target.vendor.fast_local_memory else 2
        self._row = kernel.index(quotient(self._group, groups_each))
        self._sequence, self._query, self._head = map(kernel.index, coordinates(self._row, self._q.shape[:3]))
        self._key_head = kernel.index(f"{self._head} / ({self._q.shape[2]} / {self._keys.shape[1]})")
        self._slice = kernel.index(f"{self._item} / {split.members}")
        self._member = kernel.index(f"{self._item} % {split.members}")
        self._peak = kernel.variable("float", "-INFINITY")
        self._total = kernel.variable("float")
        self._sums = [kernel.variable(c_type(FLOAT32, split.width)) for _ in range(split.own)]

        query = self._load_query()
        scores = kernel.local_array("float", size, 4)
        start, stop = _seen(kernel, self._sequence, self._query)
        if parts:
            length = kernel.let("int", f"({stop} - {start} + {parts.number - 1}) / {parts.number}")
            start = kernel.let("int", f"{start} + {self._group} % {parts.number} * {length}")
            stop = kernel.let("int", f"min({start} + {length}, {stop})")
        first_key = kernel.variable("int", start)
        # It runs once even with no keys. As a loop that may be skipped, PoCL 3.1 leaves garbage in the sums.
        with kernel.block("do"):
            kernel.barrier()
            key = kernel.let("int", f"{first_key} + {self._item}")
            kernel.line(f"{scores}[{self._item}] = -INFINITY;")
            with kernel.block(f"if ({key} < {stop})"):
                kernel.line(f"{scores}[{self._item}] = {self._score(query, key)};")
            kernel.barrier()
            self._weigh(scores, first_key, kernel.index(f"min({size}, {stop} - {first_key})"))
        kernel.line(f"while (({first_key} += {size}) < {stop});")
        self._join_slices((start, stop))

    def _load_query(self) -> str:
        kernel, depth = self.kernel, int(self._q.shape[-1])
        query = kernel.local_array("float", depth, 4)
        with kernel.loop(depth, self._item, kernel.group_size) as channel:
            (element,) = fetch(kernel, self._q, f"{self._row} * {depth} + {channel}")
            kernel.line(f"{query}[{channel}] = {element};")
        return query

    def _score(self, query: str, key: str) -> str:
        kernel, attrs, depth = self.kernel, self._attrs, int(self._q.shape[-1])
        width = 4 if depth % 4 == 0 else 1
        start = kernel.index(offset_of((self._sequence, self._key_head, key), row_major(self._keys.shape)))
        total = kernel.variable("float")
        with kernel.loop(depth, step=width, unroll=self._unroll) as channel:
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
        with kernel.loop(split.members, unroll=min(split.members, self._unroll)) as trip:
            kernel.line(f"{highest} = fmax({highest}, {scores}[{trip} * {split.slices} + {self._slice}]);")
        base = raise_peak(kernel, self._peak, highest, [self._total, *self._sums], "exp")
        at_once = max(min(self._unroll // split.own, split.members), 1)
        with kernel.loop(count, self._slice, at_once * split.slices, unroll=1) as first:
            numbers = [kernel.index(f"{first} + {part * split.slices}") for part in range(at_once)]
            existing = [kernel.index(f"min({number}, {count} - 1)") for number in numbers]
            loaded = [self._own_values(f"{first_key} + {number}") for number in existing]
            for number, place, vectors in zip(numbers, existing, loaded):
                weight = kernel.let("float", f"exp({scores}[{place}] - {base})")
                terms = [f"{total} += {weight} * {vector};" for total, vector in zip(self._sums, vectors)]
                kernel.line(f"if ({number} < {count}) {{ {self._total} += {weight}; {' '.join(terms)} }}")

    def _own_values(self, key: str) -> list[str]:
        kernel, split = self.kernel, self._split
        start = kernel.index(offset_of((self._sequence, self._key_head, key), row_major(self._values.shape)))
        vectors = (f"min({self._member} + {own * split.members}, {self._vectors - 1})" for own in range(split.own))
        places = (f"{start} + {vector} * {split.width}" for vector in vectors)
        return [vector_of(fetch(kernel, self._values, place, split.width), FLOAT32) for place in places]

    def _join_slices(self, seen: tuple[str, str]) -> None:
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

            def share(number: str) -> _Softmax:
                return _Softmax(f"{peaks}[{number}]", f"{totals}[{number}]", f"{sums}[{number} * {pitch} + {vector}]")

            softmax = _joined(kernel, split.slices, split.width, share)
            index = kernel.index(f"({self._group} * {self._vectors} + {vector}) * {split.width}")
            if self._parts is None:
                _write_result(kernel, index, self._head, softmax, split.width, seen)
                return
            access.store(kernel, self._parts.sums, index, lanes(softmax.sums, split.width))
            with kernel.block(f"if ({vector} == 0)"):
                for at, number in enumerate((softmax.peak, softmax.total)):
                    access.store(kernel, self._parts.peaks_and_totals, f"{self._group} * 2 + {at}", [number])

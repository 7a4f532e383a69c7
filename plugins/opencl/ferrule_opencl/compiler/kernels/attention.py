"""Attention in one kernel. The scores never leave the work-group, and the softmax is kept as a running one.

A work-group takes some queries of one head through all of the keys, a block of keys at a time. Its work-items form
teams, each with its own queries. The members of a team share out a block's keys to score them, and then share out the
features to weigh the values.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from ferrule.plugin import AttentionAttrs, Node, Strided
from ferrule_opencl.compiler.codegen import access
from ferrule_opencl.compiler.codegen.expression import write
from ferrule_opencl.compiler.codegen.indexing import coordinates, element_at, has_vectors, paired_coordinates
from ferrule_opencl.compiler.codegen.kernel import Kernel
from ferrule_opencl.compiler.codegen.numbers import FLOAT32, c_type, lanes, literal
from ferrule_opencl.compiler.codegen.sizes import ceil_div, divides, floor_power_of_two
from ferrule_opencl.compiler.kernels import tensor_attention, warpgroup_attention
from ferrule_opencl.compiler.kernels.scores import masked, raise_peak
from ferrule_opencl.compiler.steps import Step, StridedTensor
from ferrule_opencl.compiler.target import Target

#: Queries for each team and keys in a block, best first. Each load of a key or a value serves all of a team's queries.
SHAPES = ((2, 64), (2, 32), (1, 32), (1, 16), (1, 8))


@dataclass(frozen=True)
class Blocks:
    teams: int
    members: int
    queries_per_team: int
    keys: int

    @property
    def queries(self) -> int:
        return self.teams * self.queries_per_team


def choose_blocks(node: Node, target: Target) -> Blocks | None:
    """None if the heads are too large for the device's local memory."""
    depth, features = int(node.inputs[0].shape[-1]), int(node.output.shape[-1])
    size = floor_power_of_two(min(128, target.max_group))
    # A phone has no registers for the first.
    for queries_per_team, keys in SHAPES[1:] if target.vendor.register_limit else SHAPES:
        members = min(size, keys, 8 if features <= 32 else 16)
        blocks = Blocks(size // members, members, queries_per_team, keys)
        floats = (blocks.queries + keys) * (depth + 4) + keys * features + blocks.queries * (keys + 4 + members)
        if 4 * floats + 1024 <= target.local_bytes:
            return blocks
    return None


def attention(step: Step, target: Target) -> list[Kernel]:
    if warpgroup_attention.suits(step, target):
        return [warpgroup_attention.WarpgroupAttention(Kernel("attention_warpgroup", step, target)).kernel]
    if tensor_attention.suits(step, target):
        return [tensor_attention.TensorAttention(Kernel("attention_tensor", step, target)).kernel]
    blocks = choose_blocks(step.node, target)
    assert blocks, "the device declines what does not fit"
    return [_Attention(Kernel("attention", step, target), blocks).kernel]


@dataclass(frozen=True)
class _Query:
    """One of a team's queries: its row in the block and in q, and the variables that a member keeps for it."""

    row: str
    number: str
    peak: str
    #: The weights of this member's keys so far, and its features of the weighted values.
    total: str
    sums: list[str]


class _Rows:
    """Rows of q, k or v in local memory. With `spare`, an unused vector keeps them in different banks."""

    def __init__(self, kernel: Kernel, operand: StridedTensor, count: int, width: int, spare: bool) -> None:
        self._kernel, self._operand, self._count, self._width = kernel, operand, count, width
        self.vectors = int(operand.layout.shape[-1]) // width
        self._pitch, self._ctype = self.vectors + spare, c_type(FLOAT32, width)
        self._array = kernel.local_array(self._ctype, count * self._pitch, 4 * width)

    def fill(self, item: str, image: str, first_row: str, head: str) -> None:
        """The group's work-items take turns. Rows past the end are zeros."""
        kernel, layout, size = self._kernel, self._operand.layout, self._kernel.group_size
        entries = self._count * self.vectors
        with kernel.loop(ceil_div(entries, size), unroll=4) as trip:
            entry = kernel.index(f"{trip} * {size} + {item}")
            row = kernel.index(f"{entry} / {self.vectors}")
            vector = kernel.index(f"{entry} % {self.vectors}")
            index = element_at(layout, (image, f"{first_row} + {row}", head, f"{vector} * {self._width}"))
            exists = [f"({first_row} + {row} < {layout.shape[1]})"]
            loaded = access.load_if(kernel, exists, self._load, index, self._ctype)
            guard = "" if divides(size, entries) else f"if ({entry} < {entries}) "
            kernel.line(f"{guard}{self._array}[{row} * {self._pitch} + {vector}] = {loaded};")

    def _load(self, index: str) -> str:
        return access.load(self._kernel, self._operand.tensor, index, self._width)

    def read(self, row: str, vector: str) -> str:
        return self._kernel.let(self._ctype, f"{self._array}[({row}) * {self._pitch} + {vector}]")


class _Attention:
    def __init__(self, kernel: Kernel, blocks: Blocks) -> None:
        self.kernel, self.blocks, self.node = kernel, blocks, kernel.step.node
        q, k, v = (kernel.step.storage.operand(value) for value in self.node.inputs[:3])
        batch, self.query_count, heads, _ = q.layout.shape
        _, self.key_count, key_heads, _ = v.layout.shape
        self.width = 4 if all(has_vectors(operand.layout, 4) for operand in (q, k, v)) else 1

        grid = (batch, heads, ceil_div(self.query_count, blocks.queries))
        group, item = kernel.launch_groups(math.prod(grid), blocks.teams * blocks.members)
        self.image, self.head, block = map(kernel.index, coordinates(group, grid))
        key_head = kernel.index(f"{self.head} / ({heads} / {key_heads})")
        first_query = kernel.index(f"{block} * {blocks.queries}")
        team, self.member = map(kernel.index, paired_coordinates(item, blocks.teams, blocks.members))

        self.q = _Rows(kernel, q, blocks.queries, self.width, spare=True)
        self.k = _Rows(kernel, k, blocks.keys, self.width, spare=True)
        self.v = _Rows(kernel, v, blocks.keys, self.width, spare=False)
        self.weights_pitch = blocks.keys // 4 + 1
        self.weights = kernel.local_array("float4", blocks.queries * self.weights_pitch, 16)
        self.exchange = kernel.local_array("float", blocks.queries * blocks.members, 4)
        rows = [kernel.index(f"{number * blocks.teams} + {team}") for number in range(blocks.queries_per_team)]
        self.queries = [self._new_query(row, first_query) for row in rows]

        self.q.fill(item, self.image, first_query, self.head)
        # Where PoCL 3.1 sees that this loop has one trip, it can give NaN for a team's second query.
        end = self.key_count if kernel.target.vendor.parallel_groups else kernel.size("keys", self.key_count)
        with kernel.loop(end, step=blocks.keys, unroll=1) as first_key:
            kernel.barrier()
            self.k.fill(item, self.image, first_key, key_head)
            self.v.fill(item, self.image, first_key, key_head)
            kernel.barrier()
            self._turn_into_weights(self._scores(first_key))
            kernel.barrier()
            self._weigh_values(first_key)
        self._finish()

    def _new_query(self, row: str, first_query: str) -> _Query:
        kernel = self.kernel
        sums = [kernel.variable(c_type(FLOAT32, self.width)) for _ in self._own(self.v.vectors)]
        peak = kernel.variable("float", "-INFINITY")
        total = kernel.variable("float")
        return _Query(row, kernel.index(f"{first_query} + {row}"), peak, total, sums)

    def _own(self, count: int) -> list[str]:
        """This member's share of some keys or vectors. The last may be past the end."""
        return [f"{self.member} + {first}" for first in range(0, count, self.blocks.members)]

    def _scores(self, first_key: str) -> list[list[str]]:
        """For each of the team's queries, variables with the scores of this member's keys."""
        kernel, own_keys = self.kernel, self._own(self.blocks.keys)
        scores = [[kernel.variable("float") for _ in own_keys] for _ in self.queries]
        with kernel.rolled(self.q.vectors, unroll=2) as vector:
            keys = [lanes(self.k.read(key, vector), self.width) for key in own_keys]
            for query, of_query in zip(self.queries, scores):
                elements = lanes(self.q.read(query.row, vector), self.width)
                for score, of_key in zip(of_query, keys):
                    kernel.line(" ".join(f"{score} += {a} * {b};" for a, b in zip(elements, of_key)))
        scale = literal(AttentionAttrs.of(self.node).scale, FLOAT32)
        for query, of_query in zip(self.queries, scores):
            for score, own_key in zip(of_query, own_keys):
                key = kernel.index(f"{first_key} + {own_key}")
                existing = (f"min({query.number}, {self.query_count - 1})", f"min({key}, {self.key_count - 1})")
                scaled = masked(kernel, f"{score} * {scale}", (self.image, self.head, *existing))
                kernel.line(f"{score} = {key} < {self.key_count} ? {scaled} : -INFINITY;")
        return scores

    def _across_team(self, variables: list[str], formula: str) -> None:
        """Combine the members' values of one variable for each query, so that every member has the result."""
        kernel, members = self.kernel, self.blocks.members
        for query, variable in zip(self.queries, variables):
            kernel.line(f"{self.exchange}[{query.row} * {members} + {self.member}] = {variable};")
        kernel.barrier()
        for query, variable in zip(self.queries, variables):
            kernel.line(f"{variable} = {self.exchange}[{query.row} * {members}];")
            with kernel.loop(members, 1, unroll=members) as other:
                theirs = f"{self.exchange}[{query.row} * {members} + {other}]"
                kernel.line(f"{variable} = {formula.format(variable, theirs)};")

    def _turn_into_weights(self, scores: list[list[str]]) -> None:
        """Leave exp(score - peak) in local memory, for the whole team to read."""
        kernel = self.kernel
        highests = [kernel.variable("float", query.peak) for query in self.queries]
        for highest, of_query in zip(highests, scores):
            kernel.line(" ".join(f"{highest} = fmax({highest}, {score});" for score in of_query))
        self._across_team(highests, "fmax({}, {})")
        for query, highest, of_query in zip(self.queries, highests, scores):
            base = raise_peak(kernel, query.peak, highest, [query.total, *query.sums], "exp")
            for score, key in zip(of_query, self._own(self.blocks.keys)):
                weight = kernel.let("float", f"exp({score} - {base})")
                kernel.line(f"{query.total} += {weight};")
                kernel.line(
                    f"((__local float *){self.weights})[{query.row} * {4 * self.weights_pitch} + {key}] = {weight};"
                )

    def _weigh_values(self, first_key: str) -> None:
        """Four keys at a time."""
        kernel, vectors = self.kernel, self.v.vectors
        keys = kernel.index(f"min({self.blocks.keys}, {self.key_count} - {first_key})")
        with kernel.loop(kernel.index(f"({keys} + 3) / 4"), unroll=2) as four:
            places = (f"{self.weights}[{query.row} * {self.weights_pitch} + {four}]" for query in self.queries)
            weights = [lanes(kernel.let("float4", place), 4) for place in places]
            for lane in range(4):
                values = [
                    self.v.read(f"{four} * 4 + {lane}", f"min({own}, {vectors - 1})") for own in self._own(vectors)
                ]
                for query, of_query in zip(self.queries, weights):
                    kernel.line(" ".join(f"{s} += {of_query[lane]} * {value};" for s, value in zip(query.sums, values)))

    def _finish(self) -> None:
        self._across_team([query.total for query in self.queries], "{} + {}")
        layout = Strided.contiguous(self.node.output.shape)
        for query in self.queries:
            for sums, vector in zip(query.sums, self._own(self.v.vectors)):
                index = element_at(layout, (self.image, query.number, self.head, f"({vector}) * {self.width}"))
                exists = f"{query.number} < {self.query_count} && {vector} < {self.v.vectors}"
                write(self.kernel, index, [f"{each} / {query.total}" for each in lanes(sums, self.width)], exists)

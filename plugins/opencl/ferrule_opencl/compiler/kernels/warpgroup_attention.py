"""Attention with `wgmma`. Each warpgroup takes 64 queries of a head through the keys, with a running softmax.

The keys and values come through a ring of slabs that a work-group's warpgroups share. The scores stay in registers,
where they become the left matrix of the second product. A lane holds parts of two queries, 8 apart.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ferrule.plugin import AttentionAttrs
from ferrule_opencl.compiler.codegen import access, hopper, ptx
from ferrule_opencl.compiler.codegen.expression import write
from ferrule_opencl.compiler.codegen.hopper import PRODUCT_DEPTH, PRODUCT_ROWS, ROW_BYTES, SLAB_DEPTH, WARPGROUP
from ferrule_opencl.compiler.codegen.indexing import coordinates, element_at, has_vectors, offset_of, row_major
from ferrule_opencl.compiler.codegen.kernel import Kernel
from ferrule_opencl.compiler.codegen.numbers import FLOAT32, literal
from ferrule_opencl.compiler.codegen.sizes import ceil_div, divides, fixed_or, is_number
from ferrule_opencl.compiler.kernels.product.tiles import WARP
from ferrule_opencl.compiler.kernels.scores import masked
from ferrule_opencl.compiler.steps import Step, StridedTensor
from ferrule_opencl.compiler.target import Target

#: Wider heads do not fit the registers.
MAX_HEAD = 128


class Shape(NamedTuple):
    warpgroups: int
    #: In a block, and the blocks in the ring.
    keys: int
    stages: int
    registers: int


def suits(step: Step, target: Target) -> bool:
    def in_chunks(operand: StridedTensor) -> bool:
        size = operand.layout.shape[-1]
        fits = is_number(size) and divides(PRODUCT_DEPTH, size) and size <= MAX_HEAD
        return fits and operand.tensor.half and has_vectors(operand.layout, 8)

    operands = map(step.storage.operand, step.node.inputs[:3])
    in_halves = step.storage.wants_half and target.warpgroups
    return in_halves and target.max_group >= 2 * WARPGROUP and all(map(in_chunks, operands))


def shape_for(step: Step, target: Target) -> Shape:
    """Long blocks of keys take fewer waits, and two warpgroups that share them take fewer loads."""
    q, k, v = step.node.inputs[:3]
    batch, queries, heads = (fixed_or(size, typical) for size, typical in zip(q.shape, (8, 128, 8)))
    if max(q.shape[-1], v.shape[-1]) > SLAB_DEPTH:
        return Shape(1, 64, 2, 168)
    if fixed_or(k.shape[1], 128) > 512:
        return Shape(1, 128, 2, 168)
    is_full = batch * heads * ceil_div(queries, PRODUCT_ROWS) > 4 * target.compute_units
    return Shape(2 if is_full else 1, 64, 3, 128)


class WarpgroupAttention:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.node = kernel, kernel.step.node
        self.shape = shape = shape_for(kernel.step, kernel.target)
        self.q, self.k, self.v = (kernel.step.storage.operand(value) for value in self.node.inputs[:3])
        batch, queries, heads, self.depth = self.q.layout.shape
        _, self.keys, key_heads, self.features = self.v.layout.shape
        kernel.registers, kernel.can_chain = shape.registers, shape.registers <= 128

        self.group_rows = shape.warpgroups * PRODUCT_ROWS
        grid = (batch, heads, ceil_div(queries, self.group_rows))
        group, self.item = kernel.launch_groups(math.prod(grid), shape.warpgroups * WARPGROUP)
        self.image, self.head, block = map(kernel.index, coordinates(group, grid))
        self.key_head = kernel.index(f"{self.head} / ({heads} / {key_heads})")
        first_query = kernel.index(f"{block} * {self.group_rows}")
        self.member = kernel.index(f"{self.item} % 4")
        own = f"{first_query} + {self.item} / {WARP} * 16 + {self.item} % {WARP} / 4"
        self.exist = [None if divides(self.group_rows, queries) else f"{own} + {n} < {queries}" for n in (0, 8)]
        self.rows = [kernel.index(f"min({own} + {lower}, {queries - 1})") for lower in (0, 8)]

        self._lay_out()
        self._copy(self.q, self.head, first_query, self.group_rows, self.query_slabs)
        for stage in range(shape.stages - 1):
            self._copy_block(f"{stage}")
        self.peaks = [kernel.variable("float", "-INFINITY") for _ in self.rows]
        self.totals = [kernel.variable("float") for _ in self.rows]
        self.sums = [self._array("float", SLAB_DEPTH // 2) for _ in range(0, self.features, SLAB_DEPTH)]
        with kernel.loop(ceil_div(self.keys, shape.keys), unroll=1) as number:
            self._take_block(number)
        self._finish()

    def _lay_out(self) -> None:
        kernel, shape = self.kernel, self.shape
        query_bytes = ceil_div(self.depth, SLAB_DEPTH) * self.group_rows * ROW_BYTES
        self.key_bytes = ceil_div(self.depth, SLAB_DEPTH) * shape.keys * ROW_BYTES
        self.stage_bytes = self.key_bytes + ceil_div(self.features, SLAB_DEPTH) * shape.keys * ROW_BYTES
        self.query_slabs = hopper.slabs(kernel, query_bytes + shape.stages * self.stage_bytes)
        self.ring = kernel.let("uint", f"{self.query_slabs} + {query_bytes}")
        for helper in (hopper.product_of_slabs(shape.keys), hopper.WEIGH, ptx.HALVES, ptx.SHUFFLE, ptx.QUICK):
            kernel.need(helper)
        self.chunk = hopper.own_chunk(kernel, self.item)
        warpgroup = f"uniform({self.item} / {WARPGROUP})"
        self.own_queries = hopper.described(kernel, f"{self.query_slabs} + {warpgroup} * {PRODUCT_ROWS * ROW_BYTES}")

    def _array(self, ctype: str, length: int, elements: str = "0") -> str:
        name = self.kernel.fresh("array")
        self.kernel.line(f"{ctype} {name}[{length}] = {{{elements}}};")
        return name

    def _stage(self, number: str) -> str:
        return self.kernel.let("uint", f"{self.ring} + (uint)({number}) % {self.shape.stages} * {self.stage_bytes}")

    def _copy(self, operand: StridedTensor, head: str, first_row: str, rows: int, target: str) -> None:
        """Rows and columns past the end are zeros."""
        kernel, (_, length, _, size) = self.kernel, operand.layout.shape
        for first in range(0, rows, kernel.group_size // 8):
            number = kernel.index(f"{first_row} + {first} + {self.item} / 8")
            row = kernel.index(f"min({number}, {length - 1})")
            for slab in range(ceil_div(size, SLAB_DEPTH)):
                column, exists = f"{slab * SLAB_DEPTH} + {self.item} % 8 * 8", f"{number} < {length}"
                if size % SLAB_DEPTH:
                    column, exists = f"min({column}, {size - 8})", f"{exists} && {column} < {size}"
                index = element_at(operand.layout, (self.image, row, head, column))
                place = f"{target} + {self.chunk} + {(slab * rows + first) * ROW_BYTES}"
                kernel.line(f"copy_chunk({place}, {access.address(kernel, operand.tensor, index)}, {exists});")

    def _copy_block(self, number: str) -> None:
        kernel, keys = self.kernel, self.shape.keys
        first_key = kernel.index(f"({number}) * {keys}")
        with kernel.block(f"if ({first_key} < {self.keys})"):
            stage = self._stage(number)
            self._copy(self.k, self.key_head, first_key, keys, stage)
            self._copy(self.v, self.key_head, first_key, keys, f"{stage} + {self.key_bytes}")
        kernel.line("COMMIT_COPIES")

    def _take_block(self, number: str) -> None:
        kernel, shape = self.kernel, self.shape
        kernel.line(f"AWAIT_COPIES({shape.stages - 2}) SHOW_TO_PRODUCTS")
        # Past this barrier the block is whole, and nobody reads the one before any more.
        kernel.barrier()
        stage = hopper.described(kernel, self._stage(number))
        scores = kernel.fresh("scores")
        kernel.line(f"float {scores}[{shape.keys // 2}];")
        kernel.line("BEGIN_PRODUCTS")
        for depth in range(0, self.depth, PRODUCT_DEPTH):
            slab, within = divmod(depth, SLAB_DEPTH)
            left = f"{self.own_queries} + {(slab * self.group_rows * ROW_BYTES + 2 * within) // 16}"
            right = f"{stage} + {(slab * shape.keys * ROW_BYTES + 2 * within) // 16}"
            kernel.line(f"PRODUCT_{shape.keys}({scores}, {left}, {right}, {int(depth > 0)})")
        kernel.line("COMMIT_PRODUCTS")
        self._copy_block(f"{number} + {shape.stages - 1}")
        kernel.line("AWAIT_PRODUCTS(0)")
        hopper.pin(kernel, [scores], shape.keys // 2)
        self._exponentiate(scores, kernel.index(f"{number} * {shape.keys}"))
        self._weigh_values(scores, stage)

    def _exponentiate(self, scores: str, first_key: str) -> None:
        """Turn the scores into weights, in place."""
        kernel, scale = self.kernel, AttentionAttrs.of(self.node).scale
        numbers = range(self.shape.keys // 2)
        keys = [f"{first_key} + {self.member} * 2 + {number // 4 * 8 + number % 2}" for number in numbers]
        # With no mask, the scale can wait and be part of the exponent's one multiply-add.
        is_plain = len(self.node.inputs) == 3 and 0 < scale <= 1
        for number in () if is_plain else numbers:
            key = keys[number] if divides(self.shape.keys, self.keys) else f"min({keys[number]}, {self.keys - 1})"
            place = (self.image, self.head, self.rows[number // 2 % 2], key)
            score = f"{scores}[{number}]"
            kernel.line(f"{score} = {masked(kernel, f'{score} * {literal(scale, FLOAT32)}', place)};")
        if not divides(self.shape.keys, self.keys):
            with kernel.block(f"if ({first_key} + {self.shape.keys} > {self.keys})"):
                for number in numbers:
                    kernel.line(f"if ({keys[number]} >= {self.keys}) {scores}[{number}] = -INFINITY;")
        factor = literal(math.log2(math.e) * (scale if is_plain else 1), FLOAT32)
        for lower, (peak, total) in enumerate(zip(self.peaks, self.totals)):
            own = _of_query(scores, len(numbers), lower)
            highest = kernel.variable("float", _in_pairs("fmax({}, {})", [*own, peak]))
            self._across_quad(highest, "fmax({}, {})")
            # While every key so far is masked out there is no peak, and -inf minus -inf would be NaN.
            base = kernel.let("float", f"{highest} == -INFINITY ? 0.0f : {highest}")
            fade = kernel.let("float", f"quick_exp2(({peak} - {base}) * {factor})")
            for sums in self.sums:
                kernel.line(" ".join(f"{each} *= {fade};" for each in _of_query(sums, SLAB_DEPTH // 2, lower)))
            exponent = f"fma({{}}, {factor}, -{base} * {factor})" if is_plain else f"({{}} - {base}) * {factor}"
            kernel.line(" ".join(f"{score} = quick_exp2({exponent.format(score)});" for score in own))
            kernel.line(f"{total} = {total} * {fade} + {_in_pairs('({} + {})', own)}; {peak} = {highest};")

    def _across_quad(self, variable: str, formula: str) -> None:
        """Combine the values of the four lanes that share a query, so that each has the result."""
        for flip in (1, 2):
            self.kernel.line(f"{variable} = {formula.format(variable, f'shuffled({variable}, {flip})')};")

    def _weigh_values(self, weights: str, stage: str) -> None:
        kernel, keys = self.kernel, self.shape.keys
        pairs = [f"narrow_floats({weights}[{n}], {weights}[{n + 1}])" for n in range(0, keys // 2, 2)]
        lefts = [self._array("uint", 4, ", ".join(pairs[first : first + 4])) for first in range(0, len(pairs), 4)]
        hopper.pin(kernel, lefts, 4, "PIN_BITS")
        hopper.pin(kernel, self.sums, SLAB_DEPTH // 2)
        kernel.line("BEGIN_PRODUCTS")
        for part, left in enumerate(lefts):
            for slab, sums in enumerate(self.sums):
                offset = self.key_bytes + (slab * keys + part * PRODUCT_DEPTH) * ROW_BYTES
                kernel.line(f"WEIGH({sums}, {left}, {stage} + {offset // 16}, 1)")
        kernel.line("COMMIT_PRODUCTS AWAIT_PRODUCTS(0)")
        hopper.pin(kernel, self.sums, SLAB_DEPTH // 2)

    def _finish(self) -> None:
        """Neighbouring lanes swap two of every four sums, which gives each four neighbouring features."""
        kernel, strides = self.kernel, row_major(self.node.output.shape)
        is_odd = kernel.let("bool", f"{self.member} % 2")
        for lower, (row, total) in enumerate(zip(self.rows, self.totals)):
            self._across_quad(total, "{} + {}")
            share = kernel.let("float", f"quick_reciprocal({total})")
            own = [each for sums in self.sums for each in _of_query(sums, SLAB_DEPTH // 2, lower)]
            for first in range(0, self.features // 4, 4):
                pairs = list(zip(own[first : first + 2], own[first + 2 : first + 4]))
                swapped = [kernel.let("float", f"shuffled({is_odd} ? {low} : {high}, 1)") for low, high in pairs]
                results = [f"({is_odd} ? {other} : {low}) * {share}" for (low, _), other in zip(pairs, swapped)]
                results += [f"({is_odd} ? {high} : {other}) * {share}" for (_, high), other in zip(pairs, swapped)]
                column = f"{4 * first} + {self.member} % 2 * 8 + {self.member} / 2 * 4"
                write(kernel, offset_of((self.image, row, self.head, column), strides), results, self.exist[lower])


def _of_query(array: str, length: int, lower: int) -> list[str]:
    return [f"{array}[{number}]" for number in range(length) if number // 2 % 2 == lower]


def _in_pairs(formula: str, terms: list[str]) -> str:
    """The terms combined as a tree, whose branches need not wait for one another."""
    half = len(terms) // 2
    return formula.format(_in_pairs(formula, terms[:half]), _in_pairs(formula, terms[half:])) if half else terms[0]

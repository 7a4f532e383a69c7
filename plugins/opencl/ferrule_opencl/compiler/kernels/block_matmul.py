"""A product with weights in blocks, which are turned into floats in registers and nowhere else.

A team of work-items takes four rows of the weights, which are four columns of the result, and a few rows of x. Its
members take turns along the depth, so that they load neighbouring words of codes.
"""

from __future__ import annotations

import math

from ferrule_opencl.compiler.codegen.blocks import BlockReader, CodeRun
from ferrule_opencl.compiler.codegen.expression import fetch, write
from ferrule_opencl.compiler.codegen.indexing import coordinates
from ferrule_opencl.compiler.codegen.kernel import Kernel
from ferrule_opencl.compiler.codegen.numbers import FLOAT32, lanes, vector_of
from ferrule_opencl.compiler.codegen.sizes import ceil_div, divides, fixed_or, floor_power_of_two
from ferrule_opencl.compiler.steps import Step
from ferrule_opencl.compiler.target import Target

COLUMNS = 4
#: Each weight that is unpacked serves up to this many rows of x.
MOST_ROWS = 8
#: With more, a Mali spills.
MOST_ROWS_ON_PHONES = 3
#: For a free number of rows, which is a prompt's.
TYPICAL_ROWS = 64
#: A smaller team would load less than a whole sector of memory.
SMALLEST_TEAM = 8
#: A product of more multiplications than this outlasts a launch, and a chain would only take registers from it.
MOST_CHAINED_WORK = 12_000_000
#: The work-items in a group of such a product. A smaller one fills the groups of its chain.
LARGE_GROUP_SIZE = 128
#: For one row: how many loads of codes are under way for each column.
ONE_ROW_UNROLL = 8


def block_matmul(step: Step, target: Target) -> list[Kernel]:
    return [_BlockProduct(Kernel("block_matmul", step, target)).kernel]


class _BlockProduct:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._x = kernel.step.node.inputs[0]
        self._weights = BlockReader(kernel, kernel.step.node)
        self._rows = math.prod(self._x.shape[:-1])
        self._columns = self._weights.rows
        typical_rows = fixed_or(self._rows, TYPICAL_ROWS)
        vendor = kernel.target.vendor
        most_rows = MOST_ROWS_ON_PHONES if vendor.register_limit else MOST_ROWS
        self._rows_each = min(typical_rows, most_rows, vendor.accumulators // COLUMNS)
        self._is_one_row = self._rows_each == 1 and kernel.target.vendor.fast_local_memory
        self._length = self._weights.chunk_length(at_least=8)
        self._chunks = self._weights.depth // self._length
        kernel.can_chain = typical_rows * self._columns * self._weights.depth <= MOST_CHAINED_WORK
        self._launch(ceil_div(typical_rows, self._rows_each) * ceil_div(self._columns, COLUMNS))
        self._store(self._multiply())

    def _launch(self, typical_teams: int) -> None:
        kernel, target = self.kernel, self.kernel.target
        fitting = max(target.local_bytes - 1024, 0) // (16 * self._rows_each)
        wanted = target.group if kernel.can_chain else min(target.group, LARGE_GROUP_SIZE)
        size = floor_power_of_two(min(wanted, fitting))
        to_fill = max(SMALLEST_TEAM, ceil_div(target.busy_items, typical_teams))
        team = min(to_fill, self._chunks, max(size // 2, 1)) if target.vendor.parallel_groups else 1
        self._team = floor_power_of_two(team)
        columns_each = size // self._team * COLUMNS
        grid = (ceil_div(self._rows, self._rows_each), ceil_div(self._columns, columns_each))
        group, self._item = kernel.launch_groups(math.prod(grid), size)
        down, across = coordinates(group, grid)
        self._member = kernel.index(f"{self._item} % {self._team}")
        self._first_row = kernel.index(f"({down}) * {self._rows_each}")
        self._first_column = kernel.index(f"({across}) * {columns_each} + {self._item} / {self._team} * {COLUMNS}")

    def _multiply(self) -> list[str]:
        """A vector of this member's sums for each row. Rows and columns past the end repeat the last."""
        kernel = self.kernel
        rows = [kernel.index(f"min({self._first_row} + {n}, {self._rows - 1})") for n in range(self._rows_each)]
        columns = [kernel.index(f"min({self._first_column} + {n}, {self._columns - 1})") for n in range(COLUMNS)]
        sums = [kernel.variable("float4") for _ in rows]
        trips = ceil_div(self._chunks, self._team)
        unroll = max(ONE_ROW_UNROLL * 8 // self._length, 1) if self._is_one_row else 1
        with kernel.rolled(trips, unroll=min(trips, unroll, ONE_ROW_UNROLL)) as trip:
            chunk = own = kernel.index(f"{trip} * {self._team} + {self._member}")
            if not divides(self._team, self._chunks):
                # With no branch, the loads of several trips can be under way at once.
                chunk = kernel.index(f"min({own}, {self._chunks - 1})")
            runs = [self._weights.chunk(column, chunk, self._length) for column in columns]
            if len(rows) > 1 and kernel.target.vendor.register_limit:
                with kernel.block("" if chunk == own else f"if ({own} == {chunk})"):
                    self._add_in_fours(sums, rows, chunk, runs)
                return sums
            terms = self._of_one_row(rows[0], chunk, runs) if len(rows) == 1 else self._of_rows(rows, chunk, runs)
            for total, term in zip(sums, terms):
                added = term if chunk == own else f"{own} == {chunk} ? {term} : (float4)(0)"
                kernel.line(f"{total} += {added};")
        return sums

    def _add_in_fours(self, sums: list[str], rows: list[str], chunk: str, columns: list[list[CodeRun]]) -> None:
        """A phone has no registers for the weights of a whole chunk."""
        kernel, width = self.kernel, 4 if self._length % 4 == 0 else 1
        weights = list(zip(*([real for run in runs for real in run.reals()] for runs in columns)))
        for first in range(0, self._length, width):
            vectors = [kernel.let("float4", vector_of(list(four), FLOAT32)) for four in weights[first : first + width]]
            for total, row in zip(sums, rows):
                place = f"{row} * {self._weights.depth} + {chunk} * {self._length} + {first}"
                for element, vector in zip(fetch(kernel, self._x, place, width), vectors):
                    kernel.line(f"{total} += {element} * {vector};")

    def _elements(self, row: str, chunk: str) -> list[str]:
        width = 4 if self._length % 4 == 0 else 1
        start = f"{row} * {self._weights.depth} + {chunk} * {self._length}"
        places = (f"{start} + {first}" for first in range(0, self._length, width))
        return [element for place in places for element in fetch(self.kernel, self._x, place, width)]

    def _of_rows(self, rows: list[str], chunk: str, columns: list[list[CodeRun]]) -> list[str]:
        """A chunk's part of each row's sums."""
        kernel = self.kernel
        weights = [[real for run in runs for real in run.reals()] for runs in columns]
        vectors = [kernel.let("float4", vector_of(list(four), FLOAT32)) for four in zip(*weights)]
        return [kernel.let("float4", _dot(self._elements(row, chunk), vectors)) for row in rows]

    def _of_one_row(self, row: str, chunk: str, columns: list[list[CodeRun]]) -> list[str]:
        """Here no weight is used twice, so it is quicker to scale their sum."""
        elements, totals = self._elements(row, chunk), []
        for runs in columns:
            terms = []
            for number, (steps, scale, offset) in enumerate(runs):
                under = elements[number * len(steps) : (number + 1) * len(steps)]
                terms.append(f"({_dot(under, steps)}) * {scale}")
                if offset:
                    terms.append(f"({' + '.join(under)}) * {offset}")
            totals.append(self.kernel.let("float", " + ".join(terms)))
        return [vector_of(totals, FLOAT32)]

    def _store(self, sums: list[str]) -> None:
        """The members of a team share out its rows, to add up their sums."""
        kernel, size = self.kernel, self.kernel.group_size
        if self._team == 1 and kernel.target.vendor.register_limit:
            for row, total in enumerate(sums):
                self._write_row(f"{row}", total)
            return
        if self._team == 1:
            own = kernel.fresh("sums")
            kernel.line(f"const float4 {own}[] = {{{', '.join(sums)}}};")
            with kernel.loop(len(sums), unroll=1) as number:
                self._write_row(number, kernel.let("float4", f"{own}[{number}]"))
            return
        partial = kernel.local_array("float4", len(sums) * size, 16)
        for row, total in enumerate(sums):
            kernel.line(f"{partial}[{row * size} + {self._item}] = {total};")
        kernel.barrier()
        with kernel.loop(len(sums), self._member, self._team) as number:
            total = kernel.variable("float4")
            leader = kernel.index(f"{number} * {size} + {self._item} - {self._member}")
            with kernel.loop(self._team, unroll=8) as other:
                kernel.line(f"{total} += {partial}[{leader} + {other}];")
            self._write_row(number, total)

    def _write_row(self, number: str, vector: str) -> None:
        row = self.kernel.index(f"{self._first_row} + {number}")
        elements = lanes(vector, COLUMNS)
        runs = [elements] if divides(COLUMNS, self._columns) else [[element] for element in elements]
        for lane, run in enumerate(runs):
            column = f"{self._first_column} + {lane}"
            exists = f"{row} < {self._rows} && {column} < {self._columns}"
            write(self.kernel, f"{row} * {self._columns} + {column}", run, exists)


def _dot(lefts: list[str], rights: list[str]) -> str:
    return " + ".join(f"{left} * {right}" for left, right in zip(lefts, rights))

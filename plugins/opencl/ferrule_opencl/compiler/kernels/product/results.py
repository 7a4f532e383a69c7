"""A work-item's sums, and the way from them to stored results."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

from ferrule_opencl.compiler.codegen import access
from ferrule_opencl.compiler.codegen.expression import fetch, finish
from ferrule_opencl.compiler.codegen.indexing import offset_of
from ferrule_opencl.compiler.codegen.numbers import c_type, lanes, vector_of
from ferrule_opencl.compiler.codegen.sizes import divides
from ferrule_opencl.compiler.kernels.product.block import Block

#: From the number of a vector of sums to its row and first column in the block, all as C expressions.
SumPlace = Callable[[str], tuple[str, str]]


class Sums:
    """An array of `count` vectors of four neighbouring columns, which start at zero."""

    def __init__(self, block: Block, count: int, place: SumPlace) -> None:
        self._block, self._kernel, self._count, self._place = block, block.kernel, count, place
        self._name = self._declare("sums", [f"({block.vector_type})(0)"] * count)

    def _declare(self, prefix: str, vectors: list[str]) -> str:
        name = self._kernel.fresh(prefix)
        declared = f"{self._block.vector_type} {name}[{len(vectors)}]"
        if not self._kernel.target.vendor.register_limit:
            self._kernel.line(f"{declared} = {{{', '.join(vectors)}}};")
        else:
            # Mesa turns a list of zeros into stores of bytes, which keep the array in private memory.
            self._kernel.line(f"{declared}; {' '.join(f'{name}[{n}] = {vector};' for n, vector in enumerate(vectors))}")
        return name

    def __getitem__(self, number: int | str) -> str:
        return f"{self._name}[{number}]"

    def add(self, terms: Iterable[str]) -> None:
        """A term to each vector."""
        self._kernel.line(" ".join(f"{self[number]} += {term};" for number, term in enumerate(terms)))

    def store(self) -> None:
        """Add the bias, go through the nodes that are fused after the product, and store what they give."""
        block, kernel = self._block, self._kernel
        if block.tile.slices > 1:
            self._store_totals_of_slices()
        elif not kernel.target.vendor.parallel_groups:
            self._store_in_a_loop()
        elif divides(4, block.columns) and not kernel.target.vendor.register_limit:
            self._finish_all_then_store()
        else:
            for number in kernel.unrolled(self._count):
                self._store_vector(kernel.let(block.vector_type, self[number]), number)

    def _store_totals_of_slices(self) -> None:
        """The slices add up their sums through local memory, as many vectors at a time as fit."""
        kernel, item, count, slices = self._kernel, self._block.item, self._count, self._block.tile.slices
        size, peers, block_type = kernel.group_size, kernel.group_size // slices, self._block.vector_type
        # It stops short of all the local memory, so that other groups fit the compute unit too.
        room = min(kernel.target.local_bytes, 32768 + kernel.local_bytes // 2) - kernel.local_bytes
        at_once = max(n for n in range(1, count + 1) if count % n == 0 and (n == 1 or n * size * 16 <= room))
        partial = kernel.local_array(block_type, at_once * size, 16)
        for first in kernel.unrolled(count, at_once):
            if at_once < count:
                kernel.barrier()
            for number in kernel.unrolled(at_once):
                kernel.line(f"{partial}[{number} * {size} + {item}] = {self[f'{first} + {number}']};")
            kernel.barrier()
            # Each slice totals and stores its share of the vectors.
            with kernel.loop(at_once, f"{item} / {peers}", slices) as number:
                total = kernel.variable(block_type)
                with kernel.loop(slices, unroll=slices) as other:
                    kernel.line(f"{total} += {partial}[{number} * {size} + {other} * {peers} + {item} % {peers}];")
                self._store_vector(total, kernel.index(f"{first} + {number}"))

    def _store_in_a_loop(self) -> None:
        """A processor gains nothing from unrolling this, and its compiler would take several times as long."""
        # Indexing a copy lets the sums themselves stay in registers.
        copy = self._declare("copy", [self[number] for number in range(self._count)])
        with self._kernel.loop(self._count, unroll=1) as number:
            self._store_vector(self._kernel.let(self._block.vector_type, f"{copy}[{number}]"), number)

    def _finish_all_then_store(self) -> None:
        """The results take the place of the sums before any is stored, so that no load has to wait for a store."""
        block, kernel = self._block, self._kernel
        dtype, finished = kernel.step.result.dtype, self._name
        if dtype != block.dtype:
            finished = kernel.fresh("finished")
            kernel.line(f"{c_type(dtype, 4)} {finished}[{self._count}];")
        with kernel.loop(self._count, unroll=self._count) as number:
            row, column = self._position(number)
            column = column if block.has_whole_columns else f"min({column}, {block.columns - 4})"
            results = self._results(row, column, lanes(kernel.let(block.vector_type, self[number]), 4))
            kernel.line(f"{finished}[{number}] = {vector_of(results, dtype)};")
        with kernel.loop(self._count, unroll=self._count) as number:
            row, column = self._position(number)
            with self._if_exists(column):
                self._write(row, column, lanes(kernel.let(c_type(dtype, 4), f"{finished}[{number}]"), 4))

    def _store_vector(self, vector: str, number: str) -> None:
        row, first_column = self._position(number)
        elements = lanes(vector, 4)
        runs = [elements] if divides(4, self._block.columns) else [[element] for element in elements]
        for lane, run in enumerate(runs):
            column = f"{first_column} + {lane}"
            with self._if_exists(column):
                self._write(row, column, self._results(row, column, run))

    def _position(self, number: str) -> tuple[str, str]:
        row, column = self._place(number)
        return self._block.row(row), self._kernel.index(f"{self._block.first_column} + {column}")

    def _if_exists(self, column: str) -> AbstractContextManager[None]:
        return self._kernel.block("" if self._block.has_whole_columns else f"if ({column} < {self._block.columns})")

    def _index(self, row: str, column: str) -> str:
        """A matmul's batches lie one after another, and a convolution's groups side by side."""
        block = self._block
        if block.node.kind == "matmul":
            strides = (block.rows * block.columns, block.columns)
        else:
            strides = (block.columns, block.node.output.shape[-1])
        return self._kernel.index(offset_of((block.batch, row), strides, column))

    def _results(self, row: str, column: str, sums: list[str]) -> list[str]:
        block, node = self._block, self._block.node
        if len(node.inputs) > 2:
            channel = column if node.kind == "matmul" else offset_of([block.batch], [block.columns], column)
            biases = fetch(self._kernel, node.inputs[2], channel, len(sums))
            sums = [f"{total} + {bias}" for total, bias in zip(sums, biases)]
        return finish(self._kernel, self._index(row, column), sums)

    def _write(self, row: str, column: str, results: list[str]) -> None:
        step = self._kernel.step
        access.store(self._kernel, step.storage.tensor(step.result), self._index(row, column), results)

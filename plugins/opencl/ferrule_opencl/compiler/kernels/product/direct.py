"""The core that loads straight into registers and leaves reuse to the cache. It runs anywhere, in any dtype."""

from __future__ import annotations

from ferrule_opencl.compiler.codegen.numbers import lanes
from ferrule_opencl.compiler.kernels.product import half_products, right
from ferrule_opencl.compiler.kernels.product.block import Block
from ferrule_opencl.compiler.kernels.product.left import Place
from ferrule_opencl.compiler.kernels.product.results import Sums


class Worker:
    """A work-item's part of a block: its rows, the first columns of its vectors, and its slice of the depth."""

    def __init__(self, block: Block) -> None:
        kernel, tile, item = block.kernel, block.tile, block.item
        self._tile, self._vectors = tile, tile.columns // 4
        self._x = kernel.index(f"{item} % {tile.across}")
        self._y = kernel.index(f"{item} / {tile.across} % {tile.down}")
        self.slice = kernel.index(f"{item} / {tile.across * tile.down}")
        self.rows = [block.left_row(self.place(f"{row * self._vectors}")[0]) for row in range(tile.rows)]
        self.columns = [block.right_column(self.place(f"{vector}")[1]) for vector in range(self._vectors)]

    def place(self, number: str) -> tuple[str, str]:
        """Work-items interleave, so that neighbours load and store neighbouring vectors."""
        tile, vectors = self._tile, self._vectors
        row = f"{number} / {vectors} * {tile.down} + {self._y}"
        return row, f"({number} % {vectors} * {tile.across} + {self._x}) * 4"


def multiply(block: Block) -> None:
    kernel, tile, worker = block.kernel, block.tile, Worker(block)
    width, rows, columns, own_slice = min(block.width, 4), worker.rows, worker.columns, worker.slice
    sums = Sums(block, tile.rows * len(columns), worker.place)
    in_halves = half_products.suit(block)
    terms_at = half_products.terms if in_halves else _terms
    stride = tile.unroll * tile.slices * width
    with kernel.rolled(block.depth, stride) as start:
        # All of the loads come first, so that they are under way together.
        rounds = []
        for part in range(tile.unroll):
            depth, exists = block.in_depth(f"{start} + ({own_slice} * {tile.unroll} + {part}) * {width}", stride, width)
            rounds += terms_at(block, rows, columns, depth, exists)
        for terms in rounds:
            sums.add(terms)
    if in_halves:
        half_products.scale_back(block, sums, columns)
    sums.store()


def _terms(block: Block, rows: list[Place], columns: list[str], depth: str, exists: str | None) -> list[list[str]]:
    """For each of the positions in the depth that one load covers, a term for every vector of sums."""
    width = min(block.width, 4)
    position = block.left.position(depth).only_if(exists)
    lefts = [lanes(block.left.load(row, position, width), width) for row in rows]
    rounds = []
    for lane in range(width):
        vectors = [right.load(block, f"{depth} + {lane}", column, exists) for column in columns]
        rounds.append([f"{left[lane]} * {vector}" for left in lefts for vector in vectors])
    return rounds

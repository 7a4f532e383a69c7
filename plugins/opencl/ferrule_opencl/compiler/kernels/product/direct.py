"""The core that loads straight into registers and leaves reuse to the cache. It runs anywhere, in any dtype."""

from __future__ import annotations

from ferrule_opencl.compiler.codegen.numbers import lanes
from ferrule_opencl.compiler.kernels.product import half_products, right
from ferrule_opencl.compiler.kernels.product.block import Block
from ferrule_opencl.compiler.kernels.product.left import Place
from ferrule_opencl.compiler.kernels.product.results import Sums


def multiply(block: Block) -> None:
    kernel, tile, item = block.kernel, block.tile, block.item
    width, vectors = min(block.width, 4), tile.columns // 4
    x = kernel.index(f"{item} % {tile.across}")
    y = kernel.index(f"{item} / {tile.across} % {tile.down}")
    own_slice = kernel.index(f"{item} / {tile.across * tile.down}")

    def place(number: str) -> tuple[str, str]:
        """Work-items interleave, so that neighbours load and store neighbouring vectors."""
        return f"{number} / {vectors} * {tile.down} + {y}", f"({number} % {vectors} * {tile.across} + {x}) * 4"

    rows = [block.left_row(place(f"{row * vectors}")[0]) for row in range(tile.rows)]
    columns = [block.right_column(place(f"{vector}")[1]) for vector in range(vectors)]
    sums = Sums(block, tile.rows * vectors, place)
    in_halves = half_products.suit(block)
    terms_at = half_products.terms if in_halves else _terms
    stride = tile.unroll * tile.slices * width
    with kernel.loop(block.depth, step=stride, unroll=1) as start:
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

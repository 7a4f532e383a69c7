"""The core that loads straight into registers and leaves reuse to the cache. It runs anywhere, in any dtype."""

from __future__ import annotations

from ferrule_opencl.codegen.numbers import lanes
from ferrule_opencl.kernels.product.operands import Product


def multiply(product: Product) -> None:
    kernel, tile, item = product.kernel, product.tile, product.item
    width, vectors = min(product.width, 4), tile.columns // 4
    x, y = kernel.index(f"{item} % {tile.across}"), kernel.index(f"{item} / {tile.across} % {tile.down}")
    own_slice = kernel.index(f"{item} / {tile.across * tile.down}")

    def place(number: str) -> tuple[str, str]:
        return f"{number} / {vectors} * {tile.down} + {y}", f"({number} % {vectors} * {tile.across} + {x}) * 4"

    rows = [product.left_row(place(f"{row * vectors}")[0]) for row in range(tile.rows)]
    columns = [product.right_column(place(f"{vector}")[1]) for vector in range(vectors)]
    sums = product.declare_sums(tile.rows * vectors)
    stride = tile.unroll * tile.slices * width
    with kernel.loop(product.depth, step=stride, unroll=1) as start:
        # All of the loads come first, so that they are under way together.
        products = []
        for part in range(tile.unroll):
            depth, exists = product.in_depth(
                f"{start} + ({own_slice} * {tile.unroll} + {part}) * {width}", stride, width
            )
            position = product.left.position(depth).only_if(exists)
            lefts = [lanes(product.left.load(row, position, width), width) for row in rows]
            for lane in range(width):
                rights = [product.right(f"{depth} + {lane}", column, exists) for column in columns]
                products.append([f"{left[lane]} * {right}" for left in lefts for right in rights])
        for terms in products:
            kernel.line(" ".join(f"{sums}[{number}] += {term};" for number, term in enumerate(terms)))
    product.finish(sums, tile.rows * vectors, place)

"""The core that copies blocks of both matrices to local memory, for large float products on desktop GPUs."""

from __future__ import annotations

from ferrule_opencl.codegen.numbers import lanes
from ferrule_opencl.codegen.sizes import ceil_div
from ferrule_opencl.kernels.product.operands import Product

#: With no loop left between them, compilers move the next block's loads down to its stores, and then wait for them.
UNROLL = 8


def multiply(product: Product) -> None:
    kernel, tile, item = product.kernel, product.tile, product.item
    x, y = kernel.index(f"{item} % {tile.across}"), kernel.index(f"{item} / {tile.across} % {tile.down}")
    own_slice, vectors = kernel.index(f"{item} / {tile.across * tile.down}"), tile.columns // 4
    blocks = _Blocks(product)
    sums = product.declare_sums(tile.rows * vectors)
    blocks.keep(blocks.fetch("0"), "0")
    # While one block is multiplied the next is fetched, into the other half of local memory.
    with kernel.loop(product.depth, step=blocks.depth, unroll=1) as start:
        side = kernel.index(f"{start} / {blocks.depth} % 2")
        last_start = (ceil_div(product.depth, blocks.depth) - 1) * blocks.depth
        fetched = blocks.fetch(kernel.index(f"min({start} + {blocks.depth}, {last_start})"))
        kernel.barrier()
        # Pointers, so that the offsets in the loop are constants of its instructions.
        row = kernel.index(f"{side} * {blocks.depth} + {own_slice} * {tile.unroll}")
        own_left = kernel.let("__local float4 *", f"{blocks.left} + ({row} * {blocks.left_pitch} + {y})")
        own_right = kernel.let("__local float4 *", f"{blocks.right} + ({row} * {blocks.right_pitch} + {x})")
        with kernel.loop(tile.unroll, unroll=min(tile.unroll, UNROLL)) as part:
            left_row = kernel.let("__local float4 *", f"{own_left} + {part} * {blocks.left_pitch}")
            right_row = kernel.let("__local float4 *", f"{own_right} + {part} * {blocks.right_pitch}")
            lefts = [kernel.let("float4", f"{left_row}[{vector * tile.down}]") for vector in range(tile.rows // 4)]
            rights = [kernel.let("float4", f"{right_row}[{vector * tile.across}]") for vector in range(vectors)]
            terms = [f"{element} * {right}" for left in lefts for element in lanes(left, 4) for right in rights]
            kernel.line(" ".join(f"{sums}[{number}] += {term};" for number, term in enumerate(terms)))
        blocks.keep(fetched, f"(1 - {side})")

    def place(number: str) -> tuple[str, str]:
        row = f"({number} / {4 * vectors} * {tile.down} + {y}) * 4 + {number} / {vectors} % 4"
        return row, f"({number} % {vectors} * {tile.across} + {x}) * 4"

    product.finish(sums, tile.rows * vectors, place)


class _Blocks:
    """The two blocks in local memory, each as [2, depth, rows or columns], and each work-item's part in copying."""

    def __init__(self, product: Product) -> None:
        self.product, kernel, tile = product, product.kernel, product.tile
        self.depth, self.width = tile.unroll * tile.slices, min(product.width, 4)
        self.left_pitch, self.right_pitch = tile.block_rows // 4 + 1, tile.block_columns // 4
        self.left = kernel.local_array("float4", 2 * self.depth * self.left_pitch, 16)
        self.right = kernel.local_array("float4", 2 * self.depth * self.right_pitch, 16)
        self.left_share = self._share(tile.block_rows, self.depth // self.width)
        self.right_share = self._share(self.depth, self.right_pitch)
        self.rows = [product.left_row(row) for row, _, _ in self.left_share]
        self.columns = [product.right_column(f"{vector} * 4") for _, vector, _ in self.right_share]

    def _share(self, rows: int, columns: int) -> list[tuple[str, str, str]]:
        """The entries of a table that this work-item copies: row, column, and a guard for those past the end."""
        kernel, item, size = self.product.kernel, self.product.item, self.product.tile.group_size
        share = []
        for first in range(0, rows * columns, size):
            whole = first + size <= rows * columns
            entry = f"({item} + {first})" if whole else f"min({item} + {first}, {rows * columns - 1})"
            column = f"{item} % {columns}" if whole and size % columns == 0 else f"{entry} % {columns}"
            guard = "" if whole else f"if ({item} + {first} < {rows * columns}) "
            share.append((kernel.index(f"{entry} / {columns}"), kernel.index(column), guard))
        return share

    def fetch(self, start: str) -> tuple[list[str], list[str]]:
        product, lefts, rights = self.product, [], []
        for row, (_, vector, _) in zip(self.rows, self.left_share):
            depth, exists = product.in_depth(f"{start} + {vector} * {self.width}", self.depth, self.width)
            lefts.append(product.left.load(row, product.left.position(depth).only_if(exists), self.width))
        for column, (position, _, _) in zip(self.columns, self.right_share):
            depth, exists = product.in_depth(f"{start} + {position}", self.depth, 1)
            rights.append(product.right(depth, column, exists))
        return lefts, rights

    def keep(self, fetched: tuple[list[str], list[str]], side: str) -> None:
        kernel = self.product.kernel
        for loaded, (row, vector, guard) in zip(fetched[0], self.left_share):
            for lane, element in enumerate(lanes(loaded, self.width)):
                place = f"({side} * {self.depth} + {vector} * {self.width} + {lane}) * {4 * self.left_pitch} + {row}"
                kernel.line(f"{guard}((__local float *){self.left})[{place}] = {element};")
        for loaded, (position, vector, guard) in zip(fetched[1], self.right_share):
            place = f"({side} * {self.depth} + {position}) * {self.right_pitch} + {vector}"
            kernel.line(f"{guard}{self.right}[{place}] = {loaded};")

"""The core that multiplies halves on NVIDIA's tensor cores, with float sums.

`mma.m16n8k16` spreads its operands over the 32 lanes of a warp in a fixed pattern. A product does not care in which
order it goes through the depth or the columns, so the weights are packed in the order that makes the pattern
convenient: each lane loads eight neighbouring halves of a row, and ends with four neighbouring results. Nothing
passes through local memory. The weights are the instruction's 16 rows, and the product's rows are its 8 columns.
"""

from __future__ import annotations

import numpy as np

from ferrule_opencl.codegen import access
from ferrule_opencl.codegen.kernel import Tensor
from ferrule_opencl.codegen.numbers import lanes
from ferrule_opencl.codegen.sizes import ceil_div, divides
from ferrule_opencl.kernels.product.left import Place
from ferrule_opencl.kernels.product.operands import Product, by_group

#: Weights are packed in squares of this many columns, and this much depth.
PANEL = 32

# Being volatile keeps the compiler from moving it into a branch that only some lanes take.
MMA = r"""
#define MMA(c0, c1, c2, c3, a, b0, b1) { \
  float d0 = c0, d1 = c1, d2 = c2, d3 = c3; \
  __asm__ volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 " \
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(d0), "+f"(d1), "+f"(d2), "+f"(d3) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1)); \
  c0 = d0; c1 = d1; c2 = d2; c3 = d3; }
"""


def in_fragments(weights: np.ndarray, groups: int) -> np.ndarray:
    """Weights as [group, panel of columns, panel of depth, instruction (4), lane (32), half (8)]."""
    matrices = by_group(weights, groups, PANEL, PANEL)
    _, depth, columns = matrices.shape
    # In a panel, the depth is (lane % 4, instruction % 2, register // 2, half),
    # and the column is (lane // 4, instruction // 2, register % 2).
    split = matrices.reshape(groups, depth // PANEL, 4, 2, 2, 2, columns // PANEL, 8, 2, 2)
    return split.transpose(0, 6, 1, 8, 3, 7, 2, 4, 9, 5)


def multiply(product: Product) -> None:
    kernel, tile, item = product.kernel, product.tile, product.item
    kernel.need(MMA)
    lane, warp = kernel.index(f"{item} % 32"), kernel.index(f"{item} / 32")
    first_row = kernel.index(f"{warp} / {tile.across} % {tile.down} * {tile.rows}")
    first_column = kernel.index(f"{warp} % {tile.across} * {tile.columns}")
    own_slice = kernel.index(f"{warp} / {tile.across * tile.down}")
    bands, panels = tile.rows // 8, tile.columns // PANEL

    weights = Tensor(product.node.inputs[1], True, (in_fragments, (product.batches,)))
    all_panels, padded_depth = ceil_div(product.columns, PANEL), ceil_div(product.depth, PANEL) * PANEL
    starts = []
    for number in range(panels):
        panel = f"min(({product.first_column} + {first_column}) / {PANEL} + {number}, {all_panels - 1})"
        starts.append(kernel.index(f"({product.batch} * {all_panels} + {panel}) * {padded_depth * PANEL} + {lane} * 8"))
    rows = [product.left_row(f"{first_row} + {8 * band} + {lane} / 4") for band in range(bands)]

    sums = product.declare_sums(bands * panels * 2)
    stride = tile.unroll * tile.slices * PANEL
    with kernel.loop(product.depth, step=stride, unroll=1) as start:
        parts = []
        for part in range(tile.unroll):
            depth = kernel.index(f"{start} + ({own_slice} * {tile.unroll} + {part}) * {PANEL}")
            packed = depth if divides(stride, padded_depth) else f"min({depth}, {padded_depth - PANEL})"
            rights = [
                [access.load_eight_halves(kernel, weights, f"{at} + {packed} * {PANEL} + {256 * n}") for n in range(4)]
                for at in starts
            ]
            parts.append((_load_left(product, rows, f"{depth} + {lane} % 4 * 8", stride), rights))
        for lefts, rights in parts:
            for half, registers in enumerate(("xy", "zw")):
                for band, left in enumerate(lefts):
                    for number, fragments in enumerate(rights):
                        even, odd = (f"{sums}[{(band * panels + number) * 2 + row}]" for row in range(2))
                        for pair, (low, high) in enumerate((("x", "y"), ("z", "w"))):
                            results = f"{even}.{low}, {odd}.{low}, {even}.{high}, {odd}.{high}"
                            operands = f"{fragments[2 * pair + half]}, {left}.{registers[0]}, {left}.{registers[1]}"
                            kernel.line(f"MMA({results}, {operands})")

    def place(number: str) -> tuple[str, str]:
        row = f"{first_row} + {number} / {2 * panels} * 8 + {lane} % 4 * 2 + {number} % 2"
        return row, f"{first_column} + {number} / 2 % {panels} * {PANEL} + {lane} / 4 * 4"

    product.finish(sums, bands * panels * 2, place)


def _load_left(product: Product, rows: list[Place], start: str, stride: int) -> list[str]:
    """Eight halves of each row. An input that is not stored that way is gathered and narrowed here."""
    kernel, left = product.kernel, product.left

    def position(offset: int, width: int) -> Place:
        depth, exists = product.in_depth(f"{start} + {offset}", stride, width)
        return left.position(depth).only_if(exists)

    stored_as_halves = kernel.step.storage.operand(product.node.inputs[0]).tensor.half
    if product.tile.fused or (product.width == 8 and stored_as_halves):
        whole = position(0, 8)
        return [left.load_halves(row, whole) for row in rows]
    width = min(product.width, 4)
    pieces = [position(offset, width) for offset in range(0, 8, width)]
    gathered = [[e for piece in pieces for e in lanes(left.load(row, piece, width), width)] for row in rows]
    return [kernel.let("uint4", access.narrowed(kernel, elements)) for elements in gathered]

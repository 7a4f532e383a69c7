"""The loop of a product by `smmla` or `bfmmla`, which multiply eight bytes of two rows by those of two columns."""

from __future__ import annotations

from .tile import AT, FETCH, PANEL, TEMPORARY, Tile, take_panel, take_rows
from .writer import Writer, listed

BYTE_SQUARES = "smmla v{}.4s, v{}.16b, v{}.16b"
BFLOAT_SQUARES = "bfmmla v{}.4s, v{}.8h, v{}.8h"
_FIRST_WEIGHTS = 4


def _squares(tile: Tile, pair: int, vector: int) -> tuple[int, int]:
    """The registers for two rows of a vector's first two columns, and of its last two: those of the rows' own sums.

    A last row that has no partner borrows the registers below the first row's.
    """
    upper = 2 * pair
    return tile.sums(upper)[vector], tile.sums(upper + 1 if upper + 1 < tile.height else -1)[vector]


def add_squares(asm: Writer, tile: Tile, instruction: str) -> None:
    """Start the sums, add a job's `grouped` bytes, and leave each row's sums in its own registers."""
    pairs, weights = range((tile.height + 1) // 2), range(_FIRST_WEIGHTS, _FIRST_WEIGHTS + 2 * tile.vectors)
    asm.take(starts=TEMPORARY)
    asm(f"ld1 {listed(range(tile.vectors))}, [{TEMPORARY}]")
    for pair in pairs:
        for vector in range(tile.vectors):
            asm(*(f"dup v{to}.2d, v{vector}.d[{half}]" for half, to in enumerate(_squares(tile, pair, vector))))
    take_panel(asm, 2 * tile.row_bytes)
    take_rows(asm, tile)
    asm.take(grouped=AT)
    with asm.repeated():
        asm(*(f"ldr d{pair}, [{tile.row(2 * pair)}], #8" for pair in pairs))
        asm(f"prfm pldl2keep, [{PANEL}, {FETCH}]")
        for part in filter(None, (weights[:4], weights[4:])):
            asm(f"ld1 {listed(part)}, [{PANEL}], #{16 * len(part)}")
        asm(*(f"ld1 {{v{row // 2}.d}}[1], [{tile.row(row)}], #8" for row in range(1, tile.height, 2)))
        for pair in pairs:
            for place, columns in enumerate(weights):
                asm(instruction.format(_squares(tile, pair, place // 2)[place % 2], pair, columns))
        asm(f"subs {AT}, {AT}, #8")
    for pair in pairs:
        for vector in range(tile.vectors):
            left, right = _squares(tile, pair, vector)
            asm(f"mov v{vector}.16b, v{left}.16b", f"zip1 v{left}.2d, v{left}.2d, v{right}.2d")
            asm(f"zip2 v{right}.2d, v{vector}.2d, v{right}.2d")

"""Tiles of 8-bit products."""

from __future__ import annotations

from functools import partial

from .lanes import QUADS, SHORTS, LaneLoop, Multiplier
from .squares import BYTE_SQUARES, add_squares
from .tile import LIMIT, RESULT, SPARE, TEMPORARY, Tile, load_vectors, start_sums, store_floats, write_table
from .writer import Writer

_LOW, _HIGH, _ZERO = 8, 9, 10


def write(asm: Writer) -> None:
    write_table(asm, "quad_tiles", partial(_by_lanes, QUADS))
    write_table(asm, "quad_tiles_in_order", partial(_by_lanes, QUADS), in_order=True)
    # Widening leaves no instructions to save, so every core gets the one order.
    write_table(asm, "short_tiles", partial(_by_lanes, SHORTS), in_order=True)
    write_table(asm, "square_tiles", _by_squares, in_pairs=True)


def _by_lanes(multiplier: Multiplier, asm: Writer, tile: Tile) -> None:
    start_sums(asm, tile)
    LaneLoop(asm, tile, multiplier).add_all()
    _finish(asm, tile)


def _by_squares(asm: Writer, tile: Tile) -> None:
    add_squares(asm, tile, BYTE_SQUARES)
    _finish(asm, tile)


def _finish(asm: Writer, tile: Tile) -> None:
    _subtract_zeros(asm, tile)
    scale_and_store(asm, tile)


def scale_and_store(asm: Writer, tile: Tile, may_give_floats: bool = True) -> None:
    asm.take(scales=TEMPORARY, biases=SPARE, bounds=LIMIT)
    scales, floats = range(tile.vectors), range(4, 4 + tile.vectors)
    load_vectors(asm, tile, scales, TEMPORARY)
    asm(f"ldp q{_LOW}, q{_HIGH}, [{LIMIT}]", f"ldr q{_ZERO}, [{LIMIT}, #32]")
    for row in range(tile.height):
        sums = tile.sums(row)
        asm(*(f"scvtf v{to}.4s, v{whole}.4s" for to, whole in zip(floats, sums)))
        load_vectors(asm, tile, sums, SPARE)
        asm(*(f"fmla v{to}.4s, v{value}.4s, v{scale}.4s" for to, value, scale in zip(sums, floats, scales)))
    if not may_give_floats:
        _store_bytes(asm, tile)
        return
    asm.take(gives_floats=TEMPORARY)
    done = asm.new_label()
    with asm.skipped(f"cbz {TEMPORARY},"):
        for instruction, bound in (("fmax", _LOW), ("fmin", _HIGH)):
            asm(*(f"{instruction} v{value}.4s, v{value}.4s, v{bound}.4s" for value in tile.all_sums))
        store_floats(asm, tile)
        asm(f"b {done}f")
    _store_bytes(asm, tile)
    asm.place(done)


def _subtract_zeros(asm: Writer, tile: Tile) -> None:
    """The weights' zero points, times the sum of each row."""
    asm.take(row_terms=SPARE)
    with asm.skipped(f"cbz {SPARE},"):
        zeros, own = range(8, 8 + tile.vectors), range(tile.height)
        asm.take(zeros=TEMPORARY)
        load_vectors(asm, tile, zeros, TEMPORARY)
        asm(*(f"ldr s{row}, [{SPARE}, #{4 * row}]" for row in own), f"add {SPARE}, {SPARE}, #{4 * tile.height}")
        for row in own:
            asm(*(f"mls v{to}.4s, v{zero}.4s, v{row}.s[0]" for to, zero in zip(tile.sums(row), zeros)))
        asm.keep(row_terms=SPARE)


def _store_bytes(asm: Writer, tile: Tile) -> None:
    """As `narrow` in kernels/integer/bytes.h. Each stage is done for all rows, so that none waits for the last."""
    rows = [tile.sums(row) for row in range(tile.height)]
    asm(*(f"fcvtns v{value}.4s, v{value}.4s" for value in tile.all_sums))
    shorts = [register for sums in rows for register in sums[::2]]
    asm(*(f"sqxtn v{to}.4h, v{to}.4s" for to in shorts))
    asm(*(f"sqxtn2 v{upper - 1}.8h, v{upper}.4s" for sums in rows for upper in sums[1::2]))
    for instruction, bound in (("smax", _LOW), ("smin", _HIGH)):
        asm(*(f"{instruction} v{value}.8h, v{value}.8h, v{bound}.8h" for value in shorts))
    asm(*(f"uzp1 v{sums[0]}.16b, v{sums[0]}.16b, v{sums[::2][-1]}.16b" for sums in rows))
    asm(*(f"add v{sums[0]}.16b, v{sums[0]}.16b, v{_ZERO}.16b" for sums in rows))
    asm.take(c_pitch=TEMPORARY)
    for first, *_ in rows:
        if tile.vectors == 3:
            asm(f"add {SPARE}, {RESULT}, #8", f"st1 {{v{first}.s}}[2], [{SPARE}]")
        shape = {1: "s}[0]", 2: "8b}", 3: "8b}", 4: "16b}"}[tile.vectors]
        asm(f"st1 {{v{first}.{shape}, [{RESULT}], {TEMPORARY}")

"""Tiles of a 3x3 depthwise convolution of bytes. A tile's rows are neighbouring pixels, of 16 channels each."""

from __future__ import annotations

from itertools import pairwise

from .integer_tiles import scale_and_store
from .ordering import with_early_loads
from .tile import AT, FETCH, LIMIT, OFFSETS, PANEL, SPARE, Tile, each_tile, start_sums
from .writer import VECTOR_BYTES, Writer, constant

_TAPS, _VECTORS = 3, 4
#: Each holds the address of a line, for one vector of channels, while another is in use.
_BASES = (FETCH, OFFSETS)


def write(asm: Writer) -> None:
    for kind in ("quad", "short"):
        routines = []
        for in_order, suffix in ((False, ""), (True, "_in_order")):
            for stride in (1, 2):
                for pixels in range(1, constant("DEPTHWISE_PIXELS") + 1):
                    routines.append(f"{kind}_depthwise{suffix}_{pixels}_by_{stride}")
                    with asm.routine(routines[-1], "tile_job"):
                        _convolve(asm, Tile(pixels, _VECTORS, in_order), stride, kind == "quad")
        asm.table(f"{kind}_depthwise", routines)


def _convolve(asm: Writer, tile: Tile, stride: int, by_quads: bool) -> None:
    # The registers of a product's rows hold the distances to the second column, the third, and so on.
    distances = [tile.row(column) for column in range((tile.height - 1) * stride + _TAPS - 1)]
    asm.take(a_pitch=distances[0], panel=PANEL)
    asm(*(f"add {to}, {before}, {distances[0]}" for before, to in pairwise(distances)))
    columns = ["", *(f", {distance}" for distance in distances)]
    # A line of quads holds all three rows of four channels in a vector, and one of shorts holds one row of eight.
    parts = [(vector, 0) for vector in range(4)] if by_quads else [(part // 3, part % 3) for part in range(6)]
    uses, addresses = [], {}
    for part, (vector, line) in enumerate(parts):
        base, source = _BASES[part % 2], (AT, LIMIT, SPARE)[line]
        for tap in range(_TAPS):
            weights = f"weights{part}_{tap}"
            addresses[weights] = f"[{PANEL}, #{VECTOR_BYTES * (_TAPS * part + tap)}]"
            if tap == 0:
                addresses[weights] = f"add {base}, {source}, #{VECTOR_BYTES * vector}; {addresses[weights]}"
            for pixel in range(tile.height):
                column = pixel * stride + tap
                values, sums = f"values{part}_{column}", tile.sums(pixel)
                addresses[values] = f"[{base}{columns[column]}]"
                if by_quads:
                    uses.append(f"sdot v{sums[vector]}.4s, v{{{weights}}}.16b, v{{{values}}}.16b")
                else:
                    uses.append(f"smlal v{sums[2 * vector]}.4s, v{{{weights}}}.4h, v{{{values}}}.4h")
                    uses.append(f"smlal2 v{sums[2 * vector + 1]}.4s, v{{{weights}}}.8h, v{{{values}}}.8h")
    with each_tile(asm):
        _take_lines(asm, tile.height * stride, distances, by_quads)
        start_sums(asm, tile)
        asm(*with_early_loads(uses, addresses, range(tile.all_sums.start)))
        scale_and_store(asm, tile, may_give_floats=False)


def _take_lines(asm: Writer, columns: int, distances: list[str], by_quads: bool) -> None:
    """Find where this tile starts in each line, and move the job on."""
    asm.take(a=AT)
    if not by_quads:
        asm.take(second_line=LIMIT, third_line=SPARE)
        asm(f"add {LIMIT}, {LIMIT}, {AT}", f"add {SPARE}, {SPARE}, {AT}")
    asm(f"add {FETCH}, {AT}, {distances[columns - 1]}")
    asm.keep(a=FETCH)

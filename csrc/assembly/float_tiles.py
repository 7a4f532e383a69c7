"""Tiles whose results are floats."""

from __future__ import annotations

from .lanes import FLOATS, HALVES, LaneLoop
from .squares import BFLOAT_SQUARES, add_squares
from .tile import (
    AT,
    LIMIT,
    OFFSETS,
    RESULT,
    SPARE,
    TEMPORARY,
    Tile,
    load_vectors,
    start_sums,
    store_floats,
    take_panel,
    take_rows,
    write_table,
)
from .writer import Writer, constant, listed

_LOW, _HIGH, _SLOPE, _OFFSET, _SHIFT = range(5)


def write(asm: Writer) -> None:
    for in_order, suffix in ((False, ""), (True, "_in_order")):
        write_table(asm, f"float_tiles{suffix}", _floats, in_order)
        write_table(asm, f"gathered_tiles{suffix}", _floats, in_order, gathered=True)
        write_table(asm, f"half_tiles{suffix}", _halves, in_order)
    write_table(asm, "scaling_tiles", _scaled)
    write_table(asm, "bfloat_tiles", _bfloats, in_pairs=True)


def _floats(asm: Writer, tile: Tile) -> None:
    start_sums(asm, tile)
    LaneLoop(asm, tile, FLOATS).add_all()
    _finish(asm, tile)


def _bfloats(asm: Writer, tile: Tile) -> None:
    add_squares(asm, tile, BFLOAT_SQUARES)
    _finish(asm, tile)


def _halves(asm: Writer, tile: Tile) -> None:
    """Each run of terms is summed in halves, and added to the totals in floats."""
    loop, left, totals = LaneLoop(asm, tile, HALVES), SPARE, OFFSETS
    take_panel(asm, loop.group_bytes)
    take_rows(asm, tile)
    asm.take(grouped=left)
    with asm.repeated(f"cbnz {left},"):
        asm(f"mov {AT}, #{2 * constant('HALF_RUN')}", f"cmp {left}, {AT}", f"csel {AT}, {left}, {AT}, lo")
        asm(f"mov {LIMIT}, {left}", f"sub {left}, {left}, {AT}")
        asm(*(f"add {tile.row(row)}, {tile.row(row)}, {AT}" for row in range(tile.height)))
        asm(*(f"movi v{register}.2d, #0" for register in tile.all_sums))
        loop.add_groups()
        asm.take(grouped=TEMPORARY)
        asm(f"mov {totals}, {RESULT}", f"cmp {LIMIT}, {TEMPORARY}")
        done = asm.new_label()
        with asm.skipped("b.ne"):
            _widen_sums(asm, tile, totals, adds=False)
            asm(f"b {done}f")
        _widen_sums(asm, tile, totals, adds=True)
        asm.place(done)
    asm(f"mov {RESULT}, {totals}")


def _widen_sums(asm: Writer, tile: Tile, totals: str, adds: bool) -> None:
    for turn in range((len(tile.all_sums) + 1) // 2):
        halves = tile.all_sums[2 * turn : 2 * turn + 2]
        floats, earlier = (range(start, start + 2 * len(halves)) for start in (turn % 2 * 4, 8))
        if adds:
            load_vectors(asm, tile, earlier, totals)
        for source, lower in zip(halves, floats[::2]):
            asm(f"fcvtl v{lower}.4s, v{source}.4h", f"fcvtl2 v{lower + 1}.4s, v{source}.8h")
        if adds:
            asm(*(f"fadd v{new}.4s, v{new}.4s, v{old}.4s" for new, old in zip(floats, earlier)))
        asm(f"st1 {listed(floats)}, [{totals}], #{16 * len(floats)}")


def _scaled(asm: Writer, tile: Tile) -> None:
    """The rows are totals, which are multiplied by their columns' scales and then by their own."""
    scales, totals, own = range(tile.vectors), range(4, 4 + tile.vectors), 8
    start_sums(asm, tile)
    asm.take(scales=TEMPORARY, row_terms=SPARE, a=AT, a_pitch=LIMIT)
    load_vectors(asm, tile, scales, TEMPORARY)
    for row in range(tile.height):
        asm(f"ld1 {listed(totals)}, [{AT}], {LIMIT}", f"ldr s{own}, [{SPARE}], #4")
        asm(*(f"fmul v{total}.4s, v{total}.4s, v{scale}.4s" for total, scale in zip(totals, scales)))
        asm(*(f"fmla v{to}.4s, v{total}.4s, v{own}.s[0]" for to, total in zip(tile.sums(row), totals)))
    asm.keep(a=AT, row_terms=SPARE)
    _finish(asm, tile)


def _finish(asm: Writer, tile: Tile) -> None:
    _add_addend(asm, tile)
    asm.take(activation=SPARE, bounds=TEMPORARY)
    with asm.skipped(f"cbz {SPARE},"):
        done = asm.new_label()
        asm(f"ldp q{_LOW}, q{_HIGH}, [{TEMPORARY}]", f"cmp {SPARE}, #{constant('CLAMPING')}")
        with asm.skipped("b.ls"):
            _gate(asm, tile)
            asm(f"b {done}f")
        asm(*(f"fmax v{register}.4s, v{register}.4s, v{_LOW}.4s" for register in tile.all_sums))
        with asm.skipped("b.ne"):
            asm(*(f"fmin v{register}.4s, v{register}.4s, v{_HIGH}.4s" for register in tile.all_sums))
        asm.place(done)
    store_floats(asm, tile)


def _add_addend(asm: Writer, tile: Tile) -> None:
    asm.take(addend=SPARE)
    with asm.skipped(f"cbz {SPARE},"):
        asm.take(addend_pitch=TEMPORARY)
        # Each row is loaded while the one before is added.
        held = [range(row % 2 * 4, row % 2 * 4 + tile.vectors) for row in range(tile.height)]
        for row in range(-1, tile.height):
            if row + 1 < tile.height:
                asm(f"ld1 {listed(held[row + 1])}, [{SPARE}], {TEMPORARY}")
            if row >= 0:
                asm(*(f"fadd v{to}.4s, v{to}.4s, v{term}.4s" for to, term in zip(tile.sums(row), held[row])))
        asm.keep(addend=SPARE)


def _gate(asm: Writer, tile: Tile) -> None:
    asm(f"ldp q{_SLOPE}, q{_OFFSET}, [{TEMPORARY}, #32]", f"ldr q{_SHIFT}, [{TEMPORARY}, #64]")
    stages = (
        f"mov v{{gate}}.16b, v{_OFFSET}.16b",
        f"fmla v{{gate}}.4s, v{{x}}.4s, v{_SLOPE}.4s",
        f"fmax v{{gate}}.4s, v{{gate}}.4s, v{_LOW}.4s",
        f"fmin v{{gate}}.4s, v{{gate}}.4s, v{_HIGH}.4s",
        "fmul v{x}.4s, v{x}.4s, v{gate}.4s",
        f"fadd v{{x}}.4s, v{{x}}.4s, v{_SHIFT}.4s",
    )
    gates = range(_SHIFT + 1, _SHIFT + 6)
    for start in range(0, len(tile.all_sums), len(gates)):
        for stage in stages:
            asm(*(stage.format(x=x, gate=gate) for x, gate in zip(tile.all_sums[start:], gates)))

"""A tile of a product: its registers, and the loop over tiles. See `struct tile_job`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .writer import VECTOR_BYTES, Writer, constant, listed

# The rows' addresses are in x2 to x9.
COUNT, PANEL, AT, LIMIT, FETCH, TEMPORARY, OFFSETS, RESULT, SPARE = "x1", *(f"x{n}" for n in range(10, 18))
#: Sums never take the vector registers below this one.
FREE_VECTORS = 12


@dataclass(frozen=True)
class Tile:
    height: int
    vectors: int
    in_order: bool = False
    gathered: bool = False

    def row(self, index: int) -> str:
        return f"x{2 + index}"

    def sums(self, row: int) -> range:
        """The vector registers of one row. The last row's are the highest."""
        first = 32 - (self.height - row) * self.vectors
        return range(first, first + self.vectors)

    @property
    def all_sums(self) -> range:
        return range(self.sums(0).start, 32)

    @property
    def row_bytes(self) -> int:
        return self.vectors * VECTOR_BYTES


def write_table(
    asm: Writer,
    name: str,
    body: Callable[[Writer, Tile], None],
    in_order: bool = False,
    gathered: bool = False,
    in_pairs: bool = False,
) -> None:
    """A `tile_table`, and a routine for each tile in it that fits the registers."""
    routines: list[str | None] = []
    for vectors, height in itertools.product(range(constant("MOST_VECTORS")), range(constant("MOST_HEIGHT"))):
        tile = Tile(height + 1, vectors + 1, in_order, gathered)
        held = tile.height + tile.height % 2 * in_pairs
        routine = f"{name}_{tile.height}x{tile.vectors}" if held * tile.vectors <= 32 - FREE_VECTORS else None
        routines.append(routine)
        if routine:
            with asm.routine(routine, "tile_job"), each_tile(asm):
                body(asm, tile)
    asm.table(name, routines)


@contextmanager
def each_tile(asm: Writer) -> Iterator[None]:
    asm.take(c=RESULT)
    with asm.repeated():
        yield
        asm(f"subs {COUNT}, {COUNT}, #1")
    asm.keep(c=RESULT)


def take_rows(asm: Writer, tile: Tile, skip: str | None = None) -> None:
    """Find this tile's rows, and move the job on to the next one's. Plain rows start `skip` bytes on."""
    if tile.gathered:
        asm.take(rows=TEMPORARY)
        asm(*(f"ldr {tile.row(i)}, [{TEMPORARY}, #{8 * i}]" for i in range(tile.height)))
        asm(f"add {TEMPORARY}, {TEMPORARY}, #{8 * tile.height}")
        asm.keep(rows=TEMPORARY)
        return
    asm.take(a=tile.row(0), a_pitch=TEMPORARY)
    if skip:
        asm(f"add {tile.row(0)}, {tile.row(0)}, {skip}")
    asm(*(f"add {tile.row(i + 1)}, {tile.row(i)}, {TEMPORARY}" for i in range(tile.height - 1)))
    asm(f"add {TEMPORARY}, {tile.row(tile.height - 1)}, {TEMPORARY}")
    if skip:
        asm(f"sub {TEMPORARY}, {TEMPORARY}, {skip}")
    asm.keep(a=TEMPORARY)


def take_panel(asm: Writer, bytes_a_fetch: int) -> None:
    """A tile fetches one cache line for so many bytes of the panel, so the tiles take the lines in turn."""
    asm.take(panel=PANEL, fetch=FETCH)
    if (lines := -(-bytes_a_fetch // 64)) > 1:
        mask = 2 ** (lines - 1).bit_length() - 1
        asm(f"and {TEMPORARY}, {COUNT}, #{mask}", f"add {FETCH}, {FETCH}, {TEMPORARY}, lsl #6")


def load_vectors(asm: Writer, tile: Tile, registers: range, address: str) -> None:
    """An in-order core is slow to load several at once."""
    if tile.in_order:
        asm(*(f"ldr q{register}, [{address}, #{VECTOR_BYTES * i}]" for i, register in enumerate(registers)))
    else:
        asm(f"ld1 {listed(registers)}, [{address}]")


def start_sums(asm: Writer, tile: Tile) -> None:
    asm.take(starts=TEMPORARY)
    load_vectors(asm, tile, tile.sums(0), TEMPORARY)
    for row in range(1, tile.height):
        if tile.in_order:
            asm(*(f"mov v{to}.16b, v{first}.16b" for to, first in zip(tile.sums(row), tile.sums(0))))
        else:
            load_vectors(asm, tile, tile.sums(row), TEMPORARY)


def store_floats(asm: Writer, tile: Tile) -> None:
    asm.take(c_pitch=TEMPORARY)
    asm(*(f"st1 {listed(tile.sums(row))}, [{RESULT}], {TEMPORARY}" for row in range(tile.height)))

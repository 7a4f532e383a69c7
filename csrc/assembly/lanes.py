"""The loop of a product in which, at each step, one lane of every row multiplies one row of the panel.

A vector of a row is a group of steps. The loop comes in two orders, which add the same terms to each sum in the same
sequence. An out-of-order core gets the fewest instructions, and hides the loads itself. An in-order core stops until a
load is done, so its loads come a step before their use, one vector each.
"""

from __future__ import annotations

from dataclasses import dataclass

from .tile import AT, FETCH, LIMIT, OFFSETS, PANEL, TEMPORARY, Tile, take_panel, take_rows
from .writer import VECTOR_BYTES, Writer, listed


@dataclass(frozen=True)
class Multiplier:
    """`instruction` takes the registers of the sum, the weights and the row, then the lane."""

    instruction: str
    lane_bytes: int
    #: Whether the panel holds bytes, which become 16-bit integers as they are read.
    widens: bool = False

    @property
    def steps(self) -> int:
        return VECTOR_BYTES // self.lane_bytes


FLOATS = Multiplier("fmla v{}.4s, v{}.4s, v{}.s[{}]", 4)
HALVES = Multiplier("fmla v{}.8h, v{}.8h, v{}.h[{}]", 2)
QUADS = Multiplier("sdot v{}.4s, v{}.16b, v{}.4b[{}]", 4)
SHORTS = Multiplier("smlal v{}.4s, v{}.4h, v{}.h[{}]", 2, widens=True)
_UPPER_SHORTS = "smlal2 v{}.4s, v{}.8h, v{}.h[{}]"


class LaneLoop:
    """Row `i` is in vector register `i`, and the weights follow the rows."""

    def __init__(self, asm: Writer, tile: Tile, multiplier: Multiplier) -> None:
        self.asm, self.tile, self.multiplier = asm, tile, multiplier
        self.registers = (tile.vectors + 1) // 2 if multiplier.widens else tile.vectors
        self.step_bytes = 4 * tile.vectors if multiplier.widens else tile.row_bytes
        self.group_bytes = self.step_bytes * multiplier.steps
        #: Whether two steps' weights fit.
        self.has_spares = tile.height + 2 * self.registers <= tile.all_sums.start

    def add_all(self) -> None:
        """Add a job's whole groups, then its single steps."""
        asm = self.asm
        take_panel(asm, self.group_bytes)
        asm.take(grouped=AT, ungrouped=LIMIT)
        take_rows(asm, self.tile, skip=AT)
        if self.tile.gathered:
            asm.take(offsets=OFFSETS)
            asm(f"add {OFFSETS}, {OFFSETS}, {AT}")
        with asm.skipped(f"cbz {AT},"):
            self.add_groups()
        with asm.skipped(f"cbz {LIMIT},"), asm.repeated():
            self._single_step()
            asm(f"add {AT}, {AT}, #{self.multiplier.lane_bytes}", f"cmp {AT}, {LIMIT}")

    def add_groups(self) -> None:
        """Add the `AT` bytes that end at the rows' addresses. That leaves `AT` zero."""
        self.asm(f"neg {AT}, {AT}")
        if self.tile.in_order:
            self._groups_in_order()
        else:
            self._groups_out_of_order()

    def _weights(self, step: int) -> range:
        first = self.tile.height + (self.registers if self.has_spares and step % 2 else 0)
        return range(first, first + self.registers)

    def _multiply(self, row: int, step: int, columns: range) -> None:
        sums, weights, widens = self.tile.sums(row), self._weights(step), self.multiplier.widens
        for column in columns:
            instruction = _UPPER_SHORTS if widens and column % 2 else self.multiplier.instruction
            self.asm(instruction.format(sums[column], weights[column // 2 if widens else column], row, step))

    def _multiply_all(self, step: int) -> None:
        for row in range(self.tile.height):
            self._multiply(row, step, range(self.tile.vectors))

    def _index(self) -> str:
        """The register that says where in the rows the group at `AT` is."""
        if not self.tile.gathered:
            return AT
        self.asm(f"ldrsw {TEMPORARY}, [{OFFSETS}, {AT}]", f"lsl {TEMPORARY}, {TEMPORARY}, #2")
        return TEMPORARY

    def _load_row(self, row: int, index: str) -> None:
        self.asm(f"ldr q{row}, [{self.tile.row(row)}, {index}]")

    def _load_weights(self, step: int, columns: range) -> None:
        weights, start = self._weights(step), step * self.step_bytes
        if not self.multiplier.widens:
            self.asm(*(f"ldr q{weights[j]}, [{PANEL}, #{start + VECTOR_BYTES * j}]" for j in columns))
        elif self.tile.vectors == 3:
            self.asm(f"ldr d{weights[0]}, [{PANEL}, #{start}]", f"ldr s{weights[1]}, [{PANEL}, #{start + 8}]")
        else:
            self.asm(f"ldr {'sd.q'[self.tile.vectors - 1]}{weights[-1]}, [{PANEL}, #{start}]")

    def _widen(self, step: int) -> None:
        weights = self._weights(step)
        if self.multiplier.widens and self.tile.vectors == 4:
            self.asm(f"sxtl v{weights[0]}.8h, v{weights[1]}.8b", f"sxtl2 v{weights[1]}.8h, v{weights[1]}.16b")
        elif self.multiplier.widens:
            self.asm(*(f"sxtl v{register}.8h, v{register}.8b" for register in weights))

    def _groups_out_of_order(self) -> None:
        with self.asm.repeated():
            index = self._index()
            for row in range(self.tile.height):
                self._load_row(row, index)
            self.asm(f"prfm pldl2keep, [{PANEL}, {FETCH}]")
            for step in range(self.multiplier.steps):
                self.asm(f"ld1 {listed(self._weights(step))}, [{PANEL}], #{self.step_bytes}")
                self._multiply_all(step)
            self.asm(f"adds {AT}, {AT}, #{VECTOR_BYTES}")

    def _groups_in_order(self) -> None:
        """The loop turns before a group's last step, so that nothing is loaded past the end of a row or the panel."""
        asm, last, entry = self.asm, self.multiplier.steps - 1, self.asm.new_label()
        self._load_weights(0, range(self.tile.vectors))
        index = self._index()
        for row in range(self.tile.height):
            self._load_row(row, index)
        self._widen(0)
        asm(f"b {entry}f")
        with asm.repeated():
            self._step_in_order(last, self._index())
            asm.place(entry)
            for step in range(last):
                self._step_in_order(step)
            asm(f"prfm pldl2keep, [{PANEL}, {FETCH}]", f"add {PANEL}, {PANEL}, #{self.group_bytes}")
        self._multiply_all(last)

    def _step_in_order(self, step: int, index: str | None = None) -> None:
        """Add a step and load the next one's weights. With an `index`, each row is replaced after its last use."""
        tile, following = self.tile, (step + 1) % self.multiplier.steps
        whole = range(tile.vectors)
        # With no registers to spare, the step goes in halves, and each half's weights are replaced during the other.
        parts = [whole] if self.has_spares else [whole[:2], whole[2:]]
        if self.has_spares:
            self._load_weights(following, whole)
        for columns in parts:
            for row in range(tile.height):
                self._multiply(row, step, columns)
                if index and columns is parts[-1]:
                    self._load_row(row, index)
                if row == tile.height // 2:
                    self._widen(following)
            if following == self.multiplier.steps - 1 and columns is parts[-1]:
                # The loop's count. Here it takes a slot in which a load would have to wait.
                self.asm(f"adds {AT}, {AT}, #{VECTOR_BYTES}")
            if not self.has_spares:
                self._load_weights(following, columns)

    def _single_step(self) -> None:
        asm, tile = self.asm, self.tile
        if tile.gathered:
            asm(f"ldrsw {TEMPORARY}, [{OFFSETS}, {AT}]")
        if tile.in_order:
            self._load_weights(0, range(tile.vectors))
            asm(f"add {PANEL}, {PANEL}, #{self.step_bytes}")
        else:
            asm(f"ld1 {listed(self._weights(0))}, [{PANEL}], #{self.step_bytes}")
        size = "s" if self.multiplier.lane_bytes == 4 else "h"
        index = f"{TEMPORARY}, lsl #2" if tile.gathered else AT
        asm(*(f"ldr {size}{row}, [{tile.row(row)}, {index}]" for row in range(tile.height)))
        self._widen(0)
        self._multiply_all(0)

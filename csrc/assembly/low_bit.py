"""Products of rounded rows with weights in blocks, by `sdot`. See kernels/blocks/strips.h for the forms."""

from __future__ import annotations

import itertools

from .ordering import interleaved, with_early_loads
from .writer import VECTOR_BYTES, Writer, constant

_BITS = (2, 3, 4, 5, 6, 8)
_QUADS, _ROWS, _STRIPS = 8, 4, 4
#: A `struct rounded` has its steps, then a vector whose lanes are the scale and the sum of each stretch.
_ROUNDED_BYTES, _SCALE_AT = constant("ROUNDED_BYTES"), 2 * VECTOR_BYTES
_MEANING_BYTES = 2 * VECTOR_BYTES
_CODES, _MEANINGS, _TOTALS, _CHUNKS = "x10", "x11", "x12", "x13"
#: One row takes so many chunks together, since each is a chain of sums.
_STREAMS, _STREAM_REGISTERS = 4, 6
_LOW_MASK, _HIGH_MASK, _TOTAL = 29, 30, 31
_FETCH_DISTANCE = 2048


def write(asm: Writer) -> None:
    for stretches in (1, 2):
        with asm.routine(f"block_tile_{stretches}", "block_job"):
            _tile(asm, stretches)
    asm.table("block_tiles", ["block_tile_1", "block_tile_2"])
    routines: list[str | None] = []
    for bits, stretches in itertools.product(range(max(_BITS) + 1), (1, 2)):
        routine = f"block_row_{bits}_{stretches}" if bits in _BITS else None
        routines.append(routine)
        if routine:
            with asm.routine(routine, "block_job"):
                _row(asm, bits, stretches)
    asm.table("block_rows", routines)


def _tile(asm: Writer, stretches: int) -> None:
    rows = [f"x{2 + row}" for row in range(_ROWS)]
    sums = {(row, strip): 16 + row * _STRIPS + strip for row in range(_ROWS) for strip in range(_STRIPS)}
    asm.take(rows="x1", codes=_CODES, meanings=_MEANINGS, totals=_TOTALS, chunks=_CHUNKS)
    asm(*(f"ldr {row}, [x1, #{8 * place}]" for place, row in enumerate(rows)))
    with asm.repeated():
        for stretch in range(stretches):
            uses, addresses = [f"movi v{register}.2d, #0" for register in sums.values()], {}
            for quad in range(stretch * _QUADS // stretches, (stretch + 1) * _QUADS // stretches):
                for (row, strip), register in sums.items():
                    codes, steps = f"codes{quad}_{strip}", f"steps{row}_{quad // 4}"
                    addresses[codes] = f"[{_CODES}, #{VECTOR_BYTES * (quad * _STRIPS + strip)}]"
                    addresses[steps] = f"[{rows[row]}, #{VECTOR_BYTES * (quad // 4)}]"
                    uses.append(f"sdot v{register}.4s, v{{{codes}}}.16b, v{{{steps}}}.4b[{quad % 4}]")
            for row, strip in sums:
                meaning = _MEANING_BYTES * (stretch * _STRIPS + strip)
                addresses[f"scale{strip}"] = f"[{_MEANINGS}, #{meaning}]"
                addresses[f"offset{strip}"] = f"[{_MEANINGS}, #{meaning + VECTOR_BYTES}]"
                addresses[f"own{row}"] = f"[{rows[row]}, #{_SCALE_AT}]"
                addresses[f"total{row}_{strip}"] = f"[{_TOTALS}, #{VECTOR_BYTES * (row * _STRIPS + strip)}]"
            asm(*with_early_loads(uses + _add_to_totals(sums, stretch, addresses), addresses, range(16)))
        asm(*(f"add {row}, {row}, #{_ROUNDED_BYTES}" for row in rows))
        asm(f"add {_CODES}, {_CODES}, #{VECTOR_BYTES * _QUADS * _STRIPS}")
        asm(f"add {_MEANINGS}, {_MEANINGS}, #{_MEANING_BYTES * _STRIPS * stretches}", f"subs {_CHUNKS}, {_CHUNKS}, #1")


def _add_to_totals(sums: dict[tuple[int, int], int], stretch: int, addresses: dict[str, str]) -> list[str]:
    uses = [f"scvtf v{to}.4s, v{to}.4s" for to in sums.values()]
    uses += (f"fmul v{to}.4s, v{to}.4s, v{{scale{strip}}}.4s" for (_, strip), to in sums.items())
    uses += (
        f"fmla v{to}.4s, v{{offset{strip}}}.4s, v{{own{row}}}.s[{1 + stretch}]" for (row, strip), to in sums.items()
    )
    for part in (list(sums)[:8], list(sums)[8:]):
        uses += (f"fmla v{{total{row}_{strip}}}.4s, v{sums[row, strip]}.4s, v{{own{row}}}.s[0]" for row, strip in part)
        uses += (f"str q{{total{row}_{strip}}}, {addresses[f'total{row}_{strip}']}" for row, strip in part)
    return uses


def _low_width(bits: int) -> int:
    return 8 if bits == 8 else 4 if bits >= 4 else 2


def _row(asm: Writer, bits: int, stretches: int) -> None:
    low = _low_width(bits)
    asm.take(rows="x1", codes=_CODES, meanings=_MEANINGS, totals=_TOTALS, chunks=_CHUNKS)
    asm("ldr x1, [x1]", f"movi v{_TOTAL}.2d, #0")
    asm(f"movi v{_LOW_MASK}.16b, #{2**low - 1}", f"movi v{_HIGH_MASK}.16b, #{2**bits - 2**low}")
    for count in (_STREAMS, 1):
        asm(f"subs {_CHUNKS}, {_CHUNKS}, #{count}")
        with asm.skipped("b.lo"), asm.repeated("b.hs"):
            code_bytes = count * bits * VECTOR_BYTES
            asm(*(f"prfm pldl2keep, [{_CODES}, #{_FETCH_DISTANCE + at}]" for at in range(0, code_bytes, 64)))
            asm(*interleaved(_chunk(bits, stretches, stream) for stream in range(count)))
            asm(f"add x1, x1, #{count * _ROUNDED_BYTES}", f"add {_CODES}, {_CODES}, #{code_bytes}")
            asm(f"add {_MEANINGS}, {_MEANINGS}, #{count * stretches * _MEANING_BYTES}")
            asm(f"subs {_CHUNKS}, {_CHUNKS}, #{count}")
        asm(f"add {_CHUNKS}, {_CHUNKS}, #{count}")
    asm(f"str q{_TOTAL}, [{_TOTALS}]")


def _chunk(bits: int, stretches: int, stream: int) -> list[str]:
    """Add chunk number `stream` from here on to the total."""
    lows, highs, quad_codes, lifted, steps, sums = range(stream * _STREAM_REGISTERS, (stream + 1) * _STREAM_REGISTERS)
    low, rounded, code = _low_width(bits), stream * _ROUNDED_BYTES, []
    high, quads = bits - low, _QUADS // stretches
    for quad in range(_QUADS):
        if quad % 4 == 0:
            code.append(f"ldr q{steps}, [x1, #{rounded + VECTOR_BYTES * (quad // 4)}]")
        for plane, width, first in ((lows, low, 0), (highs, high, low)):
            if width and quad * width % 8 == 0:
                code.append(f"ldr q{plane}, [{_CODES}, #{VECTOR_BYTES * (stream * bits + first + quad * width // 8)}]")
        if quad % quads == 0:
            code.append(f"movi v{sums}.2d, #0")
        operand = lows
        if down := quad * low % 8:
            code.append(f"ushr v{quad_codes}.16b, v{lows}.16b, #{down}")
            operand = quad_codes
        if down + low < 8:
            code.append(f"and v{quad_codes}.16b, v{operand}.16b, v{_LOW_MASK}.16b")
            operand = quad_codes
        if high:
            if down := quad * high % 8 - low:
                code.append(f"{'ushr' if down > 0 else 'shl'} v{lifted}.16b, v{highs}.16b, #{abs(down)}")
            code.append(f"bit v{operand}.16b, v{lifted if down else highs}.16b, v{_HIGH_MASK}.16b")
        code.append(f"sdot v{sums}.4s, v{operand}.16b, v{steps}.4b[{quad % 4}]")
        if (quad + 1) % quads == 0:
            stretch, own, scale, offset = quad // quads, steps, quad_codes, lifted
            meaning = _MEANING_BYTES * (stream * stretches + stretch)
            code += [
                f"ldr q{scale}, [{_MEANINGS}, #{meaning}]",
                f"ldr q{offset}, [{_MEANINGS}, #{meaning + VECTOR_BYTES}]",
                f"ldr q{own}, [x1, #{rounded + _SCALE_AT}]",
                f"scvtf v{sums}.4s, v{sums}.4s",
                f"fmul v{offset}.4s, v{offset}.4s, v{own}.s[{1 + stretch}]",
                f"fmla v{offset}.4s, v{sums}.4s, v{scale}.4s",
                f"fmla v{_TOTAL}.4s, v{offset}.4s, v{own}.s[0]",
            ]
    return code

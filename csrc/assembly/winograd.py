"""The transform of a 6x6 patch of inputs, with the arithmetic of `transform_input` in kernels/float32/winograd.h.

It is for in-order cores. The others are faster with the compiler's code, which keeps more of the patch in registers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise

from .ordering import interleaved
from .writer import VECTOR_BYTES, Writer

_SIDE, _STREAMS, _STREAM_REGISTERS = 6, 3, 8
_TWO, _FOUR = 30, 31
_PIXELS, _AT, _LAST, _POINTS, _STRIDE, _COLUMN_STRIDE = (f"x{number}" for number in range(1, 7))
#: To each point of a column. The rows use the last four for their pointers.
_DISTANCES = ("xzr", _STRIDE, "x8", "x9", "x10", "x11")


def write(asm: Writer) -> None:
    with asm.routine("winograd_patch", "patch_job"):
        asm(f"sub sp, sp, #{_SIDE * _SIDE * VECTOR_BYTES}", f"fmov v{_TWO}.4s, #2.0", f"fmov v{_FOUR}.4s, #4.0")
        asm.take(pixels=_PIXELS, last=_LAST, points=_POINTS, stride=_STRIDE)
        asm(f"add {_COLUMN_STRIDE}, {_STRIDE}, {_STRIDE}, lsl #1", f"lsl {_COLUMN_STRIDE}, {_COLUMN_STRIDE}, #1")
        asm(f"mov {_AT}, #0")
        with asm.repeated("b.lo"):
            asm(*_pass(_row))
            asm(*(f"add {to}, {before}, {_STRIDE}" for before, to in pairwise(_DISTANCES[1:])))
            asm(*_pass(_column))
            # The last vector overlaps the one before.
            asm(f"add x7, {_AT}, #{VECTOR_BYTES}", f"cmp x7, {_LAST}", f"csel x7, x7, {_LAST}, lo")
            asm(f"cmp {_AT}, {_LAST}", f"mov {_AT}, x7")
        asm(f"add sp, sp, #{_SIDE * _SIDE * VECTOR_BYTES}")
    asm.table("winograd_patches", ["winograd_patch"])


def _pass(transform: Callable[[int, int], list[str]]) -> Iterator[str]:
    for first in range(0, _SIDE, _STREAMS):
        yield from interleaved(transform(first + stream, stream) for stream in range(_STREAMS))


def _between(row: int, column: int) -> str:
    return f"[sp, #{VECTOR_BYTES * (row * _SIDE + column)}]"


def _row(row: int, stream: int) -> list[str]:
    first, pointers, code = stream * _STREAM_REGISTERS, (f"x{8 + 2 * stream}", f"x{9 + 2 * stream}"), []
    for column in range(0, _SIDE, 2):
        code.append(f"ldp {', '.join(pointers)}, [{_PIXELS}, #{8 * (row * _SIDE + column)}]")
        code += (f"ldr q{first + column + side}, [{pointer}, {_AT}]" for side, pointer in enumerate(pointers))
    arithmetic, results = _transform(first)
    return code + arithmetic + [f"str q{register}, {_between(row, point)}" for point, register in results]


def _column(column: int, stream: int) -> list[str]:
    first, address = stream * _STREAM_REGISTERS, f"x{14 + stream}"
    arithmetic, results = _transform(first)
    code = [f"mov {address}, #{column}", f"madd {address}, {address}, {_COLUMN_STRIDE}, {_POINTS}"]
    code += (f"ldr q{first + row}, {_between(row, column)}" for row in range(_SIDE))
    code += [f"add {address}, {address}, {_AT}", *arithmetic]
    return code + [f"str q{register}, [{address}, {_DISTANCES[point]}]" for point, register in results]


def _transform(first: int) -> tuple[list[str], list[tuple[int, int]]]:
    """Of the six registers from `first` on. Gives each point and its register too, in the order of their making."""
    d0, d1, d2, d3, d4, d5, even, odd = range(first, first + _STREAM_REGISTERS)
    steps = [
        ("fsub", even, d4, d2),
        ("fsub", odd, d3, d1),
        ("fsub", d5, d5, d3),
        ("fmls", d4, d2, _FOUR),
        ("fmls", d3, d1, _FOUR),
        ("fsub", d0, d0, d2),
        ("fmls", d5, odd, _FOUR),
        ("fadd", d1, d4, d3),
        ("fsub", d2, d4, d3),
        ("orr", d3, even, even),
        ("orr", d4, even, even),
        ("fmla", even, d0, _FOUR),
        ("fmla", d3, odd, _TWO),
        ("fmls", d4, odd, _TWO),
    ]
    code = [f"{name} " + ", ".join(f"v{n}.{'16b' if name == 'orr' else '4s'}" for n in used) for name, *used in steps]
    return code, [(5, d5), (1, d1), (2, d2), (0, even), (3, d3), (4, d4)]

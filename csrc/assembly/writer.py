"""An assembly file in the making, for GCC's and clang's assemblers and for ELF, Mach-O and COFF."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from .encodings import portable

VECTOR_BYTES = 16
#: The first argument of every routine.
JOB = "x0"

_JOBS = Path(__file__).parents[1] / "kernels" / "arm" / "jobs.h"
_HEAD = """\
// Written by csrc/assembly.
#if defined(__APPLE__)
#define SYMBOL(name) _##name
#define HIDE(name) .private_extern _##name
#define TABLES .const_data
#elif defined(_WIN32)
#define SYMBOL(name) name
#define HIDE(name)
#define TABLES .section .rdata, "dr"
#else
#define SYMBOL(name) name
#define HIDE(name) .hidden name
#define TABLES .section .data.rel.ro, "aw"
.section .note.GNU-stack, "", %progbits
#endif
"""


@cache
def offsets_in(struct: str) -> dict[str, int]:
    """Each member of a job is a pointer or a word."""
    body = re.sub(r"//.*", "", _JOBS.read_text(encoding="utf-8")).split(f"struct {struct} {{")[1].split("}")[0]
    return {name: 8 * place for place, name in enumerate(re.findall(r"(\w+)[,;]", body))}


@cache
def constant(name: str) -> int:
    """An enumerator of jobs.h."""
    (value,) = re.findall(rf"\b{name} = (\d+)", _JOBS.read_text(encoding="utf-8"))
    return int(value)


def listed(registers: Iterable[int]) -> str:
    return "{" + ", ".join(f"v{register}.4s" for register in registers) + "}"


class Writer:
    def __init__(self) -> None:
        self._lines = [_HEAD]
        self._labels = itertools.count(1)
        self._members: dict[str, int] = {}

    def text(self) -> str:
        return "\n".join(self._lines) + "\n"

    def __call__(self, *instructions: str) -> None:
        self._lines += (f"    {portable(instruction)}" for instruction in instructions)

    def member(self, name: str) -> str:
        """The address of a member of this routine's job."""
        return f"[{JOB}, #{self._members[name]}]"

    def take(self, **members: str) -> None:
        """Load members of the job into these registers."""
        self(*(f"ldr {register}, {self.member(name)}" for name, register in members.items()))

    def keep(self, **members: str) -> None:
        self(*(f"str {register}, {self.member(name)}" for name, register in members.items()))

    def new_label(self) -> int:
        """A branch names it with "f" after it to go forward, or "b" to go back."""
        return next(self._labels)

    def place(self, label: int) -> None:
        self._lines.append(f"{label}:")

    @contextmanager
    def skipped(self, branch: str) -> Iterator[None]:
        """What is written inside is passed over by `branch`, which lacks only its target."""
        label = self.new_label()
        self(f"{branch} {label}f")
        yield
        self.place(label)

    @contextmanager
    def repeated(self, branch: str = "b.ne") -> Iterator[None]:
        label = self.new_label()
        self.place(label)
        yield
        self(f"{branch} {label}b")

    @contextmanager
    def routine(self, name: str, job: str) -> Iterator[None]:
        """It may use x0 to x17, and every vector register."""
        self._members = offsets_in(job)
        self._lines += [".text", ".p2align 4", f"SYMBOL({name}):"]
        self("hint #34")  # A landing pad, where indirect branches are checked.
        self("stp d8, d9, [sp, #-64]!", *(f"stp d{8 + i}, d{9 + i}, [sp, #{8 * i}]" for i in (2, 4, 6)))
        yield
        self(*(f"ldp d{8 + i}, d{9 + i}, [sp, #{8 * i}]" for i in (2, 4, 6)), "ldp d8, d9, [sp], #64", "ret")
        self._lines += ["#if defined(__ELF__)", f".type {name}, %function", f".size {name}, . - {name}", "#endif"]

    def table(self, name: str, routines: Sequence[str | None]) -> None:
        """An array of pointers, through which C reaches the routines."""
        self._lines += ["TABLES", ".p2align 3", f".globl SYMBOL({name})", f"HIDE({name})", f"SYMBOL({name}):"]
        self(*(f".quad SYMBOL({routine})" if routine else ".quad 0" for routine in routines))

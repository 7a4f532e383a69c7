"""What a library's header says, read without loading it.

The system's loader reports a library for another processor as "No such file", and dies of SIGBUS on a truncated one.
"""

from __future__ import annotations

import os
import struct
from functools import cache
from typing import NamedTuple

# By e_machine: the name for 32 bits, and for 64.
_MACHINES = {
    3: ("x86 (i386)", "x86"),
    8: ("mips", "mips64"),
    20: ("ppc", "ppc"),
    21: ("ppc64", "ppc64"),
    22: ("s390", "s390x"),
    40: ("32-bit arm (armhf)", "arm"),
    62: ("x32", "x86_64"),
    183: ("aarch64 (ILP32)", "aarch64"),
    243: ("riscv32", "riscv64"),
    258: ("loongarch32", "loongarch64"),
}
_HEADER_BYTES = 64


class Header(NamedTuple):
    architecture: str
    #: The bytes that the file must have for its segments to be mapped.
    extent: int


def read_header(path: str) -> Header | None:
    """None if the file is not ELF."""
    with open(path, "rb") as file:
        start = file.read(_HEADER_BYTES)
        if not start.startswith(b"\x7fELF"):
            return None
        start = start.ljust(_HEADER_BYTES, b"\0")
        wide, order = start[4] == 2, ">" if start[5] == 2 else "<"
        # e_machine, e_phoff and e_phnum; then p_offset and p_filesz of each program header.
        machine, table, count = struct.unpack_from(order + ("18xH12xQ16xH" if wide else "18xH8xI12xH"), start)
        segment = struct.Struct(order + ("8xQ16xQ16x" if wide else "4xI8xI12x"))
        extent = max(_HEADER_BYTES, table + count * segment.size)
        if extent <= os.fstat(file.fileno()).st_size:
            file.seek(table)
            extent = max([extent, *map(sum, segment.iter_unpack(file.read(count * segment.size)))])
    return Header(_MACHINES[machine][wide] if machine in _MACHINES else f"processor type {machine}", extent)


@cache
def own_architecture() -> str | None:
    """This process's, which need not be the kernel's: many Arm boards run a 32-bit system on a 64-bit kernel.

    None where programs are not ELF.
    """
    try:
        header = read_header("/proc/self/exe")
    except OSError:
        return None
    return header.architecture if header else None

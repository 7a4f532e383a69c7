"""What a library's header says, read without loading it.

Linux's loader reports a library for another processor as "No such file", and dies of SIGBUS on a truncated one. That of
Windows calls both "not a valid Win32 application", and never names a library that is missing.
"""

from __future__ import annotations

import os
import struct
import sys
import sysconfig
from functools import cache
from typing import BinaryIO, NamedTuple

# By e_machine: the name for 32 bits, and for 64.
_ELF_MACHINES = {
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
_PE_MACHINES = {0x14C: "x86 (i386)", 0x1C4: "32-bit arm", 0x8664: "x86_64", 0xAA64: "aarch64"}
_WINDOWS_PYTHONS = {"win32": "x86 (i386)", "win-amd64": "x86_64", "win-arm64": "aarch64"}
_HEADER_BYTES = 64
#: A section's address in memory, its size in the file, and its place there.
_SECTION = struct.Struct("<12xIII16x")
#: Where the name of an imported library lies.
_IMPORT = struct.Struct("<12xI4x")


class Header(NamedTuple):
    architecture: str
    #: The bytes that the file must have for its segments to be mapped.
    extent: int
    #: The libraries that a DLL needs.
    imports: tuple[str, ...] = ()


def read_header(path: str) -> Header | None:
    """None if the file is not in this system's format."""
    return read_pe_header(path) if sys.platform == "win32" else read_elf_header(path)


def read_elf_header(path: str) -> Header | None:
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
    return Header(_ELF_MACHINES[machine][wide] if machine in _ELF_MACHINES else f"processor type {machine}", extent)


def read_pe_header(path: str) -> Header | None:
    with open(path, "rb") as file:
        start = file.read(_HEADER_BYTES)
        place = int.from_bytes(start[0x3C:], "little")
        file.seek(place)
        common = file.read(24)
        if not (start.startswith(b"MZ") and common.startswith(b"PE\0\0") and len(common) == 24):
            return None
        machine, count, optional_bytes = struct.unpack("<4xHH12xH2x", common)
        architecture = _PE_MACHINES.get(machine, f"processor type {machine:#x}")
        extent, size = file.tell() + optional_bytes + count * _SECTION.size, os.fstat(file.fileno()).st_size
        if extent > size:
            return Header(architecture, extent)
        optional = file.read(optional_bytes)
        sections = list(_SECTION.iter_unpack(file.read(count * _SECTION.size)))
        extent = max([extent, *(offset + length for _, length, offset in sections)])
        directory = 120 if optional.startswith(b"\x0b\x02") else 104  # with 64 bits, and with 32
        imports = _imports(file, sections, int.from_bytes(optional[directory : directory + 4], "little"))
    return Header(architecture, extent, imports)


def _imports(file: BinaryIO, sections: list[tuple[int, ...]], table: int) -> tuple[str, ...]:
    def read(address: int, count: int) -> bytes:
        for start, length, offset in sections:
            if start <= address < start + length:
                file.seek(offset + address - start)
                return file.read(count).ljust(count, b"\0")
        return bytes(count)

    names: list[str] = []
    while name := _IMPORT.unpack(read(table + len(names) * _IMPORT.size, _IMPORT.size))[0]:
        names.append(read(name, 256).partition(b"\0")[0].decode("latin-1"))
    return tuple(names)


@cache
def own_architecture() -> str | None:
    """This process's, which need not be the kernel's: many Arm boards run a 32-bit system on a 64-bit kernel.

    None where programs are neither ELF nor PE.
    """
    if sys.platform == "win32":
        return _WINDOWS_PYTHONS.get(sysconfig.get_platform())
    try:
        header = read_header("/proc/self/exe")
    except OSError:
        return None
    return header.architecture if header else None

"""The driver's programs, from source to binary."""

from __future__ import annotations

import re
from typing import NamedTuple

from ferrule_opencl.driver import cl
from ferrule_opencl.driver.binding import NULL, Handle, Library, ffi

#: In NVIDIA's PTX: what hides an instruction of sm_90a from the first build, and what ends the kernel in that one.
_MARK = b"//sm_90a "
_STOP = b"trap; " + _MARK


class ProgramText(NamedTuple):
    text: str
    options: str


def from_text(library: Library, context: Handle, text: str) -> Handle:
    characters = ffi.new("char[]", text.encode())
    return library.create("clCreateProgramWithSource", context, 1, [characters], NULL)


def from_binary(library: Library, context: Handle, device: Handle, binary: bytes) -> Handle:
    contents = ffi.from_buffer(binary)
    return library.create("clCreateProgramWithBinary", context, 1, [device], [len(binary)], [contents], NULL)


def build(library: Library, program: Handle, device: Handle, options: str) -> None:
    library.call("clBuildProgram", program, 1, [device], options.encode(), NULL, NULL)


def binary_of(library: Library, program: Handle) -> bytes:
    """A program has a binary for each device of its context, and only ours was built."""
    sizes = library.numbers("size_t", "clGetProgramInfo", program, cl.PROGRAM_BINARY_SIZES)
    binaries = [ffi.new("char[]", max(size, 1)) for size in sizes]
    table = ffi.new("char *[]", binaries)
    library.call("clGetProgramInfo", program, cl.PROGRAM_BINARIES, ffi.sizeof(table), table, NULL)
    return max((ffi.buffer(binary, size)[:] for binary, size in zip(binaries, sizes)), key=len)


def needs_second_build(text: str) -> bool:
    return _MARK.decode() in text


def uncovered(ptx: bytes) -> bytes:
    """NVIDIA's compiler writes PTX for sm_90 whatever it is asked. But its binary is that text, and sm_90a loads."""
    return re.sub(rb"\.target\s+sm_90\b", b".target sm_90a", ptx).replace(_STOP, b"").replace(_MARK, b"")

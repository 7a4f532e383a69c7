"""The driver's programs, from source to binary."""

from __future__ import annotations

from typing import NamedTuple

from ferrule_opencl.driver import cl
from ferrule_opencl.driver.binding import NULL, Handle, Library, ffi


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

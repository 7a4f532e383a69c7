"""The program that builds OpenCL sources for another process. See `build_pool.py`.

It uses the standard library alone, because importing numpy would take longer than most builds. Any failure just ends
it: the other process then builds that source itself, and reports what is wrong.
"""

from __future__ import annotations

import ctypes
import os
import pickle
import sys
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any


class Driver:
    """A context on one device. `slots` gives each function's place in the table that OpenCL objects point to."""

    def __init__(self, path: str, platform_index: int, device_index: int, slots: dict[str, int]) -> None:
        library = ctypes.CDLL(path)
        if hasattr(library, "clGetPlatformIDs"):
            list_platforms = library.clGetPlatformIDs
        else:
            library.clGetExtensionFunctionAddress.restype = ctypes.CFUNCTYPE(c_int)
            list_platforms = library.clGetExtensionFunctionAddress(b"clIcdGetPlatformIDsKHR")
        platforms, devices = (c_void_p * (platform_index + 1))(), (c_void_p * (device_index + 1))()
        list_platforms(len(platforms), platforms, byref(c_uint()))
        platform = c_void_p(platforms[-1])
        self._table, self._slots = ctypes.cast(platform, ctypes.POINTER(ctypes.POINTER(c_void_p)))[0], slots
        all_types = c_uint64(0xFFFFFFFF)
        self._call("clGetDeviceIDs", platform, all_types, len(devices), devices, None)
        self._device = c_void_p(devices[-1])
        self._context = self._create("clCreateContext", None, 1, byref(self._device), None, None)

    def _call(self, name: str, *arguments: Any) -> None:
        if code := ctypes.CFUNCTYPE(c_int)(self._table[self._slots[name]])(*arguments):
            sys.exit(f"{name} failed with {code}")

    def _create(self, name: str, *arguments: Any) -> c_void_p:
        made = ctypes.CFUNCTYPE(c_void_p)(self._table[self._slots[name]])(*arguments, None)
        if not made:
            sys.exit(f"{name} failed")
        return c_void_p(made)

    def build(self, text: str, options: str) -> bytes:
        program = self._create("clCreateProgramWithSource", self._context, 1, byref(c_char_p(text.encode())), None)
        self._call("clBuildProgram", program, 1, byref(self._device), options.encode(), None, None)
        binary_sizes, binaries = 0x1165, 0x1166
        size, word = c_size_t(), c_size_t(ctypes.sizeof(c_size_t))
        self._call("clGetProgramInfo", program, binary_sizes, word, byref(size), None)
        binary = ctypes.create_string_buffer(size.value)
        self._call("clGetProgramInfo", program, binaries, word, byref(ctypes.cast(binary, c_void_p)), None)
        self._call("clReleaseProgram", program)
        return binary.raw


def main() -> None:
    # Drivers print, so answers have a descriptor of their own.
    requests, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def answer(message: object) -> None:
        pickle.dump(message, answers)
        answers.flush()

    driver = Driver(*pickle.load(requests))
    answer("ready")
    while True:
        answer(driver.build(*pickle.load(requests)))


if __name__ == "__main__":
    main()

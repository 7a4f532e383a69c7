"""An OpenCL library, loaded by path, with every call checked."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import cffi

from ferrule.plugin import DeviceError, ForkGuard, LibraryError, is_android, open_library
from ferrule_opencl.driver import cl

#: Any OpenCL object, as a cffi `void *`.
Handle = Any

ffi = cffi.FFI()
ffi.cdef(
    "typedef void *ptr; typedef uint32_t u32; typedef uint64_t u64;"
    # Declared only so that their addresses can be looked up. `Library.function` gives them their types.
    + "".join(f"void {name}(void);" for name in (*cl.REQUIRED, *cl.OPTIONAL))
    + "ptr clGetExtensionFunctionAddress(char *);"
    + "void enableOpenCL(void); ptr loadOpenCLPointer(char *); ptr android_load_sphal_library(char *, int);"
)
NULL = ffi.NULL

fork_guard = ForkGuard("OpenCL")


class CallFailed(DeviceError):
    """An OpenCL function returned an error code."""

    def __init__(self, call: str, code: int) -> None:
        super().__init__(f"{call} failed with {cl.ERROR_NAMES.get(code, 'an unknown error')} ({code})")
        self.call = call
        self.code = code

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.call, self.code)


class MissingSymbol(DeviceError):
    """The library lacks a function."""


class Library:
    """A loader such as libOpenCL.so.1, or a vendor's driver used without one.

    `mode` is "dlsym" if the library exports the API. It is "icd" if it exports little more than
    `clGetExtensionFunctionAddress`, and its functions are in the table that its objects point to. It is "gateway"
    if it hands them out through `loadOpenCLPointer`, as on Pixel phones.
    Raises `LibraryError` if the file cannot be loaded, and `MissingSymbol` if it offers none of these.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._exports = _open(path)
        self._functions: dict[str, Callable[..., Any]] = {}
        if hasattr(self._exports, "loadOpenCLPointer"):
            self.mode = "gateway"
            if hasattr(self._exports, "enableOpenCL"):
                self._exports.enableOpenCL()
            return
        missing = [name for name in cl.REQUIRED if not hasattr(self._exports, name)]
        self.mode = "icd" if missing else "dlsym"
        if missing:
            self._functions["clGetPlatformIDs"] = self._icd_entry(missing[0])

    def _icd_entry(self, missing: str) -> Callable[..., Any]:
        lookup = getattr(self._exports, "clGetExtensionFunctionAddress", None)
        entry = lookup(b"clIcdGetPlatformIDsKHR") if lookup else NULL
        if entry == NULL:
            raise MissingSymbol(f"it lacks the symbol {missing}, and is not an ICD driver")
        return as_function(entry, cl.REQUIRED["clGetPlatformIDs"][1])

    def function(self, name: str) -> Callable[..., Any]:
        """The unchecked function, for loops that check the result themselves."""
        if name not in self._functions:
            slot, signature = cl.REQUIRED.get(name) or cl.OPTIONAL[name]
            address = self._address_of(name, slot)
            if address == NULL:
                raise MissingSymbol(f"{self.path} lacks the symbol {name}")
            self._functions[name] = as_function(address, signature)
        return self._functions[name]

    def add_extension(self, platform: Handle, signatures: Mapping[str, str]) -> None:
        """Make an extension's functions callable by name. They belong to a platform, so no table has them."""
        for name, signature in signatures.items():
            address = self.function("clGetExtensionFunctionAddressForPlatform")(platform, name.encode())
            if address == NULL:
                raise MissingSymbol(f"clGetExtensionFunctionAddressForPlatform finds no {name} in {self.path}")
            self._functions[name] = as_function(address, signature)

    def _address_of(self, name: str, slot: int) -> Handle:
        if self.mode == "dlsym":
            return getattr(self._exports, name, NULL)
        if self.mode == "gateway":
            return self._exports.loadOpenCLPointer(name.encode())
        return self._from_table(slot)

    def _from_table(self, slot: int) -> Handle:
        platforms = self.platforms()
        return ffi.cast("ptr **", platforms[0])[0][slot] if platforms else NULL

    def call(self, name: str, *arguments: Any) -> None:
        """Call a function that returns a status."""
        if code := self.function(name)(*arguments):
            raise CallFailed(name, code)

    def create(self, name: str, *arguments: Any) -> Handle:
        """Call a function that returns an object, leaving out its last argument, the status."""
        status = ffi.new("int *")
        made = self.function(name)(*arguments, status)
        if status[0]:
            raise CallFailed(name, status[0])
        return made

    def info(self, name: str, *arguments: Any) -> bytes:
        """Call a `clGet...Info` function with its objects and the parameter's number."""
        size = ffi.new("size_t *")
        self.call(name, *arguments, 0, NULL, size)
        found = ffi.new("char[]", max(size[0], 1))
        self.call(name, *arguments, max(size[0], 1), found, NULL)
        return ffi.buffer(found, size[0])[:]

    def text(self, name: str, *arguments: Any) -> str:
        return self.info(name, *arguments).rstrip(b"\0").decode(errors="replace").strip()

    def numbers(self, ctype: str, name: str, *arguments: Any) -> list[Any]:
        """An answer that is an array of `ctype`, which may be "ptr" for handles."""
        return list(ffi.from_buffer(f"{ctype}[]", self.info(name, *arguments)))

    def number(self, ctype: str, name: str, *arguments: Any) -> Any:
        found = ffi.new(f"{ctype} *")
        self.call(name, *arguments, ffi.sizeof(ctype), found, NULL)
        return found[0]

    def platforms(self) -> list[Handle]:
        """Empty if the library knows of no driver."""
        return self._objects("clGetPlatformIDs", (), cl.PLATFORM_NOT_FOUND)

    def devices(self, platform: Handle) -> list[Handle]:
        return self._objects("clGetDeviceIDs", (platform, cl.DEVICE_TYPE_ALL), cl.DEVICE_NOT_FOUND)

    def _objects(self, name: str, arguments: tuple[Any, ...], none_found: int) -> list[Handle]:
        count = ffi.new("u32 *")
        code = self.function(name)(*arguments, 0, NULL, count)
        if code not in (0, none_found):
            raise CallFailed(name, code)
        if code or not count[0]:
            return []
        found = ffi.new("ptr[]", count[0])
        self.call(name, *arguments, count[0], found, NULL)
        return list(found)


def _open(path: str) -> Any:
    try:
        return open_library(ffi, path)
    except LibraryError:
        if is_android() and (exports := _open_as_vendor_library(path)) is not None:
            return exports
        raise


@cache
def _open_as_vendor_library(path: str) -> Any:
    """Android keeps drivers in a namespace of their own, and has this call for loading them from there."""
    with contextlib.suppress(LibraryError):
        support = open_library(ffi, "libvndksupport.so", ["android_load_sphal_library"])
        handle = support.android_load_sphal_library(os.fsencode(path), os.RTLD_NOW | os.RTLD_LOCAL)
        if handle != NULL:
            return ffi.dlopen(handle)
    return None


def as_integer(handle: Handle) -> int:
    """A handle as property lists and pyopencl take it."""
    return int(ffi.cast("intptr_t", handle))


def as_function(address: Handle, signature: str) -> Callable[..., Any]:
    """The function at an address, given its type in the form "int(ptr, u32)"."""
    return ffi.cast(signature.replace("(", "(*)(", 1), address)

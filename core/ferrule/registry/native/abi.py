"""The types of ferrule.h, and the checks that a library's table must pass."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import cffi

from ferrule.registry.native import get_include
from ferrule.system.libraries import LibraryError, open_library

_ENTRY = "ferrule_backend_v1"
_REQUIRED = ("open", "declines", "compile", "run", "free_program", "close")
#: Each optional function, with those that must come with it.
_COMPANIONS = {
    "compile_range": ("bind", "free_range"),
    "bind": ("compile_range",),
    "save_program": ("restore_program", "saved_format"),
    "save_range": ("restore_range", "saved_format", "compile_range"),
    "hold": ("fetch", "release", "keeps_state"),
}
_REBUILD = "Build it again with the ferrule.h in ferrule.get_include()."

_header = Path(get_include(), "ferrule.h").read_text(encoding="utf-8")
ffi = cffi.FFI()
ffi.cdef(_header[_header.index("/* BEGIN DECLARATIONS") : _header.index("/* END DECLARATIONS")])
ffi.cdef(f"const ferrule_backend *{_ENTRY}(uint32_t);")

#: FERRULE_OK and the other statuses, by name.
STATUS = ffi.typeof("enum ferrule_code").relements


def text(pointer: Any) -> str | None:
    return ffi.string(pointer).decode(errors="replace") if pointer != ffi.NULL else None


def load_table(path: str) -> Any:
    """The library's `ferrule_backend`, in the host's layout: fields that its header did not have are zero."""
    library = open_library(ffi, path)
    version = library.FERRULE_ABI_VERSION
    if not hasattr(library, _ENTRY):
        raise LibraryError(
            f"lacks the symbol {_ENTRY}: it is no Ferrule backend, or is built for another ABI version than {version}",
            f"If it is a backend: {_REBUILD}",
        )
    given = getattr(library, _ENTRY)(version)
    if given == ffi.NULL:
        raise LibraryError(f"refuses this Ferrule's ABI version, {version}", _REBUILD)
    if given.abi_version != version:
        raise LibraryError(f"is built for ABI version {given.abi_version}, and this Ferrule has {version}", _REBUILD)
    table = ffi.new("ferrule_backend *")
    ffi.memmove(table, given, min(given.size, ffi.sizeof("ferrule_backend")))
    needed = [*_REQUIRED]
    for name, companions in _COMPANIONS.items():
        if getattr(table, name) != ffi.NULL:
            needed += companions
    if missing := [name for name in dict.fromkeys(needed) if getattr(table, name) == ffi.NULL]:
        raise LibraryError(
            f"has an ABI table without {', '.join(missing)}", "Fill them in, and set size to sizeof(ferrule_backend)."
        )
    name = text(table.name) or ""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
        raise LibraryError(f"has the name {name!r}", "Name it with lower-case letters, digits, '-' and '_'.")
    return table

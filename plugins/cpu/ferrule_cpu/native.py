"""Loads the C runtime, and the kernel library that suits this processor. It refuses any built from other sources."""

from __future__ import annotations

import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

from ferrule.plugin import Attempt, BackendUnavailable
from ferrule_cpu.fingerprint import fingerprint

#: Best first.
INSTRUCTION_SETS = ("avx512", "avx2", "neon", "baseline")

_PACKAGE = Path(__file__).absolute().parent
_SUFFIX = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")
_STALE = "its compiled kernels do not match the Python beside them"


def _checkout() -> Path | None:
    """The project's root, if the package runs from its place in the sources."""
    root = _PACKAGE.parent.parent.parent
    return root if _PACKAGE.parent == root / "plugins" / "cpu" and (root / "csrc").is_dir() else None


def _unavailable(problem: str, path: Path, detail: str) -> BackendUnavailable:
    import shlex
    import subprocess

    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    install = [sys.executable, "-m", "pip", "install"]
    if root := _checkout():
        fix = f"Build them again: `{join([*install, '-e', str(root)])}`, or `python csrc/build.py` there."
    else:
        fix = f"Install Ferrule again on this machine: `{join(install)} --force-reinstall --no-deps ferrule`."
    return BackendUnavailable("cpu", problem, [Attempt(str(path), detail)], fix)


def _load_interface() -> Any:
    """What csrc/interface declares. The build writes this module with the libraries."""
    path = _PACKAGE / "_interface.py"
    if not path.exists():
        raise _unavailable("its kernels are not built, or are older than the Python beside them", path, "no such file")
    from ferrule_cpu._interface import ffi

    if (root := _checkout()) and ffi.integer_const("FINGERPRINT") != fingerprint(root / "csrc"):
        raise _unavailable(_STALE, path, "csrc has changed since it was built")
    return ffi


ffi = _load_interface()


@cache
def enum(name: str) -> int:
    """A constant of csrc/interface."""
    return int(ffi.integer_const(name))


def as_word(pointer: Any) -> int:
    """An address, as a signed number."""
    return int(ffi.cast("word", pointer))


def _load_for_good(path: str) -> Any:
    """Workers may still be running its code when Python, on its way out, closes it."""
    if sys.platform != "win32":
        return ffi.dlopen(path, ffi.RTLD_NOW | ffi.RTLD_NODELETE)
    import ctypes

    ctypes.CDLL(path)  # which never lets go
    return ffi.dlopen(path)


@cache
def open_library(name: str) -> Any:
    # Tests set the variable to run a sanitised or cross-compiled build.
    path = Path(os.environ.get("_FERRULE_CPU_LIBRARIES") or _PACKAGE).absolute() / f"lib{name}{_SUFFIX}"
    try:
        library = _load_for_good(str(path))
    except OSError as error:
        detail = str(error) if path.exists() else "no such file"
        raise _unavailable("its compiled kernels did not load", path, detail) from None
    try:
        is_current = library.ferrule_fingerprint() == enum("FINGERPRINT")
    except ffi.error:
        is_current = False
    if not is_current:
        raise _unavailable(_STALE, path, "built from other sources")
    return library


def runtime() -> Any:
    return open_library("runtime")


@cache
def supports(feature: str) -> bool:
    """Whether this processor has a feature that csrc/runtime/features.c names."""
    return bool(runtime().ferrule_supports(feature.encode()))


@cache
def _cache_bytes() -> int:
    """Asked once, since unequal cores give different answers."""
    return int(runtime().ferrule_cache_bytes())


def usable_instruction_sets() -> list[str]:
    """The instruction sets that this processor runs, best first."""
    found = [name for name in INSTRUCTION_SETS if supports(name)]
    # Every 64-bit Arm processor has NEON, so no plainer library is built for it.
    return ["neon"] if "neon" in found and ffi.sizeof("void *") == 8 else found


class Kernels(dict[str, Any]):
    """Each `struct kernel` of one instruction set, by name."""

    def __init__(self, isa: str) -> None:
        self.isa = isa
        self._library = open_library(f"kernels_{isa}")
        machine = ffi.new("struct machine *")
        self._library.ferrule_describe(_cache_bytes(), machine)
        self.lanes: int = machine.lanes
        self.registers: int = machine.registers
        self.cache_bytes: int = machine.cache_bytes
        self.winograd_room: int = machine.winograd_room
        self.integer_panel: int = machine.integer_panel

    def has(self, name: str) -> bool:
        return name in self or bool(self._library.ferrule_kernel(name.encode()))

    def __missing__(self, name: str) -> Any:
        if not (kernel := self._library.ferrule_kernel(name.encode())):
            raise KeyError(name)
        return self.setdefault(name, kernel)

    def struct_of(self, name: str) -> str:
        """The C type of a kernel's arguments."""
        return str(ffi.string(self[name].arguments).decode())

    def address(self, name: str) -> int:
        """What a step holds for a kernel, or for a row function."""
        kernel = self[name]
        return as_word(kernel if kernel.arguments else kernel.run)


def best_kernels() -> Kernels:
    usable = usable_instruction_sets()
    # Tests and benchmarks set the variable to reach the other instruction sets.
    isa = os.environ.get("_FERRULE_CPU_ISA") or usable[0]
    if isa not in usable:
        raise BackendUnavailable("cpu", f"this processor runs {usable}, not {isa!r}", fix="Unset _FERRULE_CPU_ISA.")
    return Kernels(isa)

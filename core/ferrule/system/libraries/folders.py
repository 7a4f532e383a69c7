"""Where this system keeps shared libraries."""

from __future__ import annotations

import glob
import os
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path


def is_android() -> bool:
    """Whether this Python is linked for Android, as in Termux or an app."""
    return hasattr(sys, "getandroidapilevel")


def system_folders() -> list[str]:
    """The folders that hold this system's libraries, in the loader's order."""
    if sys.platform == "win32":
        system = os.path.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32")
        folders = [system, os.path.join(sys.prefix, "Library", "bin"), *_listed_in("PATH")]  # the second is conda's
    elif sys.platform == "darwin":
        folders = [*_listed_in("DYLD_LIBRARY_PATH"), f"{sys.prefix}/lib", "/opt/homebrew/lib", "/usr/local/lib"]
    else:
        folders = [*_listed_in("LD_LIBRARY_PATH"), *(_android_folders() if is_android() else _linux_folders())]
    unique: dict[str, str] = {}
    for folder in folders:
        if os.path.isabs(folder) and os.path.isdir(folder):
            unique.setdefault(os.path.realpath(folder), folder)
    return list(unique.values())


def _listed_in(variable: str) -> list[str]:
    """To a loader an empty entry means the current folder, but it is nearly always a stray colon."""
    return [os.path.abspath(entry) for entry in os.environ.get(variable, "").split(os.pathsep) if entry]


def child_environment() -> dict[str, str]:
    """The environment for a child that runs in another folder."""
    lists = [name for name in ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH") if name in os.environ]
    return {**os.environ, **{name: os.pathsep.join(_listed_in(name)) for name in lists}}


def _android_folders() -> list[str]:
    lib = "lib64" if sys.maxsize > 2**32 else "lib"
    partitions = ("/vendor", "/system/vendor", "/odm", "/system", "/system_ext")
    return [*(f"{partition}/{lib}{sub}" for partition in partitions for sub in ("", "/egl")), f"{sys.prefix}/lib"]


def _linux_folders() -> list[str]:
    width = "64" if sys.maxsize > 2**32 else "32"
    multiarch = sysconfig.get_config_var("MULTIARCH") or ""
    # A conda environment's Python looks in its own lib first.
    own = [f"{prefix}/lib" for prefix in (sys.prefix, os.environ.get("CONDA_PREFIX")) if prefix and prefix != "/usr"]
    usual = [f"{prefix}/{lib}" for prefix in ("/usr/local", "/usr", "") for lib in (f"lib{width}", "lib")]
    return [*own, f"/usr/lib/{multiarch}", *_configured(Path("/etc/ld.so.conf"), set()), *usual]


def _configured(file: Path, seen: set[Path]) -> Iterator[str]:
    """The folders that an ld.so.conf lists."""
    if file in seen:
        return
    seen.add(file)
    try:
        lines = os.fsdecode(file.read_bytes()).splitlines()
    except OSError:
        return
    for line in lines:
        entry = line.partition("#")[0].strip()
        if entry.startswith("include "):
            for included in sorted(glob.glob(str(file.parent / entry.removeprefix("include ").strip()))):
                yield from _configured(Path(included), seen)
        elif entry:
            yield entry

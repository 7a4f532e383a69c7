"""Compiles the CPU backend's libraries. `python csrc/build.py` builds them in place; setup.py builds them for wheels.

The compiler is `$CC`, and `$CFLAGS` and `$LDFLAGS` are added. The compiler's target decides the instruction sets, so a
cross compiler needs no other option. Only what changed is compiled again.
"""

from __future__ import annotations

import argparse
import fcntl
import hashlib
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCE = Path(__file__).resolve().parent
PACKAGE = SOURCE.parent / "plugins" / "cpu" / "ferrule_cpu"
OBJECTS = SOURCE.parent / "build" / "objects"

FLAGS = [
    *("-std=gnu11", "-O2", "-ftree-vectorize", "-fno-math-errno", "-fno-trapping-math", "-fwrapv"),
    *("-fPIC", "-fvisibility=hidden", "-pthread", "-Wall", "-Wextra", "-Wno-psabi"),
]
AVX2 = ["-mavx2", "-mfma"]
# GCC's early scheduler moves all of a tile's loads to its start, and then spills the sums to make room.
ARM = ["-fno-schedule-insns"]
# 32-bit NEON flushes subnormals to zero, so GCC splits vectors into scalars unless "unsafe" mathematics is allowed.
# The options after that one take back the rest of what it would allow.
NEON32 = ["-march=armv7-a", "-mfpu=neon-vfpv4", "-funsafe-math-optimizations"]
NEON32 += ["-fno-associative-math", "-fno-reciprocal-math", "-fsigned-zeros"]
INSTRUCTION_SETS = {
    "x86_64": {"avx512": [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"], "avx2": AVX2, "baseline": []},
    "aarch64": {"neon": ARM},
    "arm64": {"neon": []},
    "arm": {"neon": [*ARM, *NEON32], "baseline": []},
}


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CC", "cc"))


def instruction_sets() -> dict[str, list[str]]:
    """The flags for each kernel library of the compiler's target."""
    try:
        target = subprocess.check_output([*compiler(), "-dumpmachine"], text=True).split("-")[0]
    except FileNotFoundError:
        sys.exit(
            f"Ferrule's CPU kernels need a C compiler, and {compiler()[0]!r} was not found. Install gcc or set CC."
        )
    return INSTRUCTION_SETS.get("arm" if target.startswith("armv") else target, {"baseline": []})


def is_current(target: Path) -> bool:
    """Whether an object is newer than every file that the compiler read to make it."""
    try:
        rule = target.with_suffix(".d").read_text().replace("\\\n", " ")
        return all((SOURCE / name).stat().st_mtime < target.stat().st_mtime for name in rule.split(": ")[1].split())
    except (OSError, IndexError):
        return False


def build_library(target: Path, folder: str, flags: Sequence[str]) -> None:
    command = [*compiler(), *FLAGS, *flags, *shlex.split(os.environ.get("CFLAGS", ""))]
    objects = OBJECTS / f"{target.stem}-{hashlib.sha256(shlex.join(command).encode()).hexdigest()[:12]}"
    objects.mkdir(parents=True, exist_ok=True)

    def compile_one(source: Path) -> Path:
        relative = source.relative_to(SOURCE)
        result = objects / "-".join(relative.with_suffix(".o").parts)
        if not is_current(result):
            subprocess.run([*command, "-MMD", "-c", relative, "-o", result], cwd=SOURCE, check=True)
        return result

    with (objects / "lock").open("w") as lock, ThreadPoolExecutor(os.cpu_count()) as pool:
        fcntl.flock(lock, fcntl.LOCK_EX)
        parts = list(pool.map(compile_one, sorted((SOURCE / folder).rglob("*.c"))))
        # A process that has the old library open keeps it, and none sees half of the new one.
        partial = target.with_suffix(f".{os.getpid()}.o")
        # Linking with that option on would make the whole process flush subnormals.
        linking = ["-fno-unsafe-math-optimizations", *shlex.split(os.environ.get("LDFLAGS", ""))]
        subprocess.run([*command, "-shared", *parts, *linking, "-lm", "-o", partial], check=True)
        partial.replace(target)


def build(folder: Path, only: Sequence[str] = ()) -> None:
    """Put the runtime and the kernel libraries in `folder`."""
    sets = instruction_sets()
    folder.mkdir(parents=True, exist_ok=True)
    build_library(folder / "libruntime.so", "runtime", [])
    for name in only or sets:
        build_library(folder / f"libkernels_{name}.so", "kernels", sets[name])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--isa", action="append", default=[], choices=instruction_sets(), help="build only this one")
    parser.add_argument("--out", type=Path, default=PACKAGE, help="where the libraries go (default: in place)")
    options = parser.parse_args()
    try:
        build(options.out.resolve(), options.isa)
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)

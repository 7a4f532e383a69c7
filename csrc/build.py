"""The CPU backend's libraries, as a setuptools command. setup.py uses it, and `python csrc/build.py` runs it alone.

The compiler is `$CC`, and `$CFLAGS` and `$LDFLAGS` are added. The compiler's target decides the instruction sets, so a
cross compiler needs no other option.
"""

from __future__ import annotations

import argparse
import os
import re
import runpy
import shlex
import subprocess
import sys
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cffi
from setuptools import Distribution, Extension
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError

# setuptools takes paths from the project's root, which is its working folder.
SOURCE = Path("csrc")
PACKAGE = Path("plugins", "cpu", "ferrule_cpu")
#: What Python and C share, each file after those that it includes.
INTERFACE = ("program.h", "float32.h", "general.h", "integer.h", "blocks.h", "caches.h")
INTERFACE_MODULE = "_interface.py"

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


def files(folder: Path, pattern: str) -> list[str]:
    return sorted(map(str, folder.rglob(pattern)))


def library(name: str, folder: str, flags: Sequence[str]) -> Extension:
    return Extension(
        f"ferrule_cpu.lib{name}",
        files(SOURCE / folder, "*.c"),
        depends=files(SOURCE / folder, "*.h") + files(SOURCE / "interface", "*.h"),
        extra_compile_args=[*FLAGS, *flags, *shlex.split(os.environ.get("CFLAGS", ""))],
        # Linking with that option on would make the whole process flush subnormals.
        extra_link_args=["-fno-unsafe-math-optimizations", *shlex.split(os.environ.get("LDFLAGS", ""))],
    )


def write_interface(folder: Path, fingerprint: int) -> None:
    """The headers as a cffi module, which loads without a C parser. It is the same for every processor."""
    ffi = cffi.FFI()
    for name in INTERFACE:
        ffi.cdef(re.sub(r"(?m)^#.*", "", (SOURCE / "interface" / name).read_text()))
    ffi.cdef(f"#define FINGERPRINT {fingerprint}")
    ffi.set_source("ferrule_cpu._interface", None)
    folder.mkdir(parents=True, exist_ok=True)
    ffi.emit_python_code(str(folder / INTERFACE_MODULE))


class BuildLibraries(build_ext):
    """They are plain shared libraries, so they get none of Python's own flags."""

    #: The instruction sets to build, if not all, and a folder for the libraries outside the package.
    only: Sequence[str] = ()
    out: Path | None = None

    @property
    def destination(self) -> Path:
        return PACKAGE if self.in_place or self.editable_mode else Path(self.build_lib, "ferrule_cpu")

    def finalize_options(self) -> None:
        super().finalize_options()
        # The libraries are linked where they belong, so setuptools has nothing to copy.
        self.in_place, self.inplace = self.inplace, False

    def build_extensions(self) -> None:
        self.compiler.set_executables(compiler_so=compiler(), linker_so=[*compiler(), "-shared"])
        self.compiler.set_include_dirs([])
        self.compiler.set_library_dirs([])
        fingerprint = runpy.run_path(str(PACKAGE / "fingerprint.py"))["fingerprint"](SOURCE)
        sets = instruction_sets()
        self.build_library(self.extensions[0], fingerprint)
        for name in self.only or sets:
            self.build_library(library(f"kernels_{name}", "kernels", sets[name]), fingerprint)
        write_interface(self.destination, fingerprint)

    def build_library(self, library: Extension, fingerprint: int) -> None:
        name, flags = library.name.rpartition(".")[2], library.extra_compile_args
        # The same sources are compiled in several ways.
        folder = os.path.join(self.build_temp, f"{name}-{zlib.crc32(shlex.join(compiler() + flags).encode()):08x}")

        def compile_if_stale(source: str) -> str:
            (result,) = self.compiler.object_filenames([source], output_dir=folder)
            self.make_file(
                [source, *library.depends],
                result,
                lambda: self.compiler.compile([source], folder, extra_postargs=flags),
                (),
            )
            return result

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(compile_if_stale, library.sources))
        macros = [("FINGERPRINT", f"{fingerprint}u")]
        objects += self.compiler.compile([str(SOURCE / "fingerprint.c")], folder, macros, extra_postargs=flags)
        target = (self.out or self.destination) / f"{name}.so"
        # A process that has the old library open keeps it.
        target.unlink(missing_ok=True)
        self.compiler.link_shared_object(
            objects, str(target), libraries=["m"], extra_postargs=flags + library.extra_link_args
        )

    def get_outputs(self) -> list[str]:
        folder = Path(self.build_lib, "ferrule_cpu")
        return [str(path) for pattern in ("*.so", INTERFACE_MODULE) for path in folder.glob(pattern)]

    def get_output_mapping(self) -> dict[str, str]:
        return {}


def extensions() -> list[Extension]:
    """The runtime stands for all the libraries, so that listing them needs no compiler."""
    return [library("runtime", "runtime", [])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--isa", action="append", default=[], choices=instruction_sets(), help="build only this one")
    parser.add_argument("--out", type=os.path.abspath, help="where the libraries go (default: in place)")
    options = parser.parse_args()
    os.chdir(Path(__file__).resolve().parent.parent)
    command = BuildLibraries(Distribution({"ext_modules": extensions()}))
    command.inplace, command.build_temp = True, os.path.join("build", "objects")
    command.only, command.out = options.isa, options.out and Path(options.out)
    command.ensure_finalized()
    try:
        command.run()
    except CCompilerError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

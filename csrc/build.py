"""The CPU backend's libraries, as a setuptools command. setup.py uses it, and `python csrc/build.py` runs it alone.

The compiler is `$CC`: GCC, which on Windows is MinGW, or clang. `$CFLAGS` and `$LDFLAGS` are added. The compiler's
target decides the instruction sets and the files' names, so a cross compiler needs no other option.
"""

from __future__ import annotations

import argparse
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import cffi
from setuptools import Distribution, Extension
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, CompileError

# setuptools takes paths from the project's root, which is its working folder.
SOURCE = Path("csrc")
PACKAGE = Path("plugins", "cpu", "ferrule_cpu")
#: What Python and C share, each file after those that it includes.
INTERFACE = ("program.h", "float32.h", "general.h", "integer.h", "blocks.h", "caches.h")
INTERFACE_MODULE = "_interface.py"

FLAGS = [
    *("-std=gnu11", "-O2", "-ftree-vectorize", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast"),
    *("-fwrapv", "-Wall", "-Wextra", "-Wno-psabi"),
]
POSIX = ["-fPIC", "-fvisibility=hidden", "-pthread"]
# On Windows GCC aligns the stack to 16 bytes, and spills wider vectors as if it had done more.
MINGW = ["-Wa,-muse-unaligned-vector-move"]
AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
NEON32 = ["-march=armv7-a", "-mfpu=neon-vfpv4"]
# GCC's early scheduler moves all of a tile's loads to its start, and then spills the sums to make room.
GCC_ARM = ["-fno-schedule-insns"]
# 32-bit NEON flushes subnormals to zero, so GCC splits vectors into scalars unless "unsafe" mathematics is allowed.
# The options after that one take back the rest of what it would allow.
GCC_NEON32 = ["-funsafe-math-optimizations", "-fno-associative-math", "-fno-reciprocal-math", "-fsigned-zeros"]

WINDOWS_ADVICE = "run `winget install MartinStorsjo.LLVM-MinGW.UCRT` and open a new terminal, or set CC"
ADVICE = {"win32": WINDOWS_ADVICE, "darwin": "run `xcode-select --install`, or set CC"}


def words_of(variable: str) -> list[str]:
    text = os.environ.get(variable, "")
    # On Windows a backslash parts folders.
    return shlex.split(text.replace("\\", "/") if os.name == "nt" else text)


class Compiler:
    """A command, and what its predefined macros say of it and of its target."""

    def __init__(self, command: Sequence[str]) -> None:
        self.command = list(command)
        listing = subprocess.run([*command, "-dM", "-E", "-xc", "-"], input=b"", capture_output=True, check=True)
        self.macros = set(re.findall(r"#define (\w+)", listing.stdout.decode("latin-1")))
        self.is_gcc = "__clang__" not in self.macros
        self.is_for_windows = "_WIN32" in self.macros
        self.is_for_macos = "__APPLE__" in self.macros
        self.is_for_aarch64 = "__aarch64__" in self.macros
        self.suffix = ".dll" if self.is_for_windows else ".dylib" if self.is_for_macos else ".so"

    def instruction_sets(self) -> dict[str, list[str]]:
        """The flags for each library of kernels."""
        if "__x86_64__" in self.macros:
            return {"avx512": AVX512, "avx2": AVX2, "baseline": []}
        if self.is_for_aarch64:
            return {"neon": GCC_ARM if self.is_gcc else []}
        if "__arm__" in self.macros:
            return {"neon": [*GCC_ARM, *NEON32, *GCC_NEON32] if self.is_gcc else NEON32, "baseline": []}
        return {"baseline": []}

    def flags(self, of_instruction_set: Sequence[str]) -> list[str]:
        system = (MINGW if self.is_gcc else []) if self.is_for_windows else POSIX
        return [*FLAGS, *system, *of_instruction_set, *words_of("CFLAGS")]

    def link_flags(self, file_name: str) -> list[str]:
        if self.is_for_windows:
            system = ["-static-libgcc"] if self.is_gcc else []
        else:
            system = [f"-Wl,-install_name,@rpath/{file_name}"] if self.is_for_macos else ["-pthread", "-lm"]
        # Not those of an instruction set: one would make the whole process flush subnormals, and Zig would build its
        # C library anew for each.
        return ["-shared", *system, *words_of("CFLAGS"), *words_of("LDFLAGS")]

    def run(self, *arguments: str | Path) -> None:
        command = [*self.command, *map(str, arguments)]
        if subprocess.run(command).returncode:
            raise CompileError(f"This failed: {shlex.join(command)}")

    def serves_this_windows(self) -> bool:
        """LLVM's own clang is of no use without Visual Studio, nor is a MinGW for 32 bits."""
        if ("_WIN64" in self.macros) != (sys.maxsize > 2**32):
            return False
        with tempfile.TemporaryDirectory() as folder:
            trial = [*self.command, *self.flags([]), "-shared", "-xc", "-", "-o", "trial.dll"]
            source = b"#include <windows.h>\n__declspec(dllexport) DWORD trial(void) { return GetTickCount(); }\n"
            return subprocess.run(trial, input=source, cwd=folder, capture_output=True).returncode == 0


def compiler_at(command: Sequence[str]) -> Compiler | None:
    try:
        return Compiler(command)
    except (OSError, subprocess.CalledProcessError):
        return None


@cache
def find_compiler() -> Compiler:
    """Ends the program, with one line of advice, if there is none."""
    named = os.environ.get("CC", "")
    if named or sys.platform != "win32":
        command = [named] if os.path.isfile(named) else words_of("CC") or ["cc"]
        if found := compiler_at(command):
            return found
        problem = f"{command[0]!r} is neither" if shutil.which(command[0]) else f"{command[0]!r} was not found"
    else:
        # LLVM's installer leaves PATH alone.
        by_installer = os.path.join(os.environ.get("PROGRAMFILES", ""), "LLVM", "bin", "clang.exe")
        for name in ("clang", "gcc", "x86_64-w64-mingw32-gcc", by_installer):
            if (found := compiler_at([name])) and found.serves_this_windows():
                return found
        problem = "none was found that works"
    compilers = "clang or MinGW" if sys.platform == "win32" else "GCC or clang"
    advice = ADVICE.get(sys.platform, "install gcc, or set CC")
    sys.exit(f"Ferrule's CPU kernels need a C compiler, {compilers}, and {problem}: {advice}.")


def files(folder: str, pattern: str) -> list[Path]:
    return sorted((SOURCE / folder).rglob(pattern))


def is_older(result: Path, inputs: Sequence[Path]) -> bool:
    return not result.exists() or any(file.stat().st_mtime_ns > result.stat().st_mtime_ns for file in inputs)


def write_interface(folder: Path, fingerprint: int) -> None:
    """The headers as a cffi module, which loads without a C parser. It is the same for every processor."""
    ffi = cffi.FFI()
    for name in INTERFACE:
        ffi.cdef(re.sub(r"(?m)^#.*|^EXPORT ", "", (SOURCE / "interface" / name).read_text(encoding="utf-8")))
    ffi.cdef(f"#define FINGERPRINT {fingerprint}")
    ffi.set_source("ferrule_cpu._interface", None)
    folder.mkdir(parents=True, exist_ok=True)
    ffi.emit_python_code(str(folder / INTERFACE_MODULE))


class BuildLibraries(build_ext):
    """They are plain shared libraries, so they get neither Python's own flags nor its compiler."""

    #: The instruction sets to build, if not all, and a folder for the libraries outside the package.
    only: Sequence[str] = ()
    out: Path | None = None

    @property
    def destination(self) -> Path:
        return PACKAGE if self.in_place or self.editable_mode else Path(self.build_lib, "ferrule_cpu")

    def finalize_options(self) -> None:
        super().finalize_options()
        # The libraries are put where they belong, so setuptools has nothing to copy.
        self.in_place, self.inplace = self.inplace, False

    def run(self) -> None:
        compiler = find_compiler()
        fingerprint = runpy.run_path(str(PACKAGE / "fingerprint.py"))["fingerprint"](SOURCE)
        sets = compiler.instruction_sets()
        self.build_library("runtime", "runtime", compiler.flags([]), fingerprint)
        for name in self.only or sets:
            self.build_library(f"kernels_{name}", "kernels", compiler.flags(sets[name]), fingerprint)
        write_interface(self.destination, fingerprint)

    def write_assembly(self) -> Path:
        file = Path(self.build_temp, "loops.S")
        subprocess.run([sys.executable, "-B", "-m", "assembly", file.absolute()], cwd=SOURCE, check=True)
        return file

    def build_library(self, name: str, source_folder: str, flags: list[str], fingerprint: int) -> None:
        compiler = find_compiler()
        print(f"building lib{name}", flush=True)
        # The same sources are compiled in several ways.
        folder = Path(self.build_temp, f"lib{name}-{zlib.crc32(shlex.join(compiler.command + flags).encode()):08x}")
        folder.mkdir(parents=True, exist_ok=True)
        sources = files(source_folder, "*.c")
        if source_folder == "kernels" and compiler.is_for_aarch64:
            sources.insert(0, self.write_assembly())
        headers = files(source_folder, "*.h") + files("interface", "*.h")

        def compile_if_stale(source: Path) -> Path:
            result = folder / f"{source.parent.name}-{source.stem}.o"
            if self.force or is_older(result, [source, *headers]):
                compiler.run("-c", source, "-o", result, *flags)
            return result

        with ThreadPoolExecutor(self.parallel or os.cpu_count()) as pool:
            objects = list(pool.map(compile_if_stale, sources))
        objects.append(folder / "fingerprint.o")
        compiler.run("-c", SOURCE / "fingerprint.c", "-o", objects[-1], f"-DFINGERPRINT={fingerprint}u", *flags)
        # Linkers for Windows leave other files beside a library.
        linked = folder / f"lib{name}{compiler.suffix}"
        compiler.run(*objects, "-o", linked, *compiler.link_flags(linked.name))
        self.put_in_place(linked)

    def put_in_place(self, linked: Path) -> None:
        """A process that has the old library open keeps it."""
        target = (self.out or self.destination) / linked.name
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            target.unlink(missing_ok=True)
        except PermissionError:  # Windows lets a library that is in use be moved, but not deleted
            target.rename(linked.with_suffix(f".{os.getpid()}.old"))
        shutil.move(linked, target)

    def get_outputs(self) -> list[str]:
        folder = Path(self.build_lib, "ferrule_cpu")
        patterns = ("*.so", "*.dylib", "*.dll", INTERFACE_MODULE)
        return [str(path) for pattern in patterns for path in folder.glob(pattern)]

    def get_output_mapping(self) -> dict[str, str]:
        return {}


def extensions() -> list[Extension]:
    """The runtime stands for all the libraries, so that listing them needs no compiler."""
    return [Extension("ferrule_cpu.libruntime", [file.as_posix() for file in files("runtime", "*.c")])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets = find_compiler().instruction_sets()
    parser.add_argument("--isa", action="append", default=[], choices=sets, help="build only this one")
    parser.add_argument("--jobs", type=int, help="how many files to compile at once (default: one for each core)")
    parser.add_argument("--out", type=os.path.abspath, help="where the libraries go (default: in place)")
    options = parser.parse_args()
    os.chdir(Path(__file__).resolve().parent.parent)
    command = BuildLibraries(Distribution({"ext_modules": extensions()}))
    command.inplace, command.build_temp = True, os.path.join("build", "objects")
    command.only, command.out = options.isa, options.out and Path(options.out)
    command.parallel = options.jobs
    command.ensure_finalized()
    try:
        command.run()
    except CCompilerError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

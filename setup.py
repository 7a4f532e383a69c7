"""Adds the CPU kernels to the build. They are plain shared libraries, so one wheel serves every version of Python."""

import runpy
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext


class BuildKernels(build_ext):
    def run(self) -> None:
        builder = runpy.run_path("csrc/build.py")
        in_place = self.inplace or self.editable_mode
        builder["build"](builder["PACKAGE"] if in_place else Path(self.build_lib, "ferrule_cpu").resolve())

    def get_outputs(self) -> list[str]:
        return [str(path) for path in Path(self.build_lib, "ferrule_cpu").glob("*.so")]

    def get_output_mapping(self) -> dict[str, str]:
        return {}


class AnyPythonWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


# Listing the sources puts them in the source distribution.
sources = sorted(str(path) for pattern in ("*.[ch]", "*.py") for path in Path("csrc").rglob(pattern))
setup(
    ext_modules=[Extension("ferrule_cpu.libruntime", sources)],
    cmdclass={"build_ext": BuildKernels, "bdist_wheel": AnyPythonWheel},
)

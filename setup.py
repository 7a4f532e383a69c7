"""Adds the CPU kernels to the build. They are plain shared libraries, so one wheel serves every version of Python."""

import runpy

from setuptools import setup
from setuptools.command.bdist_wheel import bdist_wheel

build = runpy.run_path("csrc/build.py")


class AnyPythonWheel(bdist_wheel):
    def run(self) -> None:
        build["find_compiler"]()  # First, or its advice would follow a line for each Python file.
        super().run()

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=build["extensions"](),
    cmdclass={"build_ext": build["BuildLibraries"], "bdist_wheel": AnyPythonWheel},
)

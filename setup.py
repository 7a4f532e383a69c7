"""Adds the CPU kernels to the build. They are plain shared libraries, so one wheel serves every version of Python."""

import runpy

from setuptools import setup
from setuptools.command.bdist_wheel import bdist_wheel


class AnyPythonWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


build = runpy.run_path("csrc/build.py")
setup(
    ext_modules=build["extensions"](),
    cmdclass={"build_ext": build["BuildLibraries"], "bdist_wheel": AnyPythonWheel},
)

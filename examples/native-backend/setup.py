"""Builds the library with make, into the folder that the entry point names."""

import shutil
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class Make(build_ext):
    def run(self) -> None:
        self.spawn(["make", f"PYTHON={sys.executable}"])
        package = Path(self.build_lib, "ferrule_blas")
        package.mkdir(parents=True, exist_ok=True)
        shutil.copy("libferrule_blas.so", package)


setup(ext_modules=[Extension("ferrule_blas.library", ["blas.c", "Makefile"])], cmdclass={"build_ext": Make})

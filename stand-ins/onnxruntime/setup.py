"""Chooses the version that pip sees. Its local part keeps it apart from ONNX Runtime's own, and meets the same pins."""

import os

from setuptools import setup

#: `ferrule.compat.onnxruntime.__version__`, which a build cannot import.
FOLLOWED = "1.32.0"

setup(version=f"{os.environ.get('STAND_IN_VERSION') or FOLLOWED}+ferrule")

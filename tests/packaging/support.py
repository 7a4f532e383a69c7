"""Environments outside the checkout, as a user has them."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDERS = {"ferrule": ".", "ferrule_opencl": "plugins/opencl", "ferrule_nnapi": "plugins/nnapi"}


def call(*command, cwd=None, status=0):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr * bool(status)


class Environment:
    def __init__(self, folder):
        self.folder = folder
        call(sys.executable, "-m", "venv", "--without-pip", folder)

    def pip(self, *arguments):
        call(sys.executable, "-m", "pip", "--python", self.folder / "bin/python", *arguments)

    def ferrule(self, *arguments, status=0):
        return call(self.folder / "bin/ferrule", *arguments, cwd=self.folder, status=status)

    def python(self, *arguments):
        return call(self.folder / "bin/python", *arguments, cwd=self.folder)


def wheel(built, name):
    (file,) = built.glob(f"{name}-*.whl")
    return file

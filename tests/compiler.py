"""Builds the small shared libraries that tests load."""

import shutil
import subprocess
from pathlib import Path

from tests.support import require


def build_library(target, source, *flags):
    """`source` is a C file or C text."""
    require(shutil.which("cc"), "needs a C compiler (build-essential)")
    target.parent.mkdir(parents=True, exist_ok=True)
    text = source.read_text() if isinstance(source, Path) else source
    command = ["cc", "-shared", "-fPIC", "-o", str(target), "-x", "c", "-", "-x", "none", *flags]
    done = subprocess.run(command, input=text, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return target


def on_load(statements):
    """C text that runs `statements` while its library loads."""
    headers = "".join(f"#include <{name}.h>\n" for name in ("signal", "stdio", "stdlib", "unistd"))
    return f"{headers}__attribute__((constructor)) static void start(void) {{ {statements} }}\n"

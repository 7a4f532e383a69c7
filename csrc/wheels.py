"""Builds Ferrule's wheels for every platform on one machine, with Zig's clang as the cross compiler.

It needs `pip install build cffi setuptools ziglang`. Objects are kept under build/, so a second run is short.
"""

from __future__ import annotations

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent


class Platform(NamedTuple):
    #: Zig's name, with the oldest C library or system that the wheel runs on.
    target: str
    tag: str


PLATFORMS = {
    "manylinux-x86_64": Platform("x86_64-linux-gnu.2.17", "manylinux_2_17_x86_64"),
    "manylinux-aarch64": Platform("aarch64-linux-gnu.2.17", "manylinux_2_17_aarch64"),
    "musllinux-x86_64": Platform("x86_64-linux-musl", "musllinux_1_2_x86_64"),
    "musllinux-aarch64": Platform("aarch64-linux-musl", "musllinux_1_2_aarch64"),
    "windows-x86_64": Platform("x86_64-windows-gnu", "win_amd64"),
    "macos-arm64": Platform("aarch64-macos.11.0", "macosx_11_0_arm64"),
}
#: In pure Python, so one wheel serves all platforms.
PLUGINS = ("opencl", "nnapi")


def zig() -> str:
    package = find_spec("ziglang")
    if not (package and package.origin):
        sys.exit("This needs Zig: pip install build cffi setuptools ziglang")
    return str(Path(package.origin).with_name("zig"))


def build_wheel(project: Path, out: Path, options: str = "", **variables: str) -> None:
    """`options` are setuptools'. What it collects goes into a new folder, so no earlier wheel leaves a trace."""
    with tempfile.TemporaryDirectory() as scratch:
        configuration = Path(scratch, "options.cfg")
        configuration.write_text(f"[build]\nbuild_base = {scratch}\n[egg_info]\negg_base = {scratch}\n{options}")
        environment = {**os.environ, **variables, "DIST_EXTRA_CONFIG": str(configuration)}
        command = [sys.executable, "-P", "-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check"]
        command += ["--config-setting=--global-option=--quiet", "--outdir", str(out), str(project)]
        if subprocess.run(command, env=environment).returncode:
            sys.exit(1)


def build_for(platform: Platform, out: Path, jobs: int) -> None:
    objects = Path("build", "objects")
    build_wheel(
        ROOT,
        out,
        f"[build_ext]\nbuild_temp = {objects}\nparallel = {jobs}\n[bdist_wheel]\nplat_name = {platform.tag}\n",
        CC=shlex.join([zig(), "cc", "-target", platform.target]),
        # Zig adds debugging information unless told not to.
        CFLAGS=f"-g0 {os.environ.get('CFLAGS', '')}",
        LDFLAGS=f"-s {os.environ.get('LDFLAGS', '')}",
    )


def main() -> None:
    known = [*PLATFORMS, *PLUGINS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(known)} (default: all)")
    parser.add_argument("--out", type=os.path.abspath, default=ROOT / "dist", help="where wheels go (default: dist)")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1, help="how many files to compile at once")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"there is no wheel named {unknown[0]!r}. Choose from {', '.join(known)}")
    for name in options.names or known:
        print(f"== {name}", flush=True)
        if name in PLUGINS:
            build_wheel(ROOT / "plugins" / name, options.out)
        else:
            build_for(PLATFORMS[name], options.out, options.jobs)


if __name__ == "__main__":
    main()

"""An emulated aarch64 Python that counts its instructions."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
import tomllib
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.peers import Arrays

PROJECT = Path(__file__).resolve().parents[2]
WORK = PROJECT / "build" / "arm"
#: `.ci/arm` fills these two.
SYSTEM, KERNELS = WORK / "arm64" / "root", WORK / "arm64" / "kernels"
WHEELS = WORK / "wheels"
PEER_WHEELS = ("onnxruntime", "ai-edge-litert")


class Core(NamedTuple):
    """qemu's name for it, and what Linux would say of it."""

    option: str
    part: int
    features: str


_ARMV8 = "fp asimd evtstrm aes pmull sha1 sha2 crc32 cpuid"
_ARMV8_2 = f"{_ARMV8} atomics fphp asimdhp asimdrdm lrcpc dcpop asimddp"
CORES = {
    "A53": Core("cortex-a53", 0xD03, _ARMV8),
    "A55": Core("cortex-a76,midr=0x411fd050", 0xD05, _ARMV8_2),
    "A76": Core("cortex-a76", 0xD0B, _ARMV8_2),
}


class Failed(Exception):
    """The emulated engine did not finish."""


def build_kernels() -> None:
    subprocess.run(["bash", str(PROJECT / ".ci" / "arm"), "--build", "arm64"], check=True, stdout=sys.stderr)


def install_wheels() -> None:
    """The peers in the versions that this Python has, and what Ferrule depends on."""
    wanted = [f"{name}=={metadata.version(name)}" for name in PEER_WHEELS]
    wanted += tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"]
    record = WHEELS / "complete"
    if record.exists() and record.read_text() == " ".join(wanted):
        return
    version = (SYSTEM / "usr/bin/python3").resolve().name.removeprefix("python")
    options = ["--quiet", "--upgrade", "--only-binary=:all:", f"--python-version={version}", f"--target={WHEELS}"]
    options += [f"--platform=manylinux{glibc}_aarch64" for glibc in ("2014", "_2_27", "_2_28")]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, *wanted], check=True)
    record.write_text(" ".join(wanted))


def _plugin() -> Path:
    banner = subprocess.check_output(["qemu-aarch64", "--version"], text=True)
    version = 1 if int(re.findall(r"version (\d+)", banner)[0]) < 9 else 2
    source, plugin = Path(__file__).with_name("count.c"), WORK / "count.so"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", f"-DPLUGIN_VERSION={version}", source, "-o", plugin], check=True)
    return plugin


def _describe(core: Core, root: Path) -> None:
    """The peers choose their kernels by /proc/cpuinfo, which would be the host's."""
    (root / "proc").mkdir()
    facts = f"Features\t: {core.features}\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x1\n"
    facts += f"CPU part\t: {core.part:#x}\nCPU revision\t: 0\n"
    entries = (f"processor\t: {number}\n{facts}\n" for number in range(os.cpu_count() or 1))
    (root / "proc" / "cpuinfo").write_text("".join(entries))
    (root / "lib").symlink_to(SYSTEM / "lib")


def count_run(core: Core, engine: str, precision: str, model: Path, inputs: Arrays) -> tuple[int, Arrays]:
    """The instructions of one warm run on one thread, from Python's call to its return, and the outputs."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _describe(core, folder)
        files = [folder / "inputs.npz", folder / "outputs.npz"]
        np.savez(files[0], **inputs)
        sources = [PROJECT / "core", PROJECT / "plugins" / "cpu", WORK / "metadata", PROJECT, WHEELS]
        variables = {
            "LD_LIBRARY_PATH": f"{SYSTEM}/usr/lib/aarch64-linux-gnu:{SYSTEM}/lib/aarch64-linux-gnu",
            "PYTHONPATH": ":".join(map(str, sources)),
            "_FERRULE_CPU_LIBRARIES": KERNELS,
            "FERRULE_CACHE_DIR": folder / "cache",
            "FERRULE_CACHE_BYTES": 0,  # or the model would be saved for a warm start during the counted run
            "OPENBLAS_NUM_THREADS": 1,
        }
        command = ["qemu-aarch64", "-cpu", core.option, "-L", folder, "-plugin", _plugin()]
        command += [
            "-U",
            "PYTHONDONTWRITEBYTECODE",
            "-E",
            ",".join(f"{key}={value}" for key, value in variables.items()),
        ]
        command += [SYSTEM / "usr/bin/python3", "-s", "-m", "benchmarks.arm.guest", engine, precision, model, *files]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise Failed(done.stderr.strip()[-1000:] or f"exit status {done.returncode}")
        *_, before, after = map(int, re.findall(r"instructions so far: (\d+)", done.stderr))
        return after - before, dict(np.load(files[1]))

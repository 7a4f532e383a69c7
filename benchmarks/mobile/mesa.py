"""Compiles kernels with Mesa from Debian sid, on its shims for absent GPUs, and reads what the compilers print."""

from __future__ import annotations

import hashlib
import json
import os
import re
import subprocess
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import platformdirs

from benchmarks.mobile.gpus import MobileGpu
from benchmarks.mobile.recording import RecordedLaunch
from benchmarks.sources import Unavailable

_SCRIPTS = Path(__file__).parents[2] / ".ci"
_FOLDER = platformdirs.user_cache_path("ferrule-benchmarks") / "mesa"


class CompilerFigures(NamedTuple):
    #: Of 32 bits, for each work-item.
    registers: int
    spills: int
    private_bytes: int
    #: With each loop taken once. Mali's are those of its busiest unit, and Adreno's are its instructions.
    cycles: float
    loops: int


def figures_of(launches: Iterable[RecordedLaunch], gpu: MobileGpu) -> dict[str, CompilerFigures]:
    """By the kernels' names. They are kept until Mesa or the kernel changes."""
    distinct = {launch.name: launch for launch in launches}
    files = {name: _file_for(launch, gpu) for name, launch in distinct.items()}
    missing = [distinct[name] for name, file in files.items() if not file.exists()]
    for launch, figures in _compile(missing, gpu) if missing else ():
        files[launch.name].write_text(json.dumps(figures))
    return {name: CompilerFigures(*json.loads(file.read_text())) for name, file in files.items()}


def _file_for(launch: RecordedLaunch, gpu: MobileGpu) -> Path:
    key = f"{version_of(gpu.driver)} {gpu.variables} {launch.options} {launch.source}"
    (_FOLDER / "figures").mkdir(exist_ok=True)
    return _FOLDER / "figures" / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"


@cache
def _root(driver: str) -> Path:
    """Debian builds Panfrost only for Arm."""
    architecture = "arm64" if driver == "panfrost" else "amd64"
    root = _FOLDER / architecture
    _run([_SCRIPTS / "unpack-debian", root, "sid", architecture, "mesa-opencl-icd", "mesa-drm-shim"])
    return root


@cache
def version_of(driver: str) -> str:
    return re.findall(r"mesa-opencl-icd_(.+)_", (_root(driver) / "packages").read_text())[0]


def _run(command: Sequence[object]) -> None:
    try:
        subprocess.run([*map(str, command)], check=True, capture_output=True, text=True)
    except FileNotFoundError as error:
        raise Unavailable(f"{error.filename} is not installed") from None
    except subprocess.CalledProcessError as error:
        raise Unavailable(f"{command[0]} failed: {error.stderr.strip()}") from None


def _builder(gpu: MobileGpu, scratch: Path) -> list[object]:
    """The command that runs `build.c` on the GPU's shim."""
    root, program, emulated = _root(gpu.driver), scratch / "build", gpu.driver == "panfrost"
    (scratch / "CL").symlink_to("/usr/include/CL")
    _run(
        [
            "aarch64-linux-gnu-gcc" if emulated else "cc",
            "-I",
            scratch,
            "-o",
            program,
            Path(__file__).with_name("build.c"),
        ]
    )
    preload = f"LD_PRELOAD=lib{gpu.driver}_noop_drm_shim.so"
    if emulated:
        # Emulating the newest processor's pointer authentication would take ten times as long.
        return ["qemu-aarch64", "-cpu", "cortex-a72", "-L", root, "-E", preload, program]
    return [_SCRIPTS / "within-debian", root, "env", preload, program]


def _compile(launches: Sequence[RecordedLaunch], gpu: MobileGpu) -> Iterator[tuple[RecordedLaunch, CompilerFigures]]:
    variables = {
        "RUSTICL_ENABLE": gpu.driver,
        "OCL_ICD_VENDORS": str(_root(gpu.driver) / "etc/OpenCL/vendors"),
        "MESA_SHADER_CACHE_DIR": str(_FOLDER / "shaders"),
    }
    with tempfile.TemporaryDirectory() as scratch:
        command = _builder(gpu, Path(scratch))
        for launch in launches:
            file = Path(scratch, f"{launch.name}.cl")
            file.write_text(launch.source)
            # Mesa's cache saves it a minute at the start, but prints nothing for a kernel whose name it knows.
            command += [file, f"{launch.options} -D{launch.name}=k{uuid.uuid4().hex}"]
        with subprocess.Popen(
            [*map(str, command)],
            env={**os.environ, **variables, **gpu.variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            assert process.stdout
            for launch in launches:
                yield launch, read_figures(_printed_for_one(process.stdout))


def _printed_for_one(lines: Iterable[str]) -> str:
    printed: list[str] = []
    for line in lines:
        if line.startswith("@file"):
            printed.clear()
        printed.append(line)
        if line.startswith("@private"):
            return "".join(printed)
    raise RuntimeError("Mesa did not compile a kernel:\n" + "".join(printed[-30:]))


def read_figures(printed: str) -> CompilerFigures:
    def last(pattern: str) -> float:
        return float(re.findall(pattern, printed)[-1])

    private_bytes, loops = int(last(r"@private (\d+)")), int(last(r"(\d+) loops"))
    if "spills:fills" in printed:
        registers = last(r"(\d+) registers used") if "registers used" in printed else 64 / last(r"(\d+) threads")
        spills, cycles = last(r"(\d+):\d+ spills"), last(r"([\d.]+) cycles")
    else:
        # Adreno counts registers in fours, and spills by storing to private memory.
        registers = max(4 * last(r"(\d+) full"), 2 * last(r"(\d+) half"))
        spills, cycles = len(re.findall(r"\bstp\.", printed)), last(r"(\d+) instr,")
    return CompilerFigures(int(registers), int(spills), private_bytes, cycles, loops)

"""What the machine is, and how fast it can multiply and add."""

from __future__ import annotations

import ctypes
import os
import platform
import subprocess
import sys
import zlib
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from benchmarks.sources import Unavailable, cached

DISTRIBUTIONS = {"ferrule", "onnxruntime", "openvino", "mnn", "ai-edge-litert"}
#: By family and model, since virtual machines often hide the marketing name.
GENERATIONS = {
    ("25", "1"): "Zen 3",
    ("25", "17"): "Zen 4",
    ("26", "2"): "Zen 5",
    ("6", "106"): "Ice Lake",
    ("6", "143"): "Sapphire Rapids",
    ("6", "207"): "Emerald Rapids",
}


@dataclass(frozen=True)
class Machine:
    processor: str
    instructions: str
    cores: int
    load: float
    peak_flops: float | None
    versions: dict[str, str]
    name: str

    @property
    def vectors(self) -> str:
        """The instruction set in one word."""
        return self.instructions.split()[0]


def describe(avx2_only: bool) -> Machine:
    facts = _cpuinfo()
    flags = (facts.get("flags") or facts.get("Features", "")).split()
    name = facts.get("model name", platform.machine())
    if "cpu family" in facts:
        name += f" (family {facts['cpu family']}, model {facts['model']})"
    features = {"avx512_vnni": "AVX-512 with VNNI", "avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}
    best = next((words for flag, words in features.items() if flag in flags), "baseline")
    installed = {found.name.lower().replace("_", "-") for found in metadata.distributions()}
    return Machine(
        name,
        f"AVX2 ({best} hidden from every engine)" if avx2_only else best,
        len(os.sched_getaffinity(0)),
        os.getloadavg()[0],
        _peak_flops(["-mavx2", "-mfma"] if avx2_only else ["-march=native"]),
        {name: metadata.version(name) for name in sorted(DISTRIBUTIONS & installed)},
        GENERATIONS.get((facts.get("cpu family", ""), facts.get("model", "")), name),
    )


def cpuid_mask() -> Path:
    """A library that hides AVX-512 from the process that loads it."""
    library = _compiled("hide_avx512.c", [])
    script = "import ctypes, sys; sys.exit(not ctypes.c_int.in_dll(ctypes.CDLL(sys.argv[1]), 'hidden').value)"
    if subprocess.run([sys.executable, "-c", script, library]).returncode:
        raise Unavailable("this kernel or processor cannot hide AVX-512: /proc/cpuinfo must list cpuid_fault")
    return library


def _cpuinfo() -> dict[str, str]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}


def _peak_flops(flags: list[str]) -> float | None:
    """The best of 20 short trials on one core, or None with no C compiler."""
    try:
        measure = ctypes.CDLL(str(_compiled("peak.c", flags))).flops_per_second
    except Unavailable:
        return None
    measure.restype = ctypes.c_double
    return max(measure(3_000_000) for _ in range(20))


def _compiled(name: str, flags: list[str]) -> Path:
    source = Path(__file__).with_name(name)

    def build(target: Path) -> None:
        command = ["cc", "-O2", "-ffp-contract=fast", "-shared", "-fPIC", *flags, str(source), "-o", str(target)]
        try:
            subprocess.run(command, check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise Unavailable(f"cannot compile {name}: {error}") from error

    key = zlib.crc32(repr((source.read_text(), flags, _cpuinfo().get("flags"))).encode())
    return cached(f"native/{source.stem}-{key:08x}.so", build)

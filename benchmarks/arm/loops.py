"""The innermost loops of a compiled library, through llvm-mca's models of Arm's cores."""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

LLVM = "22"
#: `cortex-a76` would silently give the A57's model. The N1 is the same core.
MODELS = {"A53": "cortex-a53", "A55": "cortex-a55", "A510": "cortex-a510", "A72": "cortex-a72", "N1": "neoverse-n1"}
MODELS["N2"] = "neoverse-n2"
IN_ORDER = ("A53", "A55", "A510")
#: Figures are cycles for this many of a loop's useful instructions.
UNIT = 24
_TURNS = 40
_ALL, _ARMV8_2, _ARMV8_6 = tuple(MODELS), ("A55", "A510", "N1", "N2"), ("A510", "N2")
_FLOAT_ARITHMETIC = "fmla|fmls|fadd|fsub|fmul"


class Loop(NamedTuple):
    """The innermost loop with the most `useful` instructions, in the functions whose names match."""

    function: str
    useful: str
    cores: tuple[str, ...] = _ALL
    #: The function for in-order cores, if they have another.
    in_order: str | None = None
    limits: Mapping[str, float] = {}


def _tile(table: str, useful: str, cores: tuple[str, ...] = _ALL, **limits: float) -> Loop:
    return Loop(f"{table}_5x4", useful, cores, f"{table}_in_order_5x4", limits)


LOOPS = {
    "float32 product, and Winograd's": _tile("float_tiles", "fmla", A53=56, A55=20, N1=14),
    "float32 convolution": _tile("gathered_tiles", "fmla", A53=56, A55=20, N1=14),
    "fp16 product": _tile("half_tiles", "fmla", _ARMV8_2, A55=20, N1=14),
    "bf16 product": Loop("bfloat_tiles_4x4", "bfmmla", _ARMV8_6),
    "int8 product, `sdot`": _tile("quad_tiles", "sdot", _ARMV8_2, A55=30, N1=14),
    "int8 product, `smlal`": Loop("short_tiles_5x4", "smlal2?", ("A53", "A72")),
    "int8 product, i8mm": Loop("square_tiles_4x4", "smmla", _ARMV8_6),
    "float32 depthwise 3x3": Loop("run_8_3_1", "fmla"),
    "int8 depthwise 3x3, `sdot`": Loop("quad_depthwise_4_by_1", "sdot", _ARMV8_2, "quad_depthwise_in_order_4_by_1"),
    "int8 depthwise 3x3, `smlal`": Loop("short_depthwise_4_by_1", "smlal2?", _ALL, "short_depthwise_in_order_4_by_1"),
    "Winograd's input transform": Loop("winograd_body|winograd_run", _FLOAT_ARITHMETIC, in_order="winograd_patch"),
    "4-bit product, many rows": Loop("block_tile_1", "sdot", _ARMV8_2),
    "4-bit product, one row": Loop("block_row_4_1", "sdot", _ARMV8_2),
}

#: By row of `LOOPS`: the source that XNNPACK chooses on each core, under its src folder.
_FLOATS, _HALVES = (
    "f32-gemm/gen/f32-gemm-6x8-minmax-asm-aarch64-neonfma",
    "f16-gemm/gen/f16-gemm-6x16-minmax-asm-aarch64",
)
_BYTES, _DEPTHWISE = "qs8-qc8w-gemm/gen/qs8-qc8w-gemm-4x16", "f32-dwconv/f32-dwconv-9p4c-minmax-asm-aarch64-neonfma"
XNNPACK = {
    "float32 product, and Winograd's": {
        "A53": f"{_FLOATS}-cortex-a53-prfm.S",
        "A55": f"{_FLOATS}-cortex-a55.S",
        "A72": f"{_FLOATS}-cortex-a75-prfm.S",
        "N1": f"{_FLOATS}-cortex-a75.S",
    },
    "fp16 product": {"A55": f"{_HALVES}-neonfp16arith-cortex-a55.S", "N1": f"{_HALVES}-neonfp16arith-cortex-a75.S"},
    "int8 product, `sdot`": {
        "A55": f"{_BYTES}c4-minmax-fp32-asm-aarch64-neondot-cortex-a55.S",
        "N1": f"{_BYTES}c4-minmax-fp32-asm-aarch64-neondot-ld128.S",
    },
    "int8 product, `smlal`": {
        "A53": f"{_BYTES}-minmax-fp32-asm-aarch64-neon-mlal-lane-cortex-a53-prfm.S",
        "A72": f"{_BYTES}-minmax-fp32-asm-aarch64-neon-mlal-lane-ld64-prfm.S",
    },
    "float32 depthwise 3x3": {
        "A53": f"{_DEPTHWISE}-cortex-a55.S",
        "A55": f"{_DEPTHWISE}-cortex-a55.S",
        "N1": f"{_DEPTHWISE}.S",
    },
}

#: Each function's name, and its instructions by address.
Listing = list[tuple[str, dict[int, str]]]


def disassemble(library: Path) -> Listing:
    command = [f"llvm-objdump-{LLVM}", "-d", "--no-show-raw-insn", "--mattr=+all", library]
    functions: Listing = []
    for line in subprocess.check_output(command, text=True).splitlines():
        if start := re.fullmatch(r"[0-9a-f]+ <(.+)>:", line):
            functions.append((start[1], {}))
        elif found := re.match(r" *([0-9a-f]+):\s+([^<]+)", line):
            functions[-1][1][int(found[1], 16)] = found[2].strip()
    return functions


def _innermost_loops(code: dict[int, str]) -> Iterator[list[str]]:
    """A branch inside a loop is taken to fall through."""
    branches = {at: re.match(r"(?:b|b\.\w+|[ct]bn?z)\s.*0x([0-9a-f]+)$", text) for at, text in code.items()}
    targets = {at: int(found[1], 16) for at, found in branches.items() if found}
    spans = [(start, end) for end, start in targets.items() if start <= end and start in code]
    for start, end in spans:
        if not any(start <= inner < last < end for inner, last in spans):
            body = range(start, end + 4, 4)
            yield [re.sub(r"0x[0-9a-f]+$", "0", code[at]) if at in targets else code[at] for at in body]


def _count(body: list[str], names: str) -> int:
    return sum(bool(re.match(rf"({names})\s", instruction)) for instruction in body)


def find(listing: Listing, loop: Loop, core: str) -> list[str]:
    function = loop.in_order if loop.in_order and core in IN_ORDER else loop.function
    codes = [code for name, code in listing if re.fullmatch(rf"({function})(\..*)?", name)]
    bodies = [body for code in codes for body in _innermost_loops(code) if _count(body, loop.useful)]
    if not bodies:
        raise LookupError(f"No loop of {loop.useful} is in {function}.")
    return max(bodies, key=lambda body: (_count(body, loop.useful), -len(body)))


def cycles(listing: Listing, loop: Loop, core: str) -> float:
    body = find(listing, loop, core)
    command = [f"llvm-mca-{LLVM}", "-mtriple=aarch64", f"-mcpu={MODELS[core]}", "-mattr=+i8mm,+bf16"]
    command += [f"-iterations={_TURNS}", "--all-views=false", "--summary-view"]
    summary = subprocess.run(command, input="\n".join(body), stdout=subprocess.PIPE, text=True, check=True).stdout
    return int(re.findall(r"Total Cycles:\s+(\d+)", summary)[0]) / _TURNS / _count(body, loop.useful) * UNIT


def xnnpack_cycles(checkout: Path, name: str, core: str) -> float | None:
    if not (source := XNNPACK.get(name, {}).get(core)):
        return None
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "kernel.o")
        options = ["-march=armv8.2-a+fp16+dotprod", f"-I{checkout}", "-c", "-o", built]
        subprocess.run(["aarch64-linux-gnu-gcc", *options, checkout / "src" / source], check=True)
        return cycles(disassemble(built), Loop("xnn_.*", LOOPS[name].useful), core)

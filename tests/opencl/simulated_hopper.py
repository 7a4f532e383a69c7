"""Runs NVIDIA's kernels on the processor, with their inline PTX written out from NVIDIA's manual.

No OpenCL device here lets one work-item wait for another, so clang builds each kernel for the host, and a work-item is
a coroutine. They are resumed in a shuffled order. Copies and products take effect as late as their waits allow, so a
missing wait gives a wrong result, and a wait that never ends is reported.
"""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np

from ferrule.plugin import Symbols, hint
from ferrule_opencl.compiler.codegen import hopper, ptx
from ferrule_opencl.compiler.codegen.kernel import DeviceTensor
from ferrule_opencl.compiler.codegen.sizes import SizeMarks
from ferrule_opencl.compiler.fusion import split_into_steps
from ferrule_opencl.compiler.kernels import generate
from ferrule_opencl.compiler.rewrites import rewrite_graph
from ferrule_opencl.compiler.schedule import stored_constant
from ferrule_opencl.compiler.target import Target
from ferrule_opencl.runtime.weights import _as_stored
from tests.opencl.sketch import H100, Sketch
from tests.support import require

HERE = Path(__file__).parent
HOPPER = Target(
    name="simulated",
    identity="",
    **H100,
    max_allocation=1 << 32,
    global_bytes=1 << 34,
    doubles=False,
    exact_division=True,
    half_arithmetic=False,
    tensor_cores=True,
    chains=True,
    warpgroups=True,
)


def find_clang():
    clang = next(filter(None, map(shutil.which, ("clang", *(f"clang-{n}" for n in range(22, 13, -1))))), None)
    require(clang, "it needs clang, which comes with PoCL")
    return clang


def _written_out(helper):
    if columns := re.match(r"#define PRODUCT_(\d+)", helper):
        return f"{columns[0]}(sums, left, right, adds) product(sums, {columns[1]}, left, right, adds);\n"
    if helper is ptx.QUICK:
        return helper[helper.index("static inline float quick_sigmoid") :]
    return "" if "__asm__" in helper else helper


def _entry(kernel):
    """Takes a pointer to each argument."""
    arguments = [
        f"({ctype.replace('restrict', '')})given[{n}]" if "*" in ctype else f"*(__global {ctype} *)given[{n}]"
        for n, (_, ctype, _) in enumerate(kernel.parameters)
    ]
    return f"void run_{kernel.name}(__global ulong *given) {{ {kernel.name}({', '.join(arguments)}); }}\n"


def _library(kernels, folder):
    clang, distinct = find_clang(), {kernel.name: kernel for kernel in kernels}.values()
    helpers = dict.fromkeys(_written_out(helper) for kernel in distinct for helper in kernel.helpers)
    source = "".join([*helpers, *(kernel.source + _entry(kernel) for kernel in distinct)])
    (folder / "kernels.cl").write_text(source)
    build = [clang, "-w", "-fPIC", "-cl-std=CL1.2", "-cl-no-stdinc", "-include", HERE / "simulated_hopper.h"]
    link = [clang, "-O2", "-fPIC", "-shared", f"-DLOCAL_BYTES={hopper.LOCAL_BYTES}", HERE / "simulated_hopper.c"]
    for command in ([*build, "-c", "kernels.cl"], [*link, "kernels.o", "-lm", "-o", "kernels.so"]):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
    return ctypes.CDLL(str(folder / "kernels.so"))


def _aligned(array):
    room = np.empty(array.nbytes + 64, np.uint8)
    copy = room[-room.ctypes.data % 64 :][: array.nbytes].view(array.dtype)
    copy[...] = array.reshape(-1)
    return copy


class Simulated:
    """A program in fp16. `tile_of` gives a step's tile, or None. With `free`, its sizes are kernel arguments."""

    def __init__(self, build, sizes, folder, target=HOPPER, tile_of=lambda step: None, free=False):
        sketch, symbols, marks = Sketch(), Symbols(), SizeMarks()
        build(sketch, *(map(symbols.fresh, sizes) if free else sizes))
        self._graph = sketch.graph()
        with marks.spelling(symbols):
            steps, _ = split_into_steps(rewrite_graph(self._graph, target, wants_half=True), marks, wants_half=True)
            self.kernels = [kernel for step in steps for kernel in generate(step, target, tile_of(step))]
            self._library = _library(self.kernels, folder)

    def run(self, inputs, outputs):
        memory = {DeviceTensor(value): _aligned(array) for value, array in zip(self._graph.inputs, inputs)}
        for kernel in self.kernels:
            for tensor in set(kernel.tensors) - set(memory):
                if tensor.value.data is None:
                    memory[tensor] = _aligned(np.full(hint(tensor.value.size), np.nan, tensor.stored_dtype))
                else:
                    memory[tensor] = _aligned(_as_stored(stored_constant(tensor, kernel)))
            arrays = [
                memory[given] if isinstance(given, DeviceTensor) else _as_array(given) for given in kernel.arguments
            ]
            pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
            entry = self._library[f"run_{kernel.name}"]
            assert self._library.launch(entry, pointers, hint(kernel.groups), kernel.group_size), "it waits for ever"
        for value, output in zip(self._graph.outputs, outputs):
            output[...] = memory[DeviceTensor(value)].reshape(output.shape)


def _as_array(number):
    return np.array(number if isinstance(number, np.generic) else np.int32(hint(number)))

"""From generated kernels to the driver's programs."""

from __future__ import annotations

import os
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from ferrule.plugin import DeviceError
from ferrule_opencl import cl
from ferrule_opencl.binding import NULL, CallFailed, ffi
from ferrule_opencl.cache import DiskCache
from ferrule_opencl.codegen.kernel import Kernel
from ferrule_opencl.context import Context, Owned
from ferrule_opencl.target import Target

#: How many built kernels a session remembers. A plan keeps its own alive regardless.
REMEMBERED_KERNELS = 1024


@dataclass(frozen=True)
class Built:
    program: Owned
    #: The largest work-group that the kernel can run in, which may be less than the device's.
    max_group: int


class BuildFailed(DeviceError):
    """The driver refused a kernel's source."""


class Compiler:
    def __init__(self, context: Context, target: Target, cache: DiskCache | None) -> None:
        self._context, self._library, self._target, self._cache = context, context.library, target, cache
        self._built: OrderedDict[str, Built] = OrderedDict()
        self.programs_built = 0
        self.programs_from_cache = 0

    def build(self, kernels: Iterable[Kernel]) -> dict[str, Built]:
        """The kernels by name. Those that are new are built together, which is far quicker than one by one."""
        wanted = {kernel.name: kernel for kernel in kernels}
        new = [kernel for name, kernel in wanted.items() if name not in self._built]
        batches = []
        for options in dict.fromkeys(map(self._options, new)):
            alike = [kernel for kernel in new if self._options(kernel) == options]
            count = -(-len(alike) // self._target.vendor.kernels_per_program)
            batches += [alike[first::count] for first in range(count)]
        if batches:
            with ThreadPoolExecutor(min(len(batches), os.cpu_count() or 1)) as pool:
                programs = list(pool.map(self._build_batch, batches))
            for built, from_cache in programs:
                self.programs_from_cache += from_cache
                self.programs_built += not from_cache
                self._built.update(built)
            if self._cache and not all(from_cache for _, from_cache in programs):
                self._cache.trim()
        for name in wanted:
            self._built.move_to_end(name)
        found = {name: self._built[name] for name in wanted}
        while len(self._built) > REMEMBERED_KERNELS:
            self._built.popitem(last=False)
        return found

    def instantiate(self, program: Owned, kernel: Kernel) -> Owned:
        handle = self._library.create("clCreateKernel", program.handle, kernel.name.encode())
        return Owned(self._context, handle, "clReleaseKernel")

    def _options(self, kernel: Kernel) -> str:
        # Some drivers print warnings. A quotient that is 2.5 ulp off may be quantised to the wrong integer.
        options = ["-w", "-cl-fp32-correctly-rounded-divide-sqrt"] if self._target.exact_division else ["-w"]
        if kernel.registers and (grant := self._target.vendor.registers_option):
            options.append(grant.format(kernel.registers))
        return " ".join([*options, *self._target.vendor.build_options])

    def _build_batch(self, kernels: Sequence[Kernel]) -> tuple[dict[str, Built], bool]:
        program, from_cache = self._program(kernels)
        return {kernel.name: Built(program, self._max_group(program, kernel)) for kernel in kernels}, from_cache

    def _max_group(self, program: Owned, kernel: Kernel) -> int:
        instance = self.instantiate(program, kernel)
        about = (instance.handle, self._context.device, cl.KERNEL_WORK_GROUP_SIZE)
        return self._library.number("size_t", "clGetKernelWorkGroupInfo", *about)

    def _program(self, kernels: Sequence[Kernel]) -> tuple[Owned, bool]:
        """A program with these kernels, and whether it came from the disk."""
        source, options = program_source(kernels, self._target), self._options(kernels[0])
        key = f"{options}\n{source}"
        binary = self._cache.get("program", key) if self._cache else None
        if binary and (program := self._from_binary(binary, options)):
            return program, True
        text = ffi.new("char[]", source.encode())
        handle = self._library.create("clCreateProgramWithSource", self._context.handle, 1, [text], NULL)
        program = Owned(self._context, handle, "clReleaseProgram")
        try:
            self._build(program, options)
        except CallFailed as error:
            raise self._failure(program, kernels, error) from None
        if self._cache and (binary := self._binary_of(program)):
            self._cache.put("program", key, binary)
        return program, False

    def _build(self, program: Owned, options: str) -> None:
        self._library.call("clBuildProgram", program.handle, 1, [self._context.device], options.encode(), NULL, NULL)

    def _from_binary(self, binary: bytes, options: str) -> Owned | None:
        """None if the driver has changed in a way that its version does not show, and refuses the binary."""
        contents = ffi.from_buffer(binary)
        arguments = (self._context.handle, 1, [self._context.device], [len(binary)], [contents], NULL)
        try:
            handle = self._library.create("clCreateProgramWithBinary", *arguments)
            program = Owned(self._context, handle, "clReleaseProgram")
            self._build(program, options)
        except CallFailed:
            return None
        return program

    def _binary_of(self, program: Owned) -> bytes:
        """A program has a binary for each device of its context, and only ours was built."""
        sizes = self._library.numbers("size_t", "clGetProgramInfo", program.handle, cl.PROGRAM_BINARY_SIZES)
        binaries = [ffi.new("char[]", max(size, 1)) for size in sizes]
        table = ffi.new("char *[]", binaries)
        self._library.call("clGetProgramInfo", program.handle, cl.PROGRAM_BINARIES, ffi.sizeof(table), table, NULL)
        return max((ffi.buffer(binary, size)[:] for binary, size in zip(binaries, sizes)), key=len)

    def _failure(self, program: Owned, kernels: Sequence[Kernel], error: CallFailed) -> BuildFailed:
        if len(kernels) > 1:
            # Halve the program until the kernel at fault raises by itself.
            self._program(kernels[: len(kernels) // 2])
            self._program(kernels[len(kernels) // 2 :])
        about = (program.handle, self._context.device, cl.PROGRAM_BUILD_LOG)
        try:
            log = self._library.text("clGetProgramBuildInfo", *about)
        except CallFailed as second_error:
            log = f"(there is none: {second_error})"
        nodes = ", ".join(repr(kernel.step.node.name) for kernel in kernels)
        return BuildFailed(
            f"The kernel for node {nodes} did not build on {self._target.name}: {error}. Please report this; "
            f"meanwhile another backend can run the model. The driver's log:\n{log}"
        )


def program_source(kernels: Sequence[Kernel], target: Target) -> str:
    helpers = dict.fromkeys(helper for kernel in kernels for helper in kernel.helpers)
    extensions = ["#pragma OPENCL EXTENSION cl_khr_fp64 : enable"] if target.doubles else []
    return "\n".join([*extensions, *helpers, *(kernel.source for kernel in kernels)])

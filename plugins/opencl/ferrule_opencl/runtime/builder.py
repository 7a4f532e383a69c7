"""From generated kernels to the driver's programs."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass

from ferrule.plugin import DeviceError
from ferrule_opencl.compiler.codegen.kernel import Kernel
from ferrule_opencl.compiler.target import Target
from ferrule_opencl.driver import cl, programs
from ferrule_opencl.driver.binding import CallFailed
from ferrule_opencl.driver.build_pool import share_out
from ferrule_opencl.driver.context import Context, Owned
from ferrule_opencl.driver.programs import Source
from ferrule_opencl.runtime.caches import DeviceCache

#: How many built kernels a session remembers. A plan keeps its own alive regardless.
REMEMBERED_KERNELS = 1024


@dataclass(frozen=True)
class Built:
    program: Owned
    #: The largest work-group that the kernel can run in, which may be less than the device's.
    max_group: int


class BuildFailed(DeviceError):
    """The driver refused a kernel's source."""


class Builder:
    """With `in_parallel`, child processes may help to build. They must be able to find the context's library."""

    def __init__(self, context: Context, target: Target, cache: DeviceCache | None, in_parallel: bool) -> None:
        self._context, self._library, self._target, self._cache = context, context.library, target, cache
        self._in_parallel = in_parallel
        self._built: OrderedDict[str, Built] = OrderedDict()
        self.programs_built = 0
        self.programs_from_cache = 0

    def for_trials(self) -> Builder:
        """Another builder, whose programs are kept neither on the disk nor by this one."""
        return Builder(self._context, self._target, None, self._in_parallel)

    def build(self, kernels: Iterable[Kernel]) -> dict[str, Built]:
        """The kernels by name."""
        wanted = {kernel.name: kernel for kernel in kernels}
        missing = {}
        for batch in self._batches(kernel for name, kernel in wanted.items() if name not in self._built):
            source = self._source_of(batch)
            binary = self._cache.read(_key(source)) if self._cache else None
            if program := self._from_binary(binary, source):
                self._remember(program, batch)
                self.programs_from_cache += 1
            else:
                missing[source] = batch
        if missing:
            self._build_missing(missing)
        for name in wanted:
            self._built.move_to_end(name)
        found = {name: self._built[name] for name in wanted}
        while len(self._built) > REMEMBERED_KERNELS:
            self._built.popitem(last=False)
        return found

    def group_limits(self, kernels: Iterable[Kernel]) -> dict[str, int]:
        return {name: built.max_group for name, built in self.build(kernels).items()}

    def instantiate(self, program: Owned, kernel: Kernel) -> Owned:
        handle = self._library.create("clCreateKernel", program.handle, kernel.name.encode())
        return Owned(self._context, handle, "clReleaseKernel")

    def _batches(self, kernels: Iterable[Kernel]) -> list[list[Kernel]]:
        """The kernels of each program. Most drivers build ten in one program about as fast as one."""
        if self._target.vendor.builds_kernels_apart:
            return [[kernel] for kernel in kernels]
        by_options: dict[str, list[Kernel]] = {}
        for kernel in kernels:
            by_options.setdefault(self._options(kernel), []).append(kernel)
        return list(by_options.values())

    def _source_of(self, kernels: Sequence[Kernel]) -> Source:
        return Source(program_source(kernels, self._target), self._options(kernels[0]))

    def _options(self, kernel: Kernel) -> str:
        # Some drivers print warnings. A quotient that is 2.5 ulp off may be quantised to the wrong integer.
        options = ["-w", "-cl-fp32-correctly-rounded-divide-sqrt"] if self._target.exact_division else ["-w"]
        if kernel.registers and (grant := self._target.vendor.registers_option):
            options.append(grant.format(kernel.registers))
        return " ".join([*options, *self._target.vendor.build_options])

    def _build_missing(self, batches: dict[Source, list[Kernel]]) -> None:
        shares = share_out(batches, self._context) if self._in_parallel else ((source, None) for source in batches)
        with closing(shares):
            for source, binary in shares:
                program = self._from_binary(binary, source)
                if program is None:
                    program = self._from_source(source, batches[source])
                    binary = programs.binary_of(self._library, program.handle) if self._cache else None
                if self._cache and binary:
                    self._cache.write(_key(source), binary)
                self._remember(program, batches[source])
                self.programs_built += 1

    def _remember(self, program: Owned, kernels: Sequence[Kernel]) -> None:
        self._built |= {kernel.name: Built(program, self._max_group(program, kernel)) for kernel in kernels}

    def _max_group(self, program: Owned, kernel: Kernel) -> int:
        instance = self.instantiate(program, kernel)
        about = (instance.handle, self._context.device, cl.KERNEL_WORK_GROUP_SIZE)
        return self._library.number("size_t", "clGetKernelWorkGroupInfo", *about)

    def _from_source(self, source: Source, kernels: Sequence[Kernel]) -> Owned:
        handle = programs.from_text(self._library, self._context.handle, source.text)
        program = Owned(self._context, handle, "clReleaseProgram")
        try:
            self._build(program, source.options)
        except CallFailed as error:
            raise self._failure(program, kernels, error) from None
        return program

    def _from_binary(self, binary: bytes | None, source: Source) -> Owned | None:
        """None if there is no binary, or the driver refuses it, having changed in a way that its version hides."""
        if not binary:
            return None
        try:
            handle = programs.from_binary(self._library, self._context.handle, self._context.device, binary)
            program = Owned(self._context, handle, "clReleaseProgram")
            self._build(program, source.options)
        except CallFailed:
            return None
        return program

    def _build(self, program: Owned, options: str) -> None:
        programs.build(self._library, program.handle, self._context.device, options)

    def _failure(self, program: Owned, kernels: Sequence[Kernel], error: CallFailed) -> BuildFailed:
        if len(kernels) > 1:
            # Halve the program until the kernel at fault raises by itself.
            for half in (kernels[: len(kernels) // 2], kernels[len(kernels) // 2 :]):
                self._from_source(self._source_of(half), half)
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


def _key(source: Source) -> str:
    return f"{source.options}\n{source.text}"


def program_source(kernels: Sequence[Kernel], target: Target) -> str:
    helpers = dict.fromkeys(helper for kernel in kernels for helper in kernel.helpers)
    extensions = ["#pragma OPENCL EXTENSION cl_khr_fp64 : enable"] if target.doubles else []
    return "\n".join([*extensions, *helpers, *(kernel.source for kernel in kernels)])

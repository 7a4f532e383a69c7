"""From generated kernels to the driver's programs."""

from __future__ import annotations

import threading
from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

from ferrule.plugin import DeviceError
from ferrule_opencl.compiler.codegen.kernel import KernelCode
from ferrule_opencl.compiler.target import Target
from ferrule_opencl.driver import cl, programs
from ferrule_opencl.driver.binding import CallFailed
from ferrule_opencl.driver.build_pool import share_out
from ferrule_opencl.driver.context import Context, Owned, Purpose
from ferrule_opencl.driver.programs import ProgramText
from ferrule_opencl.runtime.caches import DeviceCache

#: The most bytes of programs that are remembered for graphs yet to come. A graph keeps its own alive regardless.
REMEMBERED_BYTES = 64 << 20
BINARIES = "program binaries"


@dataclass(frozen=True)
class Built:
    context: Context
    program: Owned
    name: str
    #: The largest work-group that the kernel can run in, which may be less than the device's.
    max_group: int

    def instantiate(self) -> Owned:
        return _kernel_object(self.context, self.program, self.name)


class BuildFailed(DeviceError):
    """The driver refused a kernel's source. `summary` is the driver's answer in one line."""

    def __init__(self, message: str, kernels: Sequence[KernelCode] = (), summary: str = "") -> None:
        super().__init__(message)
        self.kernels, self.summary = kernels, summary


class ProgramBuilder:
    """With `in_parallel`, child processes may help to build. They must be able to find the context's library."""

    def __init__(self, context: Context, target: Target, cache: DeviceCache | None, in_parallel: bool) -> None:
        self._context, self._library, self._target, self._cache = context, context.library, target, cache
        self._in_parallel = in_parallel
        self._built: OrderedDict[str, Built] = OrderedDict()
        # A profile builds too, at any time.
        self._lock = threading.RLock()
        self.programs_built = 0
        self.programs_from_cache = 0

    def for_trials(self) -> ProgramBuilder:
        """Another builder, whose programs are kept neither on the disk nor by this one."""
        return ProgramBuilder(self._context, self._target, None, self._in_parallel)

    def build(self, kernels: Iterable[KernelCode]) -> dict[str, Built]:
        """The kernels by name."""
        wanted = {kernel.name: kernel for kernel in kernels}
        with self._lock:
            self._load_or_build(wanted)
            for name in wanted:
                self._built.move_to_end(name)
            found = {name: self._built[name] for name in wanted}
            self._forget_oldest(kept=len(wanted))
        return found

    def group_limits(self, codes: Iterable[KernelCode]) -> dict[str, int]:
        return {name: built.max_group for name, built in self.build(codes).items()}

    def _load_or_build(self, wanted: Mapping[str, KernelCode]) -> None:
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

    def _forget_oldest(self, kept: int) -> None:
        kernels_in = Counter(built.program for built in self._built.values())
        nbytes = sum(program.nbytes for program in kernels_in)
        while nbytes > REMEMBERED_BYTES and len(self._built) > kept:
            program = self._built.popitem(last=False)[1].program
            kernels_in[program] -= 1
            if not kernels_in[program]:
                nbytes -= program.nbytes

    def _batches(self, kernels: Iterable[KernelCode]) -> list[list[KernelCode]]:
        """The kernels of each program. Most drivers build ten in one program about as fast as one."""
        if self._target.vendor.builds_kernels_apart:
            return [[kernel] for kernel in kernels]
        by_options: dict[str, list[KernelCode]] = {}
        for kernel in kernels:
            by_options.setdefault(kernel.options, []).append(kernel)
        return list(by_options.values())

    def _source_of(self, kernels: Sequence[KernelCode]) -> ProgramText:
        return ProgramText(program_source(kernels, self._target), kernels[0].options)

    def _build_missing(self, batches: dict[ProgramText, list[KernelCode]]) -> None:
        shares = share_out(batches, self._context) if self._in_parallel else ((source, None) for source in batches)
        with closing(shares):
            for source, binary in shares:
                program = self._from_binary(binary, source)
                if program is None:
                    program = self._from_source(source, batches[source])
                    binary = binary_if_given(self._context, program) if self._cache else None
                    program.count_as(len(binary or source.text))
                if self._cache and binary:
                    self._cache.write(_key(source), binary)
                self._remember(program, batches[source])
                self.programs_built += 1

    def _remember(self, program: Owned, kernels: Sequence[KernelCode]) -> None:
        for kernel in kernels:
            self._built[kernel.name] = Built(self._context, program, kernel.name, self._max_group(program, kernel))

    def _max_group(self, program: Owned, kernel: KernelCode) -> int:
        instance = _kernel_object(self._context, program, kernel.name)
        if any(map(programs.needs_second_build, kernel.helpers)):
            return self._target.max_group  # its grant of registers fits its group, but the driver says 256 for any
        about = (instance.handle, self._context.device, cl.KERNEL_WORK_GROUP_SIZE)
        return self._library.number("size_t", "clGetKernelWorkGroupInfo", *about)

    def _from_source(self, source: ProgramText, kernels: Sequence[KernelCode]) -> Owned:
        handle = programs.from_text(self._library, self._context.handle, source.text)
        program = Owned(self._context, handle, "clReleaseProgram", Purpose.PROGRAM, len(source.text))
        try:
            self._build(program, source.options)
            if programs.needs_second_build(source.text):
                program = self._loaded(programs.uncovered(programs.binary_of(self._library, program.handle)))
                self._build(program, source.options)
        except CallFailed as error:
            raise self._failure(program, kernels, error) from None
        return program

    def _from_binary(self, binary: bytes | None, source: ProgramText) -> Owned | None:
        """None if there is no binary, or the driver refuses it, having changed in a way that its version hides."""
        if not binary:
            return None
        try:
            program = self._loaded(binary)
            self._build(program, source.options)
        except CallFailed:
            return None
        return program

    def _loaded(self, binary: bytes) -> Owned:
        handle = programs.from_binary(self._library, self._context.handle, self._context.device, binary)
        return Owned(self._context, handle, "clReleaseProgram", Purpose.PROGRAM, len(binary))

    def _build(self, program: Owned, options: str) -> None:
        programs.build(self._library, program.handle, self._context.device, options)

    def _failure(self, program: Owned, kernels: Sequence[KernelCode], error: CallFailed) -> BuildFailed:
        if len(kernels) > 1:
            # Halve the program until the kernel at fault raises by itself.
            for half in (kernels[: len(kernels) // 2], kernels[len(kernels) // 2 :]):
                self._from_source(self._source_of(half), half)
        about = (program.handle, self._context.device, cl.PROGRAM_BUILD_LOG)
        try:
            log = self._library.text("clGetProgramBuildInfo", *about)
        except CallFailed as second_error:
            log = f"(there is none: {second_error})"
        nodes = ", ".join(repr(kernel.node) for kernel in kernels)
        complaints = [line.strip() for line in log.splitlines() if "error" in line.lower()]
        return BuildFailed(
            f"The kernel for node {nodes} did not build on {self._target.name}: {error}. Please report this; "
            f"meanwhile another backend can run the model. The driver's log:\n{log}",
            kernels,
            ": ".join([str(error), *complaints[:1]]),
        )


def binary_if_given(context: Context, program: Owned) -> bytes | None:
    with context.refusals.noting(BINARIES):
        return programs.binary_of(context.library, program.handle)
    return None


def _kernel_object(context: Context, program: Owned, name: str) -> Owned:
    return Owned(context, context.library.create("clCreateKernel", program.handle, name.encode()), "clReleaseKernel")


def _key(source: ProgramText) -> str:
    return f"{source.options}\n{source.text}"


def program_source(kernels: Sequence[KernelCode], target: Target) -> str:
    helpers = dict.fromkeys(helper for kernel in kernels for helper in kernel.helpers)
    text = "\n".join([*helpers, *(kernel.source for kernel in kernels)])
    return f"#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n{text}" if target.doubles and "double" in text else text

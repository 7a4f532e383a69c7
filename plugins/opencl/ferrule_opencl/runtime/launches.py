"""Kernels with their arguments bound, ready to be enqueued."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ferrule.plugin import DeviceError
from ferrule_opencl.compiler.codegen.kernel import Kernel, Tensor
from ferrule_opencl.compiler.codegen.sizes import Sizes
from ferrule_opencl.driver import cl
from ferrule_opencl.driver.binding import NULL, CallFailed, Handle, ffi
from ferrule_opencl.driver.context import Buffer, Context, Owned
from ferrule_opencl.driver.replay import Recording, record
from ferrule_opencl.runtime.builder import Builder


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    instance: Owned
    global_size: int


class Launches:
    def __init__(
        self,
        context: Context,
        builder: Builder,
        kernels: Sequence[Kernel],
        sizes: Sizes,
        buffers: Mapping[Tensor, Buffer],
    ) -> None:
        self._context, self._library = context, context.library
        # A kernel does not keep its arguments alive.
        self.buffers = buffers
        built = builder.build(kernels)
        self.launches = []
        for kernel in kernels:
            instance = builder.instantiate(built[kernel.name].program, kernel)
            self._bind(instance, kernel, sizes)
            self.launches.append(Launch(kernel, instance, sizes.of(kernel.groups) * kernel.group_size))
        self._enqueue = self._library.function("clEnqueueNDRangeKernel")
        self._calls = [
            (each.instance.handle, ffi.new("size_t *", each.global_size), ffi.new("size_t *", each.kernel.group_size))
            for each in self.launches
        ]

    def _bind(self, instance: Owned, kernel: Kernel, sizes: Sizes) -> None:
        for position, argument in enumerate(kernel.arguments):
            if isinstance(argument, Tensor):
                contents = ffi.new("ptr[1]", [self.buffers[argument].handle])
            elif isinstance(argument, np.generic):
                contents = ffi.from_buffer(argument.tobytes())
            else:
                contents = ffi.new("int[1]", [sizes.of(argument)])
            self._library.call("clSetKernelArg", instance.handle, position, ffi.sizeof(contents), contents)

    def enqueue(self) -> None:
        """This loop is most of a small model's run, so it does nothing that it need not."""
        enqueue, queue = self._enqueue, self._context.queue
        for kernel, global_size, local_size in self._calls:
            if code := enqueue(queue, kernel, 1, NULL, global_size, local_size, 0, NULL, NULL):
                raise self._failure(kernel, code)

    def replay(self) -> None:
        """As `enqueue`, in one call where the driver can record."""
        if self._recording is None or not self._recording.replay():
            self.enqueue()

    @cached_property
    def _recording(self) -> Recording | None:
        return record(self._context, self._calls) if self._context.may_replay else None

    def run_one_by_one(self) -> None:
        """Wait for each kernel before the next is enqueued. Nothing can stop what is in a queue, not even Ctrl-C."""
        for kernel, global_size, local_size in self._calls:
            if code := self._enqueue(self._context.queue, kernel, 1, NULL, global_size, local_size, 0, NULL, NULL):
                raise self._failure(kernel, code)
            self._context.finish()

    def timed(self, repeats: int = 1) -> list[list[float]]:
        """Run after whatever is in the queue, and wait. For each repeat, the seconds that each launch took."""
        self._context.finish()
        queue, event, events = self._context.timed_queue, ffi.new("ptr *"), []
        for kernel, global_size, local_size in self._calls * repeats:
            if code := self._enqueue(queue, kernel, 1, NULL, global_size, local_size, 0, NULL, event):
                raise self._failure(kernel, code)
            events.append(Owned(self._context, event[0], "clReleaseEvent"))
        self._library.call("clFinish", queue)
        seconds = [self._duration(event) for event in events]
        return [seconds[first : first + len(self._calls)] for first in range(0, len(seconds), len(self._calls))]

    def _duration(self, event: Owned) -> float:
        start, end = (
            self._library.number("u64", "clGetEventProfilingInfo", event.handle, moment)
            for moment in (cl.PROFILING_COMMAND_START, cl.PROFILING_COMMAND_END)
        )
        return (end - start) * 1e-9

    def _failure(self, handle: Handle, code: int) -> DeviceError:
        kernel = next(launch.kernel for launch in self.launches if launch.instance.handle == handle)
        error = CallFailed("clEnqueueNDRangeKernel", code)
        return DeviceError(f"Node {kernel.step.node.name!r} could not be launched on {kernel.target.name}: {error}")

"""Records a plan's launches once, so that a run is one call to the driver."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from ferrule_opencl.driver import cl
from ferrule_opencl.driver.binding import NULL, CallFailed, Handle, ffi
from ferrule_opencl.driver.context import Context, Owned
from ferrule_opencl.driver.queues import CommandQueue, new_queue

#: A kernel with its arguments set, and pointers to its global and local size.
BoundKernel = tuple[Handle, Any, Any]

COMMAND_BUFFERS, RECORDABLE_QUEUES = "command buffers", "recordable queues"
_EXTENSIONS = {COMMAND_BUFFERS: "cl_khr_command_buffer", RECORDABLE_QUEUES: "cl_qcom_recordable_queues"}
_RECORDABLE_QUEUE = 1 << 30

_KHRONOS = {
    "clCreateCommandBufferKHR": "ptr(u32, ptr *, ptr, int *)",
    "clCommandNDRangeKernelKHR": "int(ptr, ptr, ptr, ptr, u32, size_t *, size_t *, size_t *, u32, u32 *, u32 *, ptr)",
    "clFinalizeCommandBufferKHR": "int(ptr)",
    "clEnqueueCommandBufferKHR": "int(u32, ptr *, ptr, u32, ptr *, ptr *)",
    "clReleaseCommandBufferKHR": "int(ptr)",
}
_QUALCOMM = {
    "clNewRecordingQCOM": "ptr(ptr, int *)",
    "clEndRecordingQCOM": "int(ptr)",
    "clEnqueueRecordingQCOM": "int(ptr, ptr, size_t, ptr, size_t, ptr, size_t, ptr, size_t, ptr, u32, ptr *, ptr *)",
    "clReleaseRecordingQCOM": "int(ptr)",
}


class Recording:
    """`enqueue` is called with the place for an event."""

    def __init__(self, context: Context, recorded: Owned, enqueue: Callable[[Any], None]) -> None:
        self._context, self._recorded, self._enqueue = context, recorded, enqueue
        self._latest: Owned | None = None

    def replay(self) -> bool:
        """False if the last replay is still under way: few drivers let a recording be in a queue twice."""
        if self._latest and not self._context.is_done(self._latest):
            return False
        event = ffi.new("ptr *")
        self._enqueue(event)
        self._latest = Owned(self._context, event[0], "clReleaseEvent")
        return True


def ways_to_record(context: Context) -> list[str]:
    """Those that the driver lists and has not refused, the better first."""
    listed = (way for way, extension in _EXTENSIONS.items() if extension in context.extensions)
    return [way for way in listed if way not in context.refusals]


def record(way: str, queue: CommandQueue, calls: Sequence[BoundKernel]) -> Recording | None:
    """None if there are more launches than a recording may hold."""
    if way == COMMAND_BUFFERS:
        return _command_buffer(queue, calls)
    about = (queue.context.device, cl.DEVICE_RECORDABLE_QUEUE_MAX_SIZE)
    with contextlib.suppress(CallFailed):  # then the recording itself will tell
        if len(calls) > queue.context.library.number("u32", "clGetDeviceInfo", *about):
            return None
    return _qualcomm_recording(queue, calls)


def _command_buffer(queue: CommandQueue, calls: Sequence[BoundKernel]) -> Recording:
    context, library = queue.context, queue.context.library
    library.add_extension(context.platform, _KHRONOS)
    handle = library.create("clCreateCommandBufferKHR", 1, [queue.handle], NULL)
    recorded = Owned(context, handle, "clReleaseCommandBufferKHR")
    # Early versions of the extension order commands by their sync points alone.
    earlier: list[int] = []
    for kernel, global_size, local_size in calls:
        point = ffi.new("u32 *")
        launch = (kernel, 1, NULL, global_size, local_size)
        library.call(
            "clCommandNDRangeKernelKHR", handle, NULL, NULL, *launch, len(earlier), earlier or NULL, point, NULL
        )
        earlier = [point[0]]
    library.call("clFinalizeCommandBufferKHR", handle)
    return Recording(
        context, recorded, lambda event: library.call("clEnqueueCommandBufferKHR", 0, NULL, handle, 0, NULL, event)
    )


def _qualcomm_recording(queue: CommandQueue, calls: Sequence[BoundKernel]) -> Recording:
    context, library = queue.context, queue.context.library
    library.add_extension(context.platform, _QUALCOMM)
    recorder = new_queue(context, _RECORDABLE_QUEUE)
    recorded = Owned(context, library.create("clNewRecordingQCOM", recorder.handle), "clReleaseRecordingQCOM")
    for kernel, global_size, local_size in calls:
        library.call("clEnqueueNDRangeKernel", recorder.handle, kernel, 1, NULL, global_size, local_size, 0, NULL, NULL)
    library.call("clEndRecordingQCOM", recorded.handle)

    def enqueue(event: Any, _alive: Owned = recorder) -> None:
        library.call("clEnqueueRecordingQCOM", queue.handle, recorded.handle, *[0, NULL] * 5, event)

    return Recording(context, recorded, enqueue)

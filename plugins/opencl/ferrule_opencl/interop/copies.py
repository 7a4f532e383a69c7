"""Copies between the caller's device objects and a plan's buffers. Nothing here touches the host."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyopencl
import pyopencl.array

from ferrule.plugin import InputError, Value
from ferrule_opencl.driver.binding import NULL, Handle, as_integer
from ferrule_opencl.driver.queues import CommandQueue
from ferrule_opencl.interop.borrowed import handle_of
from ferrule_opencl.interop.pixels import PixelLayout

# No call copies between SVM and a buffer, or converts pixels.
_MOVE = """
__kernel void NAME(__global const UNIT *source, ulong from, __global UNIT *target, ulong to) {
  target[to + get_global_id(0)] = source[from + get_global_id(0)];
}
"""
_PIXELS = """
#define PLACE const int2 at = (int2)(get_global_id(0), get_global_id(1)); \\
  tensor += (at.y * (int)get_global_size(0) + at.x) * pixel_stride;
__kernel void from_image(__read_only image2d_t image, __global ELEMENT *tensor,
                         int channels, int pixel_stride, int channel_stride) {
  PLACE
  const float4 pixel = convert_float4(READ(image, at)) * SCALE;
  const float lanes[4] = {pixel.x, pixel.y, pixel.z, pixel.w};
  for (int c = 0; c < channels; c++) tensor[c * channel_stride] = STORED(lanes[c]);
}
__kernel void to_image(__write_only image2d_t image, __global const ELEMENT *tensor,
                       int channels, int pixel_stride, int channel_stride) {
  PLACE
  float lanes[4] = {0, 0, 0, OPAQUE};
  for (int c = 0; c < channels; c++) lanes[c] = tensor[c * channel_stride];
  WRITE(image, at, PIXEL((float4)(lanes[0], lanes[1], lanes[2], lanes[3]) / SCALE));
}
"""
_FLOAT_ACCESS = {"READ": "read_imagef", "WRITE": "write_imagef", "PIXEL": ""}
_BYTES = {"ELEMENT": "uchar", "STORED": "convert_uchar_sat_rte", "OPAQUE": "255"}
_CONVERSIONS = {
    "floats": {**_FLOAT_ACCESS, "ELEMENT": "float", "STORED": "", "OPAQUE": "1", "SCALE": "1.0f"},
    "normalised bytes": {**_FLOAT_ACCESS, **_BYTES, "SCALE": "255.0f"},
    "bytes": {**_BYTES, "READ": "read_imageui", "WRITE": "write_imageui", "PIXEL": "convert_uint4", "SCALE": "1"},
}


class Copies:
    """`wrapped` is the queue as pyopencl sees it."""

    def __init__(self, queue: CommandQueue, wrapped: Any) -> None:
        self._library, self._handle, self._queue = queue.context.library, queue.handle, wrapped
        self._programs: dict[str, dict[str, Any]] = {}

    def enqueue(self, given: Any, buffer: Handle, value: Value, inward: bool) -> None:
        """From `given` into `buffer` if `inward`, else the other way."""
        is_array = isinstance(given, pyopencl.array.Array)
        memory, offset = (given.base_data, given.offset) if is_array else (given, 0)
        if isinstance(memory, pyopencl.Image):
            self._convert(memory, pyopencl.Buffer.from_int_ptr(as_integer(buffer)), value, inward)
        elif isinstance(memory, pyopencl.SVMPointer):
            self._move(memory, offset, pyopencl.Buffer.from_int_ptr(as_integer(buffer)), value.nbytes, inward)
        else:
            ends = (handle_of(memory), buffer, offset, 0) if inward else (buffer, handle_of(memory), 0, offset)
            self._library.call("clEnqueueCopyBuffer", self._handle, *ends, value.nbytes, 0, NULL, NULL)

    def _move(self, memory: Any, offset: int, buffer: Any, nbytes: int, inward: bool) -> None:
        ends = [(memory, offset), (buffer, 0)]
        (source, start), (target, end) = ends if inward else ends[::-1]
        unit, size = ("uchar", 1) if (nbytes | offset | memory.svm_ptr) % 4 else ("uint", 4)
        # NVIDIA refuses a kernel whose argument was SVM at one launch and is a buffer at the next.
        name = "from_svm" if inward else "to_svm"
        move = self._kernels(_MOVE, {"UNIT": unit, "NAME": name})[name]
        move(self._queue, (nbytes // size,), None, source, np.uint64(start // size), target, np.uint64(end // size))

    def _convert(self, image: Any, buffer: Any, value: Value, inward: bool) -> None:
        if image.flags & (pyopencl.mem_flags.WRITE_ONLY if inward else pyopencl.mem_flags.READ_ONLY):
            raise InputError("An image for an input is write-only" if inward else "An image for an output is read-only")
        layout = PixelLayout.of(value.shape, image.height, image.width)
        assert layout is not None
        is_raw = image.format.channel_data_type == pyopencl.channel_type.UNSIGNED_INT8
        conversion = "bytes" if is_raw else "normalised bytes" if value.dtype == np.uint8 else "floats"
        kernel = self._kernels(_PIXELS, _CONVERSIONS[conversion])["from_image" if inward else "to_image"]
        kernel(self._queue, image.shape, None, image, buffer, *np.array([layout.channels, *layout.strides], np.int32))

    def _kernels(self, source: str, macros: dict[str, str]) -> dict[str, Any]:
        source = "".join(f"#define {name} {text}\n" for name, text in macros.items()) + source
        if source not in self._programs:
            program = pyopencl.Program(self._queue.context, source).build(["-w"], [self._queue.device])
            self._programs[source] = {kernel.function_name: kernel for kernel in program.all_kernels()}
        return self._programs[source]

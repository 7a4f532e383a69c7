"""Checks the caller's pyopencl objects before a driver sees them."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np
import pyopencl
import pyopencl.array

from ferrule.plugin import InputError, TensorInfo
from ferrule_opencl.interop.pixels import checked_layout

Description = tuple[np.dtype, tuple[int, ...]]

_channel = pyopencl.channel_type
#: What a kernel reads as floats, and what it reads as bytes.
FLOAT_PIXELS = (_channel.FLOAT, _channel.HALF_FLOAT, _channel.UNORM_INT8, _channel.UNORM_INT16)
BYTE_PIXELS = (_channel.UNORM_INT8, _channel.UNSIGNED_INT8)


def validity_flag(memory: Any) -> ctypes.c_uint8 | None:
    """pyopencl keeps the stale handle of a released object, and has no way to ask. Its flag lies before the handle."""
    if not isinstance(memory, pyopencl.MemoryObject):
        return None
    contents = ctypes.string_at(id(memory), type(memory).__basicsize__)
    handle = bytes(ctypes.c_void_p(memory.int_ptr))
    position = contents.find(handle)
    return ctypes.c_uint8.from_address(id(memory) + position - len(handle)) if position > 0 else None


def _was_released(memory: Any) -> bool:
    flag = validity_flag(memory)
    return flag is not None and not flag.value


def _check_memory(memory: Any, name: str, context: Any) -> None:
    try:
        is_svm = isinstance(memory, pyopencl.SVMPointer)
        if not memory.svm_ptr if is_svm else _was_released(memory):
            raise InputError(f"The device memory given for {name!r} has been released")
        # pyopencl asks the object's own driver, which may not be ours.
        if not is_svm and memory.context != context:
            raise InputError(
                f"The device memory given for {name!r} belongs to another OpenCL context or driver than the session's. "
                'Make it in the context of the queue in config["opencl"]'
            )
    except pyopencl.Error as error:
        raise InputError(f"The device memory given for {name!r} is not valid, or has been released: {error}") from None


def _shape_of_raw_memory(nbytes: int, info: TensorInfo) -> tuple[int, ...]:
    """The declared shape. One free dimension is worked out from the size."""
    fixed = [size for size in info.shape or () if isinstance(size, int)]
    least = math.prod(fixed) * info.dtype.itemsize
    if info.shape is None or len(info.shape) > len(fixed) + 1 or not least:
        raise InputError(f"{info.name!r} has shape {info.shape}, which raw memory cannot fix. Pass a pyopencl Array")
    is_free = len(info.shape) > len(fixed)
    if nbytes < least or (is_free and nbytes % least):
        raise InputError(
            f"{info.name!r} ({info.dtype} {info.shape}) needs {'a multiple of ' * is_free}{least} bytes, "
            f"but the device memory has {nbytes}"
        )
    return tuple(size if isinstance(size, int) else nbytes // least for size in info.shape)


def _describe_array(array: Any, name: str, context: Any) -> Description:
    if array.size:
        _check_memory(array.base_data, name, context)
        if array.context != context:
            raise InputError(f"The array given for {name!r} belongs to another OpenCL context than the session's")
        if not array.flags.c_contiguous:
            raise InputError(f"The device array given for {name!r} is not C-contiguous. Copy it into one that is")
        if array.offset + array.nbytes > array.base_data.size:
            raise InputError(
                f"The device array given for {name!r} needs {array.offset + array.nbytes} bytes, "
                f"but its memory has {array.base_data.size}"
            )
    return array.dtype, array.shape


def _describe_image(image: Any, info: TensorInfo) -> Description:
    allowed = BYTE_PIXELS if info.dtype == np.uint8 else FLOAT_PIXELS
    if image.type != pyopencl.mem_object_type.IMAGE2D or image.format.channel_data_type not in allowed:
        names = "UNORM_INT8 or UNSIGNED_INT8" if info.dtype == np.uint8 else "FLOAT, HALF_FLOAT or UNORM_INT8 or 16"
        raise InputError(f"The image given for {info.name!r} ({info.dtype}) must be 2-D, and {names}")
    return info.dtype, checked_layout(info, image.height, image.width, image.format.channel_count).shape


def describe(given: Any, info: TensorInfo, context: Any) -> Description | None:
    if isinstance(given, pyopencl.array.Array):
        return _describe_array(given, info.name, context)
    if not isinstance(given, pyopencl.MemoryObjectHolder | pyopencl.SVMPointer):
        return None
    _check_memory(given, info.name, context)
    if isinstance(given, pyopencl.Image):
        return _describe_image(given, info)
    if isinstance(given, pyopencl.SVM) and isinstance(given.mem, np.ndarray):
        if not given.mem.flags.c_contiguous:
            raise InputError(f"The SVM array given for {info.name!r} is not C-contiguous")
        return given.mem.dtype, given.mem.shape
    return info.dtype, _shape_of_raw_memory(given.size or 0, info)

"""Asks the driver what the generators need to know about a device."""

from __future__ import annotations

from ferrule_opencl.compiler.codegen.dots import DOT_PRODUCTS, DP4A
from ferrule_opencl.compiler.target import OTHER_GPU, PROCESSOR, VENDORS, Target
from ferrule_opencl.driver import cl
from ferrule_opencl.driver.binding import Handle, Library

_SAFE_HALVES = cl.FP_DENORM | cl.FP_INF_NAN | cl.FP_ROUND_TO_NEAREST


def describe_target(library: Library, device: Handle) -> Target:
    def text(parameter: int) -> str:
        return library.text("clGetDeviceInfo", device, parameter)

    def number(ctype: str, parameter: int) -> int:
        return library.number(ctype, "clGetDeviceInfo", device, parameter)

    name, extensions = text(cl.DEVICE_NAME), text(cl.DEVICE_EXTENSIONS).split()
    kinds = number("u64", cl.DEVICE_TYPE)
    label = f"{name} {text(cl.DEVICE_VENDOR)}".lower()
    if kinds & cl.DEVICE_TYPE_CPU and not kinds & cl.DEVICE_TYPE_GPU:
        vendor = PROCESSOR
    else:
        vendor = next((row for row in VENDORS if any(mark in label for mark in row.marks)), OTHER_GPU)
    platform, platform_name = (
        library.text("clGetPlatformInfo", number("ptr", cl.DEVICE_PLATFORM), parameter)
        for parameter in (cl.PLATFORM_VERSION, cl.PLATFORM_NAME)
    )
    widest = library.numbers("size_t", "clGetDeviceInfo", device, cl.DEVICE_MAX_WORK_ITEM_SIZES)[0]
    takes_ptx = "cl_nv_compiler_options" in extensions and "cl_nv_device_attribute_query" in extensions
    generation = number("u32", cl.DEVICE_COMPUTE_CAPABILITY_MAJOR_NV) if takes_ptx else 0
    has_dp4a = generation > 6 or (generation == 6 and number("u32", cl.DEVICE_COMPUTE_CAPABILITY_MINOR_NV) > 0)
    has_halves = "cl_khr_fp16" in extensions and vendor is not PROCESSOR
    half_config = number("u64", cl.DEVICE_HALF_FP_CONFIG) if has_halves else 0
    return Target(
        name=name,
        identity="\n".join([label, platform, text(cl.DEVICE_VERSION), text(cl.DRIVER_VERSION)]),
        vendor=vendor,
        compute_units=number("u32", cl.DEVICE_MAX_COMPUTE_UNITS),
        max_group=min(number("size_t", cl.DEVICE_MAX_WORK_GROUP_SIZE), widest),
        local_bytes=number("u64", cl.DEVICE_LOCAL_MEM_SIZE),
        max_allocation=number("u64", cl.DEVICE_MAX_MEM_ALLOC_SIZE),
        global_bytes=number("u64", cl.DEVICE_GLOBAL_MEM_SIZE),
        doubles="cl_khr_fp64" in extensions,
        exact_division=bool(number("u64", cl.DEVICE_SINGLE_FP_CONFIG) & cl.FP_CORRECTLY_ROUNDED_DIVIDE_SQRT),
        half_arithmetic=half_config & _SAFE_HALVES == _SAFE_HALVES,
        tensor_cores=generation >= 8,
        chains=generation >= 7,
        dot_products=tuple(way for way in DOT_PRODUCTS if way in extensions or (way == DP4A and has_dp4a)),
        image_rows=number("size_t", cl.DEVICE_IMAGE2D_MAX_HEIGHT) if number("u32", cl.DEVICE_IMAGE_SUPPORT) else 0,
        leaks_recordings=vendor is PROCESSOR and platform_name.startswith("Intel"),
    )

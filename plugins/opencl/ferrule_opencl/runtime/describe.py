"""Asks the driver what the generators need to know about a device."""

from __future__ import annotations

import re
from dataclasses import replace

from ferrule_opencl.compiler.codegen.dots import DOT_PRODUCTS, DP4A
from ferrule_opencl.compiler.target import LLVMPIPE, OTHER_GPU, PROCESSOR, VENDORS, Target, Vendor
from ferrule_opencl.driver import cl
from ferrule_opencl.driver.binding import Handle, Library
from ferrule_opencl.driver.refusals import RefusedFeatures

_SAFE_HALVES = cl.FP_DENORM | cl.FP_INF_NAN | cl.FP_ROUND_TO_NEAREST
#: For a driver that reports none, as Mesa's does for Apple's GPUs.
_ASSUMED_COMPUTE_UNITS = 8
_FIRST_WITH_ACQUIRE_FENCES = 570
_LAST_ADRENO_TO_FLUSH = 630


def describe_target(library: Library, device: Handle, refusals: RefusedFeatures) -> Target:
    """A feature that the driver lists but will not describe is left out, and noted in `refusals`."""

    def text(parameter: int) -> str:
        return library.text("clGetDeviceInfo", device, parameter)

    def number(ctype: str, parameter: int) -> int:
        return library.number(ctype, "clGetDeviceInfo", device, parameter)

    def about(feature: str, ctype: str, parameter: int) -> int:
        with refusals.noting(feature):
            return number(ctype, parameter)
        return 0

    name, extensions = text(cl.DEVICE_NAME), text(cl.DEVICE_EXTENSIONS).split()
    kinds = number("u64", cl.DEVICE_TYPE)
    label = f"{name} {text(cl.DEVICE_VENDOR)}".lower()
    if any(mark in label for mark in LLVMPIPE.marks):
        vendor = LLVMPIPE
    elif kinds & cl.DEVICE_TYPE_CPU and not kinds & cl.DEVICE_TYPE_GPU:
        vendor = PROCESSOR
    else:
        vendor = next((row for row in VENDORS if any(mark in label for mark in row.marks)), OTHER_GPU)
    if vendor.registers_option and "cl_nv_compiler_options" not in extensions:
        # Another's driver for NVIDIA's GPU, such as PoCL on a Jetson.
        vendor = replace(vendor, registers_option=None)
    platform, platform_name = (
        library.text("clGetPlatformInfo", number("ptr", cl.DEVICE_PLATFORM), parameter)
        for parameter in (cl.PLATFORM_VERSION, cl.PLATFORM_NAME)
    )
    widest = library.numbers("size_t", "clGetDeviceInfo", device, cl.DEVICE_MAX_WORK_ITEM_SIZES)[0]
    takes_ptx = "cl_nv_compiler_options" in extensions and "cl_nv_device_attribute_query" in extensions
    generation = about("tensor cores", "u32", cl.DEVICE_COMPUTE_CAPABILITY_MAJOR_NV) if takes_ptx else 0
    by_minor = {6: DP4A, 9: "warpgroup products"}.get(generation)
    minor = about(by_minor, "u32", cl.DEVICE_COMPUTE_CAPABILITY_MINOR_NV) if by_minor else 0
    has_dp4a = (generation, minor) >= (6, 1)
    has_halves = "cl_khr_fp16" in extensions and vendor is not PROCESSOR
    half_config = about("half arithmetic", "u64", cl.DEVICE_HALF_FP_CONFIG) if has_halves else 0
    single_config = about("exact division", "u64", cl.DEVICE_SINGLE_FP_CONFIG)
    has_images = about("images", "u32", cl.DEVICE_IMAGE_SUPPORT)
    return Target(
        name=name,
        identity="\n".join([label, platform, text(cl.DEVICE_VERSION), text(cl.DRIVER_VERSION)]),
        vendor=vendor,
        compute_units=number("u32", cl.DEVICE_MAX_COMPUTE_UNITS) or _ASSUMED_COMPUTE_UNITS,
        max_group=min(number("size_t", cl.DEVICE_MAX_WORK_GROUP_SIZE), widest),
        local_bytes=number("u64", cl.DEVICE_LOCAL_MEM_SIZE),
        max_allocation=number("u64", cl.DEVICE_MAX_MEM_ALLOC_SIZE),
        global_bytes=number("u64", cl.DEVICE_GLOBAL_MEM_SIZE),
        doubles="cl_khr_fp64" in extensions,
        exact_division=bool(single_config & cl.FP_CORRECTLY_ROUNDED_DIVIDE_SQRT),
        half_arithmetic=half_config & _SAFE_HALVES == _SAFE_HALVES,
        tensor_cores=generation >= 8,
        chains=generation >= 7,
        acquire_fences=generation >= 9 and _release_of(text(cl.DRIVER_VERSION)) >= _FIRST_WITH_ACQUIRE_FENCES,
        warpgroups=(generation, minor) == (9, 0),
        dot_products=tuple(way for way in DOT_PRODUCTS if way in extensions or (way == DP4A and has_dp4a)),
        image_rows=about("images", "size_t", cl.DEVICE_IMAGE2D_MAX_HEIGHT) if has_images else 0,
        leaks_recordings=vendor is PROCESSOR and platform_name.startswith("Intel"),
        longs=text(cl.DEVICE_PROFILE) != "EMBEDDED_PROFILE" or "cles_khr_int64" in extensions,
        flush_period=_flush_period(vendor, f"{name} {text(cl.DEVICE_VERSION)}"),
    )


def _release_of(version: str) -> int:
    digits = re.match(r"\d+", version)
    return int(digits[0]) if digits else 0


def _flush_period(vendor: Vendor, names: str) -> int:
    """Qualcomm's driver has the GPU's number in its version, and Mesa's in its name."""
    adreno = re.search(r"(?:Adreno\D*|FD)(\d{3})", names)
    return 0 if adreno and int(adreno[1]) > _LAST_ADRENO_TO_FLUSH else vendor.flush_period

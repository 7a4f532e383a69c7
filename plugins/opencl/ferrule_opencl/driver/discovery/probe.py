"""Two probes, which the library finder runs in child processes: one lists devices, and one runs a kernel.

A cold start waits for those children, so nothing here may import numpy or the generators.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from ferrule.plugin import DeviceError, LibraryError
from ferrule_opencl.driver import cl
from ferrule_opencl.driver.binding import NULL, CallFailed, Handle, Library, MissingSymbol, as_integer, ffi

NO_PLATFORM = f"loads, but finds no platform ({cl.PLATFORM_NOT_FOUND})"
NO_DEVICE = "loads, but finds no device"

_KERNEL = b"__kernel void probe(__global float *x) { size_t i = get_global_id(0); x[i] = 2.0f * x[i] + 1.0f; }"
_COUNT = 64
_RUNNING = "running a test kernel on {}"
_KINDS = ((cl.DEVICE_TYPE_CPU, "cpu"), (cl.DEVICE_TYPE_GPU, "gpu"), (cl.DEVICE_TYPE_ACCELERATOR, "accelerator"))
# Software that calls itself a GPU or an accelerator.
_EMULATORS = ("oclgrind", "llvmpipe", "swiftshader", "basic render driver", "emulation")
_NO_COMPILER = "Update or reinstall the driver. PoCL also needs a linker on the PATH: sudo apt install binutils"
_TOO_OLD = "Use a newer driver. In place of Mesa's Clover, that is Rusticl: set RUSTICL_ENABLE to your GPU's driver."


def survey(tries_lone_gpu: bool, path: str, stage: Callable[[str], None]) -> dict[str, Any]:
    """Give the library's `devices`, and whether a kernel has `worked` through it.

    A context can take seconds, so only a device that is likely to be chosen is tried here: a GPU that is the library's
    only device. That saves starting a second child for it.
    """
    library = load_driver(path)
    stage("listing platforms")
    platforms = library.platforms()
    if not platforms:
        raise LibraryError(NO_PLATFORM)
    for name in cl.REQUIRED:
        library.function(name)
    stage("listing devices")
    found = list(list_devices(library))
    if not found:
        names = ", ".join(library.text("clGetPlatformInfo", platform, cl.PLATFORM_NAME) for platform in platforms)
        raise LibraryError(f"{NO_DEVICE} on its platforms: {names}")
    (platform, device, first), *others = found
    worked = False
    if tries_lone_gpu and not others and first["kind"] == "gpu" and not first["emulated"] and not _is_too_old(first):
        stage(_RUNNING.format(first["name"]))
        worked = _problem(library, platform, device) is None
    return {"devices": [facts for _, _, facts in found], "worked": worked}


def try_device(wanted: Mapping[str, Any], path: str, stage: Callable[[str], None]) -> dict[str, Any]:
    """Run a kernel on one of the devices that `survey` gave, and check its values."""
    library = load_driver(path)
    stage(_RUNNING.format(wanted["name"]))
    if _is_too_old(wanted):
        version = wanted["version"].partition(",")[0]
        raise LibraryError(f"offers only {version} on {wanted['name']}, and the kernels need OpenCL 1.2", _TOO_OLD)
    if problem := _problem(library, *find_device(library, wanted)):
        raise LibraryError(f"does not work on {wanted['name']}: {problem}", _NO_COMPILER)
    return {}


def _is_too_old(facts: Mapping[str, Any]) -> bool:
    return re.match(r"OpenCL 1\.[01]\b", facts["version"]) is not None


def find_device(library: Library, wanted: Mapping[str, Any]) -> tuple[Handle, Handle]:
    for platform, device, facts in list_devices(library):
        if facts["identity"] == wanted["identity"]:
            return platform, device
    raise LibraryError(f"does not list {wanted['name']} any more")


def load_driver(path: str) -> Library:
    try:
        return Library(path)
    except MissingSymbol as error:
        raise LibraryError(str(error).removeprefix("it "), "Use a library for OpenCL 1.2 or later.") from None


def list_devices(library: Library) -> Iterator[tuple[Handle, Handle, dict[str, Any]]]:
    """Each platform and device, with facts. A device's `identity` is the same through a loader as without one."""
    for platform in library.platforms():
        driver = [library.text("clGetPlatformInfo", platform, key) for key in (cl.PLATFORM_NAME, cl.PLATFORM_VERSION)]
        try:
            devices = library.devices(platform)
        except CallFailed:
            # One driver's failure must not hide a loader's other platforms. Its own probe reports it.
            if len(library.platforms()) == 1:
                raise
            continue
        for position, device in enumerate(devices):
            name, version, release = (
                library.text("clGetDeviceInfo", device, key)
                for key in (cl.DEVICE_NAME, cl.DEVICE_VERSION, cl.DRIVER_VERSION)
            )
            bits = library.number("u64", "clGetDeviceInfo", device, cl.DEVICE_TYPE)
            kind = next((kind for bit, kind in _KINDS if bits & bit), "other")
            yield (
                platform,
                device,
                {
                    "identity": [*driver, position, name],
                    "name": name,
                    "platform": driver[0],
                    "kind": kind,
                    "emulated": kind == "cpu" or any(word in name.lower() for word in _EMULATORS),
                    "integrated": _shares_host_memory(library, device),
                    "version": f"{version}, driver {release}",
                },
            )


def _shares_host_memory(library: Library, device: Handle) -> bool:
    try:
        return bool(library.number("u32", "clGetDeviceInfo", device, cl.DEVICE_HOST_UNIFIED_MEMORY))
    except CallFailed:
        # The query is deprecated, and only breaks ties.
        return False


def _problem(library: Library, platform: Handle, device: Handle) -> str | None:
    try:
        values = _run_kernel(library, platform, device)
    except DeviceError as error:
        return f"the test kernel failed: {error}"
    if values == list(range(_COUNT)):
        return "every call succeeded, but the test kernel never ran"
    if values != [2 * index + 1 for index in range(_COUNT)]:
        return "the test kernel gave wrong values"
    return None


def _run_kernel(library: Library, platform: Handle, device: Handle) -> list[float]:
    with ExitStack() as stack:

        def create(call: str, release: str, *arguments: Any) -> Handle:
            made = library.create(call, *arguments)
            stack.callback(library.function(release), made)
            return made

        devices = ffi.new("ptr[]", [device])
        properties = ffi.new("intptr_t[]", [cl.CONTEXT_PLATFORM, as_integer(platform), 0])
        context = create("clCreateContext", "clReleaseContext", properties, 1, devices, NULL, NULL)
        queue = create("clCreateCommandQueue", "clReleaseCommandQueue", context, device, 0)
        source = ffi.new("char[]", _KERNEL)
        program = create("clCreateProgramWithSource", "clReleaseProgram", context, 1, [source], NULL)
        library.call("clBuildProgram", program, 1, devices, b"", NULL, NULL)
        kernel = create("clCreateKernel", "clReleaseKernel", program, b"probe")
        values = ffi.new("float[]", list(range(_COUNT)))
        size, flags = ffi.sizeof(values), cl.MEM_READ_WRITE | cl.MEM_COPY_HOST_PTR
        buffer = create("clCreateBuffer", "clReleaseMemObject", context, flags, size, values)
        library.call("clSetKernelArg", kernel, 0, ffi.sizeof("ptr"), ffi.new("ptr *", buffer))
        library.call("clEnqueueNDRangeKernel", queue, kernel, 1, NULL, [_COUNT], NULL, 0, NULL, NULL)
        library.call("clEnqueueReadBuffer", queue, buffer, 1, 0, size, values, 0, NULL, NULL)
        return list(values)

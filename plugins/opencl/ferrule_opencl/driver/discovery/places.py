"""Where systems keep OpenCL loaders and drivers."""

from __future__ import annotations

import glob
import os
import sys
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from ferrule.plugin import is_android, resolve_library, system_folders

LOADERS = ("libOpenCL.so*", "OpenCL.dll", "libOpenCL*.dylib")
#: It has no file on disk, and loads all the same.
APPLES_FRAMEWORK = "/System/Library/Frameworks/OpenCL.framework/OpenCL"
#: What Pixel phones and cars have in place of a loader.
_GATEWAYS = ("libOpenCL-pixel.so", "libOpenCL-car.so")
DRIVERS = (
    "libnvidia-opencl.so.1",
    "libmali.so*",
    "libmali-*.so*",
    "libMaliOpenCL.so*",
    "libGLES_mali.so",
    "libOpenCL_adreno.so*",
    *_GATEWAYS,
    "libPVROCL.so*",
    "libVivanteOpenCL.so*",
    "libamdocl64.so*",
    "libamdocl32.so*",
    "libamdocl-orca*.so",
    "libigdrcl.so",
    "libintelocl.so*",
    "libRusticlOpenCL.so*",
    "libMesaOpenCL.so*",
    "libpocl.so*",
    *("nvopencl*.dll", "amdocl??.dll", "igdrcl??.dll", "intelocl??.dll", "OpenCLOn12.dll", "pocl.dll"),
)
#: What loaders and drivers read from the environment, in ways that change which devices they show.
VARIABLES = (
    *("OCL_*", "OPENCL_*", "POCL_*", "OCLGRIND_*", "RUSTICL_*", "MESA_*", "MALI_*"),
    *("*_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "HSA_*", "ZE_*", "NEOReadDebugKeys"),
)

_VENDOR_SUBFOLDERS = ("mali", "mali-egl", "libmali", "intel-opencl", "nvidia", "nvidia/current")
_VENDOR_FOLDERS = (
    "/usr/local/nvidia/lib64",  # containers
    "/usr/local/nvidia/lib",
    "/usr/local/cuda/lib64",
    "/usr/lib/wsl/lib",
    "/opt/rocm/lib",
    "/opt/rocm/opencl/lib",
    "/opt/amdgpu-pro/lib/*",
    "/opt/intel/oneapi/compiler/latest/lib",
    "/run/opengl-driver/lib",  # NixOS
)
_REGISTRIES = ("/etc/OpenCL/vendors", "/system/vendor/Khronos/OpenCL/vendors", "/run/opengl-driver/etc/OpenCL/vendors")


class Registration(NamedTuple):
    """A driver that loaders are told of. `library` is None if `source`, an .icd file, names none."""

    source: str
    library: str | None


def registries() -> list[str]:
    """The folders of .icd files. OCL_ICD_VENDORS replaces them, and may also be one .icd file or one library."""
    if sys.platform == "win32":
        return []
    named = os.environ.get("OCL_ICD_VENDORS") or os.environ.get("OPENCL_VENDOR_PATH")
    return [named] if named else _usual_registries()


def _usual_registries() -> list[str]:
    prefixes = dict.fromkeys(filter(None, (sys.prefix, os.environ.get("CONDA_PREFIX"))))
    others = [*_REGISTRIES[1:], *(os.path.join(prefix, "etc/OpenCL/vendors") for prefix in prefixes)]
    return [_REGISTRIES[0], *filter(os.path.isdir, others)]


def registrations() -> list[Registration]:
    named = filter(None, os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep))
    found = [Registration("OCL_ICD_FILENAMES", name) for name in named]
    if sys.platform == "win32":
        from ferrule_opencl.driver.discovery.windows_registry import registered_drivers

        found += (Registration(key, library) for key, library in registered_drivers())
    return [*found, *_registered_in(registries())]


def _registered_in(places: list[str]) -> list[Registration]:
    found = []
    for place in places:
        if place.endswith(".icd"):
            found.append(_read_icd(place if os.path.dirname(place) else os.path.join(_REGISTRIES[0], place)))
        elif ".so" in os.path.basename(place) and not os.path.isdir(place):
            found.append(Registration("OCL_ICD_VENDORS", place))
        else:
            found += map(_read_icd, sorted(glob.glob(os.path.join(glob.escape(place), "*.icd"))))
    return found


def _read_icd(file: str) -> Registration:
    try:
        lines = Path(file).read_text(encoding="utf-8-sig").strip().splitlines()
    except (OSError, UnicodeDecodeError):
        lines = []
    library = lines[0].strip() if lines and lines[0].strip().isprintable() else None
    if library and os.path.dirname(library):
        library = os.path.join(os.path.dirname(os.path.abspath(file)), library)
    return Registration(file, library)


def default_entries(registered: list[Registration]) -> list[str]:
    """The loader, then the registered drivers, then drivers that no .icd file names.

    Drivers are tried by themselves too, because one that crashes takes the loader and all the others with it.
    """
    named = [entry.library for entry in registered if entry.library]
    if sys.platform == "win32":
        return ["OpenCL.dll", *named]
    folders = system_folders()
    folders += [os.path.join(folder, sub) for folder in folders for sub in _VENDOR_SUBFOLDERS]
    folders += [folder for pattern in _VENDOR_FOLDERS for folder in sorted(glob.glob(pattern))]
    files = [os.path.join(folder, name) for folder in folders for name in _listing(folder)]
    loaders = [*_loader_names(), *_matching(files, LOADERS)] or ["libOpenCL.so.1"]
    # Whoever points OCL_ICD_VENDORS elsewhere means to hide the drivers that the system registers.
    system = {_identity(entry.library) for entry in _registered_in(_usual_registries()) if entry.library}
    return [*loaders, *named, *(file for file in _matching(files, DRIVERS) if _identity(file) not in system)]


def is_loader(path: str) -> bool:
    return bool(_matching([path], LOADERS))


def _loader_names() -> list[str]:
    if sys.platform == "darwin":
        return [APPLES_FRAMEWORK]
    return ["libOpenCL.so", *_GATEWAYS] if is_android() else []


def _listing(folder: str) -> list[str]:
    """Only names that may match: a system folder holds thousands, and this runs at every start."""
    starts = tuple(pattern.partition("*")[0] for pattern in (*LOADERS, *DRIVERS) if not pattern.endswith(".dll"))
    try:
        return sorted(name for name in os.listdir(folder) if name.startswith(starts))
    except OSError:
        return []


def _matching(files: list[str], patterns: tuple[str, ...]) -> list[str]:
    return [file for file in files if any(fnmatch(os.path.basename(file), pattern) for pattern in patterns)]


def _identity(library: str) -> str:
    return os.path.realpath(resolve_library(library))

"""Says why no OpenCL device was found, and what to do."""

from __future__ import annotations

import glob
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from ferrule.plugin import Attempt, Candidate, is_android, resolve_library
from ferrule_opencl.driver.discovery import places
from ferrule_opencl.driver.discovery.places import Registration
from ferrule_opencl.driver.discovery.probe import NO_DEVICE, NO_PLATFORM

#: The files through which drivers reach GPUs.
DEVICE_FILES = ("/dev/dri/renderD*", "/dev/kfd", "/dev/mali*", "/dev/kgsl-3d0", "/dev/nvidia[0-9]*", "/dev/dxg")

_NOT_FOUND = "not found"
_FIX_PATH = "Correct opencl.library_path (FERRULE_OPENCL_LIBRARY_PATH), or unset it to search the usual places."
_NAME_IT = 'name its library in the settings: [opencl] library_path = ["/path/to/libOpenCL.so"]'
# By the name of the kernel's driver.
_INSTALL = {
    "nvidia": "Install NVIDIA's OpenCL driver (Debian: sudo apt install nvidia-opencl-icd; in a container, set "
    "NVIDIA_DRIVER_CAPABILITIES=compute,utility)",
    "i915": "Install Intel's driver (sudo apt install intel-opencl-icd)",
    "xe": "Install Intel's driver (sudo apt install intel-opencl-icd)",
    "amdgpu": "Install ROCm's or Mesa's driver (sudo apt install mesa-opencl-icd, and set RUSTICL_ENABLE=radeonsi)",
    "mali": "Install the libmali package that your board's maker gives for its GPU",
    "panfrost": "Install Mesa's driver (sudo apt install mesa-opencl-icd, and set RUSTICL_ENABLE=panfrost)",
    "panthor": "Install Mesa's driver (sudo apt install mesa-opencl-icd, and set RUSTICL_ENABLE=panfrost)",
}
_INSTALL_ANY = "Install your GPU's OpenCL driver (or one for the CPU: sudo apt install pocl-opencl-icd)"
_INSTALL_BY_SYSTEM = {
    "win32": "Install the driver from your GPU's maker, which includes OpenCL, or name its library in the settings: "
    r"[opencl] library_path = ['C:\path\to\OpenCL.dll']",
    "darwin": "OpenCL is part of macOS, but a virtual machine may have no device for it. Use the cpu backend there.",
}


def device_files() -> list[str]:
    return [file for pattern in DEVICE_FILES for file in sorted(glob.glob(pattern))]


def registration_faults(registered: Sequence[Registration], candidates: Sequence[Candidate]) -> list[Attempt]:
    """What is wrong with the .icd files. A loader answers -1001 for all of it."""
    working = {candidate.path for candidate in candidates if candidate.outcome != _NOT_FOUND}
    faults = []
    for source, library in registered:
        if library is None:
            faults.append(Attempt(source, "does not hold a library's name as one line of UTF-8 text"))
        elif (path := resolve_library(library)) not in working and not (os.path.isabs(path) and os.path.exists(path)):
            faults.append(Attempt(source, f"names {library}, which is missing"))
    return faults


def explain(candidates: Sequence[Candidate], registered: Sequence[Registration], configured: bool) -> tuple[str, str]:
    """The reason and the fix, when no candidate works."""
    present = [candidate for candidate in candidates if candidate.outcome != _NOT_FOUND]
    idle_loaders = [c for c in present if c.outcome == NO_PLATFORM and places.is_loader(c.path)]
    # A driver's own failure says more than that of the loader above it.
    failures = sorted((c for c in present if c not in idle_loaders), key=lambda c: places.is_loader(c.path))
    where = "with opencl.library_path set, " if configured else ""
    if failures:
        return f"{where}{failures[0].path} {failures[0].outcome}", _fix_for(failures[0], configured)
    if configured and not idle_loaders:
        fix = next((candidate.fix for candidate in candidates if candidate.fix), None)
        return "no library in opencl.library_path was found", fix or _FIX_PATH
    if faults := registration_faults(registered, candidates):
        fix = f"Reinstall that driver, or write its library's full path into {faults[0].path}."
        return f"a driver is registered, but {faults[0].path} {faults[0].outcome}", fix
    if not idle_loaders:
        fix = next((candidate.fix for candidate in candidates if candidate.fix), None)
        return "no OpenCL loader or driver is installed", fix or _install_advice()
    if registered:
        fix = "Unset opencl.library_path, and each driver is tried by itself." if configured else _install_advice()
        return f"the loader {idle_loaders[0].path} could start none of the registered drivers", fix
    folders = " or ".join(places.registries())
    absence = f"there is no .icd file in {folders}" if folders else "the registry lists none"
    return f"an OpenCL loader is installed, but no driver: {absence}", _install_advice()


def _fix_for(failure: Candidate, configured: bool) -> str:
    if failure.fix:
        return failure.fix
    if not failure.outcome.startswith((NO_PLATFORM, NO_DEVICE)):
        return _FIX_PATH if configured else _install_advice()
    if failure.outcome.endswith(": Portable Computing Language"):
        return "PoCL has no device when it cannot write its cache. Set POCL_CACHE_DIR to a folder that you may write."
    for file in device_files():
        if not os.access(file, os.R_OK | os.W_OK) and not is_android():
            return f"This user may not open {file}. Run: sudo usermod -aG $(stat -c %G {file}) $USER, and log in again."
    if "rusticl" in failure.outcome.lower():
        return "Mesa shows only the devices in RUSTICL_ENABLE: set it to radeonsi, iris, panfrost or freedreno."
    return _INSTALL_BY_SYSTEM.get(sys.platform) or (
        "Check that this driver is the one for your GPU and that its kernel module is loaded. "
        "A container needs the GPU too: docker run --gpus all, or --device /dev/dri."
    )


def _install_advice() -> str:
    if sys.platform in _INSTALL_BY_SYSTEM:
        return _INSTALL_BY_SYSTEM[sys.platform]
    modules = {Path(link).resolve().name for link in glob.glob("/sys/class/drm/*/device/driver")}
    modules |= {name for name in ("nvidia", "mali") if glob.glob(f"/dev/{name}[0-9]*")}
    install = next((advice for module, advice in _INSTALL.items() if module in modules), _INSTALL_ANY)
    return f"{install}, or {_NAME_IT}"

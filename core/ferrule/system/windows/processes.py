"""What a process holds, and processes that end together."""

from __future__ import annotations

import ctypes
import weakref
from ctypes import byref, c_size_t, sizeof

from ferrule.system.windows import api
from ferrule.system.windows.api import VoidPointer, Word

_EXTENDED_LIMITS, _END_ON_CLOSE = 9, 0x2000
_TERMINATE_AND_SET_QUOTA = 0x1 | 0x100
_MOST_LIBRARIES, _LONGEST_PATH = 4096, 32768


class _JobLimits(ctypes.Structure):
    _fields_ = (
        *(("times", ctypes.c_int64 * 2), ("flags", Word), ("working_set", c_size_t * 2), ("processes", Word)),
        *(("affinity", c_size_t), ("classes", Word * 2), ("transfers", ctypes.c_uint64 * 6), ("memory", c_size_t * 4)),
    )


class _MemoryCounters(ctypes.Structure):
    _fields_ = (("length", Word), ("faults", Word), ("peak_working_set", c_size_t), ("others", c_size_t * 7))


class ProcessFamily:
    """A process and all that it starts, as a job object. They also end when this process does, however it does."""

    def __init__(self, process_id: int) -> None:
        job = VoidPointer(api.call("CreateJobObjectW", None, None, result=VoidPointer))
        self.end = weakref.finalize(self, api.attempt, "CloseHandle", job)
        limits = _JobLimits(flags=_END_ON_CLOSE)
        api.call("SetInformationJobObject", job, _EXTENDED_LIMITS, byref(limits), sizeof(limits))
        process = VoidPointer(api.call("OpenProcess", _TERMINATE_AND_SET_QUOTA, False, process_id, result=VoidPointer))
        try:
            api.call("AssignProcessToJobObject", job, process)
        finally:
            api.attempt("CloseHandle", process)


def peak_working_set() -> int:
    """In bytes."""
    counters = _MemoryCounters(sizeof(_MemoryCounters))
    api.call("K32GetProcessMemoryInfo", api.THIS_PROCESS, byref(counters), sizeof(counters))
    return int(counters.peak_working_set)


def loaded_dlls() -> set[str]:
    modules, needed = (VoidPointer * _MOST_LIBRARIES)(), Word()
    api.attempt("K32EnumProcessModules", api.THIS_PROCESS, modules, sizeof(modules), byref(needed))
    path = ctypes.create_unicode_buffer(_LONGEST_PATH)
    found = modules[: needed.value // sizeof(VoidPointer)]
    return {path.value for module in found if api.attempt("GetModuleFileNameW", VoidPointer(module), path, len(path))}

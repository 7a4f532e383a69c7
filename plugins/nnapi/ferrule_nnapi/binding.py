"""libneuralnetworks.so through cffi: its declarations, checked calls, and handles that get freed."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import cffi

from ferrule.plugin import DeviceError, ForkGuard, Node, open_library
from ferrule_nnapi.codes import ANDROID_10, ANDROID_11, RESULTS

PREFIX = "ANeuralNetworks"

# Names lack the prefix, and every handle is a `void *`.
_REQUIRED = {
    "_getDeviceCount": "uint32_t *count",
    "_getDevice": "uint32_t index, void **device",
    "Device_getName": "void *device, const char **name",
    "Device_getType": "void *device, int32_t *type",
    "Device_getVersion": "void *device, const char **version",
    "Device_getFeatureLevel": "void *device, int64_t *level",
    "Memory_createFromFd": "size_t size, int protect, int fd, size_t offset, void **memory",
    "Model_create": "void **model",
    "Model_addOperand": "void *model, const OperandType *type",
    "Model_setOperandValue": "void *model, int32_t index, const void *buffer, size_t length",
    "Model_setOperandValueFromMemory": "void *model, int32_t index, void *memory, size_t offset, size_t length",
    "Model_setOperandSymmPerChannelQuantParams": "void *model, int32_t index, const ChannelScales *scales",
    "Model_addOperation": "void *model, int32_t type, uint32_t, const uint32_t *in, uint32_t, const uint32_t *out",
    "Model_identifyInputsAndOutputs": "void *model, uint32_t, const uint32_t *in, uint32_t, const uint32_t *out",
    "Model_relaxComputationFloat32toFloat16": "void *model, bool allow",
    "Model_finish": "void *model",
    "Model_getSupportedOperationsForDevices": "void *model, void **devices, uint32_t count, bool *supported",
    "Compilation_createForDevices": "void *model, void **devices, uint32_t count, void **compilation",
    "Compilation_setPreference": "void *compilation, int32_t preference",
    "Compilation_setCaching": "void *compilation, const char *folder, const uint8_t *token",
    "Compilation_finish": "void *compilation",
    "Burst_create": "void *compilation, void **burst",
    "Execution_create": "void *compilation, void **execution",
    "Execution_setInputFromMemory": "void *execution, int32_t index, void *type, void *memory, size_t, size_t",
    "Execution_setOutputFromMemory": "void *execution, int32_t index, void *type, void *memory, size_t, size_t",
    "Execution_setMeasureTiming": "void *execution, bool measure",
    "Execution_burstCompute": "void *execution, void *burst",
    "Execution_getDuration": "void *execution, int32_t code, uint64_t *nanoseconds",
}
_FREES = [f"{kind}_free" for kind in ("Execution", "Burst", "Compilation", "Model", "Memory")]

#: A forked child shares its parent's buffers, and Android aborts one that uses the parent's link to the drivers.
fork_guard = ForkGuard("NNAPI")

ffi = cffi.FFI()
ffi.cdef(
    """
    typedef struct {
        int32_t type; uint32_t dimensionCount; const uint32_t *dimensions; float scale; int32_t zeroPoint;
    } OperandType;
    typedef struct { uint32_t channelDim; uint32_t scaleCount; const float *scales; } ChannelScales;

    int ANeuralNetworksDevice_wait(void *device);                         // from level 30
    int64_t ANeuralNetworks_getRuntimeFeatureLevel(void);                 // from level 31
    int ANeuralNetworksExecution_setReusable(void *execution, bool on);   // from level 31
    int ASharedMemory_create(const char *name, size_t size);              // in libandroid.so
    """
    + "".join(f"int {PREFIX}{name}({parameters});" for name, parameters in _REQUIRED.items())
    + "".join(f"void {PREFIX}{name}(void *handle);" for name in _FREES)
)


class NnapiLibrary:
    """An opened NNAPI runtime. Raises `LibraryError` if it lacks a call of level 29."""

    def __init__(self, path: str) -> None:
        self._functions = open_library(ffi, path, [PREFIX + name for name in (*_REQUIRED, *_FREES)])
        self.level: int
        if self.has("_getRuntimeFeatureLevel"):
            self.level = self._functions.ANeuralNetworks_getRuntimeFeatureLevel()
        else:
            self.level = ANDROID_11 if self.has("Device_wait") else ANDROID_10

    def has(self, name: str) -> bool:
        return hasattr(self._functions, PREFIX + name)

    def call(self, name: str, *arguments: Any, nodes: Iterable[Node] = ()) -> None:
        """Call a function that gives a result code. `nodes` are those to name if it fails."""
        code = getattr(self._functions, PREFIX + name)(*arguments)
        if code:
            label, meaning = RESULTS.get(code, ("an unknown code", "the driver does not follow NNAPI"))
            raise DeviceError(f"{PREFIX}{name} returned {label} ({code}){_name_nodes(nodes)}: {meaning}")

    def get(self, ctype: str, name: str, *arguments: Any, nodes: Iterable[Node] = ()) -> Any:
        """Call a function that writes its result through its last argument."""
        result = ffi.new(f"{ctype} *")
        self.call(name, *arguments, result, nodes=nodes)
        return result[0]

    def create(self, owner: ExitStack, name: str, *arguments: Any, nodes: Iterable[Node] = ()) -> Any:
        """Make a handle that is freed when `owner` closes."""
        handle = self.get("void *", name, *arguments, nodes=nodes)
        kind = name.partition("_")[0]
        owner.callback(getattr(self._functions, f"{PREFIX}{kind}_free"), handle)
        return handle


def _name_nodes(nodes: Iterable[Node]) -> str:
    names = [f"{node.name!r} ({node.kind})" for node in nodes]
    if len(names) > 1:
        return f" for the {len(names)} nodes from {names[0]} to {names[-1]}"
    return f" for node {names[0]}" if names else ""

"""Everything that a backend may import from Ferrule. See docs/backends.md and docs/graph.md."""

import pluggy

from ferrule.errors import BackendUnavailable, ConfigError, DeviceError, FerruleError, InputError
from ferrule.graph.ir import Graph, Node, Value
from ferrule.libraries import (
    Candidate,
    LibraryError,
    find_libraries,
    forget_probes,
    is_android,
    open_library,
    resolve_library,
    system_folders,
)
from ferrule.plugin.contract import Backend, Declined, Device, Program, decline_each
from ferrule.records import Attempt, DeviceInfo, StepTime, TensorInfo
from ferrule.settings import Settings

#: Grows when something is added here. Nothing is ever taken away.
API_VERSION = 1

hookimpl = pluggy.HookimplMarker("ferrule")

__all__ = [
    "API_VERSION",
    "Attempt",
    "Backend",
    "BackendUnavailable",
    "Candidate",
    "ConfigError",
    "Declined",
    "Device",
    "DeviceError",
    "DeviceInfo",
    "FerruleError",
    "Graph",
    "InputError",
    "LibraryError",
    "Node",
    "Program",
    "Settings",
    "StepTime",
    "TensorInfo",
    "Value",
    "decline_each",
    "find_libraries",
    "forget_probes",
    "hookimpl",
    "is_android",
    "open_library",
    "resolve_library",
    "system_folders",
]

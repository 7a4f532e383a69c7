"""Everything that a backend may import from Ferrule. See docs/backends.md and docs/graph.md."""

import pluggy

from ferrule.errors import BackendUnavailable, ConfigError, DeviceError, FerruleError, InputError
from ferrule.graph.ir import Graph, Node, Value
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
    "ConfigError",
    "Declined",
    "Device",
    "DeviceError",
    "DeviceInfo",
    "FerruleError",
    "Graph",
    "InputError",
    "Node",
    "Program",
    "Settings",
    "StepTime",
    "TensorInfo",
    "Value",
    "decline_each",
    "hookimpl",
]

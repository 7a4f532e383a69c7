"""Stands in for the `onnxruntime` module: `import ferrule.compat.onnxruntime as onnxruntime`.

For a package that imports it by name, install the distribution in stand-ins/onnxruntime.
"""

from __future__ import annotations

from typing import Any

import ferrule
from ferrule.compat.onnxruntime import capi  # noqa: F401
from ferrule.compat.onnxruntime.allocators import OrtAllocatorType, OrtArenaCfg, OrtMemoryInfo, OrtMemType
from ferrule.compat.onnxruntime.descriptions import ModelMetadata, NodeArg
from ferrule.compat.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from ferrule.compat.onnxruntime.providers import get_all_providers, get_available_providers, get_device
from ferrule.compat.onnxruntime.session import InferenceSession
from ferrule.compat.onnxruntime.values import IOBinding, OrtValue, copy_tensors

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "copy_tensors",
    "create_and_register_allocator",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "has_collective_ops",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
]

#: The release of onnxruntime whose interface this follows. Packages compare it with the least that they need.
__version__ = version = "1.32.0"
package_name = "onnxruntime"
cuda_version = ""

SessionIOBinding = IOBinding


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"Ferrule {ferrule.__version__}, standing in for onnxruntime {__version__}"


def get_ep_devices() -> list[Any]:
    """The devices of providers that were registered as libraries, which cannot be done here."""
    return []


def has_collective_ops() -> bool:
    return False


def _without_effect(*arguments: Any, **options: Any) -> None:
    """Ferrule keeps no log, reports no usage, loads no CUDA libraries, and has its own threads and memory."""


set_default_logger_severity = set_default_logger_verbosity = _without_effect
disable_telemetry_events = enable_telemetry_events = preload_dlls = _without_effect
create_and_register_allocator = set_global_thread_pool_sizes = _without_effect

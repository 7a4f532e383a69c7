"""Stands in for the `onnxruntime` module: `import ferrule.compat.onnxruntime as onnxruntime`.

For a package that imports it by name, first set `sys.modules["onnxruntime"]` to this module.
"""

from __future__ import annotations

from typing import Any

from ferrule.compat.onnxruntime.capi import _pybind_state  # noqa: F401
from ferrule.compat.onnxruntime.capi import onnxruntime_inference_collection as _classes  # noqa: F401
from ferrule.compat.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from ferrule.compat.onnxruntime.providers import get_all_providers, get_available_providers, get_device
from ferrule.compat.onnxruntime.session import InferenceSession, ModelMetadata, NodeArg
from ferrule.compat.onnxruntime.values import IOBinding, OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]

#: The release of onnxruntime whose interface this follows. Packages compare it with the least that they need.
__version__ = "1.32.0"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    from importlib.metadata import version

    return f"Ferrule {version('ferrule')}, standing in for onnxruntime {__version__}"


def _without_effect(*arguments: Any, **options: Any) -> None:
    """Ferrule keeps no log, reports no usage and loads no CUDA libraries."""


set_default_logger_severity = set_default_logger_verbosity = _without_effect
disable_telemetry_events = enable_telemetry_events = preload_dlls = _without_effect

"""Ferrule runs ONNX, TFLite and MNN models on backends that are plugins. Start with `ferrule.load`."""

from ferrule.errors import (
    BackendUnavailable,
    ConfigError,
    DeviceError,
    FallbackWarning,
    FerruleError,
    InputError,
    ModelError,
    UnsupportedOperator,
)
from ferrule.records import Attempt, BackendInfo, DeviceInfo, Placement, StepTime, TensorInfo
from ferrule.registry.discovery import backends
from ferrule.registry.native import get_include
from ferrule.session import Session, load

__version__ = "0.1.0"

__all__ = [
    "Attempt",
    "BackendInfo",
    "BackendUnavailable",
    "ConfigError",
    "DeviceError",
    "DeviceInfo",
    "FallbackWarning",
    "FerruleError",
    "InputError",
    "ModelError",
    "Placement",
    "Session",
    "StepTime",
    "TensorInfo",
    "UnsupportedOperator",
    "backends",
    "get_include",
    "load",
]

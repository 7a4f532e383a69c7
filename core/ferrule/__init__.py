"""Ferrule runs ONNX, TFLite, MNN and TNN models on backends that are plugins. Start with `ferrule.load`."""

import importlib
from typing import TYPE_CHECKING, Any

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
from ferrule.garbage import collecting_rarely
from ferrule.records import Attempt, BackendInfo, DeviceInfo, Placement, Quantization, StepTime, TensorInfo

if TYPE_CHECKING:
    from ferrule.language.model import LanguageModel, load_language_model
    from ferrule.registry.discovery import backends
    from ferrule.registry.native import get_include
    from ferrule.session import Session, load
else:
    # Imported on first use, so that a program pays only for the parts of Ferrule that it needs.
    _HOMES = {
        "LanguageModel": "ferrule.language.model",
        "Session": "ferrule.session",
        "backends": "ferrule.registry.discovery",
        "get_include": "ferrule.registry.native",
        "load": "ferrule.session",
        "load_language_model": "ferrule.language.model",
    }

    def __getattr__(name: str) -> Any:
        if name in ("plugin", "session"):
            return importlib.import_module(f"ferrule.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with collecting_rarely():
            found = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
        return found

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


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
    "LanguageModel",
    "ModelError",
    "Placement",
    "Quantization",
    "Session",
    "StepTime",
    "TensorInfo",
    "UnsupportedOperator",
    "backends",
    "get_include",
    "load",
    "load_language_model",
]

"""`onnxruntime.backend`: ONNX's Backend API over an `InferenceSession`. It needs the `onnx` package."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx.backend.base import BackendRep

from ferrule.compat import onnx_backend
from ferrule.compat.onnxruntime.errors import also
from ferrule.compat.onnxruntime.options import SessionOptions
from ferrule.compat.onnxruntime.providers import CPU, LOAD_OPTIONS
from ferrule.compat.onnxruntime.session import InferenceSession
from ferrule.errors import ConfigError, InputError

__all__ = ["is_compatible", "prepare", "run", "supports_device"]

#: onnxruntime refuses the options that write files.
_REFUSED = ("enable_profiling", "optimized_model_filepath", "profile_file_prefix")


class OnnxRuntimeBackendRep(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Any, **kwargs: Any) -> list[Any]:  # type: ignore[override]
        """A list in the model's order, or the only input. The keywords are run options, none with an effect."""
        names = [arg.name for arg in self._session.get_inputs()]
        given = inputs if isinstance(inputs, list) else [inputs]
        if len(given) < len(names):
            raise also(InputError(f"The model takes {len(names)} inputs, {names}, but got {len(given)}."), RuntimeError)
        arrays = (np.asarray(value) if isinstance(value, np.generic) else value for value in given)
        return self._session.run(None, dict(zip(names, arrays)))


def supports_device(device: str) -> bool:
    return onnx_backend.supports_device(device)


def is_compatible(model: Any, device: str | None = None, **kwargs: Any) -> bool:
    return device is None or supports_device(device)


def _session_options(keywords: Mapping[str, Any]) -> SessionOptions:
    options = SessionOptions()
    for name, value in keywords.items():
        if name in _REFUSED:
            raise also(ConfigError(f"{name} cannot be set here. Make an InferenceSession with it."), RuntimeError)
        if name in SessionOptions.__slots__:
            setattr(options, name, value)
    return options


def prepare(model: Any, device: str | None = None, **kwargs: Any) -> OnnxRuntimeBackendRep:
    """From a path, bytes, a ModelProto or a session. The keywords are session options, `backend` and `precision`."""
    if not is_compatible(model, device):
        raise also(
            ConfigError(f'There is no device {device!r}. Use "CPU", and backend="auto" for a GPU.'), RuntimeError
        )
    if isinstance(model, OnnxRuntimeBackendRep):
        return model
    if not isinstance(model, InferenceSession):
        source = model.SerializeToString() if hasattr(model, "SerializeToString") else model
        own = {name: kwargs[name] for name in LOAD_OPTIONS if name in kwargs}
        model = InferenceSession(source, _session_options(kwargs), [(CPU, own)])
    return OnnxRuntimeBackendRep(model)


def run(model: Any, inputs: Any, device: str | None = None, **kwargs: Any) -> list[Any]:
    return prepare(model, device, **kwargs).run(inputs)

"""`onnxruntime.backend`: ONNX's Backend API, which needs the `onnx` package."""

from ferrule.compat.onnx_backend import is_compatible, prepare, supports_device
from ferrule.compat.onnx_backend import run_model as run

__all__ = ["is_compatible", "prepare", "run", "supports_device"]

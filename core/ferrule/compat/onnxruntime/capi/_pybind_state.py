"""onnxruntime's other name for its extension module."""

from ferrule.compat.onnxruntime.capi.onnxruntime_pybind11_state import *  # noqa: F403

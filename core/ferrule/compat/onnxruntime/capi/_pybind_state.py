"""The exceptions again, with the functions and options that onnxruntime's extension module holds."""

from ferrule.compat.onnxruntime.capi.onnxruntime_pybind11_state import *  # noqa: F403
from ferrule.compat.onnxruntime.options import (  # noqa: F401
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from ferrule.compat.onnxruntime.providers import get_all_providers, get_available_providers, get_device  # noqa: F401
from ferrule.compat.onnxruntime.session import ModelMetadata, NodeArg  # noqa: F401

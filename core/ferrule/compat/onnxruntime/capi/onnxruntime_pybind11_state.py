"""What onnxruntime's extension module holds: the exceptions, the options and a few functions."""

from ferrule.compat.onnxruntime.allocators import OrtAllocatorType, OrtArenaCfg, OrtMemoryInfo, OrtMemType  # noqa: F401
from ferrule.compat.onnxruntime.descriptions import ModelMetadata, NodeArg  # noqa: F401
from ferrule.compat.onnxruntime.errors import *  # noqa: F403
from ferrule.compat.onnxruntime.options import (  # noqa: F401
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from ferrule.compat.onnxruntime.providers import get_all_providers, get_available_providers, get_device  # noqa: F401

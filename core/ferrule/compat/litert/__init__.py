"""Stands in for `ai_edge_litert.interpreter` and `tflite_runtime.interpreter`."""

from ferrule.compat.litert.delegates import Delegate, load_delegate
from ferrule.compat.litert.interpreter import Interpreter, OpResolverType, SignatureRunner

__all__ = ["Delegate", "Interpreter", "OpResolverType", "SignatureRunner", "load_delegate"]

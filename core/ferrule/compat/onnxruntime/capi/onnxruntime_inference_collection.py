"""Where onnxruntime defines these classes, and so where some packages import them from."""

from ferrule.compat.onnxruntime.session import InferenceSession
from ferrule.compat.onnxruntime.values import IOBinding, OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtValue", "Session"]

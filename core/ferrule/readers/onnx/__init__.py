"""The ONNX reader: protobuf is parsed once into plain objects, which an interpreter traces with the op library."""

from ferrule.readers.onnx.model import read, read_tensor

__all__ = ["read", "read_tensor"]

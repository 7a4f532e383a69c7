"""ONNX's operators by family. `table` says how one is written."""

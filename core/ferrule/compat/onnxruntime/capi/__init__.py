"""The private corner of onnxruntime from which packages import its exceptions."""

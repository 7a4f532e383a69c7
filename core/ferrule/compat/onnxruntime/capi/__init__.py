"""The private corner of onnxruntime, into which packages reach for its exceptions and its classes."""

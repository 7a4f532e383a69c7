"""Of onnxruntime's tools for transformers, the part that packages use in order to run a model."""

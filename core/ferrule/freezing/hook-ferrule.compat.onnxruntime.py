from ferrule.freezing.contents import add_onnxruntime as hook  # noqa: F401

# Its helpers name PyTorch's types, but only for a program that has imported PyTorch itself.
excludedimports = ["torch"]

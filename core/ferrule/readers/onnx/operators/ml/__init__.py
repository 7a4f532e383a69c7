"""The ai.onnx.ml domain: classical models and the steps that prepare their features. All of it runs on the host.

The specification leaves much open, such as the scores of two classes. There this follows onnxruntime, against which
the exporters are tested.
"""

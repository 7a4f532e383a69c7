"""Builds a ResNet in ONNX from timm's weights, as PyTorch's exporter would, with no PyTorch."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file


def write_resnet(weights_file: Path, target: Path) -> None:
    """The depth and the kind of block are read from the weights' names."""
    weights = load_file(weights_file)
    nodes: list[onnx.NodeProto] = []

    def add(op: str, name: str, inputs: list[str], **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [name], name=name, **attributes))
        return name

    def conv_norm(x: str, conv: str, norm: str, stride: int) -> str:
        size = weights[f"{conv}.weight"].shape[-1]
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        x = add("Conv", conv, [x, f"{conv}.weight"], **window)
        parameters = [f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var")]
        return add("BatchNormalization", norm, [x, *parameters])

    def block(x: str, name: str, stride: int) -> str:
        bottleneck = f"{name}.conv3.weight" in weights
        strides = [1, stride, 1] if bottleneck else [stride, 1]
        y = x
        for number, step in enumerate(strides, 1):
            y = conv_norm(y, f"{name}.conv{number}", f"{name}.bn{number}", step)
            if number < len(strides):
                y = add("Relu", f"{name}.act{number}", [y])
        if f"{name}.downsample.0.weight" in weights:
            x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return add("Relu", name, [add("Add", f"{name}.add", [y, x])])

    x = add("Relu", "act1", [conv_norm("input", "conv1", "bn1", 2)])
    x = add("MaxPool", "maxpool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for layer in range(1, 5):
        depth = sum(name.startswith(f"layer{layer}.") and name.endswith(".conv1.weight") for name in weights)
        for index in range(depth):
            x = block(x, f"layer{layer}.{index}", 2 if layer > 1 and index == 0 else 1)
    x = add("Flatten", "flatten", [add("GlobalAveragePool", "global_pool", [x])])
    add("Gemm", "logits", [x, "fc.weight", "fc.bias"], transB=1)

    used = {name for node in nodes for name in node.input}
    graph = helper.make_graph(
        nodes,
        "resnet",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, 3, 224, 224])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 1000])],
        [numpy_helper.from_array(array, name) for name, array in sorted(weights.items()) if name in used],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), target)

"""Models that are made here: real ones with their sizes freed, and small ones that each show one difficulty."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

Shape = Sequence[int | str]


class Draft:
    """A graph in the making. Arrays among a node's operands become constants."""

    def __init__(self) -> None:
        self._graph = onnx.GraphProto(name="benchmark")
        self._random = np.random.default_rng(0)

    def input(self, name: str, shape: Shape, dtype: int = TensorProto.FLOAT) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def weights(self, *shape: int, deviation: float) -> np.ndarray:
        return self._random.standard_normal(shape, np.float32) * np.float32(deviation)

    def add(self, operator: str, *operands: Any, **attributes: Any) -> str:
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        result = f"value{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def save(self, output: str, target: Path) -> None:
        self._graph.output.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, None))
        onnx.save(helper.make_model(self._graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), target)

    def _constant(self, array: Any) -> str:
        name = f"constant{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        return name


def resnet50_free_batch(source: Path, target: Path) -> None:
    model = onnx.load(source)
    for value in [*model.graph.input, *model.graph.output]:
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, target)


def ultraface_free_size(source: Path, target: Path) -> None:
    """UltraFace up to its scores and box offsets. What follows them holds anchors for one picture size."""
    model = onnx.load(source)
    graph = model.graph
    first_slice = next(index for index, node in enumerate(graph.node) if node.op_type == "Slice")
    offsets = graph.node[first_slice].input[0]
    del graph.node[first_slice:], graph.input[:], graph.output[:]
    graph.input.append(helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, 3, "height", "width"]))
    for name, width in (("scores", 2), (offsets, 4)):
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, "anchors", width]))
    onnx.save(model, target)


def one_node(target: Path) -> None:
    draft = Draft()
    draft.save(draft.add("Relu", draft.input("x", [1])), target)


def dense_1gb(target: Path) -> None:
    draft = Draft()
    x = draft.input("x", ["batch", 4096])
    for _ in range(15):
        x = draft.add("MatMul", x, draft.weights(4096, 4096, deviation=(2 / 4096) ** 0.5))
        x = draft.add("Relu", draft.add("Add", x, draft.weights(4096, deviation=0.01)))
    draft.save(x, target)


def upscaler(target: Path) -> None:
    """The shape of Real-ESRGAN's compact network, which makes a picture four times as wide and high."""
    draft = Draft()
    picture = x = draft.input("x", [1, 3, 128, 128])

    def convolve(x: str, inputs: int, outputs: int) -> str:
        weights = draft.weights(outputs, inputs, 3, 3, deviation=(2 / 9 / inputs) ** 0.5)
        return draft.add("Conv", x, weights, draft.weights(outputs, deviation=0.01), pads=[1] * 4)

    for inputs in (3, *[64] * 16):
        x = draft.add("PRelu", convolve(x, inputs, 64), draft.weights(64, 1, 1, deviation=0.2))
    detail = draft.add("DepthToSpace", convolve(x, 64, 48), blocksize=4, mode="CRD")
    blocky = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    draft.save(draft.add("Add", detail, draft.add("Resize", picture, "", np.float32([1, 1, 4, 4]), **blocky)), target)


def nonzero_after_backbone(target: Path) -> None:
    draft = Draft()
    picture = draft.input("x", [1, 3, "height", "width"])
    draft.save(_positive_scores(draft, picture), target)


def computed_scales(target: Path) -> None:
    """The model itself scales each picture to a height of 256."""
    draft = Draft()
    picture = draft.input("x", [1, 3, "height", "width"])
    height = draft.add("Cast", draft.add("Shape", picture, start=2, end=3), to=TensorProto.FLOAT)
    scale = draft.add("Div", np.float32(256), height)
    scales = draft.add("Concat", np.ones(2, np.float32), scale, scale, axis=0)
    draft.save(_positive_scores(draft, draft.add("Resize", picture, "", scales, mode="linear")), target)


def experts(target: Path) -> None:
    """Four layers, each of which sends every token to one of eight experts."""
    draft = Draft()
    tokens = draft.input("x", ["tokens", 256])
    for _ in range(4):
        votes = draft.add("MatMul", tokens, draft.weights(256, 8, deviation=1))
        chosen = draft.add("ArgMax", votes, axis=1, keepdims=0)
        total = tokens
        for expert in range(8):
            rows = _places(draft, draft.add("Equal", chosen, np.int64(expert)))
            hidden = draft.add("MatMul", draft.add("GatherND", tokens, rows), draft.weights(256, 512, deviation=0.05))
            answer = draft.add("MatMul", draft.add("Relu", hidden), draft.weights(512, 256, deviation=0.05))
            total = draft.add("ScatterND", total, rows, answer, reduction="add")
        tokens = total
    draft.save(tokens, target)


def length_mask(target: Path) -> None:
    """Silences a recording beyond a length that is an input."""
    draft = Draft()
    sound = draft.input("x", [1, "samples"])
    length = draft.input("length", [1], TensorProto.INT64)
    count = draft.add("Squeeze", draft.add("Shape", sound, start=1))
    is_kept = draft.add("Less", draft.add("Range", np.int64(0), count, np.int64(1)), length)
    draft.save(draft.add("Where", is_kept, sound, np.float32(0)), target)


def _positive_scores(draft: Draft, picture: str) -> str:
    """Sixteen residual convolutions, then the scores above zero, picked by NonZero.

    They are put back in their places, since a list of them would change its length with the rounding of a score near 0.
    """
    x = draft.add("Relu", draft.add("Conv", picture, draft.weights(64, 3, 3, 3, deviation=0.2), strides=[2, 2]))
    for _ in range(16):
        change = draft.add("Conv", x, draft.weights(64, 64, 3, 3, deviation=0.02), pads=[1] * 4)
        x = draft.add("Relu", draft.add("Add", x, change))
    scores = draft.add("Reshape", draft.add("Conv", x, draft.weights(4, 64, 1, 1, deviation=1)), np.int64([-1]))
    places = _places(draft, draft.add("Greater", scores, np.float32(0)))
    zeros = draft.add("ConstantOfShape", draft.add("Shape", scores))
    return draft.add("ScatterND", zeros, places, draft.add("GatherND", scores, places))


def _places(draft: Draft, condition: str) -> str:
    return draft.add("Transpose", draft.add("NonZero", condition))

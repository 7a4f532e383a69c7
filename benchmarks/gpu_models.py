"""The GPU benchmark's models, each as a PyTorch module and as an ONNX file with the same seeded weights.

Time does not depend on what the weights are, and this way the benchmark needs no network.
"""

from __future__ import annotations

import io
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

Arrays = dict[str, np.ndarray]
MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
VOCABULARY = 30522


@dataclass(frozen=True)
class Model:
    name: str
    module: Any
    proto: onnx.ModelProto

    def file(self, batch: int) -> bytes:
        """A picture model gets a fixed batch, as the peer's graph has. MiniLM keeps its free dimensions."""
        if self.name != "minilm":
            for tensor in (*self.proto.graph.input, *self.proto.graph.output):
                tensor.type.tensor_type.shape.dim[0].dim_value = batch
        return self.proto.SerializeToString()

    def inputs(self, batch: int, length: int = 128) -> Arrays:
        random = np.random.default_rng(0)
        if self.name != "minilm":
            return {"input": random.standard_normal((batch, 3, 224, 224), np.float32)}
        ids = random.integers(0, VOCABULARY, (batch, length))
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def build(name: str) -> Model:
    """`name` is "minilm" or one of torchvision's classifiers."""
    import torch

    torch.manual_seed(0)
    return _minilm() if name == "minilm" else _classifier(name)


def quantized(model: Model, batch: int) -> bytes:
    """A picture model in int8, as onnxruntime's quantiser writes it: QDQ, with a scale for each channel of a weight."""
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    feeds = iter([model.inputs(batch)])

    class Reader(CalibrationDataReader):
        def get_next(self) -> Arrays | None:
            return next(feeds, None)

    with tempfile.TemporaryDirectory() as folder:
        floats, integers = Path(folder, "floats.onnx"), Path(folder, "integers.onnx")
        floats.write_bytes(model.file(batch))
        quantize_static(floats, integers, Reader(), per_channel=True)
        return integers.read_bytes()


def _classifier(name: str) -> Model:
    import torch
    import torchvision
    from torch.fx.experimental.optimization import fuse

    module = torchvision.models.get_model(name)
    # Give batch norm the statistics of real activations, or they would fade to zero or leave the range of a half.
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
            torch.nn.init.uniform_(layer.weight, 0.3, 0.6)
            torch.nn.init.uniform_(layer.bias, 0.0, 0.5)
    with torch.no_grad():
        module.train()(torch.randn(4, 3, 224, 224))
    module, file = fuse(module.eval()), io.BytesIO()
    example = (torch.randn(1, 3, 224, 224),)
    torch.onnx.export(module, example, file, input_names=["input"], output_names=["output"], dynamo=False)
    return Model(name, module, onnx.load_from_string(file.getvalue()))


def _minilm() -> Model:
    import torch
    from transformers import BertConfig, BertModel

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            config = BertConfig(vocab_size=VOCABULARY, attn_implementation="sdpa", **MINILM)
            self.bert = BertModel(config, add_pooling_layer=False)

        def forward(self, ids: Any, mask: Any, types: Any) -> Any:
            # Given a mask of two dimensions, transformers reads it on the host, which a CUDA graph cannot hold.
            return self.bert(ids, mask[:, None, None, :].bool(), types).last_hidden_state

    module = Encoder().eval()
    return Model("minilm", module, bert_graph({k: v.numpy() for k, v in module.bert.state_dict().items()}))


def bert_graph(weights: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    """BERT with its attention and GELU spelled out, as exporters write them."""
    nodes, constants = [], []
    hidden, heads = MINILM["hidden_size"], MINILM["num_attention_heads"]

    def op(kind: str, *inputs: Any, **attributes: Any) -> str:
        names = []
        for given in inputs:
            if not isinstance(given, str):
                array = np.asarray(given, np.float32 if isinstance(given, float) else None)
                constants.append(numpy_helper.from_array(array, f"constant{len(constants)}"))
            names.append(given if isinstance(given, str) else constants[-1].name)
        nodes.append(helper.make_node(kind, names, [f"{kind}{len(nodes)}"], f"{kind}{len(nodes)}", **attributes))
        return nodes[-1].output[0]

    def dense(x: str, name: str) -> str:
        return op("Add", op("MatMul", x, weights[f"{name}.weight"].T), weights[f"{name}.bias"])

    def norm(x: str, name: str) -> str:
        affine = (weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return op("LayerNormalization", x, *affine, epsilon=1e-12)

    def by_head(x: str, name: str, perm: list[int]) -> str:
        return op("Transpose", op("Reshape", dense(x, name), [0, 0, heads, hidden // heads]), perm=perm)

    words, types, positions = (weights[f"embeddings.{k}_embeddings.weight"] for k in ("word", "token_type", "position"))
    x = op("Add", op("Gather", words, "input_ids"), op("Gather", types, "token_type_ids"))
    x = norm(op("Add", x, op("Slice", positions, [0], op("Shape", "input_ids", start=1))), "embeddings")
    mask = op("Cast", op("Unsqueeze", "attention_mask", [1, 2]), to=TensorProto.FLOAT)
    mask = op("Mul", op("Sub", 1.0, mask), float(np.finfo(np.float32).min))
    for layer in (f"encoder.layer.{number}" for number in range(MINILM["num_hidden_layers"])):
        q, v = (by_head(x, f"{layer}.attention.self.{name}", [0, 2, 1, 3]) for name in ("query", "value"))
        scores = op("MatMul", q, by_head(x, f"{layer}.attention.self.key", [0, 2, 3, 1]))
        attended = op("MatMul", op("Softmax", op("Add", op("Div", scores, (hidden // heads) ** 0.5), mask)), v)
        attended = op("Reshape", op("Transpose", attended, perm=[0, 2, 1, 3]), [0, 0, hidden])
        x = norm(op("Add", dense(attended, f"{layer}.attention.output.dense"), x), f"{layer}.attention.output")
        wide = dense(x, f"{layer}.intermediate.dense")
        wide = op("Mul", op("Mul", wide, op("Add", op("Erf", op("Div", wide, 2**0.5)), 1.0)), 0.5)
        x = norm(op("Add", dense(wide, f"{layer}.output.dense"), x), f"{layer}.output")
    nodes[-1].output[0] = "output"
    names = ("input_ids", "attention_mask", "token_type_ids")
    inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "length"]) for name in names]
    output = helper.make_tensor_value_info("output", TensorProto.FLOAT, ["batch", "length", hidden])
    graph = helper.make_graph(nodes, "bert", inputs, [output], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

"""Well-known architectures, each as a PyTorch module and as an ONNX file with the same seeded weights.

Time does not depend on what the weights are, and this way the benchmark needs no network.
"""

from __future__ import annotations

import copy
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
BERT_BASE = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}
WHISPER_BASE = {"d_model": 512, "encoder_layers": 6, "encoder_attention_heads": 8, "encoder_ffn_dim": 2048}
BERTS = {"minilm": MINILM, "bert_base": BERT_BASE}
PICTURE, SPECTROGRAM = (3, 224, 224), (80, 3000)
VOCABULARY = 30522


@dataclass(frozen=True)
class Model:
    name: str
    module: Any

    def file(self, batch: int) -> bytes:
        """It gets a fixed batch, as the peer's graph has. A BERT keeps its free dimensions."""
        import torch

        if self.name in BERTS:
            weights = {name: tensor.numpy() for name, tensor in self.module.bert.state_dict().items()}
            return bert_graph(weights, BERTS[self.name]).SerializeToString()
        # An export runs the model.
        place, file = "cuda" if torch.cuda.is_available() else "cpu", io.BytesIO()
        module, example = copy.deepcopy(self.module).to(place), torch.tensor(self.inputs(batch)["input"], device=place)
        torch.onnx.export(module, (example,), file, input_names=["input"], output_names=["output"], dynamo=False)
        return file.getvalue()

    def inputs(self, batch: int, length: int = 128) -> Arrays:
        random = np.random.default_rng(0)
        if self.name not in BERTS:
            shape = SPECTROGRAM if self.name == "whisper_base" else PICTURE
            return {"input": random.standard_normal((batch, *shape), np.float32)}
        ids = random.integers(0, VOCABULARY, (batch, length))
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def build(name: str) -> Model:
    """`name` is one of `BERTS`, "whisper_base" or one of torchvision's classifiers."""
    import torch

    torch.manual_seed(0)
    module = _bert(BERTS[name]) if name in BERTS else _whisper() if name == "whisper_base" else _classifier(name)
    return Model(name, module)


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


def _classifier(name: str) -> Any:
    import torch
    import torchvision
    from torch.fx.experimental.optimization import fuse

    module = torchvision.models.get_model(name)
    for label, parameter in module.named_parameters():
        # These start at zero or near it, which would hide a wrong result.
        if label.endswith(("layer_scale", "heads.head.weight")):
            torch.nn.init.uniform_(parameter, -0.2, 0.2)
    norms = [layer for layer in module.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    if not norms:
        return module.eval()
    # Give batch norm the statistics of real activations, or they would fade to zero or leave the range of a half.
    for layer in norms:
        layer.momentum = None
        torch.nn.init.uniform_(layer.weight, 0.3, 0.6)
        torch.nn.init.uniform_(layer.bias, 0.0, 0.5)
    with torch.no_grad():
        module.train()(torch.randn(4, *PICTURE))
    return fuse(module.eval())


def _whisper() -> Any:
    import torch
    from transformers import WhisperConfig
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.whisper = WhisperEncoder(WhisperConfig(attn_implementation="sdpa", **WHISPER_BASE))

        def forward(self, spectrogram: Any) -> Any:
            return self.whisper(spectrogram).last_hidden_state

    return Encoder().eval()


def _bert(sizes: Mapping[str, int]) -> Any:
    import torch
    from transformers import BertConfig, BertModel

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            config = BertConfig(vocab_size=VOCABULARY, attn_implementation="sdpa", **sizes)
            self.bert = BertModel(config, add_pooling_layer=False)

        def forward(self, ids: Any, mask: Any, types: Any) -> Any:
            # Given a mask of two dimensions, transformers reads it on the host, which a CUDA graph cannot hold.
            return self.bert(ids, mask[:, None, None, :].bool(), types).last_hidden_state

    return Encoder().eval()


def bert_graph(weights: Mapping[str, np.ndarray], sizes: Mapping[str, int] = MINILM) -> onnx.ModelProto:
    """BERT with its attention and GELU spelled out, as exporters write them."""
    nodes, constants = [], []
    hidden, heads = sizes["hidden_size"], sizes["num_attention_heads"]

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
    for layer in (f"encoder.layer.{number}" for number in range(sizes["num_hidden_layers"])):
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

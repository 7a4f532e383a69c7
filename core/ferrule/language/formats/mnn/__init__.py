"""The folders of MNN's llmexport: a graph from embeddings to logits, and the embeddings and tokenizer beside it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from ferrule import ops
from ferrule.errors import ModelError
from ferrule.graph.dtypes import FLOAT32, INT32
from ferrule.graph.ir import Value
from ferrule.kinds.base import check
from ferrule.language.fields import Fields
from ferrule.language.formats.floats import QuantizedProducts
from ferrule.language.formats.mnn.embeddings import read_embeddings
from ferrule.language.formats.mnn.tokens import rules_of_mnn
from ferrule.language.network import Chunk, LanguageNetwork, LoadJob, Outline, TextSide
from ferrule.language.package import MNN
from ferrule.language.sampling import Sampling
from ferrule.ops import Tensor
from ferrule.ops.builder import Builder
from ferrule.readers import mnn
from ferrule.readers.mnn.conversation import Conversation
from ferrule.readers.mnn.model import MnnModel

#: The folder does not keep the model's own limit.
_USUAL_CONTEXT = 32768
_INPUTS = {"input_ids", "attention_mask", "position_ids", "logits_index", "past_key_values"}


def read(job: LoadJob) -> LanguageNetwork:
    config = job.package.fields("config.json").with_defaults(job.package.fields("llm_config.json").values)
    model = cast(MnnModel, mnn.read(job.origin, job.limits))
    model.require_operators()
    return _MnnNetwork(model, Fields("its settings", config.values), job)


def _sampling(config: Fields) -> Sampling:
    """MNN's simpler samplers each apply one cut."""
    kind = config.text("sampler_type", "greedy")
    older = {"top_k": "topK", "top_p": "topP", "min_p": "minP", "repetition_penalty": "penalty"}
    keys = {name: key for name, key in older.items() if name not in config}
    sampling = Sampling.of_file(config, kind not in ("greedy", "penalty"), max_tokens="max_new_tokens", **keys)
    if kind == "mixed":
        return sampling
    return replace(sampling, **{name: getattr(Sampling, name) for name, key in older.items() if key != kind})


@dataclass
class _Survey(Conversation):
    """Finds the shapes of the caches, which older exports leave to be worked out."""

    shapes: list[tuple[int, int, int]] = field(default_factory=list)

    def write(self, x: Tensor) -> Tensor:
        self.shapes.append((1, x.shape[2], x.shape[3]))
        return ops.cache_write(None, x, 0, 1)


class _MnnNetwork(LanguageNetwork):
    format = MNN

    def __init__(self, model: MnnModel, config: Fields, job: LoadJob) -> None:
        self._model = model
        architecture, names = config.text("model_type", "unnamed"), {info.name for info in model.inputs}
        is_known = (
            "input_ids" in names and _INPUTS.issuperset(names) and "logits" in {info.name for info in model.outputs}
        )
        if (
            not is_known
            or config.flag("is_mrope", False)
            or config.text("attention_mask", "float") not in ("float", "int")
        ):
            raise ModelError(f"its architecture is {architecture!r}, which is no decoder of text alone")
        check(
            model.operators()["Attention"], "its graph has no fused Attention. Export it again with a newer llmexport"
        )
        self._scale = config.number("attn_scale", 0.0)
        self._rounds = config.text("memory", "low") == "low"  # otherwise MNN multiplies floats
        self._windows: np.ndarray = np.zeros((1, 1, 1, 1), np.float32)
        if config.text("attention_type", "full") == "mix":
            self._windows = np.array([0, config.count("sliding_window")], np.float32).reshape(2, 1, 1, 1, 1)
        elif config.text("attention_type", "full") == "sliding":
            self._windows += config.whole("sliding_window", 0)
        self._embeddings, is_tied = read_embeddings(model, config, job.origin)
        size = self._embeddings.shape[0]
        self._products = QuantizedProducts(job.bits, job.threads, size) if job.bits else None
        weight_bytes = {"graph": model.weight_bytes}
        if not is_tied:
            weight_bytes[f"{self._embeddings.type} embeddings"] = sum(piece.nbytes for piece in self._embeddings.pieces)
        outline = Outline(
            architecture=architecture,
            vocabulary_size=size,
            context=config.count("max_all_tokens", _USUAL_CONTEXT),
            caches=tuple(shape[1:] for shape in model.cache_shapes() or self._surveyed(job)),
            weight_bytes=weight_bytes,
            scores_last_alone="logits_index" not in names,
        )
        check(outline.caches, "its graph keeps no cache, so it generates no text")
        package = job.package
        super().__init__(outline, lambda: TextSide(rules_of_mnn(package, config), _sampling(config)))

    def advance(self, chunk: Chunk, caches: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        builder = ops.current()
        builder.rounds_activations, builder.replaces_product = self._rounds, self._products
        conversation = Conversation(chunk.position, list(caches), self._scale)
        logits = self._logits(conversation, self._embeddings.rows(chunk.ids), is_last_alone=chunk.rows.shape[0] == 1)
        return logits.reshape([chunk.rows.shape[0], self.outline.vocabulary_size]), conversation.caches

    def _logits(self, conversation: Conversation, embedded: Tensor, is_last_alone: bool) -> Tensor:
        inputs = {
            "input_ids": embedded[:, None],
            "attention_mask": ops.tensor(self._windows),
            "position_ids": (ops.arange(embedded.shape[0], INT32) + conversation.positions)[None],
            "logits_index": ops.tensor([-1 if is_last_alone else 0], INT32),
            "past_key_values": ops.tensor(np.zeros((1, 2, 1, 0, 1, 1), np.float32)),
        }
        return self._model.trace_in(conversation, inputs, ["logits"])[0]

    def _surveyed(self, job: LoadJob) -> list[tuple[int, int, int]]:
        with Builder(job.limits):
            survey = _Survey(Tensor(Value(INT32, (1,))), [])
            self._logits(survey, Tensor(Value(FLOAT32, (1, self._embeddings.shape[1]))), is_last_alone=True)
        return survey.shapes

"""The folders of onnxruntime-genai and optimum, whose ONNX graph takes the past keys and values and gives the new."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from ferrule import ops
from ferrule.errors import ModelError
from ferrule.graph.dtypes import FLOAT32, is_float
from ferrule.graph.ir import needed_nodes
from ferrule.kinds.base import check
from ferrule.language.fields import Fields
from ferrule.language.formats.floats import QuantizedProducts
from ferrule.language.network import Chunk, LanguageNetwork, LoadJob, Outline, TextSide
from ferrule.language.package import GENAI, Package
from ferrule.language.sampling import Sampling
from ferrule.language.text.tokenizer_files import generation_defaults, rules_of_files
from ferrule.ops import Tensor
from ferrule.readers import onnx
from ferrule.readers.onnx.interpreter import Interpreter
from ferrule.readers.onnx.model import OnnxModel
from ferrule.readers.onnx.structure import OnnxGraph, OnnxNode

_USUAL_NAMES = {
    "input_ids": "input_ids",
    "attention_mask": "attention_mask",
    "position_ids": "position_ids",
    "past_key_names": "past_key_values.%d.key",
    "past_value_names": "past_key_values.%d.value",
    "logits": "logits",
    "present_key_names": "present.%d.key",
    "present_value_names": "present.%d.value",
}
_BRANCH = "use_cache_branch"
_PRODUCTS = ("MatMul", "com.microsoft.MatMulNBits")


class _Settings(NamedTuple):
    """What a folder's configuration says. Its graph may leave any size open."""

    architecture: str
    names: dict[str, str]
    vocabulary_size: int
    context: int
    key_heads: int | None
    depth: int | None
    text_side: Callable[[], TextSide]


def _of_genai(package: Package) -> _Settings:
    config = package.fields("genai_config.json")
    model, search = config.section("model"), config.section("search")
    decoder, kind, context = model.section("decoder"), model.text("type"), model.count("context_length")
    check("pipeline" not in decoder and "encoder" not in model, "it is a {!r} in several graphs, not one decoder", kind)
    given = Fields(decoder.place, {**decoder.section("inputs").values, **decoder.section("outputs").values})
    return _Settings(
        architecture=kind,
        names={role: given.text(role, usual) for role, usual in _USUAL_NAMES.items()},
        vocabulary_size=model.count("vocab_size"),
        context=context,
        key_heads=decoder.count("num_key_value_heads", None),
        depth=decoder.count("head_size", None),
        text_side=lambda: TextSide(
            rules_of_files(package, model.ids("eos_token_id")),
            Sampling.of_file(search, search.flag("do_sample", False)),
        ),
    )


def _of_optimum(package: Package) -> _Settings:
    config = package.fields("config.json")
    kind = config.text("model_type")
    check(not config.flag("is_encoder_decoder", False), "its architecture is {!r}, which has an encoder too", kind)
    inner = config.section("text_config") if "text_config" in config else config
    heads = inner.count("num_attention_heads", None) or inner.count("n_head", None)
    width = inner.count("hidden_size", None) or inner.count("n_embd", None)
    return _Settings(
        architecture=kind,
        names=_USUAL_NAMES,
        vocabulary_size=inner.count("vocab_size"),
        context=inner.count("n_positions", None) or inner.count("max_position_embeddings", 2048),
        key_heads=inner.count("num_key_value_heads", heads),
        depth=inner.count("head_dim", heads and width and width // heads),
        text_side=lambda: TextSide(rules_of_files(package, config.ids("eos_token_id")), generation_defaults(package)),
    )


def read(job: LoadJob) -> LanguageNetwork:
    settings = (_of_genai if job.package.format == GENAI else _of_optimum)(job.package)
    model = cast(OnnxModel, onnx.read(job.origin, job.limits))
    model.require_operators()
    return _ExportedNetwork(model, settings, job)


class _ExportedNetwork(LanguageNetwork):
    def __init__(self, model: OnnxModel, settings: _Settings, job: LoadJob) -> None:
        self.format = job.package.format
        self._model, self._names = model, settings.names
        self._declared = {info.name: info for info in (*model.inputs, *model.outputs)}
        self._pasts, self._presents = self._cache_names("past"), self._cache_names("present")
        self._check_interface(settings.architecture)
        logits = self._declared[self._names["logits"]].shape or (None,) * 3
        check(len(logits) == 3, "its logits have the shape {}", logits)
        size = logits[2] if isinstance(logits[2], int) else settings.vocabulary_size
        self._products = QuantizedProducts(job.bits, job.threads, size) if job.bits else None
        self._hidden, self._head = _head_of(model.graph, self._names["logits"])
        self._switch, longest_short = _switch_of(model.graph, self._names["attention_mask"])
        readers = {node.operator for node in model.graph.nodes if not {*self._pasts}.isdisjoint(node.reads())}
        outline = Outline(
            architecture=settings.architecture,
            vocabulary_size=size,
            context=settings.context,
            caches=tuple(self._cache_shape(name, settings) for name in self._pasts),
            weight_bytes=_bytes_by_type(model.graph),
            longest_short=longest_short,
            caches_grow=readers != {"com.microsoft.GroupQueryAttention"},
            scores_last_alone=logits[1] == 1,
        )
        super().__init__(outline, settings.text_side)

    def advance(self, chunk: Chunk, caches: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        ops.current().replaces_product = self._products
        graph, interpreter = self._model.graph, Interpreter(self._model.functions)
        feeds = self._feeds(chunk, caches)
        if self._switch is not None:  # the mask's length is not the whole sequence's
            graph = replace(graph, nodes=[node for node in graph.nodes if node is not self._switch])
            feeds[self._switch.outputs[0]] = chunk.is_long[0] > 0
        x, *presents = cast(list[Tensor], interpreter.run(graph, feeds, [self._hidden, *self._presents]))
        if chunk.ids.shape[0] != 1 and not self.outline.scores_last_alone:
            x = ops.take(x, chunk.rows, -2)
        # The head is a large part of the work, and a prompt needs it for one token.
        head = replace(graph, nodes=self._head)
        x = cast(Tensor, interpreter.run(head, {self._hidden: x}, [self._names["logits"]])[0])
        logits = x.astype(FLOAT32).reshape([chunk.rows.shape[0], self.outline.vocabulary_size])
        return logits, [present.astype(FLOAT32) for present in presents]

    def _feeds(self, chunk: Chunk, caches: Sequence[Tensor]) -> dict[str, Tensor]:
        tokens, held = chunk.ids.shape[0], caches[0].shape[2]
        feeds = {self._names["input_ids"]: chunk.ids[None], **dict(zip(self._pasts, caches))}
        if self.outline.caches_grow:
            mask, positions = ops.full([held + tokens], True), ops.arange(tokens) + ops.tensor(held, np.int64)
            feeds[_BRANCH] = ops.tensor([bool(held != 0)])
        else:  # GroupQueryAttention counts the ones, and writes in place if the mask is as long as the cache
            mask = ops.arange(held, np.int32) < chunk.position + ops.tensor(tokens, np.int32)
            positions = ops.arange(tokens, np.int32) + chunk.position
        feeds.update({self._names["attention_mask"]: mask[None], self._names["position_ids"]: positions[None]})
        return {info.name: feeds[info.name].astype(info.dtype) for info in self._model.inputs}

    def _cache_names(self, time: str) -> list[str]:
        patterns = [self._names[f"{time}_{part}_names"] for part in ("key", "value")]
        check(all("%d" in pattern for pattern in patterns), "the names of its caches, {}, have no %d", patterns)
        names = (pattern.replace("%d", str(layer)) for layer in itertools.count() for pattern in patterns)
        return list(itertools.takewhile(self._declared.__contains__, names))

    def _check_interface(self, architecture: str) -> None:
        names, inputs = self._names, {info.name for info in self._model.inputs}
        if names["logits"] not in self._model.graph.outputs or names["input_ids"] not in inputs:
            raise ModelError(
                f"its architecture is {architecture!r}, whose graph does not turn token ids into logits. "
                "Open its .onnx file with ferrule.load"
            )
        if not self._pasts or len(self._pasts) != len(self._presents) or not inputs.issuperset(self._pasts):
            raise ModelError(
                f"its graph, a {architecture!r}, does not take past keys and values and give the present ones. "
                "Export it with --task text-generation-with-past"
            )
        known = {*self._pasts, _BRANCH, *(names[role] for role in ("input_ids", "attention_mask", "position_ids"))}
        unknown = sorted({re.sub(r"\d+", "N", name) for name in inputs - known} | self._model.boxed)
        check(not unknown, "its architecture is {!r}, whose graph takes {} too", architecture, ", ".join(unknown))

    def _cache_shape(self, name: str, settings: _Settings) -> tuple[int, int]:
        info = self._declared[name]
        shape = info.shape or (None,) * 4
        fits = len(shape) == 4 and not isinstance(shape[2], int) and is_float(info.dtype)
        check(fits, "{!r} is {} {}, not floats of [batch, heads, a free length, depth]", name, info.dtype, shape)
        heads = shape[1] if isinstance(shape[1], int) else settings.key_heads
        depth = shape[3] if isinstance(shape[3], int) else settings.depth
        check(heads and depth, "neither its graph nor its configuration gives the shape of {!r}", name)
        return cast(int, heads), cast(int, depth)


def _switch_of(graph: OnnxGraph, mask: str) -> tuple[OnnxNode | None, int | None]:
    """The comparison by which Phi-3's graph chooses its angles, and the length that it compares the mask's with."""
    producers = {output: node for node in graph.nodes for output in node.outputs}
    for branch in (node for node in graph.nodes if node.operator == "If" and node.inputs):
        switch = producers.get(branch.inputs[0])
        if switch is None or switch.operator != "Greater" or len(switch.inputs) != 2:
            continue
        length, bound = switch.inputs
        value = producers[bound].attributes.get("value") if bound in producers else graph.initializers.get(bound)
        is_of_mask = any(mask in node.inputs for node in needed_nodes(graph.nodes, [length], OnnxNode.reads))
        if is_of_mask and isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind == "i":
            return switch, int(value.item())
    return None, None


def _head_of(graph: OnnxGraph, logits: str) -> tuple[str, list[OnnxNode]]:
    """The input of the last product, and the nodes that make logits of each of its rows by itself."""
    producers = {output: node for node in graph.nodes for output in node.outputs}
    node = producers.get(logits)
    while node and node.operator == "Cast" and node.inputs:
        node = producers.get(node.inputs[0])
    if node is None or node.operator not in _PRODUCTS or not node.inputs:
        return logits, []
    hidden = node.inputs[0]
    head = needed_nodes([other for other in graph.nodes if hidden not in other.outputs], [logits], OnnxNode.reads)
    needs_more = any(name in graph.inputs for other in head for name in other.reads())
    return (logits, []) if needs_more else (hidden, head)


def _bytes_by_type(graph: OnnxGraph) -> dict[str, int]:
    names = {
        node.inputs[1]: f"int{node.attributes.get('bits', 4)}"
        for node in graph.nodes
        if node.operator == "com.microsoft.MatMulNBits" and len(node.inputs) > 1
    }
    totals: Counter[str] = Counter()
    for name, array in graph.initializers.items():
        totals[names.get(name, str(array.dtype))] += array.nbytes
    return dict(totals)

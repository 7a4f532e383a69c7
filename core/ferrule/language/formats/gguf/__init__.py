"""llama.cpp's files, which hold the weights, the configuration and the tokenizer."""

from __future__ import annotations

import functools
import math
import re

import numpy as np

from ferrule.graph.mapped import drop_pages
from ferrule.kinds.base import check
from ferrule.language.decoder.architecture import Architecture
from ferrule.language.decoder.graph import DecoderNetwork
from ferrule.language.decoder.matrices import WeightMatrix
from ferrule.language.decoder.weights import DecoderWeights, StoredTensor
from ferrule.language.formats.gguf import blocks, metadata
from ferrule.language.formats.gguf.header import GgufHeader, TensorEntry, read_header
from ferrule.language.formats.gguf.tokens import embedded_rules
from ferrule.language.network import LanguageNetwork, LoadJob, TextSide
from ferrule.language.package import GGUF
from ferrule.readers.files import Contents
from ferrule.readers.origin import Origin

_NAMES = {
    "embedding": "token_embd",
    "final_norm": "output_norm",
    "head": "output",
    "attention_norm": "blk.{}.attn_norm",
    "q": "blk.{}.attn_q",
    "k": "blk.{}.attn_k",
    "v": "blk.{}.attn_v",
    "qkv": "blk.{}.attn_qkv",
    "query_norm": "blk.{}.attn_q_norm",
    "key_norm": "blk.{}.attn_k_norm",
    "output": "blk.{}.attn_output",
    "attention_result_norm": "blk.{}.post_attention_norm",
    "feed_norm": "blk.{}.ffn_norm",
    "gate": "blk.{}.ffn_gate",
    "up": "blk.{}.ffn_up",
    "gate_up": "blk.{}.ffn_up",
    "down": "blk.{}.ffn_down",
    "feed_result_norm": "blk.{}.post_ffw_norm",
}
_ROTATED = re.compile(r"blk\.\d+\.attn_[qk]\.(weight|bias)")


def read(job: LoadJob) -> LanguageNetwork:
    header = read_header(job.origin.contents)
    fields = header.metadata
    check(fields.whole("split.no", 0) == 0, "it is a later part of a model. Load the part that is numbered 00001")
    metadata.check_architecture(fields)
    tensors = _stored_tensors(job.origin, header)
    architecture = metadata.architecture_of(fields, functools.partial(_take_factors, tensors))
    if architecture.name == "llama":
        tensors.update({name: _halved(tensors[name], architecture) for name in filter(_ROTATED.fullmatch, tensors)})
    weights = DecoderWeights(architecture, tensors, _NAMES, job)
    return DecoderNetwork(
        GGUF, architecture, weights, lambda: TextSide(embedded_rules(fields), metadata.sampling_of(fields))
    )


def _parts(origin: Origin, first: GgufHeader) -> list[tuple[Contents, GgufHeader]]:
    """A large model is split into several files."""
    parts, count = [(origin.contents, first)], first.metadata.whole("split.count", 1)
    assert origin.path is not None
    stem = origin.path.name.removesuffix(f"-00001-of-{count:05}.gguf")
    check(count <= 1 or stem != origin.path.name, "it is one of {} parts. Give the parts their names back", count)
    for number in range(2, count + 1):
        contents = origin.beside(f"{stem}-{number:05}-of-{count:05}.gguf")
        header = read_header(contents)
        contents.part(0, header.length)  # only parts are kept for a later reading
        parts.append((contents, header))
    return parts


def _stored_tensors(origin: Origin, first: GgufHeader) -> dict[str, StoredTensor]:
    parts, tensors = _parts(origin, first), {}
    blocks.check_types({entry.type for _, header in parts for entry in header.tensors.values()})
    for contents, header in parts:
        reached = 0
        for name, entry in sorted(header.tensors.items(), key=lambda item: item[1].offset):
            check(name not in tensors and entry.offset >= reached, "{!r} overlaps another tensor", name)
            reached = entry.offset + _length(entry)
            check(reached <= contents.size, "it is cut short, inside {!r}. Download it again", name)
            tensors[name] = StoredTensor(entry.shape, functools.partial(_matrix, contents, entry))
    return tensors


def _length(entry: TensorEntry) -> int:
    return math.prod(entry.shape[:-1]) * blocks.row_bytes(entry.type, entry.shape[-1])


def _matrix(contents: Contents, entry: TensorEntry) -> WeightMatrix:
    raw = contents.part(entry.offset, _length(entry))
    matrix = blocks.matrix_of(entry.type, raw, math.prod(entry.shape[:-1]), entry.shape[-1])
    drop_pages(raw)
    return matrix


def _take_factors(tensors: dict[str, StoredTensor], name: str) -> np.ndarray | None:
    stored = tensors.pop(f"{name}.weight", None)
    if stored is None:
        return None
    values = stored.read().contents if len(stored.shape) == 1 and stored.shape[0] else None
    check(isinstance(values, np.ndarray), "{!r} is not a vector of floats", name)
    with np.errstate(all="ignore"):
        return np.asarray(values, np.float64)[0]


def _halved(stored: StoredTensor, architecture: Architecture) -> StoredTensor:
    """Llama's files put the two channels of each rotated pair side by side. Here they are half a rotation apart."""
    depth, rotated = architecture.depth, 2 * len(architecture.layers[0].rotation.frequencies)

    def read() -> WeightMatrix:
        in_head = np.r_[0:rotated:2, 1:rotated:2, rotated:depth]
        order = (np.arange(0, stored.shape[0], depth)[:, None] + in_head).ravel()
        return stored.read().mapped(lambda piece: piece[order] if len(stored.shape) == 2 else piece[:, order])

    return StoredTensor(stored.shape, read)

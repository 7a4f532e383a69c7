"""The request from which the runtime prepares a language model, shares it and caches it."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, cast

from ferrule.errors import ConfigError
from ferrule.language import package as formats
from ferrule.language.network import LanguageNetwork, LoadJob, Outline, TextSide
from ferrule.language.package import Package
from ferrule.readers import read_with
from ferrule.readers.files import ModelFile, digest_of
from ferrule.runtime.feeding import Face
from ferrule.runtime.request import Request
from ferrule.settings import Settings
from ferrule.system.spill import Spill, spill_folders

if TYPE_CHECKING:
    from ferrule.readers.model import Model
    from ferrule.readers.origin import Origin

_BITS = {"int8": 8, "int4": 4}
_READERS = {
    formats.SAFETENSORS: "safetensors",
    formats.GGUF: "gguf",
    formats.GENAI: "onnx",
    formats.OPTIMUM: "onnx",
    formats.MNN: "mnn",
}


@dataclass
class LanguageFace(Face):
    outline: Outline
    text_side: TextSide


def bits_of(weights: object) -> int | None:
    if weights is not None and not (isinstance(weights, str) and weights in _BITS):
        raise ConfigError(f'`weights` is None, "int8" or "int4", not {weights!r}')
    return _BITS.get(cast(str, weights))


class LanguageRequest(Request):
    def __init__(self, package: Package, settings: Settings, bits: int | None) -> None:
        super().__init__(package.main, settings, None, None, None)
        self.package = package
        self._bits = bits

    @cached_property
    def text_digest(self) -> str:
        texts = self.package.texts
        return digest_of([repr({name: len(texts[name]) for name in texts}).encode(), *texts.values()])

    @cached_property
    def identity(self) -> str:
        return repr([super().identity, self.package.format, self._bits, self.text_digest])

    def read(self, kept: Sequence[ModelFile] = ()) -> LanguageNetwork:
        reader = importlib.import_module(f"ferrule.language.formats.{_READERS[self.package.format]}")
        spill, settings = Spill(spill_folders(self.settings)), self.settings

        def network_of(origin: Origin) -> LanguageNetwork:
            return reader.read(
                LoadJob(self.package, origin, settings.limits, self._bits, settings.threads, spill.moved)
            )

        try:
            return cast(LanguageNetwork, read_with(network_of, self.found, spill, kept))
        finally:
            spill.close()

    def face_of(self, model: Model) -> LanguageFace:
        network = cast(LanguageNetwork, model)
        inputs, outputs = network.inputs, network.outputs
        return LanguageFace(inputs, inputs, outputs, frozenset(), {}, False, network.outline, network.text_side())

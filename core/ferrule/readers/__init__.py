"""Opens a model: finds its bytes, tells its format by content, and hands it to that format's reader."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ferrule.errors import ConfigError, Defect, ModelError
from ferrule.interruptions import is_interruption
from ferrule.readers.files import ModelFile
from ferrule.readers.formats import format_of
from ferrule.readers.origin import Found, Origin, Source
from ferrule.settings import Limits
from ferrule.system.spill import Spill

if TYPE_CHECKING:
    from ferrule.readers.model import Model

__all__ = ["Source", "read_model", "read_with"]


def read_model(
    source: Source | Found,
    limits: Limits | None = None,
    signature: str | None = None,
    spill: Spill | None = None,
    kept: Sequence[ModelFile] = (),
) -> Model:
    """Weights are copied to `spill`, if there is one. With `kept` files of an earlier reading, none is opened."""
    return read_with(lambda origin: _read(origin, limits or Limits(), signature), source, spill, kept)


def read_with(
    reader: Callable[[Origin], Model], source: Source | Found, spill: Spill | None, kept: Sequence[ModelFile]
) -> Model:
    from ferrule.readers.memo import numbering_nodes

    with Origin(source, spill, kept) as origin, numbering_nodes():
        try:
            model = reader(origin)
            model.files = origin.files()
        except Exception as error:
            if is_interruption(error):
                raise
            _explain(error, f"Cannot load {origin.label}")
            raise
    model.hub_file = origin.hub_file
    return model


def _read(origin: Origin, limits: Limits, signature: str | None) -> Model:
    name = format_of(origin.contents)
    if signature is not None and name not in ("tflite", "bundle"):
        raise ConfigError(f"Only TFLite models have signatures, and this one is {name.upper()}. Leave it out")
    reader = importlib.import_module(f"ferrule.readers.{name}")
    return reader.read(origin, limits) if signature is None else reader.read(origin, limits, signature)


def _explain(error: Exception, place: str) -> None:
    """Name the file in an error of the model's, and raise Ferrule's own error for one of Python's."""
    if isinstance(error, ModelError):
        error.args = (f"{place}: {error}",)
    elif isinstance(error, OSError):
        raise ModelError(f"{place}: {error.strerror}") from error
    elif isinstance(error, RecursionError):
        raise ModelError(f"{place}: its graphs nest too deeply") from None
    elif isinstance(error, Defect.SIGNS):
        raise Defect.of(error, place) from error

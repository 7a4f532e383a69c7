"""Opens a model: finds its bytes, tells its format by content, and hands it to that format's reader."""

from __future__ import annotations

import importlib
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ferrule.errors import ConfigError, Defect, ModelError
from ferrule.interruptions import is_interruption
from ferrule.readers import hub
from ferrule.readers.files import Contents, ModelFile
from ferrule.readers.origin import Found, Origin, Source
from ferrule.settings import Limits
from ferrule.system.spill import Spill

if TYPE_CHECKING:
    from ferrule.readers.model import Model

__all__ = ["Source", "read_model", "read_with"]

_NOT_MODELS = {
    b"version https://git-lfs": "a Git LFS pointer, not the model itself. Run `git lfs pull`",
    b"<!doctype html": "an HTML page. Download the raw file, not the page that shows it",
    b"<html": "an HTML page. Download the raw file, not the page that shows it",
    b"\x80\x02": "a Python pickle, such as a PyTorch checkpoint. Export it with torch.onnx.export",
    b"\x80\x04\x95": "a Python pickle, such as a PyTorch checkpoint. Export it with torch.onnx.export",
    b"\x89hdf": "an HDF5 file, such as a Keras model. Convert it to .tflite or .onnx",
    b"gguf": f"a GGUF file. {hub.LANGUAGE_ADVICE}",
    b"\x93numpy": "a numpy array, not a model. Pass it as an input",
    b"\xff\xd8\xff": "a JPEG picture, not a model. Pass it as an input",
    b"\x89png": "a PNG picture, not a model. Pass it as an input",
    b"\x1f\x8b\x08": "a gzip archive. Unpack it first",
}
_OTHER_FLATBUFFERS = {
    b"ORTM": "in onnxruntime's own .ort format. Load the .onnx file that it was made from",
    b"ET12": "an ExecuTorch program. Export the model with torch.onnx.export",
}


def _format_of(contents: Contents) -> str:
    data = contents.read(0, 512)
    if not data:
        raise ModelError("it is empty. Download or export it again")
    if data[4:8] == b"TFL3":
        return "tflite"
    if data[:64].lstrip(b"\0").startswith(b"PK\x03\x04"):  # MediaPipe puts zeros in front, to align the members
        return "bundle"
    if data[4:8] in _OTHER_FLATBUFFERS:
        raise ModelError(f"it is {_OTHER_FLATBUFFERS[data[4:8]]}")
    if _is_flatbuffer(data, contents.size):
        return "mnn"
    start = data.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for magic, description in _NOT_MODELS.items():
        if start.startswith(magic):
            raise ModelError(f"it is {description}")
    if data[8:10] == b'{"':
        raise ModelError(
            "it is a safetensors file, which holds weights but no graph. Export the model to ONNX, or if it is a "
            "language model, open its folder with ferrule.load_language_model"
        )
    return "onnx"


def _is_flatbuffer(data: bytes, size: int) -> bool:
    """MNN files have no magic number, but start with the small offset of a table that points back to its layout."""
    root = int.from_bytes(data[:4], "little")
    if not 4 < root < min(len(data) - 4, 256) or root % 4:
        return False
    return 4 <= root - struct.unpack_from("<i", data, root)[0] < size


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
    name = _format_of(origin.contents)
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

"""Tells a file's format by its content, and says what it is if it is no model."""

from __future__ import annotations

import re
import struct

from ferrule.errors import ModelError
from ferrule.readers import hub
from ferrule.readers.files import Contents

_TNN_WEIGHTS = (b"\x02\x00\xbc\xfa", b"\x04\x00\xbc\xfa")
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
    **dict.fromkeys((b"\xff\xfe", b"\xfe\xff"), "text in UTF-16. If it is a .tnnproto file, save it as UTF-8"),
}
_OTHER_FLATBUFFERS = {
    b"ORTM": "in onnxruntime's own .ort format. Load the .onnx file that it was made from",
    b"ET12": "an ExecuTorch program. Export the model with torch.onnx.export",
}


def format_of(contents: Contents) -> str:
    data = contents.read(0, 512)
    if data[4:8] == b"TFL3":
        return "tflite"
    if data[:64].lstrip(b"\0").startswith(b"PK\x03\x04"):  # MediaPipe puts zeros in front, to align the members
        return "bundle"
    if is_tnn_graph(data) or data.startswith(_TNN_WEIGHTS):
        return "tnn"
    if data[4:8] in _OTHER_FLATBUFFERS:
        raise ModelError(f"it is {_OTHER_FLATBUFFERS[data[4:8]]}")
    if _is_flatbuffer(data, contents.size):
        return "mnn"
    refuse_other_kinds(data, "it")
    if data[8:10] == b'{"':
        raise ModelError(
            "it is a safetensors file, which holds weights but no graph. Export the model to ONNX, or if it is a "
            "language model, open its folder with ferrule.load_language_model"
        )
    return "onnx"


def is_tnn_graph(data: bytes) -> bool:
    """Its first record is three counts, and then a version."""
    return re.match(rb'(\xef\xbb\xbf)?["\s]*\d+[ \t]+\d+[ \t]+\d+[ \t]*(\d{10}[ \t]*)?,', data) is not None


def refuse_other_kinds(data: bytes, subject: str) -> None:
    """Raise if the first bytes are those of a file that people mistake for a model, or for a part of one."""
    if not data:
        raise ModelError(f"{subject} is empty. Download or export it again")
    start = data.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for magic, description in _NOT_MODELS.items():
        if start.startswith(magic):
            raise ModelError(f"{subject} is {description}")


def _is_flatbuffer(data: bytes, size: int) -> bool:
    """MNN files have no magic number, but start with the small offset of a table that points back to its layout."""
    root = int.from_bytes(data[:4], "little")
    if not 4 < root < min(len(data) - 4, 256) or root % 4:
        return False
    return 4 <= root - struct.unpack_from("<i", data, root)[0] < size

"""MediaPipe's .task files: zip archives of TFLite models, and of other such archives."""

from __future__ import annotations

import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath

from ferrule.errors import ConfigError, ModelError
from ferrule.readers import tflite
from ferrule.readers.archive import open_archive, reporting_damage
from ferrule.readers.files import Contents
from ferrule.readers.limits import Allowance, check_limit
from ferrule.readers.model import Model
from ferrule.readers.origin import Origin
from ferrule.records import TensorInfo
from ferrule.settings import Limits


def _models(
    contents: Contents, limits: Limits, unpacked: Allowance, within: tuple[str, ...] = ()
) -> Iterator[tuple[str, Callable[[], bytes]]]:
    """The path of each model, and a function that unpacks it. They are told by content: some have no suffix."""
    check_limit(limits, "nesting", len(within))
    archive = open_archive(contents)

    def unpack(member: zipfile.ZipInfo) -> bytes:
        unpacked.spend(member.file_size)
        with archive.open(member) as stream:
            return stream.read(member.file_size)

    for member in archive.infolist():
        with archive.open(member) as stream:
            start = stream.read(64)
        path = (*within, member.filename)
        if start[4:8] == b"TFL3":
            yield "/".join(path), partial(unpack, member)
        elif member.filename.endswith(".task") and start.lstrip(b"\0").startswith(b"PK"):
            yield from _models(Contents(unpack(member)), limits, unpacked, path)


def _choose(paths: list[str], signature: str | None) -> tuple[str, str | None]:
    """A model's path, and which of its own signatures is meant."""
    if not paths:
        raise ModelError(
            "it is a zip archive with no TFLite model, such as a PyTorch checkpoint. "
            "Unpack it, or export it with torch.onnx.export"
        )
    stems = Counter(PurePosixPath(path).stem for path in paths)
    name, _, key = (signature or "").partition(":")
    found = [path for path in paths if path == name]
    found = found or [path for path in paths if name in (PurePosixPath(path).name, PurePosixPath(path).stem)]
    if len(found) == 1:
        return found[0], key or None
    if len(paths) == 1:
        return paths[0], signature
    names = [PurePosixPath(path).stem if stems[PurePosixPath(path).stem] == 1 else path for path in paths]
    problem = f"holds {len(paths)} models" if signature is None else f"has no single model {signature!r}"
    raise ConfigError(f"The bundle {problem}. Choose one as the signature: {', '.join(map(repr, names))}")


def _for_one_item(info: TensorInfo) -> TensorInfo:
    """MediaPipe gives a bundle's models one item at a time, so a batch that alone is free is 1 there."""
    is_batched = info.shape is not None and len(info.shape) > 1 and info.shape[0] is None
    rest = (info.shape or ())[1:]
    return replace(info, shape=(1, *rest)) if is_batched and None not in rest else info


def read(origin: Origin, limits: Limits, signature: str | None = None) -> Model:
    with reporting_damage("it is a zip archive that"):
        models = dict(_models(origin.contents, limits, Allowance(limits, "tensor_bytes")))
    path, key = _choose(list(models), signature)
    with reporting_damage("it is a zip archive that"):
        content = models[path]()
    model = tflite.read(origin.member(content), limits, key)
    model.accepted_inputs = model.inputs  # a run may still give any batch
    model.inputs = [*map(_for_one_item, model.inputs)]
    return model

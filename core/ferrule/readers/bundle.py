"""MediaPipe's .task files: zip archives of TFLite models, and of other such archives."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from ferrule.errors import ConfigError, ModelError
from ferrule.interruptions import is_interruption
from ferrule.readers import tflite
from ferrule.readers.files import Contents
from ferrule.readers.limits import Allowance, check_limit
from ferrule.readers.model import Model
from ferrule.readers.origin import Origin
from ferrule.settings import Limits

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, OverflowError, RuntimeError, ValueError)


class _Stream(io.RawIOBase):
    """Contents as a file, so that a large archive of something else is refused without being read."""

    def __init__(self, contents: Contents) -> None:
        self._contents, self._at = contents, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        at = offset + (0, self._at, self._contents.size)[whence]
        if at < 0:
            raise OSError("an offset points outside the file")
        self._at = at
        return at

    def read(self, size: int = -1) -> bytes:
        data = self._contents.read(self._at, self._contents.size if size < 0 else size)
        self._at += len(data)
        return data


def _models(
    contents: Contents, limits: Limits, unpacked: Allowance, within: tuple[str, ...] = ()
) -> Iterator[tuple[str, Callable[[], bytes]]]:
    """The path of each model, and a function that unpacks it. They are told by content: some have no suffix."""
    check_limit(limits, "nesting", len(within))
    archive = zipfile.ZipFile(_Stream(contents))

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


def _unless_damaged(action: Callable[[], Any]) -> Any:
    try:
        return action()
    except _DAMAGE as error:
        if is_interruption(error):
            raise
        raise ModelError(f"it is a zip archive that is damaged or cut short ({error}). Download it again") from None


def read(origin: Origin, limits: Limits, signature: str | None = None) -> Model:
    models = _unless_damaged(lambda: dict(_models(origin.contents, limits, Allowance(limits, "tensor_bytes"))))
    path, key = _choose(list(models), signature)
    return tflite.read(origin.member(_unless_damaged(models[path])), limits, key)

"""Where a model comes from: its own bytes, and the weights that it keeps in files of their own."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from ferrule.errors import ModelError
from ferrule.interruptions import is_interruption
from ferrule.readers import hub
from ferrule.readers.files import Contents, FileContents, KeptContents, ModelFile
from ferrule.system.spill import Spill

Source = str | os.PathLike[str] | bytes | bytearray | memoryview


class Found(NamedTuple):
    """A model's absolute path or its bytes, and for one from the hub its address with the commit."""

    where: Path | bytes
    hub_file: hub.HubFile | None = None


def find_model(source: Source) -> Found:
    """A model on Hugging Face is downloaded first."""
    if isinstance(source, bytes | bytearray | memoryview):
        return Found(bytes(source))
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"A model is a path, bytes or an hf:// address, not {type(source).__name__}")
    if isinstance(source, str) and source.startswith(("http://", "https://")):
        raise ModelError(f"{source!r} is a web address. Download the file first, or write it as hf://owner/repo/path")
    if isinstance(source, str) and source.startswith(hub.PREFIX):
        address = hub.HubFile.parse(source)
        path = address.download()
        return Found(path, address.pinned(path))
    return Found(Path(os.path.expanduser(os.fsdecode(source))).absolute())


class Origin:
    """A model's files while it is read. Weights come only from the model's folder or below it."""

    def __init__(self, source: Source | Found, spill: Spill | None = None, kept: Sequence[ModelFile] = ()) -> None:
        where, self.hub_file = source if isinstance(source, Found) else find_model(source)
        self.path = None if isinstance(where, bytes) else where
        self.label = "the model's bytes" if isinstance(where, bytes) else repr(str(where))
        self._spill = spill
        self._kept = tuple(kept)
        self._opened: dict[Path, FileContents] = {}
        self._by_name: dict[str, Contents] = {name: KeptContents(file) for file in kept for name in file.names}
        self._needed_whole: set[Contents] = set()
        self._latest: Contents | None = None
        if isinstance(where, bytes):
            self.contents = Contents(where, spill)
        elif kept:
            self.contents = KeptContents(kept[0])
        else:
            self.contents = self._open_model(where)

    def _open_model(self, path: Path) -> FileContents:
        if os.path.isdir(path):
            raise ModelError(f"Cannot read {self.label}: it is a directory. Name a file in it. {hub.LANGUAGE_ADVICE}")
        try:
            self._opened[path] = FileContents(path, self._spill)
        except (OSError, ValueError) as error:
            if is_interruption(error):
                raise
            raise ModelError(f"Cannot read {self.label}: {getattr(error, 'strerror', error)}. Check the path") from None
        return self._opened[path]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for contents in self._opened.values():
            contents.pause()

    def member(self, data: bytes) -> Origin:
        """For a model that was unpacked from this one's file."""
        return Origin(data, self._spill)

    def set_aside(self, array: np.ndarray) -> np.ndarray:
        """Weights that a reader has decoded, moved to where they take no memory until they are read."""
        spill = self._spill
        return spill.moved(array) if spill is not None and spill.is_worthwhile(array.nbytes) else array

    def beside(self, name: str, role: str = "weights", is_needed_whole: bool = False) -> Contents:
        """Another file of the model. Unless it is needed whole, only its parts that are asked for are kept."""
        if name not in self._by_name:
            self._by_name[name] = self._open(name, role)
        if is_needed_whole:
            self._needed_whole.add(self._by_name[name])
        return self._by_name[name]

    def external(self, name: str, offset: int, length: int) -> np.ndarray:
        """Some of the bytes of a weights file."""
        contents = self.beside(name)
        if offset < 0 or length < 0 or offset + length > contents.size:
            raise ModelError(
                f"it wants {length} bytes at {offset} of {name!r}, which has {contents.size}. Download that file again"
            )
        if self._latest is not None and self._latest is not contents:
            self._latest.pause()
        self._latest = contents
        return contents.part(offset, length)

    def files(self) -> tuple[ModelFile, ...]:
        """Every file that was read, the model's own first."""
        whole = {self.contents, *self._needed_whole}
        files = {contents: contents.record(contents in whole) for contents in self._opened.values()}
        for name, contents in self._by_name.items():
            if isinstance(contents, FileContents):
                files[contents].names.append(name)
        return self._kept or tuple(files.values())

    def _open(self, name: str, role: str) -> FileContents:
        path = self._path_beside(name, role)
        if not os.path.isfile(path):
            raise ModelError(f"its {role} file {name!r} is missing. Put that file beside the model")
        if path not in self._opened:
            try:
                self._opened[path] = FileContents(path, self._spill)
            except OSError as error:
                if is_interruption(error):
                    raise
                raise ModelError(f"its {role} file {name!r} cannot be read: {error.strerror}") from None
        return self._opened[path]

    def _path_beside(self, name: str, role: str) -> Path:
        if self.path is None:
            raise ModelError("its weights are in another file. Load the model from its path, not from bytes")
        if not name or "\0" in name:
            raise ModelError(f"the name of its weights file, {name!r}, is damaged. Download or export it again")
        folder = self.path.parent.resolve()
        path = Path(os.path.normpath(folder / name))
        # Windows would connect to a server that the name gives, and sign in, only to look the name up.
        if os.path.isabs(name) and not (path.drive.startswith("\\") and path.drive != folder.drive):
            path = Path(os.path.realpath(path.parent), path.name)
        is_inside = path.is_relative_to(folder)
        if is_inside and self.hub_file is not None:
            self.hub_file.beside(path.relative_to(folder).as_posix()).download()
        if not (is_inside and _stays_with(self.path, path)):
            raise ModelError(f"its {role} file {name!r} lies outside the model's folder. Move the file into it")
        return self.path.parent / path.relative_to(folder)


def _stays_with(model: Path, weights: Path) -> bool:
    """Whether links keep the weights in the model's folder, in that of the file it links to, or in the hub's cache."""
    target = Path(os.path.realpath(weights))
    homes = (model.parent.resolve(), model.resolve().parent)
    return any(map(target.is_relative_to, homes)) or hub.share_a_snapshot(model, weights)

"""Models on Hugging Face: their addresses, and the cache in which huggingface_hub keeps them."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from ferrule.errors import ModelError
from ferrule.frozen import frozen
from ferrule.interruptions import is_interruption

PREFIX = "hf://"
LANGUAGE_ADVICE = "For a language model, call ferrule.load_language_model, or run `ferrule chat`"

# As in huggingface_hub's own addresses, a slash in a revision is written %2F, but for the hub's own references.
_ADDRESS = re.compile(
    r"hf://(?P<repository>[^/@]+/[^/@]+)(@(?P<revision>refs/(pr|convert)/[^/]+|[^/]+))?(/(?P<name>[^/].*)?)?"
)
#: One of these lies in each folder of a language model.
_MARKERS = ("config.json", "genai_config.json", "llm_config.json")
_LISTING_SECONDS = 10
_FILE_SUFFIX = re.compile(r"\.[a-z]\w{1,10}")


@frozen
class HubFile:
    """A file of a repository. With no revision, it is the main branch's."""

    repository: str
    revision: str | None
    name: PurePosixPath

    @classmethod
    def parse(cls, address: str) -> HubFile:
        place = cls._matched(address)
        if place is None or not place.name.parts or address.endswith("/"):
            advice = f". {LANGUAGE_ADVICE}" if place else ""
            raise ModelError(
                f"{address!r} does not name a file. Write it as hf://owner/repo/path or hf://owner/repo@revision/path"
                + advice
            )
        return place

    @classmethod
    def parse_place(cls, address: str) -> HubFile:
        """A file, a folder or a whole repository."""
        place = cls._matched(address)
        if place is None:
            raise ModelError("it is no address. Write it as hf://owner/repo, with @revision or /path if need be")
        return place

    @classmethod
    def _matched(cls, address: str) -> HubFile | None:
        match = _ADDRESS.fullmatch(address)
        if match is None or ".." in (match["name"] or "").split("/"):
            return None
        revision = match["revision"] and unquote(match["revision"])
        return cls(match["repository"], revision, PurePosixPath(match["name"] or ""))

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        return f"{PREFIX}{self.repository}{revision}" + (f"/{self.name}" if self.name.parts else "")

    @property
    def is_like_a_folder(self) -> bool:
        return not _FILE_SUFFIX.fullmatch(self.name.suffix)

    def download(self) -> Path:
        """Its path in the cache."""
        client = self._client()
        try:
            path = client.hf_hub_download(self.repository, str(self.name), revision=self.revision)
        except Exception as error:  # its errors, and those of its HTTP client, share no other base
            if isinstance(error, MemoryError) or is_interruption(error):
                raise
            advice = f". {LANGUAGE_ADVICE}" if self.is_like_a_folder else ""
            raise ModelError(f"Could not download {str(self)!r}: {error}{advice}") from error
        return Path(path).absolute()

    def listing(self) -> tuple[HubFile, set[str]]:
        """The repository at its commit, and its files. As for a download, the cache answers if the hub cannot."""
        client = self._client()
        try:
            info = client.HfApi().model_info(self.repository, revision=self.revision, timeout=_LISTING_SECONDS)
        except Exception as error:
            if isinstance(error, MemoryError) or is_interruption(error):
                raise
            if cached := self._cached_listing():
                return cached
            raise ModelError(f"could not list the files of {self.repository!r}: {error}") from error
        names = {file.rfilename for file in info.siblings or () if ".." not in file.rfilename.split("/")}
        commit = info.sha
        # Only a download by the revision's own name records its commit, which a later start with no network needs.
        for marker in [marker for marker in self._markers() if str(marker.name) in names][:1]:
            if (cached_path := marker._cached()) is None or marker.pinned(cached_path).revision != commit:
                commit = marker.pinned(marker.download()).revision
        return HubFile(self.repository, commit, PurePosixPath()), names

    def _markers(self) -> list[HubFile]:
        folders = (self.name, *self.name.parents)
        return [replace(self, name=folder / marker) for folder in folders for marker in _MARKERS]

    def _cached(self) -> Path | None:
        try:
            path = self._client().try_to_load_from_cache(self.repository, str(self.name), revision=self.revision)
        except ValueError as error:  # no repository can have that name
            if is_interruption(error):
                raise
            return None
        return Path(path) if isinstance(path, str) else None

    def _cached_listing(self) -> tuple[HubFile, set[str]] | None:
        for marker in self._markers():
            if path := marker._cached():
                snapshot = path.parents[len(marker.name.parts) - 1]
                names = {file.relative_to(snapshot).as_posix() for file in snapshot.rglob("*") if file.is_file()}
                return HubFile(self.repository, snapshot.name, PurePosixPath()), names
        return None

    def _client(self) -> Any:
        try:
            import huggingface_hub
        except ImportError:
            raise ModelError(
                f"Loading {str(self)!r} needs huggingface_hub. Run `pip install huggingface_hub`"
            ) from None
        return huggingface_hub

    def pinned(self, downloaded: Path) -> HubFile:
        """The same file at the commit that a download gave, after which the cache names its snapshot."""
        return replace(self, revision=downloaded.parents[len(self.name.parts) - 1].name)

    def beside(self, name: str) -> HubFile:
        return replace(self, name=self.name.parent / name)


def share_a_snapshot(model: Path, weights: Path) -> bool:
    """Whether both are links that the cache made for one commit of one repository."""
    folder = model.parent.resolve()
    for snapshot in (folder, *folder.parents):
        if snapshot.parent.name == "snapshots":
            return all(_leads_to_a_blob(link, snapshot.parent.parent) for link in (model, weights))
    return False


def _leads_to_a_blob(link: Path, repository: Path) -> bool:
    """A snapshot links to its repository's blobs, each of which may link on to the blobs that repositories share."""
    if not link.is_symlink():
        return False
    blob = Path(os.path.normpath(link.parent.resolve() / link.readlink()))
    target = Path(os.path.realpath(link))
    is_shared = target.is_relative_to(repository.parent / "blobs")
    return blob.parent == repository / "blobs" and (target == blob or is_shared)

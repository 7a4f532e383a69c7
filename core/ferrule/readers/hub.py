"""Models on Hugging Face: their addresses, and the cache in which huggingface_hub keeps them."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from ferrule.errors import ModelError
from ferrule.interruptions import is_interruption

PREFIX = "hf://"

# As in huggingface_hub's own addresses, a slash in a revision is written %2F, but for the hub's own references.
_ADDRESS = re.compile(
    r"hf://(?P<repository>[^/@]+/[^/@]+)(@(?P<revision>refs/(pr|convert)/[^/]+|[^/]+))?/(?P<name>[^/].*)"
)


@dataclass(frozen=True)
class HubFile:
    """A file of a repository. With no revision, it is the main branch's."""

    repository: str
    revision: str | None
    name: PurePosixPath

    @classmethod
    def parse(cls, address: str) -> HubFile:
        match = _ADDRESS.fullmatch(address)
        if match is None or ".." in match["name"].split("/"):
            raise ModelError(
                f"{address!r} does not name a file. Write it as hf://owner/repo/path or hf://owner/repo@revision/path"
            )
        revision = match["revision"] and unquote(match["revision"])
        return cls(match["repository"], revision, PurePosixPath(match["name"]))

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        return f"{PREFIX}{self.repository}{revision}/{self.name}"

    def download(self) -> Path:
        """Its path in the cache."""
        try:
            import huggingface_hub
        except ImportError:
            raise ModelError(
                f"Loading {str(self)!r} needs huggingface_hub. Run `pip install huggingface_hub`"
            ) from None
        try:
            path = huggingface_hub.hf_hub_download(self.repository, str(self.name), revision=self.revision)
        except Exception as error:  # its errors, and those of its HTTP client, share no other base
            if isinstance(error, MemoryError) or is_interruption(error):
                raise
            raise ModelError(f"Could not download {str(self)!r}: {error}") from error
        return Path(path).absolute()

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

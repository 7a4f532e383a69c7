"""Answers from huggingface_hub's cache without its client, whose import takes as long as a warm start.

Only what is there and still current is answered here. For all else, the caller turns to the client.
"""

from __future__ import annotations

import re
import sys
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from huggingface_hub import constants

from ferrule.interruptions import ignoring

_COMMIT = re.compile(r"[0-9a-f]{40}")
_ASKING_SECONDS = 2


def is_offline() -> bool:
    return bool(constants.HF_HUB_OFFLINE)


def endpoint() -> str:
    return str(constants.ENDPOINT)


def snapshot_of(repository: str, revision: str) -> Path | None:
    """The folder of the commit that a revision stood for at its latest download."""
    folder = Path(constants.HF_HUB_CACHE).expanduser() / f"models--{repository.replace('/', '--')}"
    commit = revision
    if not _COMMIT.fullmatch(revision):
        with ignoring(OSError, ValueError):
            commit = (folder / "refs" / revision).read_text(encoding="ascii")
    return (folder / "snapshots" / commit).resolve() if _COMMIT.fullmatch(commit) else None


def is_current(repository: str, revision: str, name: PurePosixPath, commit: str) -> bool:
    """Whether the revision is known to stand for that commit still. The question carries no token."""
    if revision == commit or is_offline():
        return True
    if "huggingface_hub.file_download" in sys.modules:  # the client is at hand, and a program may have set it up
        return False
    from http.client import HTTPException
    from urllib import request

    opener = request.OpenerDirector()  # which follows no redirect: the hub's own answer names the commit
    for handler in (request.ProxyHandler(), request.HTTPHandler(), request.HTTPSHandler(), request.UnknownHandler()):
        opener.add_handler(handler)
    address = f"{endpoint()}/{quote(repository)}/resolve/{quote(revision, safe='')}/{quote(str(name))}"
    with (
        ignoring(OSError, ValueError, HTTPException),
        opener.open(request.Request(address, method="HEAD"), timeout=_ASKING_SECONDS) as answer,
    ):
        return answer.status < 400 and answer.headers.get("X-Repo-Commit") == commit
    return False

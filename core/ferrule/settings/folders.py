"""The user's own folders. A process may have none, as in a container that runs under an arbitrary user id."""

from __future__ import annotations

import contextlib
import os
import stat
from pathlib import Path
from typing import Literal

#: No folder can be made below this, so every cache takes it as it takes a read-only one.
_NOWHERE = Path(os.devnull, "ferrule")


def config_folder() -> Path | None:
    return _users_own("user_config_path")


def cache_folder() -> Path:
    return _users_own("user_cache_path") or _private_temporary_folder() or _NOWHERE


def _users_own(kind: Literal["user_config_path", "user_cache_path"]) -> Path | None:
    from platformdirs import PlatformDirs  # slow to import, and a probe's child never needs it

    try:
        folder: Path = getattr(PlatformDirs("ferrule", appauthor=False), kind)
    except (KeyError, RuntimeError):
        return None
    # "~/..." that could not be expanded would be taken from the current folder.
    return folder if folder.is_absolute() else None


def _private_temporary_folder() -> Path | None:
    """The cache holds programs, so a folder that another user made first, or can write to, will not do."""
    import tempfile

    if not hasattr(os, "geteuid"):
        return None
    with contextlib.suppress(OSError):
        parent = Path(tempfile.gettempdir())
        if parent == Path.cwd() and not parent.stat().st_mode & stat.S_ISVTX:  # tempfile's last resort
            return None
        folder = parent / f"ferrule-{os.geteuid()}"
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
        if stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077:
            return folder
    return None

"""Reading text, and writing results whole or not at all."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ferrule.errors import InputError
from ferrule.session import Session
from ferrule.settings import settings_file


def read_text(file: Path, advice: str = "Save it as UTF-8.") -> str:
    """Any Unicode encoding, with or without a byte-order mark. PowerShell's `>` writes UTF-16."""
    data = file.read_bytes()
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not Unicode text (at byte {error.start}). {advice}") from None


def check_target(target: Path | None, suffixes: Sequence[str], sources: Iterable[str | Path]) -> None:
    """Refuse, before any work is done, a result that has nowhere to go, is misnamed, or would replace a source.

    Among `suffixes`, "" allows a name that says nothing of a format.
    """
    if target is None:
        return
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {target}: there is no folder {target.parent}.")
    _check_is_no_source(target, [*sources, *filter(None, [settings_file()])])
    _check_name(target, suffixes)
    if not _is_stream(target):
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"Cannot write {target}: it is read-only. Choose another name.")
        with _scratch_beside(target):
            pass


def check_spares_model(target: Path | None, session: Session) -> None:
    """Only a load tells which files a model is made of."""
    if target is not None:
        _check_is_no_source(target, [file.path for file in session._recipe.files])


def _check_is_no_source(target: Path, sources: Iterable[str | Path]) -> None:
    if target.exists() and any(os.path.exists(source) and target.samefile(source) for source in sources):
        raise InputError(f"Writing {target} would replace one of this command's own inputs. Choose another name.")


def _check_name(target: Path, suffixes: Sequence[str]) -> None:
    listed = " or ".join(filter(None, suffixes))
    if _suffix(target) not in suffixes:
        raise InputError(f"{target} would not hold what its name says. End the name in {listed}.")
    real = Path(os.path.realpath(target))
    alike = ("", *suffixes) if "" in suffixes else ("", _suffix(target))
    if not _is_stream(target) and _suffix(real) not in alike:
        raise InputError(f"{target} is a link to {real}, which would not hold what its name says. Choose another name.")


def _suffix(file: Path) -> str:
    return file.suffix.lower()


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path to write to, which takes the target's place once it is complete."""
    if _is_stream(target):
        yield target
        return
    with _scratch_beside(target) as scratch:
        yield scratch / target.name
        (scratch / target.name).replace(target.resolve())


def _is_stream(target: Path) -> bool:
    """Whether it is a pipe or a device."""
    return target.exists() and not target.is_file()


@contextmanager
def _scratch_beside(target: Path) -> Iterator[Path]:
    """A failure is told by the target's name, which is the one that the user knows."""
    # Not tempfile's. On Windows that tries a forbidden folder without end, and a result would keep its private rules.
    scratch = Path(os.path.realpath(target)).parent / f"tmp{os.urandom(6).hex()}"
    try:
        scratch.mkdir(mode=0o777 if os.name == "nt" else 0o700)
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}. Choose another folder.") from None

"""Reads settings as they were written: in the file, in the environment and in dicts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ferrule.errors import ConfigError
from ferrule.settings.folders import config_folder
from ferrule.settings.options import LIMITS, OPTIONS, variable_of


class Given(NamedTuple):
    """A setting as it was written, with the folder that its relative paths start from."""

    name: str
    value: Any
    source: str
    base: Path = Path()


def settings_file() -> Path | None:
    """Where the settings file is, or would be. A user with no home folder has no such place."""
    if named := os.environ.get("FERRULE_CONFIG"):
        return Path(os.path.abspath(os.path.expanduser(named)))
    folder = config_folder()
    return folder / "config.toml" if folder else None


def from_file() -> Iterator[Given]:
    file = settings_file()
    if file is None or not (os.environ.get("FERRULE_CONFIG") or os.path.exists(file)):
        return
    import tomllib

    try:
        table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"Cannot read the settings file {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"The settings file {file} is not UTF-8, as TOML must be. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"The settings file {file} is not valid TOML: {error}.") from None
    yield from flatten(table, str(file), file.parent)


def from_environment(names: Iterable[str]) -> Iterator[Given]:
    for name in names:
        if text := os.environ.get(variable_of(name), "").strip():
            yield Given(name, text, variable_of(name))


def flatten(table: Mapping[str, Any], source: str, base: Path = Path()) -> Iterator[Given]:
    for name, value in table.items():
        if isinstance(value, Mapping) and name not in OPTIONS:
            # The heading itself, so that a misspelt one is noticed even with nothing under it.
            yield Given(f"{name}.", None, source)
            yield from (Given(f"{name}.{key}", inner, source, base) for key, inner in value.items())
        elif name == LIMITS and value is not None:
            raise ConfigError(f"{name} (from {source}) must be a section of settings, not {value!r}.")
        else:
            yield Given(str(name), value, source, base)

"""Settings: an argument beats the environment, which beats the file. See docs/settings.md."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import platformdirs

from ferrule import setting_values as values
from ferrule.cores import usable_cores
from ferrule.errors import ConfigError


@dataclass(frozen=True)
class Limits:
    """What a model may ask for before it is refused."""

    tensor_bytes: int = 16 * 2**30
    nodes: int = 1_000_000
    nesting: int = 64
    loop_trips: int = 1_000_000


@dataclass(frozen=True)
class Settings:
    """Every setting of one session. `sources` says where each came from, by its dotted name."""

    backend: tuple[str, ...]
    fallback: bool
    threads: int
    precision: str
    memory: str
    power: str
    cache_dir: Path
    plugin_path: tuple[Path, ...]
    probe_timeout: int
    limits: Limits
    sources: Mapping[str, str] = field(repr=False)
    _sections: Mapping[str, Mapping[str, Any]] = field(repr=False)

    def section(self, name: str, defaults: Mapping[str, Any] | None = None) -> Mapping[str, Any]:
        """A backend's own settings. Given `defaults`, fill them in and refuse any key that is not among them."""
        given = self._sections.get(name, {})
        for key in given:
            if defaults is not None and key not in defaults:
                raise _unknown(f"{name}.{key}", self.sources[f"{name}.{key}"], values.suggestion(key, defaults))
        return MappingProxyType({**(defaults or {}), **given})

    def value(self, name: str) -> Any:
        """The setting with a dotted name from `sources`."""
        section, _, key = name.partition(".")
        return self._sections[section][key] if key else getattr(self, name)


class _Option(NamedTuple):
    parse: values.Parser
    default: Any


_LEVEL = _Option(values.choice("low", "normal", "high"), "normal")

# Each has a variable too: FERRULE_ and the name in capitals. A default that is a function depends on the machine.
OPTIONS = {
    "backend": _Option(values.backend_names, ("cpu",)),
    "fallback": _Option(values.flag, True),
    "threads": _Option(values.count(most=1024), usable_cores),
    "precision": _Option(values.choice("fp32", "fp16"), "fp32"),
    "memory": _LEVEL,
    "power": _LEVEL,
    "cache_dir": _Option(values.path, lambda: platformdirs.user_cache_path("ferrule", appauthor=False)),
    "plugin_path": _Option(values.paths, ()),
    "probe_timeout": _Option(values.count(most=3600), 20),
    **{f"limits.{name}": _Option(values.count(), default) for name, default in asdict(Limits()).items()},
    "opencl.library_path": _Option(values.libraries, ()),
    "opencl.device": _Option(values.device, None),
    "opencl.tuning": _Option(values.choice("off", "fast", "full"), "off"),
    "opencl.storage": _Option(values.choice("auto", "buffer", "image"), "auto"),
    "opencl.replay": _Option(values.flag, True),
    "nnapi.library_path": _Option(values.libraries, ()),
    "nnapi.device": _Option(values.device, None),
}
# Live objects, which only the `config` argument can hold.
_OBJECTS = ("opencl.context", "opencl.queue")
_CONFIG = "the config argument"
_OWN_SECTIONS = ("limits", "cpu", "reference", "opencl", "nnapi")


class _Given(NamedTuple):
    """A setting as it was written, with the folder that its relative paths start from."""

    name: str
    value: Any
    source: str
    base: Path = Path()


def variable_of(name: str) -> str:
    return "FERRULE_" + name.upper().replace(".", "_")


def settings_file() -> Path:
    """Where the settings file is, or would be."""
    if named := os.environ.get("FERRULE_CONFIG"):
        return Path(os.path.abspath(os.path.expanduser(named)))
    return platformdirs.user_config_path("ferrule", appauthor=False) / "config.toml"


def load_settings(config: Mapping[str, Any] | None = None, **arguments: Any) -> Settings:
    """Merge the defaults, the file, the environment, `config` and the arguments. A value of None is left out."""
    if config is not None and not isinstance(config, Mapping):
        raise ConfigError(
            f"config must be a dict in the shape of the settings file, not {type(config).__name__}. "
            "To name a file, set FERRULE_CONFIG."
        )
    arguments_given = [*_flatten(config or {}, _CONFIG), *_flatten(arguments, "an argument")]
    return _merge([*_from_file(), *_from_environment(), *arguments_given])


def default_settings() -> Settings:
    return _merge([])


def _merge(written: list[_Given]) -> Settings:
    """A later entry beats an earlier one."""
    found = {name: default() if callable(default) else default for name, (_, default) in OPTIONS.items()}
    sources = dict.fromkeys(OPTIONS, "default")
    found.update(dict.fromkeys(_OBJECTS))
    for given in (given for given in written if given.value is not None):
        if given.name in OPTIONS:
            found[given.name] = _parse(given)
        elif _is_foreign(given) or (given.name in _OBJECTS and given.source == _CONFIG):
            found[given.name] = given.value
        else:
            raise _unknown(given.name, given.source, _nearest_setting(given.name))
        sources[given.name] = given.source

    sections: dict[str, dict[str, Any]] = {}
    for name in [name for name in found if "." in name]:
        section, _, key = name.partition(".")
        sections.setdefault(section, {})[key] = found.pop(name)
    settings = Settings(**found, limits=Limits(**sections["limits"]), sources=sources, _sections=sections)
    if foreign := list(filter(_is_foreign, written)):
        _check_foreign_sections(foreign, settings)
    return settings


def _is_foreign(given: _Given) -> bool:
    """Whether it is in the section of a backend that is not ours."""
    section, dot, _ = given.name.partition(".")
    return bool(dot) and section not in _OWN_SECTIONS


def _parse(given: _Given) -> Any:
    try:
        return OPTIONS[given.name].parse(given.value, given.base)
    except ValueError as error:
        raise ConfigError(f"Bad value {given.value!r} for {given.name} (from {given.source}): {error}.") from None


def _from_file() -> Iterator[_Given]:
    file = settings_file()
    # Without a home folder the usual place comes out relative, and would be read from the current folder.
    if not os.environ.get("FERRULE_CONFIG") and not (file.is_absolute() and os.path.exists(file)):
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
    yield from _flatten(table, str(file), file.parent)


def _from_environment() -> Iterator[_Given]:
    for name in OPTIONS:
        if text := os.environ.get(variable_of(name), "").strip():
            yield _Given(name, text, variable_of(name))


def _flatten(table: Mapping[str, Any], source: str, base: Path = Path()) -> Iterator[_Given]:
    for name, value in table.items():
        if isinstance(value, Mapping) and name not in OPTIONS:
            # The heading itself, so that a misspelt one is noticed even with nothing under it.
            yield _Given(f"{name}.", None, source)
            yield from (_Given(f"{name}.{key}", inner, source, base) for key, inner in value.items())
        elif name in _OWN_SECTIONS and value is not None:
            raise ConfigError(f"{name} (from {source}) must be a section of settings, not {value!r}.")
        else:
            yield _Given(str(name), value, source, base)


def _check_foreign_sections(foreign: list[_Given], settings: Settings) -> None:
    """A section that Ferrule does not know must belong to a backend that is installed."""
    from ferrule.discovery import installed_names

    known = {*_OWN_SECTIONS, *installed_names(settings)}
    for given in foreign:
        section = given.name.partition(".")[0]
        if section not in known:
            raise ConfigError(
                f"Unknown section [{section}] (from {given.source}): no backend of that name is installed. "
                + values.suggestion(section, known)
            )


def _nearest_setting(name: str) -> str:
    section, _, key = name.rpartition(".")
    if name in _OBJECTS:
        return "It is a Python object, so only the config argument can give it."
    siblings = [known.rpartition(".")[2] for known in (*OPTIONS, *_OBJECTS) if known.rpartition(".")[0] == section]
    if section and key in OPTIONS:
        return f"{key!r} is a top-level setting: put it above the first section."
    if homes := [known for known in OPTIONS if known.endswith(f".{key}")]:
        return f"Did you mean {' or '.join(map(repr, homes))}?"
    return values.suggestion(key, siblings)


def _unknown(name: str, source: str, advice: str) -> ConfigError:
    return ConfigError(f"Unknown setting {name!r} (from {source}). {advice}")

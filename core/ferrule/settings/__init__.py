"""Settings: an argument beats the environment, which beats the file. See docs/settings.md."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any

from ferrule.errors import ConfigError
from ferrule.settings.options import OBJECTS, OPTIONS, OWN_SECTIONS, Limits, unknown_setting
from ferrule.settings.sources import Given, flatten, from_environment, from_file, settings_file
from ferrule.spelling import suggestion

__all__ = ["OPTIONS", "Limits", "Settings", "default_settings", "load_settings", "settings_file"]

_CONFIG = "the config argument"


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
                raise unknown_setting(f"{name}.{key}", self.sources[f"{name}.{key}"], suggestion(key, defaults))
        return MappingProxyType({**(defaults or {}), **given})

    def value(self, name: str) -> Any:
        """The setting with a dotted name from `sources`."""
        section, _, key = name.partition(".")
        return self._sections[section][key] if key else getattr(self, name)


def load_settings(config: Mapping[str, Any] | None = None, **arguments: Any) -> Settings:
    """Merge the defaults, the file, the environment, `config` and the arguments. A value of None is left out."""
    if config is not None and not isinstance(config, Mapping):
        raise ConfigError(
            f"config must be a dict in the shape of the settings file, not {type(config).__name__}. "
            "To name a file, set FERRULE_CONFIG."
        )
    arguments_given = [*flatten(config or {}, _CONFIG), *flatten(arguments, "an argument")]
    return _merge([*from_file(), *from_environment(), *arguments_given])


def default_settings() -> Settings:
    return _merge([])


def _merge(written: list[Given]) -> Settings:
    """A later entry beats an earlier one."""
    found = {name: default() if callable(default) else default for name, (_, default) in OPTIONS.items()}
    sources = dict.fromkeys(OPTIONS, "default")
    found.update(dict.fromkeys(OBJECTS))
    for given in (given for given in written if given.value is not None):
        if given.name in OPTIONS:
            found[given.name] = _parse(given)
        elif _is_foreign(given) or (given.name in OBJECTS and given.source == _CONFIG):
            found[given.name] = given.value
        else:
            raise unknown_setting(given.name, given.source)
        sources[given.name] = given.source

    sections: dict[str, dict[str, Any]] = {}
    for name in [name for name in found if "." in name]:
        section, _, key = name.partition(".")
        sections.setdefault(section, {})[key] = found.pop(name)
    settings = Settings(**found, limits=Limits(**sections["limits"]), sources=sources, _sections=sections)
    if foreign := list(filter(_is_foreign, written)):
        _check_foreign_sections(foreign, settings)
    return settings


def _is_foreign(given: Given) -> bool:
    """Whether it is in the section of a backend that is not ours."""
    section, dot, _ = given.name.partition(".")
    return bool(dot) and section not in OWN_SECTIONS


def _parse(given: Given) -> Any:
    try:
        return OPTIONS[given.name].parse(given.value, given.base)
    except ValueError as error:
        raise ConfigError(f"Bad value {given.value!r} for {given.name} (from {given.source}): {error}.") from None


def _check_foreign_sections(foreign: list[Given], settings: Settings) -> None:
    """A section that Ferrule does not know must belong to a backend that is installed."""
    from ferrule.registry.discovery import installed_names

    known = {*OWN_SECTIONS, *installed_names(settings)}
    for given in foreign:
        section = given.name.partition(".")[0]
        if section not in known:
            raise ConfigError(
                f"Unknown section [{section}] (from {given.source}): no backend of that name is installed. "
                + suggestion(section, known)
            )

"""Settings: an argument beats the environment, which beats the file. See docs/settings.md.

This part knows no backend. Sections stay as they were written until the registry brings what their backends declare.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import field, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from ferrule.errors import ConfigError
from ferrule.frozen import frozen
from ferrule.settings import values
from ferrule.settings.declared import Libraries, Setting, parser_of
from ferrule.settings.options import LIMITS, OPTIONS, Limits, is_near_an_option, unknown_setting
from ferrule.settings.sources import Given, flatten, from_environment, from_file, settings_file
from ferrule.spelling import suggestion

__all__ = [
    "OPTIONS",
    "Libraries",
    "Limits",
    "Setting",
    "Settings",
    "backend_objects",
    "check_names",
    "declare",
    "default_settings",
    "live_objects",
    "load_settings",
    "settings_file",
    "written_names",
]

_CONFIG = "the config argument"
_ARGUMENT = "an argument"


@frozen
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
    cache_bytes: int
    _sections: Mapping[str, Mapping[str, Any]] = field(repr=False)
    #: All that is no option of the core, as it was written. A section's heading is its name and a dot.
    _written: Mapping[str, Given] = field(repr=False)
    _backend_objects: Mapping[str, Any] = field(repr=False)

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
    arguments_given = [*flatten(config or {}, _CONFIG), *flatten(arguments, _ARGUMENT)]
    return _merge([*from_file(), *from_environment(OPTIONS), *arguments_given])


def default_settings() -> Settings:
    return _merge([])


def backend_objects(settings: Settings) -> Mapping[str, Any]:
    """The entries of `backend` that were given as objects, by name."""
    return settings._backend_objects


def written_names(settings: Settings) -> list[str]:
    """The names that only a backend can explain."""
    return list(settings._written)


def declare(settings: Settings, section: str, declared: Sequence[Setting] | None) -> Settings:
    """The settings with a section's defaults and variables filled in, and its values checked.

    A backend that declares nothing gets its section as it was written.
    """
    if declared is None:
        return settings
    by_name = {f"{section}.{setting.name}": setting for setting in declared}
    written = {name: given for name, given in settings._written.items() if name.startswith(f"{section}.")}
    for name, given in written.items():
        if given.value is not None and name not in by_name:
            raise unknown_setting(name, given.source, others=by_name)
    for given in from_environment(name for name, setting in by_name.items() if setting.type is not object):
        if given.name not in written or written[given.name].source != _CONFIG:
            written[given.name] = given

    found, sources = {}, dict(settings.sources)
    for name, setting in by_name.items():
        chosen = written.get(name)
        found[setting.name] = _parse_declared(setting, chosen) if chosen else setting.default
        if chosen or setting.type is not object:
            sources[name] = chosen.source if chosen else "default"
    return replace(settings, sources=sources, _sections={**settings._sections, section: found})


def live_objects(settings: Settings, section: str, declared: Sequence[Setting] | None) -> list[str]:
    """The dotted names of the objects that were given in a section. They belong to this process."""
    names = (f"{section}.{setting.name}" for setting in declared or () if setting.type is object)
    return [name for name in names if name in settings._written]


def check_names(settings: Settings, sections: Collection[str], declared_names: Collection[str]) -> None:
    """Refuse whatever was written outside the sections of these backends."""
    for name, given in settings._written.items():
        section, dot, _ = name.partition(".")
        if not dot and name in sections:
            raise ConfigError(f"{name} (from {given.source}) must be a section of settings, not {given.value!r}.")
        if not dot:
            raise unknown_setting(name, given.source, others=declared_names)
        if section not in sections:
            raise ConfigError(
                f"Unknown section [{section}] (from {given.source}): no backend of that name is installed. "
                + suggestion(section, {LIMITS, *sections})
            )


def _merge(written: list[Given]) -> Settings:
    """A later entry beats an earlier one."""
    found: dict[str, Any] = {}
    sources = dict.fromkeys(OPTIONS, "default")
    others: dict[str, Given] = {}
    for given in written:
        if given.value is None:
            if given.name.endswith(".") and given.name != f"{LIMITS}.":
                others[given.name] = given
            continue
        if given.name in OPTIONS:
            found[given.name] = _parse(OPTIONS[given.name].parse, given)
        elif given.name.startswith(f"{LIMITS}.") or is_near_an_option(given.name):
            raise unknown_setting(given.name, given.source)
        else:
            others[given.name] = given
            if "." not in given.name:
                continue
            found[given.name] = given.value
        sources[given.name] = given.source
    for name, (_, default) in OPTIONS.items():
        if name not in found:
            found[name] = default() if callable(default) else default

    sections: dict[str, dict[str, Any]] = {}
    for name in [name for name in found if "." in name]:
        section, _, key = name.partition(".")
        sections.setdefault(section, {})[key] = found.pop(name)
    entries = found.pop("backend")
    return Settings(
        **found,
        backend=tuple(dict.fromkeys(entry if isinstance(entry, str) else entry.name for entry in entries)),
        limits=Limits(**sections[LIMITS]),
        sources=sources,
        _sections=sections,
        _written=others,
        _backend_objects={entry.name: entry for entry in entries if not isinstance(entry, str)},
    )


def _parse_declared(setting: Setting, given: Given) -> Any:
    if setting.type is object and given.source != _CONFIG:
        raise unknown_setting(
            given.name, given.source, "It is a Python object, so only the config argument can give it."
        )
    if not setting.secret:
        return _parse(parser_of(setting), given)
    try:
        return _parse(parser_of(setting), given)
    except ConfigError:  # whose text may quote the value
        raise ConfigError(f"Bad value for {given.name} (from {given.source}). {setting.help}".strip()) from None


def _parse(parser: values.Parser, given: Given) -> Any:
    try:
        return parser(given.value, given.base)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"Bad value {given.value!r} for {given.name} (from {given.source}): {error}.") from None

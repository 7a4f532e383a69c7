"""The settings that a native library declares."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal

from ferrule.registry.native.abi import ffi, text
from ferrule.settings import Libraries, Setting
from ferrule.settings.declared import fault_in, parser_of
from ferrule.system.libraries import LibraryError

#: The fields of each `ferrule_setting`, in a form that a probe can keep. None if the library declares nothing.
Declarations = list[dict[str, Any]] | None

_TYPES: dict[str, Any] = {
    "bool": bool,
    "int": int,
    "float": float,
    "text": str,
    "words": list[str],
    "path": Path,
    "paths": list[Path],
    "libraries": Libraries,
}
_FIX = "Correct the library's ferrule_setting table, or report this to its authors."


def declarations_in(table: Any) -> Declarations:
    if table.settings == ffi.NULL:
        return None
    texts = ("name", "type", "default_value", "help")
    entries = table.settings[0 : table.setting_count]
    return [{"secret": bool(entry.secret), **{key: text(getattr(entry, key)) for key in texts}} for entry in entries]


def settings_of(backend: str, declarations: Declarations) -> list[Setting] | None:
    if declarations is None:
        return None
    settings = []
    for entry in declarations:
        try:
            settings.append(_setting(entry))
        except ValueError as error:
            raise LibraryError(f"declares the setting {entry['name']!r} wrongly: {error}", _FIX) from None
    if fault := fault_in(backend, settings):
        raise LibraryError(f"has settings that {fault}", _FIX)
    return settings


def _setting(entry: dict[str, Any]) -> Setting:
    kind = _type_of(entry["type"] or "")
    default = None
    if entry["default_value"] is not None:
        default = parser_of(Setting(entry["name"], kind))(entry["default_value"], Path())
    return Setting(entry["name"], kind, default, entry["help"] or "", entry["secret"])


def _type_of(word: str) -> Any:
    if "|" in word:
        return Literal[tuple(word.split("|"))]
    if word not in _TYPES:
        raise ValueError(f"its type is {word!r}, and not choices with '|' between them or one of {', '.join(_TYPES)}")
    return _TYPES[word]

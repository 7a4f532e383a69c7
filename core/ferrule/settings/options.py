"""The core's own settings, each with its parser and its default."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, NamedTuple

from ferrule.errors import ConfigError
from ferrule.first_party import DEFAULT_BACKEND
from ferrule.graph.limits import Limits
from ferrule.settings import values
from ferrule.settings.cores import usable_cores
from ferrule.settings.folders import cache_folder
from ferrule.spelling import suggestion

#: The one section that belongs to no backend.
LIMITS = "limits"


class _Option(NamedTuple):
    parse: values.Parser
    default: Any


_LEVEL = _Option(values.choice("low", "normal", "high"), "normal")

# Each has a variable too: FERRULE_ and the name in capitals. A default that is a function depends on the machine.
OPTIONS = {
    "backend": _Option(values.backends, (DEFAULT_BACKEND,)),
    "fallback": _Option(values.flag, True),
    "threads": _Option(values.count(most=1024), usable_cores),
    "precision": _Option(values.choice("fp32", "fp16", "bf16"), "fp32"),
    "memory": _LEVEL,
    "power": _LEVEL,
    "cache_dir": _Option(values.path, cache_folder),
    "cache_bytes": _Option(values.count(least=0), 4 * 2**30),
    "plugin_path": _Option(values.paths, ()),
    "probe_timeout": _Option(values.count(most=3600), 20),
    **{f"{LIMITS}.{name}": _Option(values.count(), default) for name, default in asdict(Limits()).items()},
}


def variable_of(name: str) -> str:
    return "FERRULE_" + name.upper().replace(".", "_").replace("-", "_")


def is_near_an_option(name: str) -> bool:
    """Whether a top-level name is so like one of the core's that no backend need be asked about it."""
    if "." in name:
        return False
    import difflib

    return bool(difflib.get_close_matches(name.lower(), [option.rpartition(".")[2] for option in OPTIONS], cutoff=0.8))


def unknown_setting(name: str, source: str, advice: str | None = None, others: Iterable[str] = ()) -> ConfigError:
    """`others` are the dotted names that backends declare."""
    advice = advice or _nearest_setting(name, [*OPTIONS, *others])
    return ConfigError(f"Unknown setting {name!r} (from {source}). {advice}")


def _nearest_setting(name: str, names: list[str]) -> str:
    section, _, key = name.rpartition(".")
    if section and key in OPTIONS:
        return f"{key!r} is a top-level setting: put it above the first section."
    if homes := [known for known in names if known.endswith(f".{key}")]:
        return f"Did you mean {' or '.join(map(repr, homes))}?"
    siblings = [known.rpartition(".")[2] for known in names if known.rpartition(".")[0] == section]
    return suggestion(key, siblings)

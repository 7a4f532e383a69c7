"""Execution providers as Ferrule's backends."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import ferrule
from ferrule.compat.onnxruntime.errors import also
from ferrule.errors import ConfigError
from ferrule.first_party import DEFAULT_BACKEND, FIRST_PARTY

CPU = "CPUExecutionProvider"
BACKENDS = {facts.provider: name for name, facts in FIRST_PARTY.items() if facts.provider and facts.provider != CPU}
#: Among the first provider's options, these are arguments of `ferrule.load`.
LOAD_OPTIONS = ("backend", "precision")

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


def get_all_providers() -> list[str]:
    return [*BACKENDS, CPU]


def get_available_providers() -> list[str]:
    """Packages pass this list straight to a session, so it leaves out emulated devices, which are slower than CPU."""
    real = {info.name for info in ferrule.backends() if info.available and not info.devices[0].emulated}
    return [*(provider for provider, backend in BACKENDS.items() if backend in real), CPU]


def get_device() -> str:
    for_gpus = {facts.provider for facts in FIRST_PARTY.values() if facts.gpu_words}
    return "GPU" if for_gpus.intersection(get_available_providers()) else "CPU"


def _malformed(message: str) -> Exception:
    return also(ConfigError(message), ValueError)


def chosen(providers: Providers | None, options: Sequence[Mapping[str, Any]] | None) -> dict[str, dict[str, Any]]:
    """The providers that will run, in order, with their options. As in onnxruntime, a foreign one is a warning."""
    if isinstance(providers, str):
        raise _malformed(f"providers must be a list, such as [{providers!r}].")
    if options and (isinstance(options, Mapping) or len(options) != len(providers or ())):
        raise _malformed("provider_options must be a list with a dict for each of the providers.")
    found: dict[str, dict[str, Any]] = {}
    for position, provider in enumerate(providers or ()):
        try:
            name, own = (provider, options[position] if options else {}) if isinstance(provider, str) else provider
            own = dict(own or {})
        except (TypeError, ValueError):
            raise _malformed(f"A provider is a name, or a name and a dict of options, but got {provider!r}.") from None
        if name == CPU or name in BACKENDS:
            found.setdefault(name, own)
        else:
            warnings.warn(f"Ferrule has no {name!r}, so it is skipped. It has {get_all_providers()}.", stacklevel=3)
    found.setdefault(CPU, {})
    return found


def load_arguments(providers: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """With the CPU provider alone the settings choose, so that FERRULE_BACKEND moves a package that names it."""
    first, options = next(iter(providers.items()))
    arguments = {key: options[key] for key in LOAD_OPTIONS if key in options}
    if first == CPU:
        return arguments
    sections = {
        BACKENDS[name]: {key: value for key, value in own.items() if key not in LOAD_OPTIONS}
        for name, own in providers.items()
        if name != CPU
    }
    return {"backend": [BACKENDS.get(name, DEFAULT_BACKEND) for name in providers], "config": sections, **arguments}

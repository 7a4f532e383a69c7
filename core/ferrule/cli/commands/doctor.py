"""`ferrule doctor`: every backend and device, every path that was tried, and where each setting came from."""

from __future__ import annotations

import difflib
import json
import os
import platform
import warnings
from collections.abc import Iterator
from importlib import metadata
from typing import Any

import click

from ferrule.cli import options
from ferrule.cli.display import print_json, printable
from ferrule.records import BackendInfo
from ferrule.registry.discovery import describe_backends
from ferrule.registry.discovery.plugins import entry_points
from ferrule.settings import OPTIONS, Settings, load_settings, settings_file
from ferrule.settings.options import variable_of
from ferrule.system.libraries import forget_probes
from ferrule.system.libraries.elf import own_architecture

_PACKAGES = ("ferrule", "numpy", "cffi")
# Only these, because the report is for pasting into bug reports and the environment holds secrets.
_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD", "OCL_ICD_", "OPENCL_VENDOR_PATH", "RUSTICL_ENABLE", "CUDA_VISIBLE_")


@click.command(short_help="Say which backends work, and how to fix the others.")
@options.as_json
def doctor(as_json: bool) -> None:
    """Say which backends work, why the others do not, and how to fix them. --json is fit to attach to a bug report."""
    settings = load_settings()
    forget_probes(settings)
    _warn_of_misspelt_variables()
    report = {"backends": describe_backends(settings), "settings": _settings(settings), "system": _system()}
    if as_json:
        print_json(report)
        return
    for line in _lines(report):
        click.echo(line)


def _warn_of_misspelt_variables() -> None:
    known = ["FERRULE_CONFIG", *map(variable_of, OPTIONS)]
    for name in sorted(os.environ):
        # Only near misses, since other backends may have variables of their own.
        if name not in known and (meant := difflib.get_close_matches(name.upper(), known, n=1, cutoff=0.85)):
            warnings.warn(f"The variable {name} is set, but is no setting. Did you mean {meant[0]}?", stacklevel=1)


def _settings(settings: Settings) -> list[dict[str, Any]]:
    """Another backend's section may hold a key or a password, so its values stay out."""
    return [
        {"name": name, "value": settings.value(name) if name in OPTIONS else "(not shown)", "source": source}
        for name, source in settings.sources.items()
    ]


def _system() -> dict[str, Any]:
    installed = [dist for name in _PACKAGES for dist in metadata.distributions(name=name)]
    installed += [entry.dist for entry in entry_points() if entry.dist]
    return {
        "platform": platform.platform(),
        "architecture": own_architecture() or platform.machine(),
        "python": platform.python_version(),
        "packages": {dist.name: dist.version for dist in installed},
        "settings_file": str(settings_file()),
        "settings_file_exists": os.path.exists(settings_file()),
        "environment": {name: value for name, value in sorted(os.environ.items()) if name.startswith(_VARIABLES)},
    }


def _lines(report: dict[str, Any]) -> Iterator[str]:
    for info in report["backends"]:
        yield from _backend_lines(info)
    system = report["system"]
    absent = "" if system["settings_file_exists"] else ", which does not exist"
    yield f"\n{click.style('Settings', bold=True)} (file: {printable(system['settings_file'])}{absent})"
    width = max(len(setting["name"]) for setting in report["settings"])
    for setting in report["settings"]:
        value = "unset" if setting["value"] is None else json.dumps(setting["value"], default=str, ensure_ascii=False)
        yield printable(f"  {setting['name']:{width}}  {value}  ({setting['source']})")
    yield f"\n{click.style('System', bold=True)}"
    yield f"  {system['platform']}; Python {system['python']} for {system['architecture']}"
    yield printable("  " + ", ".join(f"{name} {version}" for name, version in system["packages"].items()))
    for name, value in system["environment"].items():
        yield printable(f"  {name}={value}")


def _backend_lines(info: BackendInfo) -> Iterator[str]:
    verdict = click.style("available", fg="green") if info.available else click.style("unavailable", fg="red")
    reason = f": {printable(info.reason)}" if info.reason else ""
    yield f"{click.style(printable(info.name), bold=True)} is {verdict}{reason}"
    for position, device in enumerate(info.devices):
        notes = [device.kind, device.emulated and "emulated", device.version]
        yield printable(f"  {'also' if position else 'uses'}   {device.name} ({', '.join(str(n) for n in notes if n)})")
    for attempt in info.tried:
        yield printable(f"  tried  {attempt.path}: {attempt.outcome}")
    if info.fix:
        yield printable(f"  fix    {info.fix}")

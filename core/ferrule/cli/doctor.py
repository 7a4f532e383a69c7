"""`ferrule doctor`: every backend and device, every path that was tried, and where each setting came from."""

from __future__ import annotations

import json
import os
import platform
from collections.abc import Iterator
from dataclasses import asdict
from importlib import metadata
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from ferrule.records import BackendInfo
    from ferrule.settings import Settings

_PACKAGES = ("ferrule", "numpy", "cffi")
# Only these, because the report is for pasting into bug reports and the environment holds secrets.
_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD", "OCL_ICD_", "OPENCL_VENDOR_PATH", "RUSTICL_ENABLE", "CUDA_VISIBLE_")


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON, for a bug report.")
def doctor(as_json: bool) -> None:
    """Say which backends work, why the others do not, and how to fix them."""
    from ferrule.discovery import describe_backends
    from ferrule.libraries import forget_probes
    from ferrule.settings import load_settings

    settings = load_settings()
    forget_probes(settings)
    backends = describe_backends(settings)
    report = {"backends": [asdict(info) for info in backends], "settings": _settings(settings), "system": _system()}
    if as_json:
        click.echo(json.dumps(report, indent=2, default=str))
        return
    for line in _lines(backends, report):
        click.echo(line)


def _settings(settings: Settings) -> list[dict[str, Any]]:
    """Another backend's section may hold a key or a password, so its values stay out."""
    from ferrule.settings import OPTIONS

    return [
        {"name": name, "value": settings.value(name) if name in OPTIONS else "(not shown)", "source": source}
        for name, source in settings.sources.items()
    ]


def _system() -> dict[str, Any]:
    from ferrule.entry_points import entry_points
    from ferrule.libraries.elf import own_architecture
    from ferrule.settings import settings_file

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


def _lines(backends: list[BackendInfo], report: dict[str, Any]) -> Iterator[str]:
    for info in backends:
        yield from _backend_lines(info)
    system = report["system"]
    absent = "" if system["settings_file_exists"] else ", which does not exist"
    yield f"\n{click.style('Settings', bold=True)} (file: {_plain(system['settings_file'])}{absent})"
    width = max(len(setting["name"]) for setting in report["settings"])
    for setting in report["settings"]:
        value = "unset" if setting["value"] is None else json.dumps(setting["value"], default=str, ensure_ascii=False)
        yield _plain(f"  {setting['name']:{width}}  {value}  ({setting['source']})")
    yield f"\n{click.style('System', bold=True)}"
    yield f"  {system['platform']}; Python {system['python']} for {system['architecture']}"
    yield _plain("  " + ", ".join(f"{name} {version}" for name, version in system["packages"].items()))
    for name, value in system["environment"].items():
        yield _plain(f"  {name}={value}")


def _backend_lines(info: BackendInfo) -> Iterator[str]:
    verdict = click.style("available", fg="green") if info.available else click.style("unavailable", fg="red")
    reason = f": {_plain(info.reason)}" if info.reason else ""
    yield f"{click.style(_plain(info.name), bold=True)} is {verdict}{reason}"
    for position, device in enumerate(info.devices):
        notes = [device.kind, device.emulated and "emulated", device.version]
        yield _plain(f"  {'also' if position else 'uses'}   {device.name} ({', '.join(str(n) for n in notes if n)})")
    for attempt in info.tried:
        yield _plain(f"  tried  {attempt.path}: {attempt.outcome}")
    if info.fix:
        yield _plain(f"  fix    {info.fix}")


def _plain(text: str) -> str:
    """Names and messages come from drivers, and must not steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)

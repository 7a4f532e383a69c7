"""`ferrule doctor`: every backend and device, every path that was tried, and where each setting came from."""

from __future__ import annotations

import difflib
import json
import os
import platform
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from fnmatch import fnmatchcase
from importlib import metadata
from pathlib import Path
from typing import Any

import click

from ferrule.cli import options
from ferrule.cli.display import json_text, print_json, printable
from ferrule.cli.examiner import Examiner, check_lines, faults_in, feature_lines
from ferrule.cli.files import check_target, replacing
from ferrule.errors import BackendUnavailable
from ferrule.first_party import DEFAULT_BACKEND, REFERENCE_BACKEND
from ferrule.plugin.contract import Backend
from ferrule.records import BackendInfo
from ferrule.registry.discovery import all_backends, describe_backends, with_all_sections
from ferrule.registry.discovery.plugins import entry_points
from ferrule.settings import OPTIONS, Setting, Settings, load_settings, settings_file
from ferrule.settings.options import variable_of
from ferrule.system.libraries import forget_probes
from ferrule.system.libraries.headers import own_architecture

_PACKAGES = ("ferrule", "numpy", "cffi")
# Only these and those that backends name: the report is for bug reports, and the environment holds secrets.
_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD")
_REPORT = Path("ferrule-report.json")


@click.command(short_help="Say which backends work, and how to fix the others.")
@click.option("--check", is_flag=True, help="Also test and time each device, and write a report to send us.")
@click.option("--backend", "wanted", multiple=True, metavar="NAME", help="With --check, only this backend. Repeatable.")
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help=f"With --check, in place of {_REPORT}."
)
@options.as_json
def doctor(check: bool, wanted: tuple[str, ...], output: Path | None, as_json: bool) -> None:
    """Say which backends work, why the others do not, and how to fix them. --json is fit to attach to a bug report."""
    if (wanted or output) and not check:
        raise click.UsageError("--backend and --output go with --check.")
    output = output or _REPORT
    if check:
        check_target(output, (".json", ""), ())
    settings = load_settings()
    forget_probes(settings)
    settings = with_all_sections(settings)
    backends = all_backends(settings)
    declared = {
        f"{name}.{setting.name}": setting
        for name, backend in backends.items()
        for setting in backend.declared_settings or ()
    }
    _warn_of_misspelt_variables(backends, declared)
    described = describe_backends(settings)
    to_check = _to_check(described, wanted) if check else []
    report: dict[str, Any] = {
        "backends": described,
        "settings": _settings(settings, declared),
        "settings_help": {name: setting.help for name, setting in declared.items() if setting.help},
        "system": _system(backends),
    }
    with closing(Examiner(settings.probe_timeout)) as examiner:
        driven = [info for info in described if info.name not in (DEFAULT_BACKEND, REFERENCE_BACKEND)]
        report["features"] = {info.name: examiner.features(info.name) for info in driven if info.available}
        checks = {name: examiner.check(name) for name in to_check}
    if check:
        report["checks"] = checks
        with replacing(output) as file:
            file.write_text(json_text(report) + "\n", encoding="utf-8")
    if as_json:
        print_json(report)
    else:
        click.echo("\n".join(_lines(report)))
    if check:
        click.echo(printable(f"The report is in {output}. Please send it to us, whatever it says."), err=as_json)
    if any(map(faults_in, checks.values())):
        raise SystemExit(1)


def _to_check(described: Sequence[BackendInfo], wanted: Sequence[str]) -> list[str]:
    known = {info.name: info for info in described}
    names = list(dict.fromkeys(name.strip() for text in wanted for name in text.split(",")))
    for name in names:
        if name not in known:
            raise click.BadParameter(f"{name!r} is not one of {', '.join(known)}.", param_hint="--backend")
        if not (info := known[name]).available:
            raise BackendUnavailable(name, info.reason or "", info.tried, info.fix)
    return names or [info.name for info in described if info.available and info.name != REFERENCE_BACKEND]


def _warn_of_misspelt_variables(backends: Mapping[str, Backend], declared: Mapping[str, Setting]) -> None:
    known = ["FERRULE_CONFIG", *map(variable_of, OPTIONS)]
    known += [variable_of(name) for name, setting in declared.items() if setting.type is not object]
    # A backend that declares nothing may read variables of its own, and one that is not installed cannot say.
    unknowable = tuple(
        variable_of(f"{name}.") for name, backend in backends.items() if backend.declared_settings is None
    )
    for name in sorted(os.environ):
        if name in known or name.startswith(unknowable):
            continue
        if meant := difflib.get_close_matches(name.upper(), known, n=1, cutoff=0.85):
            warnings.warn(f"The variable {name} is set, but is no setting. Did you mean {meant[0]}?", stacklevel=1)


def _settings(settings: Settings, declared: Mapping[str, Setting]) -> list[dict[str, Any]]:
    """A setting that no backend declares may be a key or a password, so its value stays out."""
    shown = {*OPTIONS, *(name for name, setting in declared.items() if not setting.secret)}
    return [
        {"name": name, "value": settings.value(name) if name in shown else "(not shown)", "source": source}
        for name, source in settings.sources.items()
    ]


def _system(backends: Mapping[str, Backend]) -> dict[str, Any]:
    file = settings_file()
    patterns = [*_VARIABLES, *(pattern for backend in backends.values() for pattern in backend.driver_variables)]
    variables = [name for name in sorted(os.environ) if any(fnmatchcase(name, pattern) for pattern in patterns)]
    installed = [dist for name in _PACKAGES for dist in metadata.distributions(name=name)]
    installed += [entry.dist for entry in entry_points() if entry.dist]
    return {
        "platform": platform.platform(),
        "architecture": own_architecture() or platform.machine(),
        "python": platform.python_version(),
        "packages": {dist.name: dist.version for dist in installed},
        "settings_file": file and str(file),
        "settings_file_exists": file is not None and os.path.exists(file),
        "environment": {name: os.environ[name] for name in variables},
    }


def _lines(report: dict[str, Any]) -> Iterator[str]:
    for info in report["backends"]:
        yield from _backend_lines(info)
        if info.name in report["features"]:
            yield from map(printable, feature_lines(report["features"][info.name]))
    system = report["system"]
    yield f"\n{click.style('Settings', bold=True)} ({_about_the_file(system)})"
    width = max(len(setting["name"]) for setting in report["settings"])
    for setting in report["settings"]:
        value = "unset" if setting["value"] is None else json.dumps(setting["value"], default=str, ensure_ascii=False)
        yield printable(f"  {setting['name']:{width}}  {value}  ({setting['source']})")
        if explanation := report["settings_help"].get(setting["name"]):
            yield click.style(printable(f"  {'':{width}}  {explanation}"), dim=True)
    yield f"\n{click.style('System', bold=True)}"
    yield f"  {system['platform']}; Python {system['python']} for {system['architecture']}"
    yield printable("  " + ", ".join(f"{name} {version}" for name, version in system["packages"].items()))
    for name, value in system["environment"].items():
        yield printable(f"  {name}={value}")
    for name, check in report.get("checks", {}).items():
        yield "\n" + click.style(printable(f"Check of {name}"), bold=True)
        yield from map(printable, check_lines(check))


def _about_the_file(system: dict[str, Any]) -> str:
    if system["settings_file"] is None:
        return "no file, since this user has no home folder; FERRULE_CONFIG can name one"
    absent = "" if system["settings_file_exists"] else ", which does not exist"
    return f"file: {printable(system['settings_file'])}{absent}"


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

"""`ferrule cache`."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import click

from ferrule.cli import display, options
from ferrule.registry.discovery import all_backends, with_sections
from ferrule.runtime import warm_start
from ferrule.settings import load_settings
from ferrule.system.store import remove_entry

#: Where the core writes. `cache_dir` may be a folder with other things in it, and those are never touched.
PARTS = {
    "Prepared models": f"{warm_start.FOLDER}/" + "[0-9a-f]" * 64 + ".*",
    "Driver probes": "probes/" + "[0-9a-f]" * 32 + "*",
}


@dataclass(frozen=True)
class CacheUsage:
    name: str
    files: int
    bytes: int


@click.command(short_help="Show or clear prepared models, programs, tunings and probes.")
@click.argument("action", type=click.Choice(["show", "dir", "clear"]), default="show")
@options.as_json
def cache(action: str, as_json: bool) -> None:
    """Show what the cache holds, print its folder, or clear it. All of it is made again when it is needed."""
    settings = with_sections(load_settings())
    folder = settings.cache_dir
    if action == "dir" and not as_json:
        click.echo(os.fsencode(folder))
        return
    patterns = [named for backend in all_backends(settings).values() for named in backend.cache_files]
    patterns += PARTS.items()
    parts = [_visit(name, folder, pattern, remove=action == "clear") for name, pattern in patterns]
    if as_json:
        display.print_json({"cache_dir": folder, "cleared": action == "clear", "parts": parts})
        return
    rows = [[part.name, part.files, display.bytes_text(part.bytes)] for part in parts]
    display.table(f"Removed from {folder}" if action == "clear" else str(folder), ["Part", ">Files", ">Size"], rows)


def _visit(name: str, folder: Path, pattern: str, remove: bool) -> CacheUsage:
    sizes = []
    for file in filter(Path.is_file, folder.glob(pattern)):
        sizes.append(file.lstat().st_size)
        if remove:
            remove_entry(file)
    return CacheUsage(name, len(sizes), sum(sizes))

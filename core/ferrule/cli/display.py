"""Tables, progress bars and JSON. Names come from models and files, so they are never markup or escape codes."""

from __future__ import annotations

import dataclasses
import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import click
import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

T = TypeVar("T")
UNWRAPPED_WIDTH = 10_000
_NAME_WIDTH = 48


def printable(text: object) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def shortened(name: str) -> str:
    """Converters join whole paths into a node's name. Its two ends tell it from the others."""
    if len(name) <= _NAME_WIDTH:
        return name
    if (first := name.partition(";")[0]) and first != name:  # TFLite's converter lists all the layers that it fused
        return shortened(first) + ";..."
    head = _NAME_WIDTH // 3
    return f"{name[:head]}...{name[head + 3 - _NAME_WIDTH :]}"


def say(text: str = "", style: str = "") -> None:
    Console().print(Text(printable(text), style), soft_wrap=True)


def note(text: str) -> None:
    """What the command chose by itself. It goes to standard error, so that JSON stays clean."""
    click.echo(printable(f"Note: {text}"), err=True)


def table(title: str | None, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with ">" is a column of numbers, and aligned right."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in header:
        right = heading.startswith(">")
        grid.add_column(Text(printable(heading.lstrip(">"))), justify="right" if right else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row))
    if title:
        say(title, "bold")
    # In a pipe a row stays on one line, for grep.
    console = Console()
    (console if console.is_terminal else Console(width=UNWRAPPED_WIDTH)).print(grid)
    say()


def bar(share: float, width: int = 24) -> Text:
    return Text(("█" if Console().encoding.startswith("utf") else "#") * round(share * width), "cyan")


def verdict(good: bool, words: tuple[str, str] = ("pass", "FAIL")) -> Text:
    return Text(words[0], "green") if good else Text(words[1], "bold red")


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """A bar on a terminal's standard error. It has no thread of its own, which would disturb timings."""
    from rich.progress import track

    console = Console(stderr=True)
    if not console.is_terminal:
        return items
    return track(items, Text(printable(description)).markup, total, console=console, transient=True, auto_refresh=False)


def waiting(description: str) -> AbstractContextManager[object]:
    """A spinner on a terminal's standard error, for work of unknown length."""
    return Console(stderr=True).status(description)


def print_json(value: Any) -> None:
    click.echo(json_text(value))


def json_text(value: Any) -> str:
    return json.dumps(_plain(value), indent=2)


def _plain(value: Any) -> Any:
    """Records become objects, and NaN and inf, which JSON lacks, become null."""
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, np.dtype | os.PathLike | bytes | complex) else value


def shape_text(shape: Sequence[object] | None) -> str:
    return "any" if shape is None else "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def numbers_text(numbers: Iterable[float]) -> str:
    return ",".join(f"{number:.7g}" for number in numbers)


def bytes_text(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.{1 if seconds >= 0.1 else 3}f}"

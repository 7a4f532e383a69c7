"""The public surface, one promise a line. `python -m tests.surface.listing` adds what is new to public.txt."""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import click

import ferrule
from ferrule.cli import main
from tests.settings.support import setting_names

PINNED = Path(__file__).with_name("public.txt")
MODULES = [
    "ferrule",
    "ferrule.plugin",
    "ferrule.compat.onnxruntime",
    "ferrule.compat.onnx_backend",
    "ferrule.compat.litert",
]
#: Classes of which the docs show these members alone.
SHOWN = {"ferrule.plugin.Sym": [], "ferrule.plugin.Symbols": []}


def _parameters(name, function):
    """A position is promised only where a caller can rely on it."""
    yield f"{name}()"
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "by keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"at {position}"
        is_plain = isinstance(parameter.default, bool | int | float | str | None)
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}" if is_plain else " = ..."
        yield f"{name}({parameter.name}{default}) {place}"


def _members(name, owner):
    for base in owner.__mro__[1:-1]:
        yield f"{name} is a {base.__name__}"
    if dataclasses.is_dataclass(owner):
        yield from (f"{name}.{f.name} at {i}" for i, f in enumerate(dataclasses.fields(owner)) if f.name[0] != "_")
    for key in {**vars(owner), **inspect.get_annotations(owner)}:
        member = getattr(owner, key, None)
        if key[0] != "_" and key in SHOWN.get(name, [key]):
            is_method = inspect.isfunction(member) or inspect.ismethod(member)
            yield from _parameters(f"{name}.{key}", member) if is_method else [f"{name}.{key}"]


def _python():
    named = {name: importlib.import_module(name).__all__ for name in MODULES}
    for module, names in (named | {"ferrule_opencl": ["Texture", "gl_context"]}).items():
        for key in names:
            name, item = f"{module}.{key}", getattr(importlib.import_module(module), key)
            yield name
            if inspect.isclass(item):
                yield from _members(name, item)
            elif inspect.isfunction(item) or inspect.ismethod(item):
                yield from _parameters(name, item)


def _commands(name, command):
    yield name
    for parameter in command.params:
        yield from (f"{name} {flag}" for flag in parameter.opts + parameter.secondary_opts)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for key in command.list_commands(context):
            yield from _commands(f"{name} {key}", command.get_command(context, key))


def _header():
    """Fields are only ever appended, so each is pinned with its place in its struct."""
    text = re.sub(r"(?s)/\*.*?\*/|//[^\n]*", "", Path(ferrule.get_include(), "ferrule.h").read_text())
    for body, name in re.findall(r"(?s)typedef (?:struct|enum)[^{;]*\{(.*?)\}\s*(\w+);", text):
        members = (" ".join(member.split()) for member in body.split(";" if ";" in body else ","))
        yield from (f"ferrule.h {name}[{place}]: {member}" for place, member in enumerate(members) if member)
    yield from (f"ferrule.h {name}" for name in re.findall(r"\b(?:ferrule|FERRULE)_\w+", text))


def surface():
    return {*_python(), *_commands("$ ferrule", main), *(f"setting {name}" for name in setting_names()), *_header()}


def pinned():
    return set(PINNED.read_text().splitlines())


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(surface() | pinned())))

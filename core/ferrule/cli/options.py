"""The options that several commands share."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from typing import Any

import click

from ferrule.cli.inputs.feeds import Feeds
from ferrule.cli.inputs.pictures import Preprocessing
from ferrule.cli.inputs.shapes import GivenShapes
from ferrule.first_party import FIRST_PARTY

#: MNN's numbers for its forward types.
FORWARD_TYPES = {facts.forward_type: name for name, facts in FIRST_PARTY.items() if facts.forward_type}
PRECISIONS = click.Choice(["fp32", "fp16", "bf16"])
_SIZE_SEPARATOR = re.compile(r",|(?<=[\d?])\s*[x\N{MULTIPLICATION SIGN}](?=\s*[\d?])")
_LEVELS = click.Choice(["low", "normal", "high"])
_MEAN_HELP = "Subtracted from a picture's values of 0 to 255. Without it, --scale and --std, a model's metadata holds."

Command = Callable[..., Any]


class Number(click.FloatRange):
    """NaN is neither below nor above a bound, so click's own range lets it in."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value!r} is not a number.", param, ctx)
        return number


def _backend_names(context: click.Context, option: click.Parameter, given: Iterable[str]) -> list[str] | None:
    names = [name.strip() for text in given for name in text.split(",")]
    for name in names:
        if name.isdigit() and name not in FORWARD_TYPES:
            known = ", ".join(f"{number} ({backend})" for number, backend in FORWARD_TYPES.items())
            raise click.BadParameter(f"MNN's forward type {name} has no backend here. The numbers are {known}.")
    return [FORWARD_TYPES.get(name, name) for name in names] or None


def _shapes(context: click.Context, option: click.Parameter, given: Iterable[str]) -> GivenShapes:
    shapes = {}
    for text in given:
        name, _, sizes = text.rpartition("=")
        parts = [part.strip() for part in _SIZE_SEPARATOR.split(sizes.strip("[](), "))]
        lacks_its_sizes = text.isidentifier()
        if lacks_its_sizes or not all(part.isdecimal() or part == "?" or part.isidentifier() for part in parts):
            raise click.BadParameter(f"{text!r} is not like input=1,3,224,224, input=1,3,?,? or batch=4.")
        shapes[name] = tuple(map(_size, parts))
    return shapes


def _size(text: str) -> int | str | None:
    if text.isdecimal():
        return int(text)
    return None if text in ("?", "None") else text


def _per_channel(context: click.Context, option: click.Parameter, text: str) -> tuple[float, ...]:
    def number(part: str) -> float:
        top, _, bottom = part.partition("/")
        return float(top) / float(bottom or 1)

    try:
        return tuple(map(number, text.strip("[]() ").split(",")))
    except (ValueError, ZeroDivisionError):
        raise click.BadParameter(f"{text!r} is not like 127.5, 1/255 or 123.7,116.3,103.5.") from None


model = click.argument("model")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
precision = click.option("--precision", type=PRECISIONS, help="fp16 and bf16 work in 16 bits, with long sums in fp32.")
weights = click.option("--weights", type=click.Choice(["int8", "int4"]), help="Quantise a language model's floats.")
shape = click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NAME=SIZES",
    callback=_shapes,
    help="Replace an input's shape (x=1,3,224,224, with ? for a free size) or a named dimension (batch=4). "
    "Sizes alone apply to every input.",
)


def backend(text: str = "Backends in order of preference, or auto.") -> Callable[[Command], Command]:
    words = f"{text} Repeat it or use commas. MNN's numbers 0, 3 and 5 work too."
    return click.option("-b", "--backend", multiple=True, metavar="NAME", callback=_backend_names, help=words)


def _apply(options: Sequence[Command], command: Command) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def running(command: Command) -> Command:
    """Keyword arguments for either kind of load. One that is left out comes from the settings."""
    options = [
        click.option("--fallback/--no-fallback", default=None, help="Whether declined nodes go to another backend."),
        click.option("-t", "--threads", type=click.IntRange(1), metavar="N", help="CPU threads."),
        click.option("--memory", type=_LEVELS, help="Trade memory for speed."),
        click.option("--power", type=_LEVELS, help="Trade power for speed."),
    ]
    return _apply(options, command)


def loading(command: Command) -> Command:
    """Keyword arguments for `ferrule.load`."""
    signature = click.option("--signature", metavar="NAME", help="Which of a TFLite file's signatures to run.")
    return running(signature(command))


def language(command: Command) -> Command:
    """Keyword arguments for `ferrule.load_language_model` alone."""
    options = [
        weights,
        click.option(
            "--context", type=click.IntRange(1), metavar="N", help="The most tokens that a language model holds."
        ),
    ]
    return _apply(options, command)


def refuse(what: str, *names: str) -> None:
    """An option that means nothing for this kind of model is a mistake, and is not passed over."""
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in names and context.params[option.name]:
            raise click.UsageError(f"{option.opts[-1]} is not for {what}.")


def feeding(command: Command) -> Command:
    """Options that the command gets together, as `feeds`."""

    @functools.wraps(command)
    def with_feeds(files: tuple[str, ...], shapes: GivenShapes, **rest: Any) -> Any:
        preprocessing = Preprocessing(**{field.name: rest.pop(field.name) for field in fields(Preprocessing)})
        sources = map(click.get_current_context().get_parameter_source, ("mean", "scale", "std"))
        is_normalized = any(source is not click.core.ParameterSource.DEFAULT for source in sources)
        return command(feeds=Feeds(files, shapes, preprocessing, is_normalized), **rest)

    channels: dict[str, Any] = {"metavar": "X[,X,X]", "callback": _per_channel}
    options = [
        click.option(
            "-i",
            "--input",
            "files",
            multiple=True,
            metavar="[NAME=]FILE",
            help="A .npy or .npz file, a raw .bin file, a text file of numbers, or a picture, which is resized.",
        ),
        shape,
        click.option("--mean", default="0", help=_MEAN_HELP, **channels),
        click.option("--scale", default="1", help="Then multiplies them. It may be a fraction: 1/255.", **channels),
        click.option("--std", default="1", help="Then divides them.", **channels),
        click.option(
            "--crop",
            type=Number(0, 1, min_open=True),
            default=1.0,
            metavar="SHARE",
            help="Keep this central share of each side of a picture.",
        ),
        click.option("--bgr", is_flag=True, help="Order a picture's channels blue, green, red."),
    ]
    return _apply(options, with_feeds)

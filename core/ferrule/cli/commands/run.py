"""`ferrule run`."""

from __future__ import annotations

import math
import zipfile
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

import click
import numpy as np

from ferrule.cli import display, drawing, options
from ferrule.cli.annotations import annotations_of
from ferrule.cli.classes import Counted, Labels, Ranked, classes_of
from ferrule.cli.files import check_spares_model, check_target, replacing
from ferrule.cli.inputs.feeds import Feeds, NamedArrays
from ferrule.cli.tensors import is_numeric, plain_arrays

#: Outputs up to this size are printed in full.
SMALL = 16
_OUTPUT_SUFFIXES = (".npz", ".zip", "")


@dataclass(frozen=True)
class Summary:
    name: str
    dtype: np.dtype
    shape: tuple[int, ...]
    min: float | None
    max: float | None
    mean: float | None
    values: list[Any] | None


def _span(context: click.Context, option: click.Parameter, text: str | None) -> drawing.Span | None:
    if text is None:
        return None
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        low = high = math.nan
    if low == high or not math.isfinite(high - low):
        raise click.BadParameter(f"{text!r} is not two different numbers, like 0,1 or -1,1.")
    return low, high


@click.command(short_help="Run a model on inputs from files.")
@options.model
@options.feeding
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Save the outputs as .npz, or as a picture."
)
@click.option("--range", "span", metavar="LOW,HIGH", callback=_span, help="The values of black and white in a picture.")
@click.option("--tensor", "tensors", multiple=True, metavar="NAME", help="Return this tensor, inner ones included.")
@click.option(
    "--labels",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Class names, one a line, in place of any in the model.",
)
@click.option("--top", type=click.IntRange(1), metavar="N", help="Show the N best classes (5 if there are labels).")
@options.backend()
@options.precision
@options.loading
@options.as_json
def run(
    model: str,
    feeds: Feeds,
    output: Path | None,
    span: drawing.Span | None,
    tensors: tuple[str, ...],
    labels: Path | None,
    top: int | None,
    as_json: bool,
    **loading: Any,
) -> None:
    """Run MODEL once, and show or save its outputs.

    \b
    ferrule run model.onnx --input x=x.npy --output out.npz
    ferrule run mobilenet.tflite -i cat.jpg --mean 127.5 --scale 1/127.5 --labels labels.txt
    ferrule run upscaler.onnx -i small.png --scale 1/255 -o large.png
    """
    is_picture = output is not None and output.suffix.lower() in drawing.SUFFIXES
    check_target(output, _suffixes_for(output), [model, *feeds.paths(), labels or model])
    if is_picture:
        drawing.require_pillow()
    else:
        options.refuse("this run, since --output names no picture", "span")
    names = Labels(labels) if labels else None
    with feeds.loaded(model, make_missing=False, outputs=list(tensors) or None, **loading) as (session, inputs):
        check_spares_model(output, session)
        arrays = plain_arrays(session.run(inputs))
        embedded = annotations_of(session).labels
    saved = f"Saved {output}"
    if output and is_picture:
        steps = {info.name: info.quantization for info in session.outputs}
        saved += f": {drawing.save_picture(arrays, steps, output, span, feeds.preprocessing.bgr)}"
    elif output:
        _save(arrays, output)
    summaries = [_summary(name, array) for name, array in arrays.items()]
    classes, counts = classes_of(arrays, top, names, embedded)
    if as_json:
        display.print_json(
            {"outputs": summaries, "classes": classes or None, "counts": counts or None, "saved": output}
        )
        return
    rows: list[list[object]] = [[one.name, one.dtype, display.shape_text(one.shape), _gist(one)] for one in summaries]
    display.table(None, ["Output", "dtype", "Shape", "Values"], rows)
    _show_classes(classes, counts)
    if output:
        display.say(saved)


def _show_classes(classes: list[Ranked], counts: list[Counted]) -> None:
    for output, best in groupby(classes, attrgetter("output")):
        rows = [[one.row, one.index, f"{one.score:.4g}", one.label or ""] for one in best]
        display.table(f"Top classes of {output}", [">Row", ">Class", ">Score", "Label"], rows)
    for output, found in groupby(counts, attrgetter("output")):
        rows = [[one.index, one.count, one.label or ""] for one in found]
        display.table(f"Classes in {output}", [">Class", ">Count", "Label"], rows)


def _suffixes_for(output: Path | None) -> tuple[str, ...]:
    """Those of the format that the name asks for, so that a link cannot lead to another. Else all, for the error."""
    suffix = output.suffix.lower() if output else ""
    if suffix in _OUTPUT_SUFFIXES:
        return _OUTPUT_SUFFIXES
    return drawing.SUFFIXES if suffix in drawing.SUFFIXES else (*_OUTPUT_SUFFIXES, *drawing.SUFFIXES)


def _save(arrays: NamedArrays, target: Path) -> None:
    """Not `numpy.savez`, which takes an output named "file" for its own argument."""
    with replacing(target) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            if array.dtype.kind in "OV":  # The format has no bfloat16, and would pickle strings.
                array = array.astype(np.float32 if is_numeric(array) else str)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _summary(name: str, array: np.ndarray) -> Summary:
    values = array.ravel().tolist() if array.size <= SMALL else None
    if not array.size or not is_numeric(array):
        return Summary(name, array.dtype, array.shape, None, None, None, values)
    wide = array.astype(np.float64)
    with np.errstate(invalid="ignore"):
        return Summary(name, array.dtype, array.shape, wide.min(), wide.max(), wide.mean(), values)


def _gist(summary: Summary) -> str:
    if summary.values is not None:
        return " ".join(f"{value:.5g}" if isinstance(value, float) else str(value) for value in summary.values)
    return "" if summary.min is None else f"from {summary.min:.5g} to {summary.max:.5g}, mean {summary.mean:.5g}"

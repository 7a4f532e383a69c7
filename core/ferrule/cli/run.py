"""`ferrule run`."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
import numpy as np

import ferrule
from ferrule.cli import display, options
from ferrule.cli.feeds import Arrays, Feeds
from ferrule.cli.files import check_target, read_text, replacing
from ferrule.cli.tensors import flattened, is_numeric
from ferrule.errors import InputError

#: Outputs up to this size are printed in full.
SMALL = 16


@click.command(short_help="Run a model on inputs from files.")
@options.model
@options.feeding
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Save the outputs as .npz.")
@click.option("--tensor", "tensors", multiple=True, metavar="NAME", help="Return this tensor, inner ones included.")
@click.option("--labels", type=click.Path(dir_okay=False, path_type=Path), help="Class names, one a line.")
@click.option("--top", type=click.IntRange(1), metavar="N", help="Show the N best classes (5 with --labels).")
@options.backend()
@options.precision
@options.loading
@options.as_json
def run(
    model: str,
    feeds: Feeds,
    output: Path | None,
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
    """
    check_target(output, [model, *feeds.paths(), labels or model])
    if output and output.suffix.lower() in (".npy", ".txt", ".csv", ".json"):
        raise click.BadParameter(
            "outputs are saved in numpy's .npz format, so name the file so.", param_hint="--output"
        )
    names = read_text(labels).rstrip().splitlines() if labels else None
    with ferrule.load(model, outputs=list(tensors) or None, **loading) as session:
        arrays = flattened(session.run(feeds.read(session.inputs, make_missing=False)))
    if output:
        _save(arrays, output)
    summaries = [_summary(name, array) for name, array in arrays.items()]
    classes = _classes(arrays, top or 5, names, labels) if labels or top else None
    if as_json:
        display.print_json({"outputs": summaries, "classes": classes, "saved": output})
        return
    header = ["Output", "dtype", "Shape", "Values"]
    display.table(None, header, [[s["name"], s["dtype"], display.shape_text(s["shape"]), _gist(s)] for s in summaries])
    if classes:
        rows = [[c["row"], c["index"], f"{c['score']:.4g}", c["label"] or ""] for c in classes]
        display.table(f"Top classes of {classes[0]['output']}", [">Row", ">Class", ">Score", "Label"], rows)
    if output:
        display.say(f"Saved {output}")


def _save(arrays: Arrays, target: Path) -> None:
    """Not `numpy.savez`, which takes an output named "file" for its own argument."""
    with replacing(target) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            if array.dtype.kind in "OV":  # The format has no bfloat16, and would pickle strings.
                array = array.astype(np.float32 if is_numeric(array) else str)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _summary(name: str, array: np.ndarray) -> dict[str, Any]:
    summary = {"name": name, "dtype": array.dtype, "shape": array.shape}
    statistics: dict[str, Any] = dict.fromkeys(["min", "max", "mean"])
    if array.size and is_numeric(array):
        wide = array.astype(np.float64)
        with np.errstate(invalid="ignore"):
            statistics = {"min": wide.min(), "max": wide.max(), "mean": wide.mean()}
    return {**summary, **statistics, "values": array.ravel().tolist() if array.size <= SMALL else None}


def _gist(summary: Mapping[str, Any]) -> str:
    if summary["values"] is not None:
        return " ".join(f"{value:.5g}" if isinstance(value, float) else str(value) for value in summary["values"])
    return "" if summary["min"] is None else "from {min:.5g} to {max:.5g}, mean {mean:.5g}".format(**summary)


def _classes(arrays: Arrays, top: int, names: list[str] | None, file: Path | None) -> list[dict[str, Any]]:
    """The best classes of each row of the first output that has a score for every label."""
    tables = {name: scores for name, array in arrays.items() if (scores := _scores(array)) is not None}
    if names is not None:
        # Many TensorFlow classifiers put a background class first, which lists of labels leave out.
        fitting = {name: scores for name, scores in tables.items() if scores.shape[1] - len(names) in (0, 1)}
        if not fitting:
            found = ", ".join(f"{name!r} has {scores.shape[1]}" for name, scores in tables.items())
            raise InputError(f"{file} has {len(names)} lines, but no output has that many classes. {found}".strip())
        tables = dict(sorted(fitting.items(), key=lambda item: item[1].shape[1]))
    if not tables:
        raise InputError("No output is a row of class scores, so there are no top classes.")
    name, scores = next(iter(tables.items()))
    if names is not None and len(names) < scores.shape[1]:
        note = f"Note: {file} has {len(names)} lines for {scores.shape[1]} classes, so class 0 is taken as background."
        click.echo(display.printable(note), err=True)
        names = ["(background)", *names]
    return [
        {"output": name, "row": row, "index": index, "score": values[index], "label": names and names[index].strip()}
        for row, values in enumerate(scores)
        for index in np.argsort(-values, kind="stable")[:top]
    ]


def _scores(array: np.ndarray) -> np.ndarray | None:
    """As [rows, classes], from shapes such as [C], [N, C], [N, C, 1, 1] and [N, 1, 1, C]."""
    if not is_numeric(array) or not array.size or not array.ndim or sum(size > 1 for size in array.shape[1:]) > 1:
        return None
    return array.astype(np.float64).reshape(len(array) if array.ndim > 1 else 1, -1)

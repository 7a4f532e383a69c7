"""`ferrule compare`."""

from __future__ import annotations

import warnings
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import click
import numpy as np

import ferrule
from ferrule.cli import display, options
from ferrule.cli.feeds import Arrays, Feeds
from ferrule.cli.tensors import distance, flattened
from ferrule.readers import read_model
from ferrule.settings import load_settings

TOLERANCES = {"fp32": 1e-3, "fp16": 3e-2}


@dataclass(frozen=True)
class Side:
    backend: list[str]
    precision: str

    def __str__(self) -> str:
        return f"{','.join(self.backend)} ({self.precision})"


@dataclass(frozen=True)
class Difference:
    """`relative` is the largest difference over the second side's largest magnitude."""

    tensor: str
    agrees: bool
    difference: float
    relative: float
    detail: str


@dataclass(frozen=True)
class Comparison:
    model: str
    inputs: Arrays
    sides: list[Side]
    tolerance: float
    loading: dict[str, Any]

    def of(self, tensors: Sequence[str] | None) -> list[Difference]:
        """From a run of each side that returns these tensors, or the model's outputs."""
        ours, theirs = (self._run(side, tensors) for side in self.sides)
        absent = np.empty(0)
        return [self._judge(name, ours.get(name, absent), theirs.get(name, absent)) for name in theirs | ours]

    def first_parting(self, tensors: Sequence[str]) -> Difference | None:
        if parted := [found for found in self.of(tensors) if not found.agrees]:
            return parted[0]
        # Exposing every tensor undid the fusion that holds the fault, and exposing one leaves what is before it fused.
        seen: dict[str, Difference] = {}

        def parts(tensor: str) -> bool:
            seen.update((tensor, found) for found in self.of([tensor]) if not found.agrees)
            return tensor in seen

        position = bisect_left(tensors, True, key=parts)
        return seen[tensors[position]] if position < len(tensors) else None

    def _run(self, side: Side, tensors: Sequence[str] | None) -> Arrays:
        chosen: dict[str, Any] = {"backend": side.backend, "precision": side.precision, "outputs": tensors}
        with ferrule.load(self.model, **chosen, **self.loading) as session:
            return flattened(session.run(self.inputs))

    def _judge(self, name: str, ours: np.ndarray, theirs: np.ndarray) -> Difference:
        apart = distance(ours, theirs)
        one_step = ours.dtype in (np.int8, np.uint8) and apart.difference <= 1
        return Difference(
            name, apart.relative <= self.tolerance or one_step, apart.difference, apart.relative, str(apart)
        )


@click.command(short_help="Find the first node at which two backends or precisions part.")
@options.model
@options.backend("Two backends, or one to hold to reference.")
@click.option("--precision", multiple=True, type=options.PRECISIONS, help="One for both sides, or one for each.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    metavar="SHARE",
    help="Of a tensor's largest magnitude.  [default: 1e-3; 3e-2 with fp16]",
)
@options.feeding
@options.loading
@options.as_json
def compare(
    model: str,
    backend: list[str] | None,
    precision: tuple[str, ...],
    tolerance: float | None,
    feeds: Feeds,
    as_json: bool,
    **loading: Any,
) -> None:
    """Run MODEL in two ways. If the outputs part, name the first node at which they do, and exit with status 1.

    The second side is the standard. Inputs that are not given are made up.

    \b
    ferrule compare model.onnx --backend opencl --backend cpu
    ferrule compare model.onnx --backend opencl --precision fp16 --precision fp32
    """
    sides = _sides(backend or [], precision)
    if tolerance is None:
        tolerance = max(TOLERANCES[side.precision] for side in sides)
    parsed = read_model(model, load_settings().limits, loading["signature"])
    comparison = Comparison(model, feeds.read(parsed.inputs, make_missing=True), sides, tolerance, loading)
    outputs = comparison.of(None)
    parted = [output for output in outputs if not output.agrees]
    first = node = None
    if parted:
        with warnings.catch_warnings(), display.waiting("Looking for the first node that differs"):
            warnings.simplefilter("ignore", ferrule.FallbackWarning)
            first = comparison.first_parting(parsed.tensors()) or parted[0]
        node = parsed.producer(first.tensor)
    if as_json:
        found = {"outputs": outputs, "node": node, "first": first}
        display.print_json({"agrees": not parted, "sides": sides, "tolerance": tolerance, **found})
    else:
        rows = [[one.tensor, display.verdict(one.agrees, ("agrees", "PARTS")), one.detail] for one in outputs]
        display.table(f"{sides[0]} against {sides[1]}, within {tolerance:g}", ["Output", "Result", "Off by"], rows)
        if first:
            display.say(f"They first part at node {node!r}, in tensor {first.tensor!r}: {first.detail}.", "bold")
    raise click.exceptions.Exit(1 if parted else 0)


def _sides(backends: Sequence[str], precisions: Sequence[str]) -> list[Side]:
    if len(backends) > 2 or len(precisions) > 2:
        raise click.UsageError("There are two sides: give --backend and --precision twice at most.")
    settings = load_settings()
    chosen = [[name] for name in backends] or [list(settings.backend)]
    precisions = precisions or [settings.precision]
    if len(chosen) == len(precisions) == 1:
        return [Side(chosen[0], precisions[0]), Side(["reference"], "fp32")]
    return [Side(chosen[0], precisions[0]), Side(chosen[-1], precisions[-1])]

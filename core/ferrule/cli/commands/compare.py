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
from ferrule.cli.inputs.feeds import Feeds, NamedArrays
from ferrule.cli.inputs.shapes import parsed_model
from ferrule.cli.tensors import distance, plain_arrays
from ferrule.first_party import REFERENCE_BACKEND
from ferrule.records import Placement
from ferrule.settings import load_settings

#: Between right answers. In a quantised model a rounding that goes the other way grows from layer to layer.
FP32, FP16, QUANTISED = 1e-3, 3e-2, 0.2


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


class Comparison:
    def __init__(
        self, model: str, inputs: NamedArrays, sides: Sequence[Side], tolerance: float | None, loading: dict[str, Any]
    ) -> None:
        self._model, self._inputs, self._sides, self._loading = model, inputs, sides, loading
        self._asked_tolerance = tolerance
        self._rounding = FP32

    @property
    def tolerance(self) -> float:
        """The one that was asked for, or else what suits the arithmetic that the runs have shown."""
        return self._rounding if self._asked_tolerance is None else self._asked_tolerance

    def of(self, tensors: Sequence[str] | None) -> list[Difference]:
        """From a run of each side that returns these tensors, or the model's outputs."""
        ours, theirs = (self._run(side, tensors) for side in self._sides)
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

    def _run(self, side: Side, tensors: Sequence[str] | None) -> NamedArrays:
        chosen: dict[str, Any] = {"backend": side.backend, "precision": side.precision, "outputs": tensors}
        with ferrule.load(self._model, **chosen, **self._loading) as session:
            outputs = plain_arrays(session.run(self._inputs))
            placement = session.placement()
        if tensors is None:
            _warn_of_ignored_precision(side, placement)
            if side.precision != "fp32" or any(array.dtype == np.float16 for array in outputs.values()):
                self._rounding = max(self._rounding, FP16)
            if any(record.op in ("quantize", "quantized") for record in placement):
                self._rounding = QUANTISED
        return outputs

    def _judge(self, name: str, ours: np.ndarray, theirs: np.ndarray) -> Difference:
        apart = distance(ours, theirs)
        return Difference(name, apart.relative <= self.tolerance, apart.difference, apart.relative, str(apart))


def _warn_of_ignored_precision(side: Side, placement: Sequence[Placement]) -> None:
    """Agreement would otherwise seem to show that the model bears that precision."""
    if side.precision != "fp32" and placement and all(record.precision != side.precision for record in placement):
        backends = ", ".join(dict.fromkeys(record.backend for record in placement))
        warnings.warn(
            f"{side.precision} was ignored: no node on {backends} computed in it, so this says nothing about it.",
            stacklevel=1,
        )


@click.command(short_help="Find the first node at which two backends or precisions part.")
@options.model
@options.backend("Two backends, or one to hold to reference.")
@click.option("--precision", multiple=True, type=options.PRECISIONS, help="One for both sides, or one for each.")
@click.option(
    "--tolerance",
    type=options.Number(0),
    metavar="SHARE",
    help="Of a tensor's largest magnitude.  [default: 1e-3; 3e-2 with fp16 or bf16; 0.2 if quantised]",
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
    parsed = parsed_model(model, loading["signature"])
    inputs, loading["shapes"] = feeds.read_ahead(parsed, make_missing=True)
    comparison = Comparison(model, inputs, sides, tolerance, loading)
    with feeds.advising(parsed.inputs):
        outputs = comparison.of(None)
    tolerance = comparison.tolerance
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
            tensor = "" if node == first.tensor else f", in tensor {first.tensor!r}"
            display.say(f"They first part at node {node!r}{tensor}: {first.detail}.", "bold")
    raise click.exceptions.Exit(1 if parted else 0)


def _sides(backends: Sequence[str], precisions: Sequence[str]) -> list[Side]:
    if len(backends) > 2 or len(precisions) > 2:
        raise click.UsageError("There are two sides: give --backend and --precision twice at most.")
    settings = load_settings()
    chosen = [[name] for name in backends] or [list(settings.backend)]
    precisions = precisions or [settings.precision]
    if len(chosen) == len(precisions) == 1:
        return [Side(chosen[0], precisions[0]), Side([REFERENCE_BACKEND], "fp32")]
    return [Side(chosen[0], precisions[0]), Side(chosen[-1], precisions[-1])]

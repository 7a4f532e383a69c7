"""`ferrule check`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np

import ferrule
from ferrule.cli import display, options
from ferrule.cli.inputs.cases import StoredCase, open_folder
from ferrule.cli.inputs.shapes import GivenShapes, parsed_model, shapes_to_load
from ferrule.cli.tensors import distance, is_numeric, plain_arrays

MNN_TOLERANCE = 0.01
_LIMIT = options.Number(0)


@dataclass(frozen=True)
class Judgement:
    """`relative` is the largest difference over the largest expected magnitude."""

    case: str
    output: str
    passed: bool
    difference: float
    relative: float
    detail: str


@dataclass(frozen=True)
class Tolerances:
    """MNN's rule, unless `rtol` or `atol` asks for numpy's."""

    tolerance: float
    rtol: float | None
    atol: float | None

    def judge(self, case: str, output: str, actual: np.ndarray, expected: np.ndarray) -> Judgement:
        apart = distance(actual, expected)
        passed, detail = apart.problem is None, str(apart)
        if passed and is_numeric(actual):
            ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
            if self.rtol is not None or self.atol is not None:
                close = np.isclose(ours, theirs, self.rtol or 0, self.atol or 0, equal_nan=True)
                passed, detail = bool(close.all()), f"{close.size - close.sum()} of {close.size} differ; {detail}"
            elif not np.isfinite(ours).all():
                passed, detail = False, "it holds NaN or inf"
            else:
                passed = apart.relative <= self.tolerance
        return Judgement(case, output, passed, apart.difference, apart.relative, detail)


@click.command(short_help="Hold a model to a folder of inputs and expected outputs.")
@options.model
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--tolerance", type=_LIMIT, metavar="SHARE", help="Of the largest expected magnitude.  [default: 0.01]")
@click.option("--rtol", type=_LIMIT, metavar="X", help="Compare element by element, as numpy.isclose does.")
@click.option("--atol", type=_LIMIT, metavar="X", help="The same. One of the two that is left out is 0.")
@options.shape
@options.backend()
@options.precision
@options.loading
@options.as_json
def check(
    model: str,
    folder: Path,
    tolerance: float | None,
    rtol: float | None,
    atol: float | None,
    shapes: GivenShapes,
    as_json: bool,
    **loading: Any,
) -> None:
    """Run the test data in FOLDER through MODEL. The exit status is 1 if an output is off.

    FOLDER is in ONNX's layout (test_data_set_N/input_N.pb and output_N.pb) or in MNN's (input.json, and NAME.txt for
    each tensor). An output passes if it is within 1% of the largest expected magnitude and holds no NaN or inf.

    \b
    ferrule check model.mnn test-folder --backend 3
    """
    if tolerance is not None and (rtol is not None or atol is not None):
        raise click.UsageError("Give either --tolerance, or --rtol and --atol.")
    rule = Tolerances(MNN_TOLERANCE if tolerance is None else tolerance, rtol, atol)
    data = open_folder(folder)
    if shapes or data.shapes():
        inputs = parsed_model(model, loading["signature"]).inputs
        stored = {info.name: data.shapes()[info.name] for info in inputs if info.name in data.shapes()}
        shapes = {**shapes_to_load(inputs, shapes), **stored}
    with ferrule.load(model, shapes=shapes, outputs=data.outputs, **loading) as session:
        cases = data.cases(session)
        results = [result for case in display.progress(cases, "Checking") for result in _judged(session, case, rule)]
    failures = sum(not result.passed for result in results)
    if as_json:
        display.print_json({"passed": not failures, "results": results})
    else:
        rows = [[result.case, result.output, display.verdict(result.passed), result.detail] for result in results]
        display.table(None, ["Case", "Output", "Result", "Off by"], rows)
        display.say(f"{len(results) - failures} passed, {failures} failed", "bold red" if failures else "green")
    raise click.exceptions.Exit(1 if failures else 0)


def _judged(session: ferrule.Session, case: StoredCase, rule: Tolerances) -> Iterator[Judgement]:
    session.reset()
    inputs, expected = case.inputs(), None
    for number in range(1, case.repeat + 1):
        outputs = session.run(inputs)
        expected = expected or plain_arrays(case.expected(outputs))
        actual = plain_arrays(outputs)
        label = case.name if case.repeat == 1 else f"{case.name}, run {number}"
        for name, wanted in expected.items():
            if name in actual:
                yield rule.judge(label, name, actual[name], wanted)
            else:
                yield Judgement(label, name, False, np.inf, np.inf, "the model did not give it")

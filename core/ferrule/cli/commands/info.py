"""`ferrule info`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import click

import ferrule
from ferrule.cli import display, language, options
from ferrule.cli.annotations import annotations_of
from ferrule.cli.arithmetic import multiply_adds
from ferrule.cli.inputs.shapes import GivenShapes, admits, parsed_model, shapes_to_load, with_batch_of_one, with_shapes
from ferrule.compiler.partition import Partitioner
from ferrule.first_party import REFERENCE_BACKEND
from ferrule.graph.ir import Graph
from ferrule.graph.symbolic import Symbols
from ferrule.language.package import names_a_language_model
from ferrule.readers.annotations import Annotations
from ferrule.readers.model import Model
from ferrule.readers.shapes import replace_shapes
from ferrule.records import Placement, Quantization, TensorInfo
from ferrule.registry.devices import Devices
from ferrule.runtime.feeding import is_fixed
from ferrule.settings import load_settings

METADATA_WIDTH = 80
LABELS_SHOWN = 3


@dataclass(frozen=True)
class Verdict:
    """What one backend makes of the model. `reason` says why there is no placement."""

    name: str
    available: bool
    reason: str | None
    placement: list[Placement] = field(default_factory=list)


@click.command(short_help="Describe a model, and what each backend would take.")
@options.model
@options.shape
@options.backend("Backends to ask, in place of all.")
@options.weights
@options.precision
@click.option("--signature", metavar="NAME", help="Which of a TFLite file's signatures to describe.")
@options.as_json
def info(model: str, shapes: GivenShapes, backend: list[str] | None, as_json: bool, **loading: Any) -> None:
    """Show MODEL's inputs, outputs, operators, weights and arithmetic, and what each backend takes or declines.

    \b
    ferrule info model.onnx --shape input=1,3,224,224
    """
    weights = loading.pop("weights")
    if names_a_language_model(model):
        options.refuse("a language model", "shapes", "signature")
        _of_language_model(model, weights, backend, loading["precision"], as_json)
        return
    options.refuse("this model, since it is no language model", "weights")
    parsed = parsed_model(model, loading["signature"])
    inputs = [with_batch_of_one(tensor) for tensor in with_shapes(parsed.inputs, shapes)]
    shapes = shapes_to_load(parsed.inputs, shapes)
    # The table is the file's own, unless --shape contradicts it.
    contradicts = any(
        not admits(tensor.shape, shapes[tensor.name]) for tensor in parsed.inputs if tensor.name in shapes
    )
    if contradicts:
        replace_shapes(parsed, shapes)
    arithmetic, verdicts = None, []
    sized: list[TensorInfo] = []
    missing = _missing_operators(parsed)
    if all(map(is_fixed, inputs)) and not missing:
        sizes: dict[str, Any] = {tensor.name: tensor.shape for tensor in inputs}
        with ferrule.load(model, backend=REFERENCE_BACKEND, fallback=True, shapes=shapes, **loading) as session:
            graphs = session._graphs(sizes)
            # The file's own shapes stay, unless they are blank or no longer hold.
            pairs = zip(parsed.outputs, session.outputs)
            parsed.outputs = [new if contradicts or old.shape is None else old for old, new in pairs]
            sized = [*session.inputs, *session.outputs] if shapes else []
        arithmetic = multiply_adds(graphs)
        verdicts = _verdicts(backend, graphs, loading["precision"])
    annotations = annotations_of(parsed)
    parsed.metadata = {**parsed.metadata, **annotations.about}
    if not as_json:
        _show(parsed, annotations, sized, missing, arithmetic, verdicts)
        return
    display.print_json(
        {
            "format": parsed.format,
            "inputs": parsed.inputs,
            "outputs": parsed.outputs,
            "shapes": {tensor.name: tensor.shape for tensor in sized},
            "metadata": parsed.metadata,
            "normalization": annotations.normalization,
            "labels": annotations.labels,
            "operators": dict(parsed.operators().most_common()),
            "missing_operators": missing,
            "weight_bytes": parsed.weight_bytes,
            "multiply_adds": arithmetic,
            "backends": verdicts,
        }
    )


def _missing_operators(model: Model) -> dict[str, list[str]]:
    """The nodes that use each."""
    missing = defaultdict(list)
    for operator, node in model.missing_operators([tensor.name for tensor in model.outputs]):
        missing[operator].append(node)
    return missing


def _of_language_model(
    model: str, weights: str | None, backend: list[str] | None, precision: str | None, as_json: bool
) -> None:
    facts, graphs = language.describe_language_model(model, weights)
    facts["multiply_adds"], verdicts = multiply_adds(graphs), _verdicts(backend, graphs, precision)
    if as_json:
        display.print_json({**facts, "backends": verdicts})
    else:
        language.show_description(facts)
        _show_verdicts(verdicts)


def _verdicts(backend: list[str] | None, graphs: Sequence[Graph], precision: str | None) -> list[Verdict]:
    unusable = {} if backend else {one.name: one.reason for one in ferrule.backends()}
    return [
        Verdict(name, False, unusable[name]) if unusable.get(name) else _ask(name, graphs, precision)
        for name in display.progress(backend or list(unusable), "Asking the backends")
    ]


def _ask(name: str, graphs: Sequence[Graph], precision: str | None) -> Verdict:
    """Partitions as a session would, but compiles nothing: some drivers take a minute for that."""
    with closing(Devices(load_settings(backend=name, fallback=True, precision=precision))) as devices:
        try:
            parts = [part for graph in graphs for part in Partitioner(graph, Symbols(), devices, {}).parts()]
        except ferrule.DeviceError as error:
            return Verdict(name, True, str(error))
    return Verdict(name, True, None, [record for part in parts for record in part.records])


def _show(
    model: Model,
    annotations: Annotations,
    sized: Sequence[TensorInfo],
    missing: dict[str, list[str]],
    arithmetic: int | None,
    verdicts: Sequence[Verdict],
) -> None:
    operators = model.operators()
    facts = [
        model.format.upper(),
        f"{operators.total()} operators",
        f"{display.bytes_text(model.weight_bytes)} of weights",
    ]
    if arithmetic is not None:
        facts.append(f"{arithmetic / 1e6:,.{1 if arithmetic >= 1e6 else 6}f} million multiply-adds")
    display.say(", ".join(facts), "bold")
    display.say()
    tensors = [("input", tensor) for tensor in model.inputs] + [("output", tensor) for tensor in model.outputs]
    header = ["", "Name", "dtype", "Shape"]
    rows: list[list[object]] = [[role, t.name, t.dtype, display.shape_text(t.shape)] for role, t in tensors]
    if any(new.shape != old.shape for new, (_, old) in zip(sized, tensors)):
        header += ["With --shape"]
        rows = [[*row, display.shape_text(tensor.shape)] for row, tensor in zip(rows, sized)]
    if any(tensor.quantization for _, tensor in tensors):
        header += ["Scale", "Zero point"]
        rows = [[*row, *_steps_text(tensor.quantization)] for row, (_, tensor) in zip(rows, tensors)]
    display.table(None, header, rows)
    if annotations.normalization or annotations.labels:
        display.table(None, ["Name", "The metadata gives"], _annotation_rows(model, annotations))
    display.table(None, ["Operator", ">Count"], operators.most_common())
    if model.metadata:
        cut = {
            key: text[:METADATA_WIDTH] + "..." * (len(text) > METADATA_WIDTH) for key, text in model.metadata.items()
        }
        display.table(None, ["Metadata", "Value"], cut.items())
    if missing:
        rows = [[operator, len(nodes), display.shortened(nodes[0])] for operator, nodes in missing.items()]
        display.table("Operators that Ferrule lacks", ["Operator", ">Nodes", "First"], rows)
        display.say("The model does not run whole. Tensors before these nodes do: see `ferrule run --tensor`.")
        return
    if arithmetic is None:
        display.say("Fix the free dimensions with --shape to see the arithmetic and what each backend takes.")
        return
    _show_verdicts(verdicts)


def _annotation_rows(model: Model, annotations: Annotations) -> Iterator[tuple[str, str]]:
    for name, how in annotations.normalization.items():
        yield name, f"mean {display.numbers_text(how.mean)}, std {display.numbers_text(how.std)}"
    shapes = {tensor.name: tensor.shape for tensor in model.outputs}
    for name, classes in annotations.labels.items():
        first = "; ".join(map(display.shortened, classes.names[:LABELS_SHOWN]))
        more = "; ..." * (len(classes.names) > LABELS_SHOWN)
        use = "for its values" if classes.by_value else "for its last axis"
        use = use if classes.fit(shapes.get(name)) else "that do not fit its shape"
        count = f"{len(classes.names)} label{'s' * (len(classes.names) != 1)}"
        yield name, f"{count} {use}, in {classes.file}: {first}{more}"


def _steps_text(steps: Quantization | None) -> list[str]:
    if steps is None:
        return ["", ""]
    if isinstance(steps.scale, tuple) and isinstance(steps.zero_point, tuple):
        spans = steps.scale, steps.zero_point
        return [f"{min(numbers):.7g} to {max(numbers):.7g} along axis {steps.axis}" for numbers in spans]
    return [f"{steps.scale:.7g}", str(steps.zero_point)]


def _show_verdicts(verdicts: Sequence[Verdict]) -> None:
    display.table(None, ["Backend", "Takes"], [[verdict.name, _takes(verdict)] for verdict in verdicts])
    for verdict in verdicts:
        declined = defaultdict(list)
        for record in verdict.placement:
            if record.reason:
                declined[record.op, record.backend, record.reason].append(record.node)
        if declined:
            rows = [
                [len(nodes), op, display.shortened(nodes[0]), backend, reason]
                for (op, backend, reason), nodes in declined.items()
            ]
            display.table(f"Declined by {verdict.name}", [">Nodes", "Kind", "First", "Runs on", "Reason"], rows)


def _takes(verdict: Verdict) -> str:
    if verdict.reason:
        return f"{'failed' if verdict.available else 'unavailable'}: {verdict.reason}"
    offered = [record for record in verdict.placement if record.backend != "host"]
    on_host = len(verdict.placement) - len(offered)
    taken = sum(record.reason is None for record in offered)
    return f"{taken} of {len(offered)} nodes" + (f", and {on_host} more run in Python" if on_host else "")

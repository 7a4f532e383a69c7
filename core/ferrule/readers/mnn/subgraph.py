"""The main graph or a subgraph, checked so that each operator reads only what exists by then."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ferrule.errors import ModelError
from ferrule.graph.ir import needed_nodes
from ferrule.kinds.base import check
from ferrule.readers.flatbuffer import Table
from ferrule.readers.limits import MAX_RANK
from ferrule.readers.memo import Memo
from ferrule.readers.mnn import schema
from ferrule.readers.mnn.weights import StrippedWeights, WeightReader, Weights, dtype_of
from ferrule.readers.names import distinct_names

#: What MNN runs on integers when the file gives the steps of the operator's inputs and output.
_QUANTIZABLE = ("Convolution", "ConvolutionDepthwise", "BinaryOp", "Eltwise", "Pooling", "Pooling3D")


@dataclass(frozen=True)
class Steps:
    """How a calibrated model holds a float tensor as int8."""

    scale: float
    zero: int
    lowest: float
    highest: float


@dataclass(eq=False)
class Operation:
    """One use of an operator. Tensors go by name, and an optional input that is left out is None."""

    operator: str
    name: str
    inputs: list[str | None]
    outputs: list[str]
    options: Table
    layout: int
    on_integers: bool
    weights: Weights | None = None
    memo: Memo = field(default_factory=Memo)

    @property
    def callees(self) -> list[str]:
        """The names of the subgraphs that it runs."""
        return [name for option in schema.CALLS.get(self.operator, ()) if (name := getattr(self.options, option))]


@dataclass(eq=False)
class Subgraph:
    inputs: list[str]
    outputs: list[str]
    operations: list[Operation]
    steps: dict[str, Steps]


def operator_name(table: Table) -> str:
    name = schema.OPERATOR_NAMES.get(table.type, f"number {table.type}")
    if name in ("Extra", "Plugin"):
        return f"{name} {table.options.read_as('type:str').type}"
    if name == "While" and table.options_type != schema.OPTIONS[name][0]:
        return "While over regions"
    return name


def _name(names: Sequence[str], index: int) -> str:
    check(0 <= index < len(names), "it refers to tensor {}, and has {}", index, len(names))
    return names[index]


def _read_steps(descriptions: Sequence[Table], names: Sequence[str]) -> dict[str, Steps]:
    found = {}
    for description in descriptions:
        steps = description.steps
        # Old files leave the type out.
        if steps.scale and (steps.dtype == 0 or schema.DTYPES.get(steps.dtype) == "int8"):
            name = _name(names, description.index)
            fits = 0 < steps.scale < np.inf and -128 <= steps.zero <= 127 and steps.lowest <= steps.highest
            check(fits, "tensor {!r} has a scale, zero point or range that int8 cannot have", name)
            found[name] = Steps(steps.scale, round(steps.zero), steps.lowest, steps.highest)
    return found


def _operation(table: Table, names: Sequence[str], steps: dict[str, Steps], reader: WeightReader) -> Operation:
    operator = operator_name(table)
    inputs = [None if index == -1 else _name(names, index) for index in table.inputs]
    outputs = [_name(names, index) for index in table.outputs]
    kind, layout = schema.OPTIONS.get(operator, (0, ""))
    options = table.options.read_as(layout, table.options_type == kind)
    on_integers = operator in _QUANTIZABLE and all(name in steps for name in (*inputs, *outputs))
    if on_integers and operator.startswith("Convolution"):
        on_integers = len(inputs) == 1 and not len(options.weight)
    name = table.name or (outputs[0] if outputs else operator)
    operation = Operation(operator, name, inputs, outputs, options, table.layout, on_integers)
    try:
        operation.weights = reader.read(operator, table, options, on_integers)
        check(operator != "Input" or not inputs, "it reads other tensors")
        if operator == "Input":
            check(len(outputs) == 1 and len(options.dims) <= MAX_RANK, "it is not one tensor")
            dtype_of(options.dtype)
    except StrippedWeights:
        raise ModelError(
            f"its weights were stripped (node {name!r} has none), as in the files that MNN ships for benchmarks. "
            "Convert the source model again"
        ) from None
    except ModelError as error:
        raise ModelError(f"node {name!r} ({operator}): {error}") from None
    return operation


def _in_order(operations: list[Operation], given: Sequence[str], outputs: Sequence[str]) -> list[Operation]:
    """Inputs and constants may be listed anywhere. The others come after what they read, which rules out cycles.

    The exporter of language models leaves operators behind whose inputs it has fused away. Those are dropped.
    """
    needed, ready, kept = set(needed_nodes(operations, outputs)), set(given), []
    for operation in sorted(operations, key=lambda operation: bool(operation.inputs)):
        missing = [name for name in operation.inputs if name and name not in ready]
        check(
            not missing or operation not in needed, "no operator computes tensor {!r} before it is read", *missing[:1]
        )
        if not missing:
            ready.update(operation.outputs)
            kept.append(operation)
    return kept


def read_subgraph(table: Table, reader: WeightReader, *, is_main: bool) -> Subgraph:
    names = distinct_names(table.tensors)
    steps = _read_steps(table.descriptions, names)
    operations = [_operation(operator, names, steps, reader) for operator in table.operators]
    if is_main:
        # MNN numbers a model's inputs and its unread tensors in the order of their indices.
        fed = {operation.outputs[0] for operation in operations if operation.operator == "Input"}
        written = {name for operation in operations if operation.inputs for name in operation.outputs}
        unread = written - {name for operation in operations for name in operation.inputs}
        inputs = [name for name in names if name in fed]
        outputs = list(dict.fromkeys(table.outputs)) or [name for name in names if name in unread]
    else:
        inputs, outputs = ([_name(names, index) for index in indices] for indices in (table.inputs, table.outputs))
    operations = _in_order(operations, inputs, outputs)
    known = {*inputs, *(name for operation in operations for name in operation.outputs)}
    for name in outputs:
        check(name in known, "no operator computes its output {!r}", name)
    return Subgraph(inputs, outputs, operations, steps)

"""A subgraph's operators, checked so that each reads only what exists by then."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ferrule.errors import ModelError
from ferrule.kinds.base import check
from ferrule.readers.flatbuffer import Table
from ferrule.readers.memo import Memo
from ferrule.readers.names import distinct_names
from ferrule.readers.tflite import schema
from ferrule.readers.tflite.tensors import TensorReader, TensorSpec

_BUILTINS = frozenset(schema.BUILTINS)


@dataclass(eq=False)
class Operation:
    """One use of an operator. It is named after its first output. An optional input that is left out is None."""

    operator: str
    name: str
    inputs: list[TensorSpec | None]
    outputs: list[TensorSpec]
    intermediates: list[TensorSpec]
    options: Table
    custom_options: np.ndarray
    memo: Memo = field(default_factory=Memo)

    @property
    def callees(self) -> list[int]:
        """The numbers of the subgraphs that it runs."""
        return [getattr(self.options, option) for option in schema.CALLS.get(self.operator, ())]


@dataclass(eq=False)
class Subgraph:
    tensors: list[TensorSpec]
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    operations: list[Operation]


def operator_name(code: Table) -> str:
    number = max(code.code, code.short_code)
    name = schema.BUILTINS[number] if 0 <= number < len(schema.BUILTINS) else f"builtin {number}"
    if name != "CUSTOM":
        return name
    is_known_version = schema.CUSTOM_VERSIONS.get(code.custom_name, code.version) == code.version
    return code.custom_name if is_known_version else f"{code.custom_name} version {code.version}"


def pick(tensors: Sequence[TensorSpec], indices: Iterable[int]) -> list[TensorSpec]:
    for index in indices:
        check(0 <= index < len(tensors), "it refers to tensor {}, and has {}", index, len(tensors))
    return [tensors[index] for index in indices]


def _operation(table: Table, number: int, operators: Sequence[str], tensors: list[TensorSpec]) -> Operation:
    check(table.code < len(operators), "it refers to operator code {}, and has {}", table.code, len(operators))
    operator = operators[table.code]
    inputs = [None if index == -1 else pick(tensors, [index])[0] for index in table.inputs]
    outputs = pick(tensors, table.outputs)
    kind, layout = schema.OPTIONS.get(operator, (0, ""))
    if kind < schema.NEWER:
        options = table.options.read_as(layout, table.options_type == kind)
    else:
        options = table.newer_options.read_as(layout, table.newer_options_type == kind - schema.NEWER)
    name = outputs[0].name if outputs else f"{operator}#{number}"
    return Operation(operator, name, inputs, outputs, pick(tensors, table.intermediates), options, table.custom_options)


def _check_order(subgraph: Subgraph) -> None:
    """Each tensor has one source, which comes before its readers. That rules out cycles."""
    ready = set(subgraph.inputs)

    def require(spec: TensorSpec) -> None:
        if spec in ready or spec.is_variable or spec.data is not None:
            return
        if 0 not in spec.shape:
            raise ModelError(f"tensor {spec.name!r} has no weights, and no operator computes it before it is read")
        spec.data = spec.zeros()  # an empty constant has no bytes to tell it by

    for operation in subgraph.operations:
        if operation.operator in _BUILTINS:  # an accelerator's custom operator may have scratch space for an input
            for spec in filter(None, operation.inputs):
                require(spec)
        for spec in operation.outputs:
            check(spec not in ready, "tensor {!r} is written twice", spec.name)
            ready.add(spec)
    for spec in subgraph.outputs:
        require(spec)


def read_subgraph(table: Table, operators: Sequence[str], reader: TensorReader) -> Subgraph:
    ends = [index for index in table.inputs + table.outputs if 0 <= index < len(table.tensors)]
    tensors = reader.read(table.tensors, distinct_names([tensor.name for tensor in table.tensors], ends))
    operations = [_operation(operator, number, operators, tensors) for number, operator in enumerate(table.operators)]
    subgraph = Subgraph(tensors, pick(tensors, table.inputs), pick(tensors, table.outputs), operations)
    _check_order(subgraph)
    return subgraph

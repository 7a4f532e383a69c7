"""Walks through subgraphs, and builds their operators with the op library."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ferrule import ops
from ferrule.graph.ir import needed_nodes
from ferrule.ops import Tensor, check
from ferrule.readers.tflite.call import OPERATORS, Call, to_stored
from ferrule.readers.tflite.subgraph import Operation, Subgraph
from ferrule.readers.tflite.tensors import TensorSpec

_WRITERS = ("ASSIGN_VARIABLE", "HASHTABLE_IMPORT")


@dataclass(frozen=True)
class Subgraphs:
    """The subgraphs that a signature can reach, by number.

    `variables` has the key in the state of each variable tensor, and `writers` the subgraphs that change the state.
    """

    subgraphs: Mapping[int, Subgraph]
    variables: Mapping[TensorSpec, str]
    writers: frozenset[int]


def state_key(*parts: object) -> str:
    """A name for a variable. It starts with a high surrogate, which `text_of` puts in no name of a tensor."""
    return "\ud800" + repr(parts)


def writes_state(operation: Operation, writers: frozenset[int] | set[int]) -> bool:
    return (
        operation.operator in _WRITERS
        or any(spec is not None and spec.is_variable for spec in operation.inputs)
        or not writers.isdisjoint(operation.callees)
    )


def _constant(spec: TensorSpec) -> Tensor:
    if spec.blocks is None:
        return ops.tensor(spec.data)
    return ops.block_reals(spec.blocks.mapped(ops.tensor)).reshape(spec.shape)


def _takes_blocks(operation: Operation, position: int, spec: TensorSpec) -> bool:
    """Such an input is given as it is stored, and never becomes floats."""
    is_matrix = spec.blocks is not None and len(spec.shape) == 2
    return is_matrix and position == 1 and operation.operator in ("FULLY_CONNECTED", "EMBEDDING_LOOKUP")


class Interpreter:
    """`state` holds each variable's latest value. The value of a resource tensor is its key there."""

    def __init__(self, program: Subgraphs, state: dict[str, Tensor]) -> None:
        self.program = program
        self.state = state

    def assign(self, variable: TensorSpec, x: Tensor) -> None:
        self.state[self.program.variables[variable]] = x

    def run(self, number: int, arguments: Sequence[Any], wanted: Sequence[TensorSpec] | None = None) -> list[Any]:
        """The outputs of a subgraph, or else the wanted tensors."""
        subgraph = self.program.subgraphs[number]
        wanted = subgraph.outputs if wanted is None else wanted
        check(len(arguments) == len(subgraph.inputs), "subgraph {} takes {} inputs", number, len(subgraph.inputs))
        values = dict(zip(subgraph.inputs, arguments))
        for spec, argument in values.items():
            check(argument is not None, "input {!r} of subgraph {} is missing", spec.name, number)
            fits = spec.is_resource if isinstance(argument, str) else argument.dtype == spec.dtype
            check(fits, "input {!r} of subgraph {} is given another type", spec.name, number)

        def value(spec: TensorSpec | None) -> Any:
            if spec is None:
                return None
            if spec not in values:
                if spec.is_variable:
                    return self.state[self.program.variables[spec]]
                check(spec.data is not None, "no operator computes tensor {!r}", spec.name)
                values[spec] = _constant(spec)
            return values[spec]

        writing = {operation for operation in subgraph.operations if writes_state(operation, self.program.writers)}
        for operation in needed_nodes(subgraph.operations, wanted, effects=writing):
            with ops.named(operation.name, operation.operator):
                inputs = [
                    spec.blocks if spec and _takes_blocks(operation, position, spec) else value(spec)
                    for position, spec in enumerate(operation.inputs)
                ]
                built = OPERATORS[operation.operator](Call(operation, inputs, self))
                results = built if isinstance(built, list) else [built]
                check(len(results) == len(operation.outputs), "it gives {} outputs", len(results))
                for spec, result in zip(operation.outputs, results):
                    check(spec.is_resource == isinstance(result, str), "tensor {!r} has the wrong type", spec.name)
                    values[spec] = result if spec.is_resource else to_stored(result, spec)
        return [*map(value, wanted)]

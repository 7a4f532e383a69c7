"""Walks through subgraphs, and builds their operators with the op library."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32
from ferrule.graph.ir import needed_nodes
from ferrule.ops import check
from ferrule.readers.limits import Allowance
from ferrule.readers.mnn.call import OPERATORS, Call, Tagged
from ferrule.readers.mnn.conversation import Conversation
from ferrule.readers.mnn.subgraph import Operation, Steps, Subgraph
from ferrule.settings import Limits


def _on_steps(value: Tagged, steps: Steps) -> Tagged:
    """Rounded as int8 holds it. An operator between two of these becomes one integer node."""
    x = value.tensor
    if value.on_steps or x.dtype != FLOAT32:
        return value
    scale, zero = ops.tensor(steps.scale, FLOAT32), ops.tensor(steps.zero, np.int8)
    if (steps.lowest, steps.highest) != (-128, 127):
        x = ops.clip(x, (steps.lowest - steps.zero) * steps.scale, (steps.highest - steps.zero) * steps.scale)
    return Tagged(ops.dequantize(ops.quantize(x, scale, zero), scale, zero), value.layout, on_steps=True)


def _value(values: Mapping[str, Tagged], name: str) -> Tagged:
    check(name in values, "nothing gives tensor {!r}", name)
    return values[name]


class Interpreter:
    def __init__(
        self, subgraphs: Mapping[str, Subgraph], limits: Limits, conversation: Conversation | None = None
    ) -> None:
        self.conversation = conversation
        self.subgraphs = subgraphs
        self._limits = limits
        self._operations = Allowance(limits, "nodes")

    def fresh(self) -> Interpreter:
        """One for another trace, such as a loop's body."""
        return Interpreter(self.subgraphs, self._limits)

    def run(self, subgraph: Subgraph, given: Mapping[str, Tagged], wanted: Sequence[str]) -> list[Tagged]:
        values = dict(given)
        # Loops are written out, and what folds to constants makes no nodes for the builder to count.
        self._operations.spend(len(subgraph.operations) + 1)
        pending = [each for each in subgraph.operations if not all(name in given for name in each.outputs)]
        for operation in needed_nodes(pending, wanted):
            with ops.named(operation.name, operation.operator):
                values.update(zip(operation.outputs, self._build(operation, values, subgraph.steps)))
        return [_value(values, name) for name in wanted]

    def _build(self, operation: Operation, values: dict[str, Tagged], steps: dict[str, Steps]) -> list[Tagged]:
        def read(name: str) -> Tagged:
            value = _value(values, name)
            return _on_steps(value, steps[name]) if operation.on_integers else value

        call = Call(operation, [None if name is None else read(name) for name in operation.inputs], self)
        built = OPERATORS[operation.operator](call)
        results = built if isinstance(built, list) else [built]
        check(len(results) >= len(operation.outputs), "it gives {} outputs", len(results))
        results = [Tagged(x.tensor, x.layout) if isinstance(x, Tagged) else call.like(0, x) for x in results]
        if operation.on_integers:
            return [_on_steps(result, steps[name]) for name, result in zip(operation.outputs, results)]
        return results

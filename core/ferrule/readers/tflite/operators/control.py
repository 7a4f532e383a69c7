"""Operators that run other subgraphs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ferrule.ops import Tensor, check
from ferrule.ops.loops import while_loop
from ferrule.readers.tflite.call import Call, operator
from ferrule.readers.tflite.interpreter import Interpreter


@operator("IF")
def _if(call: Call) -> list[Any]:
    branch = call.options.then if call.item(0) else call.options.otherwise
    return call.interpreter.run(branch, call.values[1:])


@operator("STABLEHLO_COMPOSITE")
def _composite(call: Call) -> list[Any]:
    return call.interpreter.run(call.options.body, call.values)


@operator("WHILE")
def _while(call: Call) -> list[Any]:
    """The loop carries its tensors and the state. Handles to resources stay as they are."""
    program, state, initial = call.interpreter.program, call.interpreter.state, call.values
    keys = list(state)
    slots = [slot for slot, value in enumerate(initial) if isinstance(value, Tensor)]
    handles = [None if isinstance(value, Tensor) else value for value in initial]

    def unpacked(carried: Sequence[Tensor]) -> tuple[list[Any], dict[str, Tensor]]:
        values: list[Any] = list(handles)
        for slot, x in zip(slots, carried):
            values[slot] = x
        return values, dict(zip(keys, carried[len(slots) :]))

    def condition(*carried: Tensor) -> Tensor:
        values, inner_state = unpacked(carried)
        results = Interpreter(program, inner_state).run(call.options.condition, values)
        check(len(results) == 1 and isinstance(results[0], Tensor), "its condition does not give one tensor")
        return results[0]

    def body(*carried: Tensor) -> list[Tensor]:
        values, inner_state = unpacked(carried)
        results = Interpreter(program, inner_state).run(call.options.body, values)
        kept = [None if isinstance(result, Tensor) else result for result in results]
        check(kept == handles, "its body does not give back what it takes")
        return [*(results[slot] for slot in slots), *(inner_state[key] for key in keys)]

    check(call.options.condition not in program.writers, "its condition changes a variable")
    step = program.subgraphs[call.options.body]
    check(len(step.inputs) == len(step.outputs) == len(initial), "its body does not give back what it takes")
    unchanged = [at for at, slot in enumerate(slots) if step.inputs[slot] is step.outputs[slot]]
    start = [*(initial[slot] for slot in slots), *state.values()]
    results, last_state = unpacked(while_loop(condition, body, start, unchanged=unchanged))
    if call.options.body in program.writers:
        state.update(last_state)
    return results

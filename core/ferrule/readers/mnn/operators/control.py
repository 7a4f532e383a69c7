"""Operators that run other subgraphs. Those from TensorFlow match their tensors to a subgraph's by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ferrule import ops
from ferrule.graph.dtypes import INT32
from ferrule.ops import Tensor, check
from ferrule.ops.loops import while_loop
from ferrule.readers.mnn.call import Call, Tagged, operator
from ferrule.readers.mnn.operators.recurrent_loops import as_recurrent_layer
from ferrule.readers.mnn.schema import NCHW
from ferrule.readers.mnn.subgraph import Subgraph

#: Up to this many trips a loop is written out, which runs faster.
_MOST_UNROLLED_TRIPS = 256


def _by_alias(call: Call) -> dict[str, Tagged]:
    return {name: call.tagged(index) for index, aliases in enumerate(call.options.inputs) for name in aliases.names}


def _callee(call: Call, name: str) -> Subgraph:
    check(name in call.interpreter.subgraphs, "it lacks a subgraph")
    return call.interpreter.subgraphs[name]


def _given(subgraph: Subgraph, values: Mapping[str, Tagged]) -> dict[str, Tagged]:
    return {name: values[name] for name in subgraph.inputs if name in values}


def _holds(value: Tagged) -> Tensor:
    return value.tensor.reshape([-1])[0] > 0


@operator("If")
def _if(call: Call) -> list[Tagged]:
    taken = _holds(call.tagged(0)).item()
    branch = _callee(call, call.options.then if taken else call.options.otherwise)
    check(all(len(aliases.names) >= 2 for aliases in call.options.outputs), "an output lacks a name in a branch")
    wanted = [aliases.names[0 if taken else 1] for aliases in call.options.outputs] or branch.outputs
    return call.interpreter.run(branch, _given(branch, _by_alias(call)), wanted)


@operator("While")
def _while(call: Call) -> list[Tagged]:
    return _loop_by_names(call) if call.options.condition else _counted_loop(call)


def _loop_by_names(call: Call) -> list[Tagged]:
    options, initial = call.options, _by_alias(call)
    test, step = _callee(call, options.condition), _callee(call, options.body)
    check(test.outputs, "its condition has no output")
    check(all(len(pair.names) == 2 for pair in options.updates), "its updates are not pairs of names")
    updates = {target: source for source, target in (pair.names for pair in options.updates)}

    def tagged(tensors: Sequence[Tensor]) -> dict[str, Tagged]:
        return {name: Tagged(x, value.layout) for (name, value), x in zip(initial.items(), tensors)}

    def condition(*carried: Tensor) -> Tensor:
        return _holds(call.interpreter.fresh().run(test, _given(test, tagged(carried)), test.outputs[:1])[0])

    def body(*carried: Tensor) -> list[Tensor]:
        values = tagged(carried)
        results = dict(zip(step.outputs, call.interpreter.fresh().run(step, _given(step, values), step.outputs)))
        return [results.get(updates.get(name, ""), value).tensor for name, value in values.items()]

    unchanged = [at for at, name in enumerate(initial) if updates.get(name) not in step.outputs]
    last = tagged(while_loop(condition, body, [value.tensor for value in initial.values()], unchanged=unchanged))
    last |= {source: last[target] for target, source in updates.items() if target in last and source not in last}
    for name in options.outputs:
        check(name in last, "its output {!r} is not one of the tensors that it carries", name)
    return [last[name] for name in options.outputs]


def _counted_loop(call: Call) -> list[Tagged]:
    """ONNX's Loop. It takes the most trips, a condition and what it carries, and stacks the body's other outputs."""
    step = _callee(call, call.options.body)
    initial = [*map(call.tagged, range(1, len(call.values)))]
    check(len(step.inputs) == len(call.values) and len(step.outputs) >= len(initial) > 0, "its body does not fit it")
    if _always_continues(call, step):
        if results_of_layer := as_recurrent_layer(call, step):
            return results_of_layer
        if call[0].data is not None and 0 < call.integer(0) <= _MOST_UNROLLED_TRIPS:
            return _unrolled(call, step, initial)
    layouts = [value.layout for value in initial] + [NCHW] * (len(step.outputs) - len(initial))

    def condition(trip: Tensor, most: Tensor, holds: Tensor, *_: Tensor) -> Tensor:
        return (trip < most) & holds

    def body(trip: Tensor, most: Tensor, holds: Tensor, *carried: Tensor) -> list[Tensor]:
        values = [Tagged(trip, NCHW), *map(Tagged, (holds.astype(INT32), *carried), layouts)]
        results = call.interpreter.fresh().run(step, dict(zip(step.inputs, values)), step.outputs)
        layouts[len(initial) :] = [result.layout for result in results[len(initial) :]]
        return [trip + 1, most, _holds(results[0]), *(result.tensor for result in results[1:])]

    start = [ops.tensor(0, INT32), call[0].reshape(()), _holds(initial[0]), *(value.tensor for value in initial[1:])]
    handed_back = [at for at, (old, new) in enumerate(zip(step.inputs[2:], step.outputs[1:]), 3) if old == new]
    results = while_loop(condition, body, start, len(step.outputs) - len(initial), unchanged=[1, *handed_back])
    return [*map(Tagged, results[3:], layouts[1:])]


def _always_continues(call: Call, step: Subgraph) -> bool:
    """Whether the condition is a constant that holds."""
    sources = [operation for operation in step.operations if step.outputs[0] in operation.outputs]
    arrays = [call[1].data, *(o.weights.values if o.operator == "Const" and o.weights else None for o in sources)]
    return all(array is not None and (array > 0).all() for array in arrays)


def _unrolled(call: Call, step: Subgraph, carried: list[Tagged]) -> list[Tagged]:
    trips = []
    for trip in range(call.integer(0)):
        given = dict(zip(step.inputs, [Tagged(ops.tensor(trip, INT32), NCHW), *carried]))
        results = call.interpreter.run(step, given, step.outputs)
        trips.append(results[len(carried) :])
        carried = results[: len(carried)]
    stacked = [Tagged(ops.stack([value.tensor for value in each]), each[0].layout) for each in zip(*trips)]
    return [*carried[1:], *stacked]

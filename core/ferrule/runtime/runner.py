"""Runs a function of tensors on arrays of any sizes, with bounded caches of traces and plans."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule.compiler.arrays import OnDevice, for_kernels, on_host
from ferrule.compiler.constants import SharedConstants
from ferrule.compiler.partition import Partitioner
from ferrule.compiler.passes import optimise
from ferrule.compiler.trace import Arrays, Numbers, Trace, arrays_of
from ferrule.compiler.tracer import Barrier, Pattern, Results, Tracer, pattern_of
from ferrule.errors import ModelError
from ferrule.graph.ir import Graph, Value
from ferrule.ops import Tensor
from ferrule.records import Placement, StepTime
from ferrule.registry.devices import Devices
from ferrule.runtime.plan import Plan

Declared = Sequence[int | str | None]

_MOST_TRACES = 16
_MOST_PLANS = {"low": 8, "normal": 128, "high": 1024}
_MOST_ROUTES = 1024


@dataclass(eq=False, slots=True)
class _Route:
    """Where inputs of some sizes lead: a trace, with its early stages done."""

    trace: Trace
    numbers: Numbers
    arrays: Arrays
    known: list[Results]


class Runner:
    """`declared` gives each input's free dimensions. Without it, a dimension becomes free once it has changed."""

    def __init__(
        self,
        function: Callable[..., Sequence[Tensor]],
        declared: Sequence[Declared | None],
        devices: Devices,
        is_body: bool = False,
    ) -> None:
        self._function = function
        self._is_body = is_body
        self._declared = declared
        self._devices = devices
        self._constants = SharedConstants()
        self._seen: dict[int, Declared] = {}
        self._traces: list[Trace] = []
        self._bodies: dict[Trace, list[Runner]] = {}
        self._key_inputs: list[int] = []
        self._routes: dict[tuple[Any, ...], _Route] = {}
        self._plans: OrderedDict[tuple[Trace, int, Numbers], Plan] = OrderedDict()
        self._latest: tuple[Trace, list[Plan]] | None = None

    def run(
        self, inputs: Sequence[Any], out: Mapping[int, Any] | None = None, times: list[StepTime] | None = None
    ) -> list[Any]:
        """The outputs, in arrays that nothing else holds, or where they fit in those that `out` gives by position.

        `out` must be given, if only empty, when an input is on a device.
        """
        route = self._route(inputs)
        known = route.known
        while True:
            trace, numbers = route.trace, route.numbers
            arrays = route.arrays.copy()
            arrays.update(zip(trace.input_ids, inputs))
            targets = {trace.outputs[position].id: array for position, array in out.items()} if out else {}
            plans = []
            for index in range(trace.early_stages, len(trace.stages)):
                plan = self._plan(trace, index, numbers)
                plans.append(plan)
                arrays.update(plan.derived)
                barrier = trace.stages[index].barrier
                for step in plan.steps:
                    if out is None and times is None:
                        step.run(arrays)
                    else:
                        is_last = barrier is None and step is plan.steps[-1] and not trace.returns_an_input
                        step.run_fully(arrays, targets if is_last else _sparing(inputs, targets), times)
                if barrier is None:
                    self._latest = trace, plans
                    return _owned(trace.outputs, arrays, plan.fresh, out)
                known = _known_through(index, barrier, known, arrays)
                admitted = trace.admit_results(index, numbers, known[index])
                if admitted is None:
                    break
                numbers = admitted
            # A guard failed at a barrier: start again on the trace that fits what is known by now.
            route = self._routes[self._key(inputs)] = self._find_route(inputs, known, trace.pattern)

    def prepare(self, inputs: Sequence[Any]) -> tuple[Trace, list[Plan]]:
        """Compile as much as can be compiled before a run."""
        route = self._route(inputs)
        return route.trace, [self._plan(route.trace, route.trace.early_stages, route.numbers)]

    def depends_on_data(self, inputs: Sequence[Any]) -> bool:
        """Whether other inputs of these same sizes could need another trace."""
        return len(self._route(inputs).trace.stages) > 1

    def placement(self, inputs: Sequence[Any] | None = None) -> list[Placement] | None:
        """For the given inputs, else those of the latest run, if there was one."""
        chosen = self._latest if inputs is None else self.prepare(inputs)
        if chosen is None:
            return None
        trace, plans = chosen
        parts = [part for plan in plans for part in plan.parts]
        parts += [part for stage in trace.stages[trace.early_stages + len(plans) :] for part in stage.parts]
        records = [record for part in parts for record in part.records]
        return records + [record for body in self._bodies.get(trace, ()) for record in body.placement() or ()]

    def graphs(self, inputs: Sequence[Any]) -> list[Graph]:
        """The optimised graph of each stage, at the sizes that it was traced with."""
        return self._route(inputs).trace.graphs()

    def count_plans(self) -> int:
        return len(self._plans) + sum(body.count_plans() for bodies in self._bodies.values() for body in bodies)

    def close(self) -> None:
        with ExitStack() as closing:
            for trace in self._traces:
                closing.callback(self._forget, trace)

    def _key(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        by_value = [on_host(inputs[index]).tobytes() for index in self._key_inputs]
        return (*[array.shape for array in inputs], *[array.dtype for array in inputs], *by_value)

    def _route(self, inputs: Sequence[Any]) -> _Route:
        route = self._routes.get(self._key(inputs))
        if route is None:
            if len(self._routes) >= _MOST_ROUTES:
                self._routes.clear()
            route = self._find_route(inputs, [], None)
            self._routes[self._key(inputs)] = route
        return route

    def _find_route(self, inputs: Sequence[Any], known: Sequence[Results], pattern: Pattern | None) -> _Route:
        """`known` comes from a trace with `pattern`. Other patterns fold other values, so their barriers differ."""
        for trace in reversed(self._traces):
            if pattern in (None, trace.pattern) and (route := _follow(trace, inputs, known, [])):
                self._traces.remove(trace)
                self._traces.append(trace)
                return route
        if pattern is None:
            pattern = pattern_of(inputs, [self._free(index, array) for index, array in enumerate(inputs)])
        while True:
            early: list[Results] = []
            if route := _follow(self._trace(inputs, known, pattern), inputs, known, early):
                return route
            if len(early) <= len(known):
                raise ModelError("The model's shapes or branches differ from one evaluation of its inputs to the next")
            known = early  # the optimised graph rounds unlike the tracer, and has the last word

    def _trace(self, inputs: Sequence[Any], known: Sequence[Results], pattern: Pattern) -> Trace:
        bodies: list[Runner] = []
        devices = self._devices
        with ExitStack() as on_failure:

            def subprogram(body: Callable[..., Sequence[Tensor]]) -> Callable[..., list[np.ndarray]]:
                runner = Runner(body, [], devices, is_body=True)
                bodies.append(runner)
                on_failure.callback(runner.close)
                return lambda *arrays: runner.run([for_kernels(np.asarray(array)) for array in arrays])

            with Tracer(devices.settings.limits, known, subprogram) as tracer:
                tensors = [*map(Tensor, map(tracer.add_input, inputs, pattern))]
                outputs = [tensor.value for tensor in self._function(*tensors)]
            tracer.drop_needless_barriers()
            observed = [value for barrier in tracer.barriers for value in barrier.values]
            graph = optimise(Graph(tracer.nodes, tracer.inputs, [*observed, *outputs]), self._is_body)
            self._constants.share(graph)
            trace = Trace(tracer, graph, pattern)
            for stage in trace.stages[trace.early_stages :]:
                stage.parts = Partitioner(stage.graph, trace.sizes(trace.hints), devices, {}).parts()
            devices.warn_of_fallback([r for stage in trace.stages for part in stage.parts for r in part.records])
            on_failure.pop_all()
        self._bodies[trace] = bodies
        self._traces.append(trace)
        if len(self._traces) > _MOST_TRACES:
            self._forget(self._traces[0])
        if not trace.key_inputs.issubset(self._key_inputs):
            self._routes.clear()
            self._key_inputs = sorted({*self._key_inputs, *trace.key_inputs})
        return trace

    def _free(self, index: int, array: Any) -> Declared:
        declared = self._declared[index] if index < len(self._declared) else None
        if declared is not None:
            return declared
        seen = self._seen.get(index, array.shape)
        seen = seen if len(seen) == len(array.shape) else array.shape
        self._seen[index] = [size if size == earlier else None for size, earlier in zip(array.shape, seen)]
        return self._seen[index]

    def _forget(self, trace: Trace) -> None:
        self._traces.remove(trace)
        self._routes.clear()
        with ExitStack() as closing:
            for body in self._bodies.pop(trace):
                closing.callback(body.close)
            for key in [key for key in self._plans if key[0] is trace]:
                closing.callback(self._plans.pop(key).close)

    def _plan(self, trace: Trace, index: int, numbers: Numbers) -> Plan:
        key = (trace, index, numbers)
        plan = self._plans.get(key)
        if plan is not None:
            self._plans.move_to_end(key)
            return plan
        plan = self._plans[key] = Plan(trace, trace.stages[index], numbers, self._devices)
        if len(self._plans) > _MOST_PLANS[self._devices.settings.memory] + len(trace.stages) - 1:
            self._plans.popitem(last=False)[1].close()
        return plan


def _follow(trace: Trace, inputs: Sequence[Any], known: Sequence[Results], early: list[Results]) -> _Route | None:
    """The route through a trace, if it serves these inputs and what a run has found out about them.

    What its early stages compute is added to `early`, even if it does not.
    """
    numbers = trace.admit_inputs(inputs)
    if numbers is None:
        return None
    route = _Route(trace, numbers, {trace.input_ids[i]: on_host(inputs[i]).copy() for i in trace.key_inputs}, early)
    for index, stage in enumerate(trace.stages[: max(trace.early_stages, len(known))]):
        if stage.barrier is None:
            return None
        if index < trace.early_stages:
            trace.compute_early(index, numbers, route.arrays)
            early.append(arrays_of(stage.barrier.values, route.arrays))
        numbers = trace.admit_results(index, numbers, (early if index < trace.early_stages else known)[index])
        if numbers is None:
            return None
        if index < trace.early_stages:
            route.numbers = numbers
    return route


def _known_through(index: int, barrier: Barrier, known: list[Results], arrays: Arrays) -> list[Results]:
    """What the run has found at each barrier up to this one. Earlier attempts' values stand, so attempts end."""
    if index >= len(known):
        return [*known, [*map(on_host, arrays_of(barrier.values, arrays))]]
    arrays.update((value.id, array) for value, array in zip(barrier.values, known[index]))
    return known


def _sparing(inputs: Sequence[Any], targets: Mapping[int, Any]) -> Mapping[int, Any]:
    """The targets to write while the inputs are still needed. Only a device can tell whether its objects overlap."""
    if OnDevice not in map(type, inputs):
        return targets
    return {value_id: target for value_id, target in targets.items() if type(target) is not OnDevice}


def _owned(outputs: Sequence[Value], arrays: Arrays, fresh: set[int], out: Mapping[int, Any] | None) -> list[Any]:
    """An output may be an input, a constant, or another output: the caller gets a copy of those."""
    # The position that gets each array itself. One that `out` gave must come back where it was given.
    owners = {outputs[position].id: position for position in out} if out else {}
    results = []
    for position, value in enumerate(outputs):
        if value.id in fresh and owners.setdefault(value.id, position) == position:
            results.append(arrays[value.id])
        else:
            results.append(on_host(arrays_of([value], arrays)[0]).copy())
    return results

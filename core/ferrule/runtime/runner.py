"""Runs a function of tensors on arrays of any sizes, from any number of threads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ferrule.compiler.arrays import OnDevice, for_kernels, on_host
from ferrule.compiler.barriers import Results
from ferrule.compiler.patterns import Declared, Pattern, Patterns
from ferrule.compiler.trace import Arrays, Trace, arrays_of
from ferrule.errors import ModelError
from ferrule.garbage import collecting_rarely
from ferrule.graph.ir import Graph, Value
from ferrule.interruptions import check_stop
from ferrule.records import Placement, StepTime
from ferrule.registry.devices import Devices
from ferrule.runtime.plan import Plan, SavedPlanner, SegmentPlanner
from ferrule.runtime.plan_cache import PlanCache
from ferrule.runtime.routes import (
    PreparedTrace,
    Route,
    clock,
    follow,
    key_of,
    known_through,
    latest_first,
    tight_and_latest,
)
from ferrule.runtime.workbench import Workbench

if TYPE_CHECKING:
    from ferrule.ops.host import TensorFunction

_MOST_TRACES = 16
_MOST_WAYS = 8  # traces for one pattern of inputs that differ in what the data decide
_MOST_ROUTES = 1024


Planned = tuple[PreparedTrace, dict[SegmentPlanner, Plan]]


class LoopBody:
    """A loop's body, as its `host` node calls it. A stored one is given a runner when it is restored."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner

    def __call__(self, *arrays: Any) -> list[np.ndarray]:
        return self.runner.run([for_kernels(np.asarray(array)) for array in arrays])

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _BodyIsGone(Exception):
    """A restored body needs a new trace. Only tracing the model around it gives its function again."""


class SavedRunner(NamedTuple):
    patterns: Patterns
    traces: list[tuple[Trace, list[list[SavedPlanner]], list[tuple[LoopBody, SavedRunner]]]]


class Runner:
    """`declared` gives each input's free dimensions. Without it, a dimension becomes free once it has changed.

    Its lists and dicts are replaced or changed in single steps, so a run that finds its plans takes no lock.
    """

    def __init__(
        self, function: TensorFunction | None, declared: Sequence[Declared | None], devices: Devices | Workbench
    ) -> None:
        """A loop's body is given the workbench of the model that it is in. One that is restored has no function."""
        self.workbench = devices if isinstance(devices, Workbench) else Workbench(devices)
        self._is_body = self.workbench is devices
        self._function = function
        self._patterns = Patterns(declared)
        self._traces: list[PreparedTrace] = []
        #: The inputs that are keys by their value, and the routes under such keys.
        self._routing: tuple[list[int], dict[tuple[Any, ...], Route]] = [], {}
        self._restored: list[PreparedTrace] = []
        self._plans = PlanCache(self.workbench)
        #: What the latest run went through.
        self.latest: Planned | None = None

    def run(
        self,
        inputs: Sequence[Any],
        out: Mapping[int, Any] | None = None,
        times: list[StepTime] | None = None,
        caches: int = 0,
    ) -> list[Any]:
        """The outputs, in arrays that nothing else holds, or where they fit in those that `out` gives by position.

        `out` must be given, if only empty, when an input is on a device. The last `caches` inputs are given up: each
        may be overwritten and come back as an output, which is then `Held`.
        """
        route = self._route(inputs)
        if route.prepared.is_straight and out is None and times is None and not caches:
            return self._run_straight(route, inputs)
        try:
            return self._run_stages(route, inputs, out, times, caches)
        except _BodyIsGone:
            if self._is_body:
                raise
        with self.workbench.tracing:
            self._forget([each for each in self._traces if any(body.runner._function is None for body in each.bodies)])
        if times is not None:
            times.clear()
        # Not by `_route`: another thread may just have kept a route to what was forgotten.
        return self._run_stages(self._find_route(inputs, [], None), inputs, out, times, caches)

    def _run_stages(
        self,
        route: Route,
        inputs: Sequence[Any],
        out: Mapping[int, Any] | None,
        times: list[StepTime] | None,
        caches: int,
    ) -> list[Any]:
        known = route.computed if route.computed and times is None else route.known
        while True:
            prepared, numbers = route.prepared, route.numbers
            trace = prepared.trace
            arrays = route.arrays.copy()
            arrays.update(zip(trace.input_ids, inputs))
            targets = {trace.outputs[position].id: array for position, array in out.items()} if out else {}
            given_up = trace.read_once.intersection(trace.input_ids[-caches:]) if caches else ()
            plans = {}
            for index, planners in enumerate(prepared.stages, trace.early_stages):
                stage = trace.stages[index]
                for planner in () if index < len(known) and stage.serves_barrier_alone else planners:
                    plan = plans[planner] = self._plans.get(planner, numbers)
                    arrays.update(plan.derived)
                    for step in plan.steps:
                        check_stop()
                        if out is None and times is None and not caches:
                            step.run(arrays)
                        else:
                            is_last = stage.barrier is None and planner is planners[-1] and step is plan.steps[-1]
                            is_safe = is_last and not trace.returns_an_input
                            step.run_fully(arrays, targets if is_safe else _sparing(inputs, targets), times, given_up)
                if stage.barrier is None:
                    self.latest = prepared, plans
                    fresh = trace.new_from_host.union(*(plans[planner].fresh for planner in planners))
                    return _owned(trace.outputs, arrays, fresh, out)
                known = known_through(index, stage.barrier.values, known, arrays)
                admitted = trace.admit_results(index, numbers, known[index])
                if admitted is None:
                    break
                numbers = admitted
                for value_id in stage.spent:
                    arrays.pop(value_id, None)
            # A guard failed at a barrier: start again on the trace that fits what is known by now.
            route = self._find_route(inputs, known, trace.pattern)

    def _run_straight(self, route: Route, inputs: Sequence[Any]) -> list[Any]:
        """The usual run, written out since a tiny model would feel the rest."""
        prepared = route.prepared
        trace, planner = prepared.trace, prepared.stages[0][0]
        plan = self._plans.get(planner, route.numbers)
        arrays = route.arrays | plan.derived
        arrays.update(zip(trace.input_ids, inputs))
        for step in plan.steps:
            check_stop()
            step.run(arrays)
        self.latest = prepared, {planner: plan}
        if trace.has_distinct_outputs and plan.fresh.issuperset(trace.output_ids):
            return [*map(arrays.__getitem__, trace.output_ids)]
        return _owned(trace.outputs, arrays, plan.fresh, None)

    def prepare(self, inputs: Sequence[Any]) -> Planned:
        """Compile as much as can be compiled before a run."""
        route = self._route(inputs)
        planners = route.prepared.stages[0]
        return route.prepared, {planner: self._plans.get(planner, route.numbers) for planner in planners}

    def depends_on_data(self, inputs: Sequence[Any]) -> bool:
        """Whether other inputs of these same sizes could need another trace."""
        return len(self._route(inputs).prepared.trace.stages) > 1

    def placement(self, inputs: Sequence[Any] | None = None) -> list[Placement] | None:
        """For the given inputs, else those of the latest run, if there was one."""
        chosen = self.latest if inputs is None else self.prepare(inputs)
        if chosen is None:
            return None
        prepared, plans = chosen
        records = []
        for planner in prepared.planners:
            records += plans[planner].source.variant.records if planner in plans else planner.records
        return records + [record for body in prepared.bodies for record in body.runner.placement() or ()]

    def graphs(self, inputs: Sequence[Any]) -> list[Graph]:
        """The optimised graph of each stage, at the sizes that it was traced with."""
        return self._route(inputs).prepared.trace.graphs()

    def count_plans(self) -> int:
        return sum(len(runner._plans) for runner in self._family())

    def constants(self) -> Iterator[Value]:
        for runner in self._family():
            for prepared in runner._traces:
                nodes = (node for stage in prepared.trace.stages for node in stage.graph.nodes)
                yield from (value for node in nodes for value in node.inputs if value.data is not None)

    def plan_bytes(self) -> int:
        return sum(runner._plans.nbytes for runner in self._family())

    def warn_of_fallback_again(self) -> None:
        self.workbench.devices.warn_of_fallback([r for prepared in self._traces for r in prepared.records], again=True)

    def save(self) -> SavedRunner:
        """A run may have to start again after a restored loop, so none is kept if it would have left a mark by then."""
        traces = latest_first(self._traces)[::-1]
        if self.workbench.series or any(prepared.trace.writes_caches for prepared in traces):
            traces = [prepared for prepared in traces if not prepared.bodies]
        saved = SavedRunner(self._patterns, [])
        for prepared in traces:
            planners = [[planner.save() for planner in stage] for stage in prepared.stages]
            saved.traces.append((prepared.trace, planners, [(body, body.runner.save()) for body in prepared.bodies]))
        return saved

    def restore(self, saved: SavedRunner) -> None:
        self._patterns = saved.patterns
        for trace, planners, bodies in saved.traces:
            for body, saved_body in bodies:
                body.runner = Runner(None, [], self.workbench)
                body.runner.restore(saved_body)
            stages = [
                [SegmentPlanner(segment, self.workbench, state) for segment, state in zip(stage.segments, states)]
                for stage, states in zip(trace.late_stages, planners)
            ]
            self._restored.append(PreparedTrace(trace, stages, [body for body, _ in bodies]))
            self._add(self._restored[-1])

    def close(self) -> None:
        """Close every program. No run may be in progress."""
        self._restored.clear()
        self._forget(self._traces)
        self.workbench.close()

    def _family(self) -> Iterator[Runner]:
        yield self
        for prepared in self._traces:
            for body in prepared.bodies:
                yield from body.runner._family()

    def _route(self, inputs: Sequence[Any]) -> Route:
        key_inputs, routes = self._routing
        return routes.get(key_of(inputs, key_inputs)) or self._find_route(inputs, [], None)

    def _find_route(self, inputs: Sequence[Any], known: Sequence[Results], pattern: Pattern | None) -> Route:
        """`known` comes from a trace with `pattern`. Other patterns fold other values, so their barriers differ."""
        searched, found = self._traces, None
        route = self._search(searched, inputs, known, pattern)
        if route is None:
            with self.workbench.tracing:
                route = self._search([new for new in self._traces if new not in searched], inputs, known, pattern)
                if route is None:
                    route, found = self._trace_route(inputs, known, pattern or self._patterns.of(inputs))
                    if sum(prepared.trace.pattern == pattern for prepared in self._traces) >= _MOST_WAYS:
                        self._patterns.defers_branches = True
                        self._routing = self._routing[0], {}
        route.prepared.found_at = next(clock)
        key_inputs, routes = self._routing
        if len(routes) >= _MOST_ROUTES:
            routes.clear()
        if self._is_current(route.prepared):
            routes[key_of(inputs, key_inputs)] = route
        return route if found is None else replace(route, computed=[*route.known, found])

    def _search(
        self, traces: Sequence[PreparedTrace], inputs: Sequence[Any], known: Sequence[Results], pattern: Pattern | None
    ) -> Route | None:
        """The latest that fits, but one made for a size of 1 or 0 before one that merely allows it."""
        for prepared in sorted(traces, key=tight_and_latest):
            is_eligible = self._is_current(prepared) if pattern is None else prepared.trace.pattern == pattern
            if is_eligible and (route := follow(prepared, inputs, known, [])):
                return route
        return None

    def _is_current(self, prepared: PreparedTrace) -> bool:
        """Once branches are deferred, the traces from before serve only the runs that had begun on them."""
        return prepared.trace.pattern.defers_branches == self._patterns.defers_branches

    @collecting_rarely()
    def _trace_route(
        self, inputs: Sequence[Any], known: Sequence[Results], pattern: Pattern
    ) -> tuple[Route, Results | None]:
        while True:
            early: list[Results] = []
            prepared, found = self._trace(inputs, known, pattern)
            if route := follow(prepared, inputs, known, early):
                return route, found
            if len(early) <= len(known):
                raise ModelError("The model's shapes or branches differ from one evaluation of its inputs to the next")
            known = early  # the optimised graph rounds unlike the tracer, and has the last word

    def _trace(
        self, inputs: Sequence[Any], known: Sequence[Results], pattern: Pattern
    ) -> tuple[PreparedTrace, Results | None]:
        from ferrule.runtime.tracing import make_trace  # a warm start never needs the passes

        if self._function is None:
            raise _BodyIsGone
        workbench = self.workbench
        bodies: list[LoopBody] = []
        self._offer_restored_weights()

        def subprogram(body: TensorFunction) -> Callable[..., list[np.ndarray]]:
            bodies.append(LoopBody(Runner(body, [], workbench)))
            return bodies[-1]

        trace, found = make_trace(self._function, inputs, pattern, known, workbench, subprogram, bodies, self._is_body)
        workbench.after_tracing()
        stages = [[SegmentPlanner(segment, workbench) for segment in stage.segments] for stage in trace.late_stages]
        prepared = PreparedTrace(trace, stages, bodies)
        self._add(prepared)
        workbench.close_abandoned()
        return prepared, found

    def _add(self, prepared: PreparedTrace) -> None:
        self.workbench.devices.warn_of_fallback(prepared.records)
        self._plans.make_room_for(len(prepared.planners))
        if not prepared.trace.key_inputs.issubset(self._routing[0]):
            self._routing = sorted({*self._routing[0], *prepared.trace.key_inputs}), {}
        self._traces = [*self._traces, prepared]
        self._forget(latest_first(self._traces)[_MOST_TRACES:])

    def _offer_restored_weights(self) -> None:
        while self._restored:
            prepared = self._restored.pop()
            for stage in prepared.trace.stages:
                self.workbench.constants.adopt(stage.graph)
            with self.workbench.calling:
                for planner in prepared.planners:
                    planner.restore_all()

    def _forget(self, traces: Sequence[PreparedTrace]) -> None:
        if not traces:
            return
        self._traces = [prepared for prepared in self._traces if prepared not in traces]
        self._routing = self._routing[0], {}
        self.latest = None if self.latest is None or self.latest[0] in traces else self.latest
        for prepared in traces:
            self._plans.forget(set(prepared.planners))
            for body in prepared.bodies:
                body.runner._forget(body.runner._traces)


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

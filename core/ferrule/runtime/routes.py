"""Which of a model's traces some inputs lead to, and what is known of a run on the way."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from ferrule.compiler.arrays import on_host
from ferrule.compiler.barriers import Results
from ferrule.compiler.trace import Arrays, Numbers, Trace, arrays_of
from ferrule.graph.ir import Value
from ferrule.records import Placement
from ferrule.runtime.plan import SegmentPlanner

if TYPE_CHECKING:
    from ferrule.runtime.runner import LoopBody

clock = itertools.count()
_shape_and_dtype = attrgetter("shape", "dtype")


@dataclass(eq=False, repr=False)
class PreparedTrace:
    """A trace, a planner for each segment of each stage that is not early, and a runner for each loop's body."""

    trace: Trace
    stages: list[list[SegmentPlanner]]
    bodies: list[LoopBody]
    #: When a search last ended here.
    found_at: int = field(default_factory=lambda: next(clock))

    def __post_init__(self) -> None:
        #: Whether a run meets no barrier, and needs one plan.
        self.is_straight = len(self.planners) == 1

    @property
    def planners(self) -> list[SegmentPlanner]:
        return [planner for stage in self.stages for planner in stage]

    @property
    def records(self) -> list[Placement]:
        return [record for planner in self.planners for record in planner.records]


@dataclass(eq=False, repr=False, slots=True)
class Route:
    """Where inputs of some sizes lead: a trace, with its early stages done."""

    prepared: PreparedTrace
    numbers: Numbers
    arrays: Arrays
    known: list[Results]
    #: What the tracer has just computed for these very inputs. No route that is kept has any.
    computed: list[Results] = field(default_factory=list)


def key_of(inputs: Sequence[Any], key_inputs: Sequence[int]) -> tuple[Any, ...]:
    key = tuple(map(_shape_and_dtype, inputs))
    return (key, *[on_host(inputs[index]).tobytes() for index in key_inputs]) if key_inputs else key


def latest_first(traces: Sequence[PreparedTrace]) -> list[PreparedTrace]:
    return sorted(traces, key=lambda prepared: -prepared.found_at)


def tight_and_latest(prepared: PreparedTrace) -> tuple[bool, int]:
    return prepared.trace.pattern.is_loose, -prepared.found_at


def follow(
    prepared: PreparedTrace, inputs: Sequence[Any], known: Sequence[Results], early: list[Results]
) -> Route | None:
    """The route through a trace, if it serves these inputs and what a run has found out about them.

    What its early stages compute is added to `early`, even if it does not.
    """
    trace = prepared.trace
    numbers = trace.admit_inputs(inputs)
    if numbers is None:
        return None
    arrays = {trace.input_ids[index]: on_host(inputs[index]).copy() for index in trace.key_inputs}
    route = Route(prepared, numbers, arrays, early)
    for index, stage in enumerate(trace.stages[: max(trace.early_stages, len(known))]):
        if stage.barrier is None:
            return None
        if index < trace.early_stages:
            trace.compute_early(index, numbers, arrays)
            early.append(arrays_of(stage.barrier.values, arrays))
        numbers = trace.admit_results(index, numbers, (early if index < trace.early_stages else known)[index])
        if numbers is None:
            return None
        if index < trace.early_stages:
            route.numbers = numbers
            for value_id in stage.spent:
                arrays.pop(value_id, None)
    return route


def known_through(index: int, values: Sequence[Value], known: list[Results], arrays: Arrays) -> list[Results]:
    """What the run has found at each barrier up to this one. Earlier attempts' values stand, so attempts end."""
    if index >= len(known):
        return [*known, [*map(on_host, arrays_of(values, arrays))]]
    arrays.update((value.id, array) for value, array in zip(values, known[index]))
    return known

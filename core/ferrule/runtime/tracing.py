"""Traces a function for given inputs, and makes the trace ready to be planned."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from ferrule.compiler.arrays import for_kernels
from ferrule.compiler.barriers import Results
from ferrule.compiler.passes import optimise
from ferrule.compiler.patterns import Pattern
from ferrule.compiler.segments import Segment, without
from ferrule.compiler.trace import Trace, arrays_of
from ferrule.compiler.tracer import NeedsTrueCount, Tracer
from ferrule.compiler.variant import empty_values
from ferrule.errors import BackendUnavailable, FerruleError
from ferrule.graph.ir import Graph
from ferrule.graph.symbolic import Symbols
from ferrule.interruptions import is_interruption
from ferrule.ops import Tensor
from ferrule.ops.host import TensorFunction
from ferrule.registry.devices import Devices
from ferrule.runtime.plan import SegmentPlanner
from ferrule.runtime.workbench import Workbench

Subprogram = Callable[[TensorFunction], Callable[..., list[np.ndarray]]]


def make_trace(
    function: TensorFunction,
    inputs: Sequence[Any],
    pattern: Pattern,
    known: Sequence[Results],
    workbench: Workbench,
    subprogram: Subprogram,
    bodies: list[Any],
    is_body: bool,
) -> tuple[Trace, Results | None]:
    """The trace, and what its first barrier that is not early finds, if a run need not compute that again.

    `bodies` is the list that `subprogram` adds to.
    """
    probed: list[Graph] = []  # while their constants live, the trace shares them, and backends keep them packed

    def compute(graph: Graph, arrays: Sequence[np.ndarray]) -> tuple[list[np.ndarray], bool]:
        graph = optimise(_without_empty_tensors(graph))
        workbench.constants.share(graph)
        probed.append(graph)
        # Programs for these sizes alone would be thrown away, and a device may take seconds to build them.
        home = at_home() if tracer.atoms.atoms else None
        return _run_once(graph, arrays, home or workbench), home is None

    with ExitStack() as closing:
        at_home = functools.cache(lambda: _home_workbench(workbench.devices, closing))
        draws = workbench.count_draws()
        for may_guess in (True, False):
            bodies.clear()
            tracer = Tracer(workbench.devices.settings.limits, known, subprogram, compute)
            tracer.defers_branches, tracer.series = pattern.defers_branches, workbench.series
            tracer.may_guess = may_guess
            try:
                with tracer:
                    tensors = [*map(Tensor, map(tracer.add_input, inputs, pattern.rows))]
                    outputs = [tensor.value for tensor in function(*tensors)]
                break
            except (NeedsTrueCount, FerruleError) as error:  # the guess may be what does not fit
                if not tracer.has_guessed or is_interruption(error):
                    raise
    workbench.has_drawn_to_trace |= workbench.count_draws() != draws
    found = tracer.finish()
    observed = [value for barrier in tracer.barriers for value in barrier.values]
    graph = optimise(Graph(tracer.nodes, tracer.inputs, [*observed, *outputs]), is_body)
    workbench.constants.share(graph)
    probed.clear()
    trace = Trace(tracer, graph, pattern)
    first = trace.stages[trace.early_stages]
    results = found[trace.early_stages] if first.serves_barrier_alone else None
    return trace, None if results is None else [*map(for_kernels, results)]


def _home_workbench(devices: Devices, closing: ExitStack) -> Workbench | None:
    """One that is closed after tracing, so that what it packs does not stay. None if the session's own is as good."""
    first = devices.preferred[0]
    if first == devices.home or not devices.settings.fallback or not devices.opened[first].takes_sizes:
        return None
    try:
        home = devices.at_home()
    except BackendUnavailable:
        return None
    closing.callback(home.close)
    workbench = Workbench(home)
    closing.callback(workbench.close)
    return workbench


def _without_empty_tensors(graph: Graph) -> Graph:
    """They become constants, as in a trace of these sizes, and so never reach a backend."""
    empty = empty_values(graph)
    for value in empty:
        value.data = np.empty(value.shape, value.dtype)
    return Graph(without(graph, empty), graph.inputs, graph.outputs) if empty else graph


def _run_once(graph: Graph, inputs: Sequence[np.ndarray], workbench: Workbench) -> list[np.ndarray]:
    arrays = {value.id: for_kernels(array) for value, array in zip(graph.inputs, inputs)}
    segment = Segment(graph.part(graph.nodes), {}, Symbols())
    plan = SegmentPlanner(segment, workbench).plan(())
    arrays.update(plan.derived)
    for step in plan.steps:
        step.run(arrays)
    return arrays_of(graph.outputs, arrays)

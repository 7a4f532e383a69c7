"""A traced and optimised model, cut into stages at its barriers, and the test of whether it serves given inputs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ferrule.compiler.arrays import for_kernels
from ferrule.compiler.barriers import Barrier, Results, read_barrier
from ferrule.compiler.patterns import Pattern
from ferrule.compiler.segments import Segment, derived_among, picker, sources_of_counts, split
from ferrule.compiler.template import Template
from ferrule.graph.derived import Derived
from ferrule.graph.ir import Graph, Node, Value, upstream
from ferrule.graph.limits import check_tensor_bytes
from ferrule.graph.symbolic import Sizes, Sym, Symbols, is_symbolic
from ferrule.graph.tape import Tape
from ferrule.kinds.attributes import HostAttrs

if TYPE_CHECKING:
    from ferrule.compiler.tracer import Tracer

#: The values of a trace's symbols, as far as a run knows them.
Numbers = tuple[int, ...]
#: The arrays of a run, by the id of their value.
Arrays = dict[int, Any]

_LARGEST_KEY_INPUT = 16
_LARGEST_EARLY_TENSOR = 2**10  # elements
_MOST_REMEMBERED = 256


@dataclass(eq=False, repr=False)
class Stage:
    """The nodes that lead to one barrier, or for the last stage to the model's outputs."""

    graph: Graph
    barrier: Barrier | None
    segments: list[Segment] = field(default_factory=list)
    #: The ids of the values that no later stage needs.
    spent: list[int] = field(default_factory=list)
    #: If so, a run that knows what the barrier finds can skip the stage.
    serves_barrier_alone: bool = False


class _GuardCheck:
    """The guards that one stage decides. Counts from the data repeat, so it remembers those that passed."""

    def __init__(self, symbols: Symbols, stage: int) -> None:
        guards = symbols.guards[stage].values()
        self._tape = Tape(symbols, (), guards)
        self._key = picker(sorted({place for guard in guards for place in guard.value.free_places()}))
        self._passed: set[Any] = set()

    def __getstate__(self) -> dict[str, Any]:
        """Runs go on adding to what has passed while a trace is stored."""
        return {**vars(self), "_passed": set()}

    def passes(self, numbers: Numbers) -> bool:
        key = self._key(numbers)
        if key not in self._passed:
            if self._tape.evaluate(numbers) is None:
                return False
            if len(self._passed) >= _MOST_REMEMBERED:
                self._passed.clear()
            self._passed.add(key)
        return True


class Trace:
    def __init__(self, tracer: Tracer, graph: Graph, pattern: Pattern) -> None:
        """`graph.outputs` are the values of each barrier, followed by the model's outputs."""
        self.pattern = pattern
        self.max_tensor_bytes = tracer.limits.tensor_bytes
        self.symbols = tracer.atoms
        self.inputs = tracer.inputs
        self.input_ids = [value.id for value in self.inputs]
        self.hints = tuple(self.symbols.hints)
        self.stages: list[Stage] = []
        places = {node: place for place, node in enumerate(graph.nodes)}
        written: set[Value] = set()
        rest = iter(graph.outputs)
        for barrier in tracer.barriers:
            barrier = replace(barrier, values=[next(rest) for _ in barrier.values])
            nodes = sorted(upstream(barrier.values, graph.producers, written), key=places.__getitem__)
            self.stages.append(Stage(graph.part(nodes), barrier))
            written.update(value for node in nodes for value in node.outputs)
        self.outputs = list(rest)
        self.output_ids = [value.id for value in self.outputs]
        self.has_distinct_outputs = len(set(self.output_ids)) == len(self.outputs)
        self.returns_an_input = not set(self.inputs).isdisjoint(self.outputs)
        #: The ids of the outputs that loops and branches make anew in each run.
        self.new_from_host = {value.id for value in self.outputs if _gives_new_arrays(graph.producers.get(value))}
        remaining = [node for node in graph.nodes if written.isdisjoint(node.outputs)]
        self.stages.append(Stage(graph.part(remaining), None))
        self.early_stages, self.key_inputs = self._find_early_stages(tracer.derived)
        #: The ids of the inputs that one node reads, and nothing else. It may overwrite one that is given up.
        self.read_once = {value.id for value in self.inputs if len(graph.consumers.get(value, ())) == 1}
        self.read_once -= {value.id for value in graph.outputs}
        needed_later = set(self.outputs)
        sources = sources_of_counts(self.symbols, self.early_stages)
        for index in reversed(range(len(self.stages))):
            self._complete(index, tracer.derived, needed_later, sources)
        self._checks = [_GuardCheck(self.symbols, index) for index in range(len(self.stages))]

    def _complete(
        self, index: int, derived: Mapping[Value, Derived], needed_later: set[Value], sources: Mapping[int, int]
    ) -> None:
        stage = self.stages[index]
        graph, results = stage.graph, self.outputs if stage.barrier is None else stage.barrier.values
        groups = [graph.nodes] if index < self.early_stages else split(graph, sources)
        for group in groups:
            part = graph if len(groups) == 1 else graph.part(group)
            read = [*part.inputs, *(results if group is groups[-1] else ())]
            stage.segments.append(Segment(part, derived_among(read, derived), self.symbols))
        stage.serves_barrier_alone = stage.barrier is not None and set(results).issuperset(graph.outputs)
        crossing = {value for segment in stage.segments for value in (*segment.graph.inputs, *segment.graph.outputs)}
        on_host = {value for node in graph.nodes if node.kind == "host" for value in (*node.inputs, *node.outputs)}
        held = graph.producers if index < self.early_stages else on_host
        stage.spent = [value.id for value in {*crossing, *held, *results} - needed_later if value.data is None]
        needed_later.update(graph.inputs, results)

    def _find_early_stages(self, derived: Mapping[Value, Derived]) -> tuple[int, set[int]]:
        """The first stages often read only sizes and small integer inputs, such as a sample rate.

        They are computed while planning, and those inputs join the plan's key by value.
        """
        small = {
            value: index
            for index, value in enumerate(self.inputs)
            if value.dtype.kind in "biu" and not is_symbolic(value.shape) and value.size <= _LARGEST_KEY_INPUT
        }
        known, count = {*small, *derived}, 0
        keys: set[int] = set()
        for stage in self.stages:
            if stage.barrier is None or not all(map(_is_slight, stage.graph.nodes)):
                break
            known.update(stage.graph.producers)
            needed = [value for value in (*stage.graph.inputs, *stage.barrier.values) if value.data is None]
            if not known.issuperset(needed):
                break
            keys.update(small[value] for value in needed if value in small)
            count += 1
        return count, keys

    @property
    def late_stages(self) -> list[Stage]:
        return self.stages[self.early_stages :]

    @property
    def writes_caches(self) -> bool:
        return any(node.kind == "cache_write" for stage in self.stages for node in stage.graph.nodes)

    def sizes(self, numbers: Numbers) -> Sizes:
        return Sizes(self.symbols, numbers)

    def graphs(self) -> list[Graph]:
        return [Template(stage.graph).at(self.sizes(self.hints)) for stage in self.stages]

    def admit_inputs(self, arrays: Sequence[Any]) -> Numbers | None:
        """The symbols' values for these inputs, or None if they need another trace."""
        bound: dict[Sym, int] = {}
        for value, array in zip(self.inputs, arrays):
            if array.dtype != value.dtype or len(array.shape) != len(value.shape):
                return None
            for traced, size in zip(value.shape, array.shape):
                if isinstance(traced, Sym):
                    traced = bound.setdefault(traced, size) if size or traced.may_be_zero else None
                if traced != size:
                    return None
        numbers = tuple(bound.values())
        return numbers if self._checks[0].passes(numbers) else None

    def admit_results(self, index: int, numbers: Numbers, results: Results) -> Numbers | None:
        """The same, for what a run found at the end of a stage."""
        barrier = self.stages[index].barrier
        assert barrier is not None
        structure, found = read_barrier(barrier.reading, results)
        for array in results:
            if not 0 < array.nbytes <= self.max_tensor_bytes:
                check_tensor_bytes(array.dtype, array.shape, self.max_tensor_bytes)
        if structure != barrier.structure:
            return None
        numbers += found
        return numbers if self._checks[index + 1].passes(numbers) else None

    def compute_early(self, index: int, numbers: Numbers, arrays: Arrays) -> None:
        (segment,), sizes = self.stages[index].segments, self.sizes(numbers)
        segment.measure(numbers, self.max_tensor_bytes)
        arrays.update((value.id, made.compute(value, sizes)) for value, made in segment.derived.items())
        for node in segment.graph.nodes:
            run_in_numpy(replace(node, attrs=sizes.of(node.attrs)), arrays)


def _gives_new_arrays(node: Node | None) -> bool:
    return node is not None and node.kind == "host" and HostAttrs.of(node).gives_new_arrays


def _is_slight(node: Node) -> bool:
    """Whether numpy may compute it for each new key, and a route keep its result. A few tokens can feed a backbone."""
    shapes = [value.shape for value in (*node.inputs, *node.outputs)]
    return node.kind != "host" and all(not is_symbolic(s) and math.prod(s) <= _LARGEST_EARLY_TENSOR for s in shapes)


def arrays_of(values: Sequence[Value], arrays: Arrays) -> list[Any]:
    return [arrays[value.id] if value.data is None else value.data for value in values]


@functools.cache
def _evaluator() -> Callable[[Node, Sequence[Any]], list[Any]]:
    """Importing the op library would be a sixth of a warm start, and most models run no node in Python."""
    from ferrule.ops.builder import evaluate

    return evaluate


def run_in_numpy(node: Node, arrays: Arrays) -> None:
    results = _evaluator()(node, arrays_of(node.inputs, arrays))
    arrays.update((value.id, for_kernels(result)) for value, result in zip(node.outputs, results))

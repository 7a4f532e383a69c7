"""If, Loop and Scan. A short loop of known length is unrolled. Any other runs on the host, around a compiled body."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.errors import Defect, DeviceError, FerruleError, InputError
from ferrule.frozen import frozen
from ferrule.graph.dtypes import FLOAT32, INT64, OBJECT
from ferrule.interruptions import is_interruption
from ferrule.ops import Tensor
from ferrule.ops.host import host_loop
from ferrule.ops.loops import check_trip, either, is_deferred
from ferrule.readers.onnx.interpreter import Body
from ferrule.readers.onnx.items import Boxed, Item, as_tensor, boxed
from ferrule.readers.onnx.structure import OnnxNode
from ferrule.readers.onnx.table import operator
from ferrule.records import TensorInfo

_MOST_UNROLLED_NODES = 1024
#: A long scan does several steps in each trip on the host, which takes as long as some dozens of small nodes.
_NODES_IN_A_TRIP, _LEAST_STEPS_IN_A_TRIP, _LEAST_TRIPS = 96, 8, 8


@operator("If")
def branch(condition: Tensor, *, then_branch: Body, else_branch: Body) -> tuple[Item, ...]:
    if not (is_deferred(condition) and _has_tensors_alone(then_branch) and _has_tensors_alone(else_branch)):
        return tuple(then_branch() if condition.item() else else_branch())
    captured: dict[str, Any] = {**then_branch.captured, **else_branch.captured}
    names = list(captured)

    def function_of(body: Body) -> Callable[..., Any]:
        bare = replace(body, captured={})
        return lambda *tensors: replace(bare, captured=dict(zip(names, tensors)))()

    return tuple(either(condition, function_of(then_branch), function_of(else_branch), list(captured.values())))


def _has_tensors_alone(body: Body) -> bool:
    """So that it cannot give a sequence, a map or an optional."""
    operators = {node.operator for node in body.graph.walk()}
    boxes = any(word in operator for operator in operators for word in ("Sequence", "Optional", "ZipMap"))
    calls = not operators.isdisjoint(body.interpreter.functions)
    return not boxes and not calls and all(isinstance(item, Tensor) for item in body.captured.values())


def _most_copies(body: Body, most_nodes: int) -> int:
    """None of a body with graphs inside it: unrolled loops inside each other would multiply."""
    inner = [*body.graph.walk()]
    nests = any(node.subgraphs() or node.operator in body.interpreter.functions for node in inner)
    return 0 if nests else most_nodes // (len(inner) + 1)


@frozen
class _Loop:
    """`trip(body, number, condition, carried, fixed)` gives the next condition and items, then those to collect.

    `fixed` are tensors that every trip reads. `count` is an int64 tensor, or None for no bound.
    """

    trip: Callable[[Body, Tensor, Tensor, Sequence[Item], Sequence[Tensor]], Sequence[Any]]
    body: Body
    count: Tensor | None
    condition: Tensor
    initial: Sequence[Item]
    fixed: Sequence[Tensor]
    #: The body's names for the outputs that are collected.
    collected: Sequence[str]

    def build(self) -> list[Any]:
        """The last carried items, then what each trip gave, stacked."""
        return self._unrolled() or self.on_host()

    def _unrolled(self) -> list[Any] | None:
        count = None if self.count is None else self.count.data
        if count is None or not 0 < count.item() <= _most_copies(self.body, _MOST_UNROLLED_NODES):
            return None
        if count.item() > ops.limits().loop_trips:
            return None
        condition, carried, trips = self.condition, self.initial, []
        for number in range(count.item()):
            if condition.data is None or not condition.data.item():
                return None
            condition, *results = self.trip(self.body, ops.tensor(number, INT64), condition, carried, self.fixed)
            carried = results[: len(carried)]
            trips.append(results[len(carried) :])
        return [*carried, *map(ops.stack, zip(*trips))]

    def on_host(self) -> list[Any]:
        # Constants stay in the body, where they are packed once. Whatever else it reads is passed to every trip.
        body, trip, carried_count = self.body, self.trip, len(self.initial)
        constants = {name: x.data for name, x in body.captured.items() if isinstance(x, Tensor) and x.data is not None}
        passed = {name: item for name, item in body.captured.items() if name not in constants}
        names, items = list(passed), [*self.initial, *passed.values()]
        boxes = [not isinstance(item, Tensor) for item in items]

        def traced_trip(number: Tensor, condition: Tensor, *tensors: Tensor) -> list[Tensor]:
            given: list[Item] = [Boxed(x) if is_box else x for x, is_box in zip(tensors, boxes)]
            captured: dict[str, Item] = {name: ops.tensor(data) for name, data in constants.items()}
            captured.update(zip(names, given[carried_count:]))
            inner, fixed = replace(body, captured=captured), tensors[len(boxes) :]
            condition, *results = trip(inner, number, condition, given[:carried_count], fixed)
            carried = [boxed(item).tensor if is_box else item for item, is_box in zip(results[:carried_count], boxes)]
            results = [condition, *carried, *results[carried_count:]]
            ops.check(all(isinstance(x, Tensor) for x in results), "its body turns a tensor into a sequence")
            return results

        declared = [*map(body.graph.declared.get, self.collected)]
        run = _HostLoop(ops.subprogram(traced_trip), carried_count, declared, ops.limits().loop_trips)
        count = ops.tensor(np.iinfo(INT64).max, INT64) if self.count is None else self.count
        outputs = host_loop(run, [count, self.condition, *map(as_tensor, items), *self.fixed])
        carried = [Boxed(x) if is_box else x for x, is_box in zip(outputs[:carried_count], boxes)]
        return [*carried, *outputs[carried_count:]]


def _declared_nothing(declared: TensorInfo | None) -> np.ndarray:
    if declared is None:
        return np.empty(0, FLOAT32)
    return np.empty([0, *(size if isinstance(size, int) else 0 for size in declared.shape or ())], declared.dtype)


class _Pile:
    """What each trip gives for one output, copied at once so that the next trip can use the same memory."""

    #: Memory that is never written costs nothing, so up to this much is set aside for trips that may not come.
    _FIRST_BYTES = 64 << 20

    def __init__(self, first: np.ndarray, most: int) -> None:
        room = 1 if first.dtype.hasobject else self._FIRST_BYTES // max(first.nbytes, 1024)
        self._array, self._most, self._count = np.empty((min(most, room + 1), *first.shape), first.dtype), most, 0

    def add(self, item: np.ndarray) -> None:
        if item.shape != self._array.shape[1:]:
            raise InputError("an output that it collects changes its shape from trip to trip")
        if self._count == len(self._array):
            full, self._array = self._array, np.empty((min(self._most, 2 * self._count), *item.shape), item.dtype)
            self._array[: self._count] = full
        self._array[self._count, ...] = item
        self._count += 1

    def stacked(self) -> np.ndarray:
        return self._array if self._count == len(self._array) else self._array[: self._count].copy()


@frozen
class _HostLoop:
    trip: Callable[..., list[np.ndarray]]
    carried_count: int
    #: What the body says of the outputs that are collected.
    declared: Sequence[TensorInfo | None]
    most_trips: int

    def __call__(self, count: np.ndarray, condition: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        initial, fixed, piles = arrays[: self.carried_count], arrays[self.carried_count :], list[_Pile]()
        carried = initial
        for number in range(count.item()):
            if not condition.item():
                break
            check_trip(number, self.most_trips)
            condition, *results = self.trip(np.array(number, INT64), condition, *carried, *fixed)
            carried = tuple(results[: self.carried_count])
            piles = piles or [_Pile(array, count.item()) for array in results[self.carried_count :]]
            for pile, array in zip(piles, results[self.carried_count :]):
                pile.add(array)
        collected = [pile.stacked() for pile in piles] or self._nothing(np.ones_like(condition), arrays)
        return [*(map(np.copy, initial) if carried is initial else carried), *collected]

    def _nothing(self, condition: np.ndarray, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """What is collected in no trips. Where the body declares no shapes, a trial trip shows them, if it can run."""
        if any(info is None or info.shape is None for info in self.declared):
            try:
                results = self.trip(np.array(0, INT64), condition, *arrays)
                return [np.empty((0, *x.shape), x.dtype) for x in results[1 + self.carried_count :]]
            except FerruleError as error:
                if is_interruption(error) or isinstance(error, Defect | DeviceError):
                    raise
        return [*map(_declared_nothing, self.declared)]


@operator("Loop")
def loop(count: Tensor | None = None, condition: Tensor | None = None, *initial: Item, body: Body) -> tuple[Item, ...]:
    def trip(body: Body, number: Tensor, condition: Tensor, carried: Sequence[Item], _: Sequence[Tensor]) -> list[Item]:
        return body(_as_declared(number, body, 0), _as_declared(condition, body, 1), *carried)

    ops.check_sizes(all(x is None or x.size == 1 for x in (count, condition)), "it takes one count and one condition")
    outputs = body.graph.outputs
    ops.check(
        len(outputs) > len(initial), "its body gives {} outputs for {} carried values", len(outputs), len(initial)
    )
    ops.check(len(body.graph.inputs) == len(initial) + 2, "its body does not take {} carried values", len(initial))
    body, changing = _with_unchanged_captured(body, initial)
    condition = ops.tensor(True) if condition is None else condition
    carried, collected = [initial[at] for at in changing], outputs[1 + len(initial) :]
    results = _Loop(trip, body, count, condition, carried, (), collected).build()
    last = dict(zip(changing, results))
    return *(last.get(at, item) for at, item in enumerate(initial)), *results[len(changing) :]


def _as_declared(x: Tensor, body: Body, position: int) -> Tensor:
    """The counter or the condition. A body may take it as a scalar or as [1], whichever the loop was given."""
    ops.check_sizes(x.size == 1, "its condition has shape {}, and must be one value", x.shape)
    declared = body.graph.declared.get(body.graph.inputs[position])
    return x if declared is None or declared.shape is None else x.reshape([1] * len(declared.shape))


def _with_unchanged_captured(body: Body, initial: Sequence[Item]) -> tuple[Body, list[int]]:
    """A body that captures what it would hand back as it came, and the positions of what it still carries.

    Loops from TensorFlow carry their weights, which would be copied and packed again on each trip.
    """
    graph, count = body.graph, len(initial)
    taken, given = graph.inputs[2:], graph.outputs[1 : 1 + count]
    copies = {name: node.inputs[:1] for node in graph.nodes if node.operator == "Identity" for name in node.outputs}
    changing = [at for at in range(count) if taken[at] not in (given[at], *copies.get(given[at], ()))]
    inputs = [*graph.inputs[:2], *(taken[at] for at in changing)]
    outputs = [graph.outputs[0], *(given[at] for at in changing), *graph.outputs[1 + count :]]
    captured = {**body.captured, **{taken[at]: initial[at] for at in set(range(count)).difference(changing)}}
    return replace(body, graph=replace(graph, inputs=inputs, outputs=outputs), captured=captured), changing


def _scan(body: Body, states: Sequence[Tensor], scanned: Sequence[Tensor]) -> list[Tensor]:
    """Forwards, along the first axis."""

    def trip(
        body: Body, number: Tensor, condition: Tensor, carried: Sequence[Item], fixed: Sequence[Tensor]
    ) -> list[Item]:
        return [condition, *body(*carried, *(ops.take(x, number) for x in fixed))]

    ops.check(all(x.ndim for x in scanned), "it cannot scan a scalar")
    ops.check(len(body.graph.outputs) >= len(states), "its body does not give {} states", len(states))
    length = scanned[0].shape[0]
    ops.check_sizes(all(x.shape[0] == length for x in scanned), "its sequences differ in length")
    if length == 0:
        blanks = [ops.full(x.shape[1:], "" if x.dtype == OBJECT else 0, x.dtype) for x in scanned]
        tried = [*map(as_tensor, body(*states, *blanks))]
        return [*states, *(ops.full([0, *x.shape], 0, x.dtype) for x in tried[len(states) :])]
    steps = _most_copies(body, _NODES_IN_A_TRIP)
    is_long = type(length) is int and _most_copies(body, _MOST_UNROLLED_NODES) < length <= ops.limits().loop_trips
    if is_long and steps >= _LEAST_STEPS_IN_A_TRIP and length >= _LEAST_TRIPS * steps:
        return _scan_in_blocks(body, states, scanned, steps)
    collected = body.graph.outputs[len(states) :]
    return _Loop(trip, body, ops.tensor(length, INT64), ops.tensor(True), states, scanned, collected).build()


def _scan_in_blocks(body: Body, states: Sequence[Tensor], scanned: Sequence[Tensor], steps: int) -> list[Tensor]:
    def trip(
        body: Body, number: Tensor, condition: Tensor, carried: Sequence[Item], fixed: Sequence[Tensor]
    ) -> list[Item]:
        return [condition, *_scan(body, [*map(as_tensor, carried)], [ops.take(x, number) for x in fixed])]

    count, blocks = len(states), scanned[0].shape[0] // steps
    whole = [x[: blocks * steps].reshape([blocks, steps, *x.shape[1:]]) for x in scanned]
    loop = _Loop(trip, body, ops.tensor(blocks, INT64), ops.tensor(True), states, whole, body.graph.outputs[count:])
    results = loop.on_host()
    collected = [x.reshape([blocks * steps, *x.shape[2:]]) for x in results[count:]]
    if blocks * steps == scanned[0].shape[0]:
        return [*results[:count], *collected]
    rest = _scan(body, results[:count], [x[blocks * steps :] for x in scanned])
    return [*rest[:count], *(ops.concat(pair, 0) for pair in zip(collected, rest[count:]))]


def _directed(tensors: Sequence[Tensor], directions: Sequence[int]) -> list[Tensor]:
    return [x[::-1] if reverse else x for x, reverse in _paired(tensors, directions)]


def _paired(tensors: Sequence[Tensor], settings: Sequence[int]) -> Iterator[tuple[Tensor, int]]:
    """Each tensor with its axis or direction, which is 0 if none are given."""
    ops.check(len(settings) in (0, len(tensors)), "it has axes or directions {} for {} tensors", settings, len(tensors))
    return zip(tensors, settings or itertools.repeat(0))


@operator("Scan")
def scan(
    *inputs: Any,
    node: OnnxNode,
    body: Body,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    ops.check(0 < num_scan_inputs <= len(inputs), "it cannot scan {} of {} inputs", num_scan_inputs, len(inputs))
    states, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    tensors = inputs[1:] if node.opset < 9 else inputs
    ops.check(all(isinstance(x, Tensor) for x in tensors), "one of its inputs is missing or is not a tensor")
    if node.opset < 9:
        ops.check(states, "it cannot scan its first input, which holds the lengths")
        return _batched_scan(body, states[0], states[1:], scanned, directions)
    leading = [x.moveaxis(axis, 0) for x, axis in _paired(scanned, scan_input_axes)]
    results = _scan(body, states, _directed(leading, scan_input_directions))
    collected = _directed(results[len(states) :], scan_output_directions)
    placed = [x.moveaxis(0, axis) for x, axis in _paired(collected, scan_output_axes)]
    return *results[: len(states)], *placed


def _batched_scan(
    body: Body, lengths: Tensor | None, states: Sequence[Tensor], scanned: Sequence[Tensor], directions: Sequence[int]
) -> tuple[Tensor, ...]:
    """Opset 8 has a batch axis in front, and a length for each of its items."""
    batch, longest = ops.with_axes(scanned[0], 2).shape[:2]
    rows = []
    for row, length in enumerate([longest] * int(batch) if lengths is None else lengths.ints()):
        results = _scan(body, [x[row] for x in states], _directed([x[row, :length] for x in scanned], directions))
        padded = [ops.pad(x, [(0, longest - length), *[(0, 0)] * (x.ndim - 1)]) for x in results[len(states) :]]
        rows.append([*results[: len(states)], *padded])
    return tuple(map(ops.stack, zip(*rows)))

"""Lets the parts of a concat along the last axis, and the slices of that axis, lie within the whole, with no copy.

Such a value is spaced: it has no buffer, and its rows have the whole's pitch. Only a lowering that asks
`Draft.rows_of` can read or write one.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from ferrule.plugin import ConcatAttrs, Graph, Node, SliceAttrs, Sym, Value, ViewAttrs, same
from ferrule_cpu.destination import Destination
from ferrule_cpu.draft import Draft
from ferrule_cpu.float32.pointwise import Instruction, run_instructions
from ferrule_cpu.float32.units import all_float32
from ferrule_cpu.general.parts import channel_starts
from ferrule_cpu.general.resizing import pick_into_concat
from ferrule_cpu.sizes import Length

#: Elementwise work on fewer channels is faster as one long row, which it is not inside a wider tensor.
_FEWEST_CHANNELS = 8


def is_wide(value: Value) -> bool:
    return isinstance(value.shape[-1], Sym) or value.shape[-1] >= _FEWEST_CHANNELS


def joins_channels(node: Node) -> bool:
    return node.kind == "concat" and ConcatAttrs.of(node).axis == len(node.output.shape) - 1 and all_float32(node)


def _first_channel(node: Node | None) -> Length | None:
    """Where a slice starts, if it takes a run of the last axis and all of the others."""
    if node is None or node.kind != "view" or not isinstance(attrs := ViewAttrs.of(node), SliceAttrs):
        return None
    if set(attrs.steps) != {1} or not all_float32(node):
        return None
    return attrs.starts[-1] if all(map(same, attrs.shape[:-1], node.inputs[0].shape[:-1])) else None


@dataclass(eq=False, repr=False)
class SpacedConcat:
    """It copies only the inputs that are not in place."""

    node: Node
    #: The nearest resizes that it does itself, by the input that each makes.
    resizes: dict[int, Node]

    def lower(self, draft: Draft) -> None:
        node, whole = self.node, draft.rows_of(self.node.output)
        draft.subject = (node.kind, (*(resize.name for resize in self.resizes.values()), node.name))
        picked = pick_into_concat(draft, node, self.resizes)
        for position, (part, start) in enumerate(zip(node.inputs, channel_starts(node.inputs))):
            if position not in picked:
                _bring(draft, part, whole.moved(start))


@dataclass(eq=False, repr=False)
class SpacedSlice:
    """A slice that is spaced, or whose input is."""

    node: Node

    def lower(self, draft: Draft) -> None:
        node, part = self.node, self.node.output
        draft.subject = (node.kind, (node.name,))
        within = Value(part.dtype, part.shape)
        draft.spaced[within] = draft.rows_of(node.inputs[0]).moved(_first_channel(node))
        _bring(draft, within, draft.rows_of(part))


def _bring(draft: Draft, value: Value, goal: Destination) -> None:
    if not draft.rows_of(value).is_same(goal):
        run_instructions(draft, [Instruction("load", value)], value.shape, goal)


class Spacing:
    """Fills `draft.spaced`. `movable` values can be written anywhere, and `reads` says who can read one from there."""

    def __init__(self, draft: Draft, movable: Collection[Value], reads: Callable[[Node, Value], bool]) -> None:
        self._draft, self._movable, self._reads = draft, movable, reads
        self._graph: Graph = draft.graph

    def plan(self, resizes: dict[Node, dict[int, Node]]) -> dict[Node, SpacedConcat | SpacedSlice]:
        """Gives the lowerings of the concats and slices that it concerns. `resizes` are those of `SpacedConcat`."""
        spaced, found = self._draft.spaced, dict[Node, SpacedConcat | SpacedSlice]()
        concats = [node for node in self._graph.nodes if joins_channels(node)]
        # The last concat chooses first: where each takes the parts of the one before, those become views of it.
        for concat in reversed(concats):
            if not self._find_in_place(concat):
                self._gather(concat)
        for node in self._graph.nodes:
            if (start := _first_channel(node)) is not None:
                if self._is_free(node.output):
                    spaced[node.output] = self._draft.rows_of(node.inputs[0]).moved(start)
                if node.output in spaced or node.inputs[0] in spaced:
                    found[node] = SpacedSlice(node)
        for concat in concats:
            if concat in resizes or any(value in spaced for value in (*concat.inputs, concat.output)):
                found[concat] = SpacedConcat(concat, resizes.get(concat, {}))
        return found

    def _is_free(self, value: Value) -> bool:
        """Whether it has no place yet, and all its readers would follow it anywhere."""
        if value in self._draft.spaced or value in self._draft.arrays or not is_wide(value):
            return False
        return all(
            self._reads(reader, value) or joins_channels(reader) or _first_channel(reader) is not None
            for reader in self._graph.consumers[value]
        )

    def _find_in_place(self, concat: Node) -> bool:
        """Make a concat a view, if its parts lie side by side in a later one."""
        spaced, parts = self._draft.spaced, concat.inputs
        if parts[0] not in spaced or not self._is_free(concat.output):
            return False
        whole = spaced[parts[0]]
        if all(
            self._draft.rows_of(part).is_same(whole.moved(start)) for part, start in zip(parts, channel_starts(parts))
        ):
            spaced[concat.output] = whole
        return concat.output in spaced

    def _gather(self, concat: Node) -> None:
        whole, parts = self._draft.rows_of(concat.output), concat.inputs
        for position, start in enumerate(channel_starts(parts)):
            value = self._cut_into(parts[position:]) or parts[position]
            if value in self._movable and self._is_free(value):
                self._draft.spaced[value] = whole.moved(start)

    def _cut_into(self, parts: Sequence[Value]) -> Value | None:
        """The tensor that the first few of `parts` are the slices of, all and in order."""
        source, reached = None, 0
        for part in parts:
            node = self._graph.producers.get(part)
            start = _first_channel(node)
            if node is None or start is None or not same(start, reached) or source not in (None, node.inputs[0]):
                return None
            source, reached = node.inputs[0], reached + part.shape[-1]
            if same(reached, source.shape[-1]):
                return source
        return None

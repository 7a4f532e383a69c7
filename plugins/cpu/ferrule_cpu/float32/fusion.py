"""Finds the float32 nodes that can run together. It looks at the graph's structure alone.

How much of a fusion really becomes one step is decided when it is lowered, and when it is bound to sizes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ferrule.plugin import (
    ConcatAttrs,
    ConvAttrs,
    Graph,
    Node,
    PoolAttrs,
    ResizeAttrs,
    Sym,
    TransposeAttrs,
    Value,
    ViewAttrs,
)
from ferrule_cpu.draft import Draft
from ferrule_cpu.float32.convolution import is_spread, lower_transposed, lower_windows
from ferrule_cpu.float32.matmul import lower_product
from ferrule_cpu.float32.pointwise import Instruction, can_follow, is_pointwise, lower_maps, run_instructions
from ferrule_cpu.float32.strip_products import (
    halves_of,
    is_block_product,
    lower_block_product,
    lower_half_product,
)
from ferrule_cpu.float32.thin_products import is_thin_product, lower_thin_product
from ferrule_cpu.float32.units import Destination, Unit, all_float32
from ferrule_cpu.general.products import is_filter, is_multiplying
from ferrule_cpu.general.resizing import pick_into_concat
from ferrule_cpu.general.subpixels import has_subpixels, lower_by_subpixels
from ferrule_cpu.rules import lowers

_FEW_CHANNELS = 8
_MOST_PICTURE_CHANNELS = 4


@dataclass(eq=False, repr=False)
class FusedUnits:
    """Units of which each is the only reader of the one before."""

    units: Sequence[Unit]
    #: A concat along the last axis that the result is written straight into.
    concat: Node | None = None

    def lower(self, draft: Draft) -> None:
        first, result = self.units[0], self.units[-1].output
        final = _place_in(self.concat, self.concat.inputs.index(result)) if self.concat else Destination.of(result)
        draft.subject = (first.node.kind, first.names)
        if first.node.kind == "block_matmul":
            lower_block_product(draft, first, final)
        elif halves := halves_of(draft, first.node):
            lower_half_product(draft, first, halves, final)
        elif is_thin_product(first):
            lower_thin_product(draft, first, final)
        elif first.node.kind == "matmul":
            lower_product(draft, first, final)
        elif first.node.kind == "map":
            lower_maps(draft, [first.node, *first.maps], first.node.inputs[0], final)
        elif _is_layer(first.node):
            lower_windows(draft, self.units, final)
        elif first.node.output.shape[-1] < 2 * draft.lanes and has_subpixels(first.node):
            lower_by_subpixels(draft, first.node)
            if first.maps or self.concat:
                lower_maps(draft, first.maps, first.node.output, final)
        else:
            lower_transposed(draft, first, final)


@dataclass(eq=False, repr=False)
class FusedConcat:
    """A concat along the last axis, some of whose inputs need no copy."""

    node: Node
    #: The positions of the inputs that are in place already.
    placed: list[int]
    #: The nearest resizes that it does itself, by the input that each makes.
    resizes: dict[int, Node]

    def lower(self, draft: Draft) -> None:
        node = self.node
        draft.subject = (node.kind, (*(resize.name for resize in self.resizes.values()), node.name))
        placed = [*self.placed, *pick_into_concat(draft, node, self.resizes)]
        for position, value in enumerate(node.inputs):
            if position not in placed:
                run_instructions(draft, [Instruction("load", value)], value.shape, _place_in(node, position))


def _place_in(concat: Node, position: int) -> Destination:
    offset = sum(value.shape[-1] for value in concat.inputs[:position])
    return Destination(concat.output, offset, concat.output.shape[-1])


def _leads_unit(node: Node) -> bool:
    if node.kind == "map":
        return is_pointwise(node)
    if node.kind == "matmul":
        return all_float32(node)
    if node.kind == "block_matmul":
        return is_block_product(node)
    if node.kind == "conv_transpose" and node.inputs[1].data is None:
        return False
    is_window = node.kind in ("conv", "conv_transpose", "pool") and len(node.output.shape) == 4 and all_float32(node)
    return is_window and not _would_waste_lanes(node)


def _would_waste_lanes(node: Node) -> bool:
    """Layers put channels side by side in a vector. With too few, the general lowerings do better."""
    if node.kind != "pool":
        return node.kind == "conv" and (is_filter(node) or is_multiplying(node))
    channels = node.output.shape[-1]
    most = _MOST_PICTURE_CHANNELS if PoolAttrs.of(node).strides[-1] == 1 else 1
    return not isinstance(channels, Sym) and channels <= most


def _is_layer(node: Node) -> bool:
    return node.kind in ("conv", "pool") or is_spread(node)


@lowers("map", "matmul", "block_matmul", "conv", "conv_transpose", "pool", when=_leads_unit, tuned=True)
def _lower_alone(draft: Draft, node: Node) -> None:
    FusedUnits([Unit(node)]).lower(draft)


def _readable_view(graph: Graph, node: Node) -> Node | None:
    """The transpose before a node, if the node's kernel can read through it."""
    if node.kind == "matmul" and node.inputs[0] is not node.inputs[1]:
        value = node.inputs[1]
    elif node.kind == "conv" and ConvAttrs.of(node).groups == 1 and node.inputs.count(node.inputs[0]) == 1:
        value = node.inputs[0]
    else:
        return None
    view = graph.producers.get(value)
    if not view or view.kind != "view" or graph.sole_consumer(value) is not node:
        return None
    attrs = ViewAttrs.of(view)
    if not isinstance(attrs, TransposeAttrs):
        return None
    if node.kind == "matmul":
        return view
    # A convolution gathers each channel from its own plane, which is slower than a transpose when there are many.
    return view if attrs.perm == (0, 2, 3, 1) and value.shape[-1] <= _MOST_PICTURE_CHANNELS else None


def _unit_from(graph: Graph, node: Node, fusions: Fusions) -> Unit:
    maps, running = [], node.output
    while (reader := graph.sole_consumer(running)) and reader not in fusions and can_follow(reader, running):
        maps.append(reader)
        running = reader.output
    unit = Unit(node, maps, _readable_view(graph, node))
    fusions.update(dict.fromkeys(unit.nodes))
    return unit


def _next_window(graph: Graph, value: Value) -> Node | None:
    reader = graph.sole_consumer(value)
    if not reader or reader.inputs[0] is not value or not _leads_unit(reader) or not _is_layer(reader):
        return None
    return reader if all(other.data is not None for other in reader.inputs[1:]) else None


def _concat_of(graph: Graph, value: Value) -> Node | None:
    reader = graph.sole_consumer(value)
    if not reader or reader.kind != "concat" or reader.inputs.count(value) != 1:
        return None
    # Elementwise work on a few channels is faster as one long row, which it is not inside a concat.
    is_wide = isinstance(value.shape[-1], Sym) or value.shape[-1] >= _FEW_CHANNELS
    return reader if ConcatAttrs.of(reader).axis == len(value.shape) - 1 and is_wide else None


def _is_nearest_resize(node: Node) -> bool:
    return node.kind == "resize" and ResizeAttrs.of(node).mode == "nearest" and all_float32(node)


#: A fusion is listed under its last node, which is where it can run. Its other nodes have None.
Fusions = dict[Node, FusedUnits | FusedConcat | None]


def find_fusions(graph: Graph) -> Fusions:
    fusions: Fusions = {}
    placed: dict[Node, list[int]] = defaultdict(list)
    resizes: dict[Node, dict[int, Node]] = defaultdict(dict)
    for node in graph.nodes:
        if node in fusions:
            continue
        if _leads_unit(node):
            units = [_unit_from(graph, node, fusions)]
            while _is_layer(node) and (following := _next_window(graph, units[-1].output)):
                units.append(_unit_from(graph, following, fusions))
            result = units[-1].output
            if concat := None if is_spread(units[-1].node) else _concat_of(graph, result):
                placed[concat].append(concat.inputs.index(result))
            fusions[graph.producers[result]] = FusedUnits(units, concat)
        elif _is_nearest_resize(node) and (concat := _concat_of(graph, node.output)):
            resizes[concat][concat.inputs.index(node.output)] = node
            fusions[node] = None
        elif node in placed or node in resizes:
            fusions[node] = FusedConcat(node, placed[node], resizes[node])
    return fusions

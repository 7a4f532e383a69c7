"""Finds the float32 nodes that can run together. It looks at the graph's structure alone.

How much of a fusion really becomes one step is decided when it is lowered, and when it is bound to sizes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ferrule.plugin import (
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
from ferrule_cpu.float32.pointwise import can_follow, is_pointwise, lower_maps
from ferrule_cpu.float32.scaling import scaling_of
from ferrule_cpu.float32.spacing import SpacedConcat, SpacedSlice, Spacing, is_wide, joins_channels
from ferrule_cpu.float32.strip_products import (
    halves_of,
    is_block_product,
    lower_block_product,
    lower_half_product,
)
from ferrule_cpu.float32.thin_products import is_thin_product, lower_thin_product
from ferrule_cpu.float32.units import Unit, all_float32
from ferrule_cpu.general.overlaps import has_few_outputs, lower_by_overlaps
from ferrule_cpu.general.products import is_filter, is_multiplying
from ferrule_cpu.general.subpixels import has_subpixels, lower_by_subpixels
from ferrule_cpu.rules import lowers

_MOST_PICTURE_CHANNELS = 4


@dataclass(eq=False, repr=False)
class FusedUnits:
    """Units of which each is the only reader of the one before."""

    units: Sequence[Unit]

    def lower(self, draft: Draft) -> None:
        first, final = self.units[0], draft.rows_of(self.units[-1].output)
        draft.subject = (first.node.kind, first.names)
        if len(self.units) > 1:
            lower_windows(draft, self.units, final)
        elif first.node.kind == "block_matmul":
            lower_block_product(draft, first, final)
        elif halves := halves_of(draft, first.node):
            lower_half_product(draft, first, halves, final)
        elif is_thin_product(first):
            lower_thin_product(draft, first, final)
        elif first.node.kind == "matmul":
            lower_product(draft, first, final)
        elif first.node.kind == "map":
            lower_maps(draft, [first.node, *first.maps], first.node.inputs[0], final)
        elif lower_whole := _for_few_channels(draft, first):
            lower_whole()
            if first.maps:
                lower_maps(draft, first.maps, first.node.output, final)
        elif _is_layer(first.node):
            lower_windows(draft, self.units, final)
        else:
            lower_transposed(draft, first, final)


def _for_few_channels(draft: Draft, unit: Unit) -> Callable[[], None] | None:
    """What lowers a transposed convolution whose channels would leave a vector mostly empty. It has no epilogue."""
    node = unit.node
    if has_few_outputs(node):
        return partial(lower_by_overlaps, draft, node, unit.view)
    is_narrow = node.kind == "conv_transpose" and not is_spread(node) and node.output.shape[-1] < 2 * draft.lanes
    return partial(lower_by_subpixels, draft, node) if is_narrow and has_subpixels(node) else None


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
    is_dense = (node.kind == "conv" and ConvAttrs.of(node).groups == 1) or has_few_outputs(node)
    if node.kind == "matmul" and node.inputs[0] is not node.inputs[1]:
        value = node.inputs[1]
    elif is_dense and node.inputs.count(node.inputs[0]) == 1:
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
    is_few = node.kind == "conv_transpose" or value.shape[-1] <= _MOST_PICTURE_CHANNELS
    return view if attrs.perm == (0, 2, 3, 1) and is_few else None


def _unit_from(graph: Graph, node: Node, fusions: Fusions) -> Unit:
    maps, running = [], node.output
    while (reader := graph.sole_consumer(running)) and reader not in fusions and can_follow(reader, running):
        if (scaling := scaling_of(reader)) and scaling.factors is running:
            break  # it belongs to the layers that read it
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
    return reader if reader and joins_channels(reader) and reader.inputs.count(value) == 1 and is_wide(value) else None


def _is_nearest_resize(node: Node) -> bool:
    return node.kind == "resize" and ResizeAttrs.of(node).mode == "nearest" and all_float32(node)


def _leads_chain(node: Node) -> bool:
    return (_is_layer(node) and not has_few_outputs(node)) or scaling_of(node) is not None


def _reads_spaced(node: Node, value: Value) -> bool:
    if node.kind == "map":
        return is_pointwise(node)
    return node.kind in ("conv", "pool") and value not in node.inputs[1:] and _leads_unit(node)


def _writes_spaced(draft: Draft, unit: Unit) -> bool:
    if is_spread(unit.node):
        return False
    return bool(unit.maps) or not _for_few_channels(draft, unit)


#: A fusion is listed under its last node, which is where it can run. Its other nodes have None.
Fusions = dict[Node, FusedUnits | SpacedConcat | SpacedSlice | None]


def find_fusions(draft: Draft) -> Fusions:
    """It also plans `draft.spaced`."""
    graph, fusions, movable = draft.graph, Fusions(), set()
    resizes: dict[Node, dict[int, Node]] = defaultdict(dict)
    for node in graph.nodes:
        if node in fusions:
            continue
        if _leads_unit(node):
            units = [_unit_from(graph, node, fusions)]
            while _leads_chain(node) and (following := _next_window(graph, units[-1].output)):
                units.append(_unit_from(graph, following, fusions))
            fusions[graph.producers[units[-1].output]] = FusedUnits(units)
            if _writes_spaced(draft, units[-1]):
                movable.add(units[-1].output)
        elif _is_nearest_resize(node) and (concat := _concat_of(graph, node.output)):
            resizes[concat][concat.inputs.index(node.output)] = node
            fusions[node] = None
        elif joins_channels(node):
            movable.add(node.output)
    return fusions | Spacing(draft, movable, _reads_spaced).plan(resizes)

"""A factor for each channel as the first layer of a chain: a batch norm before its layer, or squeeze and excite."""

from __future__ import annotations

from typing import NamedTuple

from ferrule.plugin import MapAttrs, Node, Value, same
from ferrule_cpu.draft import Draft
from ferrule_cpu.float32.epilogue import Epilogue
from ferrule_cpu.float32.layers import WindowAxis, WindowLayer
from ferrule_cpu.float32.packing import Panels
from ferrule_cpu.float32.pointwise import instruction_for, is_pointwise
from ferrule_cpu.float32.spacing import is_wide
from ferrule_cpu.float32.units import Unit
from ferrule_cpu.sizes import are_ones


class Scaling(NamedTuple):
    x: Value
    #: For all images, or for each.
    factors: Value


def _is_by_channel(operand: Value, x: Value) -> bool:
    return are_ones(operand.shape[1:3]) and same(operand.shape[3], x.shape[3])


def scaling_of(node: Node) -> Scaling | None:
    if not is_pointwise(node) or MapAttrs.of(node).op != "mul" or len(node.output.shape) != 4:
        return None
    for x, factors in (node.inputs, node.inputs[::-1]):
        is_image = all(map(same, x.shape, node.output.shape)) and not are_ones(x.shape[1:3]) and is_wide(x)
        if (
            is_image
            and _is_by_channel(factors, x)
            and (are_ones(factors.shape[:1]) or same(factors.shape[0], x.shape[0]))
        ):
            return Scaling(x, factors)
    return None


def scaling_layer(draft: Draft, unit: Unit) -> WindowLayer:
    scaling = scaling_of(unit.node)
    assert scaling
    bias = None
    if unit.maps and not unit.node.exact and not unit.maps[0].exact:
        operation, operand, _ = instruction_for(unit.maps[0], unit.node.output)
        if operation == "add" and operand and are_ones(operand.shape[:1]) and _is_by_channel(operand, scaling.x):
            bias, unit = draft.rows_of(operand).at(0), Unit(unit.maps[0], unit.maps[1:])
    epilogue, factors = Epilogue(draft, unit, in_sums=False), draft.rows_of(scaling.factors)
    epilogue.bias = bias
    step = 0 if are_ones(scaling.factors.shape[:1]) else factors.pitch
    return WindowLayer("SCALING", WindowAxis(1), WindowAxis(1), epilogue, Panels(factors.at(0)), image_step=step)

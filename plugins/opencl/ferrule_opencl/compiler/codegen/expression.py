"""Reading a value that may not be in memory, and writing a result through the nodes that follow it.

This is all of fusion. A pointwise node is a function from an index to an element, so whichever kernel needs the
element computes it on the spot. `fusion.py` decides which values are treated that way.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import nullcontext

import numpy as np

from ferrule.plugin import (
    ConcatAttrs,
    GatherAttrs,
    MapAttrs,
    Node,
    PadAttrs,
    RotaryAttrs,
    Strided,
    Value,
    ViewAttrs,
    same,
)
from ferrule_opencl.compiler.codegen import access, exact, scalar
from ferrule_opencl.compiler.codegen.blocks import BlockReader
from ferrule_opencl.compiler.codegen.indexing import (
    around,
    coordinates,
    has_vectors,
    is_identity,
    offset_of,
    place_of,
    row_major,
)
from ferrule_opencl.compiler.codegen.kernel import DeviceTensor, Kernel
from ferrule_opencl.compiler.codegen.numbers import c_type, lanes, literal
from ferrule_opencl.compiler.codegen.packing import in_column_vectors
from ferrule_opencl.compiler.codegen.sizes import ceil_div, divides, may_be_nonzero
from ferrule_opencl.compiler.integer_nodes import BYTE_ARITHMETIC
from ferrule_opencl.compiler.rewrites import TiedTable
from ferrule_opencl.compiler.steps import indexed_size, indices_of


def fetch(kernel: Kernel, value: Value, index: str, width: int = 1) -> list[str]:
    """Variables that hold `width` neighbouring elements of a value. The index is a multiple of the width."""
    if value.data is not None and same(value.size, 1):
        element = value.data.reshape(1).astype(value.dtype)
        number = element.view(np.uint16)[0] if _held_as_bits(value) else element[0]
        return [kernel.scalar(value, number)]
    index = kernel.index(index)
    key = (value, index, width)
    if key not in kernel.known:
        storage = kernel.step.storage
        if node := storage.inlined.get(value):
            kernel.known[key] = compute(kernel, node, index, width)
        elif isinstance(value, TiedTable):
            kernel.known[key] = [_fetch_tied(kernel, value, f"{index} + {lane}") for lane in range(width)]
        else:
            kernel.known[key] = lanes(access.load(kernel, storage.tensor(value), index, width), width)
    return kernel.known[key]


def _fetch_tied(kernel: Kernel, table: TiedTable, index: str) -> str:
    row, column = coordinates(index, table.shape)
    packed = in_column_vectors(kernel.step.storage.tensor(table.weights), groups=1)
    return access.load(kernel, packed, offset_of((column, row), (ceil_div(table.shape[0], 4) * 4, 1)))


def _held_as_bits(value: Value) -> bool:
    return c_type(value.dtype) == "ushort"


def fetch_broadcast(kernel: Kernel, value: Value, shape: tuple[int, ...], index: str, width: int = 1) -> list[str]:
    """`fetch`, from the value as if it were broadcast to `shape`."""
    return _fetch_through(kernel, value, Strided.contiguous(value.shape).broadcast_to(shape), index, width)


def write(kernel: Kernel, index: str, elements: list[str], condition: str | None = None) -> None:
    """Take elements of the step's main result through the nodes that are fused after it, and store them."""
    step = kernel.step
    with kernel.block(f"if ({condition})") if condition else nullcontext():
        index = kernel.index(index)
        access.store(kernel, step.storage.tensor(step.result), index, finish(kernel, index, elements))


def finish(kernel: Kernel, index: str, elements: list[str]) -> list[str]:
    """The elements of the step's result, given those of its main node."""
    step, width = kernel.step, len(elements)
    assert step.main
    ctype = c_type(step.main.output.dtype)
    named = kernel.known[step.main.output, index, width] = [kernel.let(ctype, element) for element in elements]
    return named if step.last is step.main else compute(kernel, step.last, index, width)


def compute(kernel: Kernel, node: Node, index: str, width: int) -> list[str]:
    """Elements of a pointwise node's output."""
    return POINTWISE[node.kind](kernel, node, index, width)


def checked_index(kernel: Kernel, node: Node, position: str) -> str:
    """The index at a position of the node's indices, made safe. One out of range sets the node's flag."""
    size = indexed_size(node)
    (given,) = fetch(kernel, indices_of(node), position)
    inside = kernel.let("bool", f"{given} >= -{size} && {given} < {size}")
    if node in kernel.step.storage.checked:
        with kernel.block(f"if (!{inside})"):
            raise_flag(kernel, node)
    return kernel.let("int", f"!{inside} ? 0 : {given} < 0 ? (int){given} + {size} : (int){given}")


def raise_flag(kernel: Kernel, node: Node) -> None:
    """Have the run fail, for an index of this node."""
    storage = kernel.step.storage
    # As an argument, so that a kernel which each layer has is built once.
    place = kernel.size(("flag", node), storage.checked.index(node))
    access.store(kernel, DeviceTensor(storage.flags), place, ["1"])


def _fetch_through(kernel: Kernel, value: Value, layout: Strided, index: str, width: int) -> list[str]:
    if is_identity(layout):
        return fetch(kernel, value, index, width)
    merged = layout.merged()
    if width == 1 or has_vectors(merged, width):
        return fetch(kernel, value, place_of(merged, index), width)
    if same(merged.strides[-1], 0) and divides(width, merged.shape[-1]):
        return fetch(kernel, value, place_of(merged, index)) * width
    return [fetch(kernel, value, place_of(merged, f"{index} + {lane}"))[0] for lane in range(width)]


def _one_by_one(kernel: Kernel, node: Node, index: str, width: int) -> list[str]:
    return [compute(kernel, node, kernel.index(f"{index} + {lane}"), 1)[0] for lane in range(width)]


def _map(kernel: Kernel, node: Node, index: str, width: int) -> list[str]:
    operands = [fetch_broadcast(kernel, value, node.output.shape, index, width) for value in node.inputs]
    return [kernel.let(c_type(node.output.dtype), _scalar_function(kernel, node, lane)) for lane in zip(*operands)]


def _scalar_function(kernel: Kernel, node: Node, operands: tuple[str, ...]) -> str:
    source, target = node.inputs[0].dtype, node.output.dtype
    if node.kind == "quantize":
        return scalar.quantize(operands[0], operands[1], operands[2], target)
    if node.kind == "dequantize":
        return scalar.dequantize(operands[0], operands[1], operands[2], source, target)
    if node.kind in BYTE_ARITHMETIC:
        return scalar.byte_arithmetic(BYTE_ARITHMETIC[node.kind], operands, target)
    if node.kind == "center":
        return f"(float){operands[0]} - (float){operands[1]}"
    attrs = MapAttrs.of(node)
    op = attrs.op
    if op == "cast":
        return scalar.cast(kernel, operands[0], source, target)
    if op == "bitcast":
        return f"as_{c_type(target)}({operands[0]})"
    if special := exact.expression(kernel, node, op, operands):
        return special
    return scalar.apply(kernel, op, node.inputs[-1].dtype, *operands, attrs=attrs)


def _look_up(kernel: Kernel, node: Node, index: str, width: int) -> list[str]:
    x, table = node.inputs
    return [access.load(kernel, DeviceTensor(table), f"(uchar){byte}") for byte in fetch(kernel, x, index, width)]


def _view(kernel: Kernel, node: Node, index: str, width: int) -> list[str]:
    (x,) = node.inputs
    if ViewAttrs.of(node).op == "reshape":
        return fetch(kernel, x, index, width)
    return _fetch_through(kernel, x, Strided.of(node), index, width)


def _gather(kernel: Kernel, node: Node, index: str, width: int) -> list[str]:
    x, indices = node.inputs
    axis = GatherAttrs.of(node).axis
    outer, _, inner = around(x.shape, axis)
    if not divides(width, inner):
        return _one_by_one(kernel, node, index, width)
    before, position, after = coordinates(index, (outer, indices.size, inner))
    chosen = checked_index(kernel, node, position)
    return fetch(kernel, x, offset_of((before, chosen, after), (x.shape[axis] * inner, inner, 1)), width)


def _block_gather(kernel: Kernel, node: Node, index: str, width: int) -> list[str]:
    weights = BlockReader(kernel, node)
    if not divides(width, weights.depth):
        return _one_by_one(kernel, node, index, width)
    position, channel = map(kernel.index, coordinates(index, (node.inputs[0].size, weights.depth)))
    row = checked_index(kernel, node, position)
    return [weights.element(row, f"{channel} + {lane}") for lane in range(width)]


def _rotary(kernel: Kernel, node: Node, index: str, width: int) -> list[str]:
    if width > 1:
        return _one_by_one(kernel, node, index, width)
    x, *angles = node.inputs
    pairs = angles[0].shape[2]
    sequence, token, _, channel = map(kernel.index, coordinates(index, x.shape))
    # Channels that are not turned go through the motions as the last one that is.
    turned = kernel.index(f"min({channel}, {2 * pairs - 1})")
    if RotaryAttrs.of(node).interleaved:
        pair, is_second, gap = f"{turned} / 2", kernel.let("bool", f"{turned} % 2"), 1
    else:
        is_second = kernel.let("bool", f"{turned} >= {pairs}")
        pair, gap = f"{is_second} ? {turned} - {pairs} : {turned}", pairs
    strides = Strided.contiguous(angles[0].shape).broadcast_to((*x.shape[:2], pairs)).strides
    cos, sin = (fetch(kernel, table, offset_of((sequence, token, pair), strides))[0] for table in angles)
    (own,) = fetch(kernel, x, index)
    (other,) = fetch(kernel, x, f"{index} - {channel} + {turned} + ({is_second} ? -{gap} : {gap})")
    result = f"{own} * {cos} + ({is_second} ? {other} : -{other}) * {sin}"
    return [kernel.let(c_type(x.dtype), f"{channel} == {turned} ? {result} : {own}")]


def _concat(kernel: Kernel, node: Node, index: str, width: int) -> list[str]:
    axis = ConcatAttrs.of(node).axis
    lengths = [math.prod(part.shape[axis:]) for part in node.inputs]
    if not divides(width, *lengths):
        return _one_by_one(kernel, node, index, width)
    row, column = map(kernel.index, coordinates(index, (math.prod(node.output.shape[:axis]), sum(lengths))))
    results = [kernel.variable(c_type(node.output.dtype)) for _ in range(width)]

    def choose(first: int, stop: int) -> None:
        """Find the part by bisection."""
        middle = (first + stop) // 2
        if first < middle:
            with kernel.block(f"if ({column} < {sum(lengths[:middle])})"):
                choose(first, middle)
            with kernel.block("else"):
                choose(middle, stop)
            return
        place = f"{row} * {lengths[first]} + {column} - {sum(lengths[:first])}"
        for result, element in zip(results, fetch(kernel, node.inputs[first], place, width)):
            kernel.line(f"{result} = {element};")

    choose(0, len(lengths))
    return results


def _pad(kernel: Kernel, node: Node, index: str, width: int) -> list[str]:
    (x,) = node.inputs
    attrs = PadAttrs.of(node)
    pads, mode = attrs.pads, attrs.mode
    whole_vectors = mode == "constant" or not may_be_nonzero(pads[-1])
    if width > 1 and not (whole_vectors and divides(width, x.shape[-1], *pads[-1])):
        return _one_by_one(kernel, node, index, width)
    places, inside = [], []
    for place, size, (before, after) in zip(coordinates(index, node.output.shape), x.shape, pads):
        if may_be_nonzero((before, after)):
            place = kernel.index(f"{place} - {before}")
            inside.append(f"(uint){place} < (uint){size}")
            place = _folded(kernel, place, size, mode)
        places.append(place)
    elements = fetch(kernel, x, offset_of(places, row_major(x.shape)), width)
    if mode != "constant" or not inside:
        return elements
    filler = literal(attrs.value, x.dtype)
    kept = kernel.let("bool", " && ".join(inside))
    return [kernel.let(c_type(x.dtype), f"{kept} ? {element} : {filler}") for element in elements]


def _folded(kernel: Kernel, place: str, size: int, mode: str) -> str:
    """A coordinate brought back into its axis."""
    if mode == "constant":
        return f"(uint){place} < (uint){size} ? {place} : 0"
    if mode == "edge":
        return f"clamp({place}, 0, {size - 1})"
    period = {"wrap": f"{size}", "symmetric": f"{2 * size}", "reflect": f"max({2 * size - 2}, 1)"}[mode]
    phase = kernel.index(f"({place} % {period} + {period}) % {period}")
    return f"{phase} < {size} ? {phase} : {period} - {phase} - {int(mode == 'symmetric')}"


POINTWISE: dict[str, Callable[[Kernel, Node, str, int], list[str]]] = {
    "map": _map,
    "quantize": _map,
    "dequantize": _map,
    # These are this backend's own. `center` is a byte less its zero point, as a float. See also `integer_nodes.py`.
    **dict.fromkeys(("center", *BYTE_ARITHMETIC), _map),
    "look_up": _look_up,
    "view": _view,
    "gather": _gather,
    "block_gather": _block_gather,
    "rotary": _rotary,
    "concat": _concat,
    "pad": _pad,
}

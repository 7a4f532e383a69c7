"""Reading a value that may not be in memory, and writing a result through the nodes that follow it.

This is all of fusion. A pointwise node is a function from an index to an element, so whichever kernel needs the
element computes it on the spot. `fusion.py` decides which values are treated that way.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import nullcontext

from ferrule.plugin import Node, Value
from ferrule_opencl.compiler.codegen import access, exact, scalar
from ferrule_opencl.compiler.codegen.kernel import Kernel, Tensor
from ferrule_opencl.compiler.codegen.layout import Layout, around, coordinates, offset_of, row_major
from ferrule_opencl.compiler.codegen.numbers import c_type, lanes, literal
from ferrule_opencl.compiler.codegen.sizes import divides, is_fixed


def read(kernel: Kernel, value: Value, index: str, width: int = 1) -> list[str]:
    """Variables that hold `width` neighbouring elements of a value. The index is a multiple of the width."""
    if value.data is not None and is_fixed(value.size, 1):
        number = value.data.reshape(1).view(f"u{value.dtype.itemsize}" if _held_as_bits(value) else value.dtype)[0]
        return [kernel.scalar(value, number)]
    index = kernel.index(index)
    key = (value, index, width)
    if key not in kernel.known:
        storage = kernel.step.storage
        if node := storage.inlined.get(value):
            kernel.known[key] = compute(kernel, node, index, width)
        else:
            kernel.known[key] = lanes(access.load(kernel, storage.tensor(value), index, width), width)
    return kernel.known[key]


def _held_as_bits(value: Value) -> bool:
    return c_type(value.dtype) == "ushort"


def read_broadcast(kernel: Kernel, value: Value, shape: tuple[int, ...], index: str, width: int = 1) -> list[str]:
    """`read`, from the value as if it were broadcast to `shape`."""
    return _read_through(kernel, value, Layout.of(value.shape).broadcast(shape), index, width)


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


def checked_index(kernel: Kernel, node: Node, position: str, size: int) -> str:
    """The index at a position of the node's second input, made safe. One out of range sets the node's flag."""
    (given,) = read(kernel, node.inputs[1], position)
    storage = kernel.step.storage
    inside = kernel.let("bool", f"{given} >= -{size} && {given} < {size}")
    if node in storage.checked:
        with kernel.block(f"if (!{inside})"):
            access.store(kernel, Tensor(storage.flags), f"{storage.checked.index(node)}", ["1"])
    return kernel.let("int", f"!{inside} ? 0 : {given} < 0 ? (int){given} + {size} : (int){given}")


def _read_through(kernel: Kernel, value: Value, layout: Layout, index: str, width: int) -> list[str]:
    if layout.is_identity:
        return read(kernel, value, index, width)
    merged = layout.merged()
    if width == 1 or merged.has_vectors(width):
        return read(kernel, value, merged.locate(index), width)
    if is_fixed(merged.strides[-1], 0) and divides(width, merged.shape[-1]):
        return read(kernel, value, merged.locate(index)) * width
    return [read(kernel, value, merged.locate(f"{index} + {lane}"))[0] for lane in range(width)]


def _one_by_one(kernel: Kernel, node: Node, index: str, width: int) -> list[str]:
    return [compute(kernel, node, kernel.index(f"{index} + {lane}"), 1)[0] for lane in range(width)]


def _map(kernel: Kernel, node: Node, index: str, width: int) -> list[str]:
    operands = [read_broadcast(kernel, value, node.output.shape, index, width) for value in node.inputs]
    return [kernel.let(c_type(node.output.dtype), _scalar_function(kernel, node, lane)) for lane in zip(*operands)]


def _scalar_function(kernel: Kernel, node: Node, operands: tuple[str, ...]) -> str:
    source, target = node.inputs[0].dtype, node.output.dtype
    if node.kind == "quantize":
        return scalar.quantize(operands[0], operands[1], operands[2], target)
    if node.kind == "dequantize":
        return scalar.dequantize(operands[0], operands[1], operands[2], source, target)
    op = node.attrs["op"]
    if op == "cast":
        return scalar.cast(kernel, operands[0], source, target)
    if op == "bitcast":
        return f"as_{c_type(target)}({operands[0]})"
    if special := exact.expression(kernel, node, op, operands):
        return special
    return scalar.apply(kernel, op, node.inputs[-1].dtype, *operands, attrs=node.attrs)


def _view(kernel: Kernel, node: Node, index: str, width: int) -> list[str]:
    (x,) = node.inputs
    if node.attrs["op"] == "reshape":
        return read(kernel, x, index, width)
    layout = Layout.of(x.shape).viewed(node)
    assert layout
    return _read_through(kernel, x, layout, index, width)


def _gather(kernel: Kernel, node: Node, index: str, width: int) -> list[str]:
    x, indices = node.inputs
    axis = node.attrs["axis"]
    outer, _, inner = around(x.shape, axis)
    if not divides(width, inner):
        return _one_by_one(kernel, node, index, width)
    before, position, after = coordinates(index, (outer, indices.size, inner))
    chosen = checked_index(kernel, node, position, x.shape[axis])
    return read(kernel, x, offset_of((before, chosen, after), (x.shape[axis] * inner, inner, 1)), width)


def _concat(kernel: Kernel, node: Node, index: str, width: int) -> list[str]:
    axis = node.attrs["axis"]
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
        for result, element in zip(results, read(kernel, node.inputs[first], place, width)):
            kernel.line(f"{result} = {element};")

    choose(0, len(lengths))
    return results


def _pad(kernel: Kernel, node: Node, index: str, width: int) -> list[str]:
    (x,) = node.inputs
    pads, mode = node.attrs["pads"], node.attrs["mode"]
    whole_vectors = mode == "constant" or not any(pads[-1])
    if width > 1 and not (whole_vectors and divides(width, x.shape[-1], *pads[-1])):
        return _one_by_one(kernel, node, index, width)
    places, inside = [], []
    for place, size, (before, after) in zip(coordinates(index, node.output.shape), x.shape, pads):
        if before or after:
            place = kernel.index(f"{place} - {before}")
            inside.append(f"(uint){place} < (uint){size}")
            place = _folded(kernel, place, size, mode)
        places.append(place)
    elements = read(kernel, x, offset_of(places, row_major(x.shape)), width)
    if mode != "constant" or not inside:
        return elements
    filler, kept = literal(node.attrs["value"], x.dtype), kernel.let("bool", " && ".join(inside))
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
    "view": _view,
    "gather": _gather,
    "concat": _concat,
    "pad": _pad,
}

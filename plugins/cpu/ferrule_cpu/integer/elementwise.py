"""`quantize`, `dequantize`, `dynamic_quantize`, and quantised `map`s."""

from __future__ import annotations

import numpy as np

from ferrule.plugin import Node, Quantized, evaluate
from ferrule_cpu.general.elementwise import map_rows
from ferrule_cpu.general.types import FLOAT32
from ferrule_cpu.integer.grids import FLIPS, data_of, has_one_grid, result_grid, scale_of, zero_of
from ferrule_cpu.plan import Plan, float_word
from ferrule_cpu.rules import lowers

STORED = {np.dtype(name): name for name in ("int8", "uint8", "int16", "uint16")}


@lowers("quantize", "dequantize", when=lambda node: node.inputs[1].dtype == FLOAT32 and node.inputs[2].dtype in STORED)
def lower_conversion(plan: Plan, node: Node) -> None:
    _, scale, zero_point = node.inputs
    is_even = node.output.dtype in FLIPS and scale.size == zero_point.size == 1
    function = f"{'quantize_evenly' if is_even else node.kind}_{STORED[zero_point.dtype]}"
    map_rows(plan, function, node.inputs, node.output, 2)


@lowers("dynamic_quantize", when=lambda node: node.inputs[0].dtype == FLOAT32)
def lower_dynamic_quantize(plan: Plan, node: Node) -> None:
    (x,) = node.inputs
    tasks = min(plan.tasks(x.size // 2), plan.threads)
    ranges = plan.temporary(8 * tasks)
    plan.step("find_range", tasks, [x, ranges], [x.size])
    plan.step("quantize_to_range", tasks, [x, ranges, *node.outputs], [x.size])


def _is_map(node: Node, operands: int) -> bool:
    if node.attrs["kind"] != "map":
        return False
    pieces = Quantized.of(node)
    return len(pieces.operands) == operands and all(map(has_one_grid, [*pieces.operands, pieces.output]))


@lowers("quantized", when=lambda node: _is_map(node, 1))
def lower_function(plan: Plan, node: Node) -> None:
    """Any function of one byte is a table."""
    x, *parameters = node.inputs

    def tabulate() -> np.ndarray:
        every = np.arange(256, dtype=np.uint8).view(x.dtype)
        return np.ascontiguousarray(evaluate(node, [every, *(data_of(value).reshape(1) for value in parameters)])[0])

    map_rows(plan, "translate_bytes", [x], node.output, 2, plan.packed(parameters[0], node.id, tabulate))


def _grids(pieces: Quantized) -> np.ndarray:
    """C's `struct pair_of_grids`."""
    first, second = map(scale_of, pieces.operands)
    scales = {"add": (first, second), "sub": (first, -second), "mul": (first * second, 0)}[pieces.attrs["op"]]
    words: list[int] = []
    for operand, scale in zip(pieces.operands, scales):
        words += (FLIPS[operand.tensor.dtype], zero_of(operand), float_word(scale / scale_of(pieces.output)))
    return np.array([*words, *result_grid(pieces)], np.intp)


@lowers("quantized", when=lambda node: _is_map(node, 2) and node.attrs["attrs"]["op"] in ("add", "sub", "mul"))
def lower_arithmetic(plan: Plan, node: Node) -> None:
    a, scale, _, b, *_ = node.inputs
    function = "integer_mul" if node.attrs["attrs"]["op"] == "mul" else "integer_add"
    map_rows(plan, function, [a, b], node.output, 2, plan.packed(scale, node.id, lambda: _grids(Quantized.of(node))))

"""`quantize`, `dequantize`, `dynamic_quantize`, and quantised `map`s."""

from __future__ import annotations

import numpy as np

from ferrule.plugin import MapAttrs, Node, Quantized, QuantizedAttrs, evaluate
from ferrule_cpu.draft import Draft
from ferrule_cpu.general.elementwise import map_rows
from ferrule_cpu.general.types import FLOAT32
from ferrule_cpu.integer.grids import FLIPS, data_of, has_one_grid, result_grid, scale_of, source_grid
from ferrule_cpu.native import ffi
from ferrule_cpu.rules import lowers
from ferrule_cpu.sizes import are_ones
from ferrule_cpu.structs import constant_struct

STORED = {np.dtype(name): name for name in ("int8", "uint8", "int16", "uint16")}


@lowers("quantize", "dequantize", when=lambda node: node.inputs[1].dtype == FLOAT32 and node.inputs[2].dtype in STORED)
def lower_conversion(draft: Draft, node: Node) -> None:
    _, scale, zero_point = node.inputs
    is_even = node.output.dtype in FLIPS and are_ones(scale.shape + zero_point.shape)
    function = f"{'quantize_evenly' if is_even else node.kind}_{STORED[zero_point.dtype]}"
    map_rows(draft, function, node.inputs, node.output, 2)


@lowers("dynamic_quantize", when=lambda node: node.inputs[0].dtype == FLOAT32)
def lower_dynamic_quantize(draft: Draft, node: Node) -> None:
    (x,), (y, scale, zero) = node.inputs, node.outputs
    ranges = draft.temporary(ffi.sizeof("struct range") * draft.threads)
    draft.step("find_range", x=x, ranges=ranges, size=x.size)
    draft.step("quantize_to_range", x=x, ranges=ranges, y=y, scale=scale, zero=zero, size=x.size)


def _is_map(node: Node, operands: int) -> bool:
    if QuantizedAttrs.of(node).kind != "map":
        return False
    pieces = Quantized.of(node)
    return len(pieces.operands) == operands and all(map(has_one_grid, [*pieces.operands, pieces.output]))


@lowers("quantized", when=lambda node: _is_map(node, 1))
def lower_function(draft: Draft, node: Node) -> None:
    """Any function of one byte is a table."""
    x, *parameters = node.inputs
    every = np.arange(256, dtype=np.uint8).view(x.dtype)
    (table,) = evaluate(node, [every, *(data_of(value).reshape(1) for value in parameters)])
    map_rows(draft, "translate_bytes", [x], node.output, 2, np.ascontiguousarray(table))


def _op(node: Node) -> str:
    return MapAttrs.of(QuantizedAttrs.of(node)).op


@lowers("quantized", when=lambda node: _is_map(node, 2) and _op(node) in ("add", "sub", "mul"))
def lower_arithmetic(draft: Draft, node: Node) -> None:
    pieces, op = Quantized.of(node), _op(node)
    first, second = map(scale_of, pieces.operands)
    scales = {"add": (first, second), "sub": (first, -second), "mul": (first * second, 0)}[op]
    sources = [source_grid(operand, scale / scale_of(pieces.output)) for operand, scale in zip(pieces.operands, scales)]
    grids = constant_struct("struct pair_of_grids", {"operands": sources, "grid": result_grid(pieces)})
    tensors = [operand.tensor for operand in pieces.operands]
    map_rows(draft, "integer_mul" if op == "mul" else "integer_add", tensors, node.output, 2, grids)

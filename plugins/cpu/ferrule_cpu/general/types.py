"""The names by which C kernels know dtypes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ferrule.plugin import Node

BOOL, UINT8, INT8, INT32, INT64 = map(np.dtype, (bool, np.uint8, np.int8, np.int32, np.int64))
FLOAT32, FLOAT64 = map(np.dtype, (np.float32, np.float64))

UNSIGNED = {1: "uint8", 2: "uint16", 4: "uint32", 8: "uint64"}
#: The dtypes that have arithmetic. `dtype.name` is too slow to call while lowering.
NUMBERS = {
    np.dtype(name): name for name in (*UNSIGNED.values(), "int8", "int16", "int32", "int64", "float32", "float64")
}
NAMES = {**NUMBERS, BOOL: "uint8"}
#: Sums and products wrap around, so the unsigned kernel serves the signed dtype too.
WRAPPING = {dtype: name if dtype.kind == "f" else UNSIGNED[dtype.itemsize] for dtype, name in NUMBERS.items()}


def on(dtypes: dict[np.dtype, str]) -> Callable[[Node], bool]:
    """Accepts a node whose first input has one of these dtypes."""
    return lambda node: node.inputs[0].dtype in dtypes


def is_plain(node: Node) -> bool:
    """Whether a node's values can be moved as bytes, which strings cannot."""
    return not node.output.dtype.hasobject and node.output.dtype.kind not in "SUT"

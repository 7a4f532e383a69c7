"""If, Loop and Scan."""

from __future__ import annotations

from ferrule.ops import Tensor
from ferrule.readers.onnx.interpreter import Body
from ferrule.readers.onnx.items import Item
from ferrule.readers.onnx.table import operator


@operator("If")
def branch(condition: Tensor, *, then_branch: Body, else_branch: Body) -> tuple[Item, ...]:
    return tuple(then_branch() if condition.item() else else_branch())

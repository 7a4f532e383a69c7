"""Proves that a graph treats each row of a batch as it would treat that row alone.

MNN's converter writes a free batch as 1, so a file does not say whether its constants were made for a batch of 1.
The proof follows the rows through the nodes, with the batch as a symbol. Whatever it does not know, it refuses.
Its comparisons of sizes become guards, so it holds for every input that the trace serves.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from ferrule.graph.ir import Node, Value
from ferrule.graph.symbolic import Sym, same
from ferrule.kinds.attributes import GatherAttrs, PadAttrs, ResizeAttrs, SliceAttrs, TransposeAttrs, ViewAttrs
from ferrule.kinds.base import ShapeError, check_sizes
from ferrule.ops import Tensor
from ferrule.ops.builder import Builder

#: Given a node, the position of an input and one of its axes: the axis of the output that it becomes, or None if
#: the node works along it.
AxisRule = Callable[[Node, int, int], int | None]


class _Rows(NamedTuple):
    """Where the rows lie: along `axis`, each with `run` positions in a row before the next begins."""

    axis: int
    run: Any


def _elementwise(node: Node, position: int, axis: int) -> int | None:
    return axis


def _along_one_axis(node: Node, position: int, axis: int) -> int | None:
    return None if axis == node.attrs["axis"] else axis


def _along_axes(node: Node, position: int, axis: int) -> int | None:
    return None if axis in node.attrs["axes"] else axis


def _windowed(node: Node, position: int, axis: int) -> int | None:
    return 0 if (position, axis) == (0, 0) else None


def _attention(node: Node, position: int, axis: int) -> int | None:
    return 0 if axis == 0 else None


def _matmul(node: Node, position: int, axis: int) -> int | None:
    rank, last = len(node.inputs[position].shape), len(node.output.shape) - 1
    if position == 0:
        return None if axis == rank - 1 else axis
    if axis == rank - 1:
        return last
    return None if axis == rank - 2 else axis


def _block_matmul(node: Node, position: int, axis: int) -> int | None:
    return axis if position == 0 and axis < len(node.output.shape) - 1 else None


def _rnn(node: Node, position: int, axis: int) -> int | None:
    is_state = position >= 2 and len(node.inputs[position].shape) == 2
    return 1 if (position, axis) == (0, 1) or (is_state and axis == 0) else None


def _pad(node: Node, position: int, axis: int) -> int | None:
    return axis if all(same(pad, 0) for pad in PadAttrs.of(node).pads[axis]) else None


def _gather(node: Node, position: int, axis: int) -> int | None:
    picked = GatherAttrs.of(node).axis
    if position == 1:
        return picked + axis
    if axis == picked:
        return None
    return axis if axis < picked else axis + len(node.inputs[1].shape) - 1


def _scatter(node: Node, position: int, axis: int) -> int | None:
    return None if position == 1 or axis == 0 else axis


def _resize(node: Node, position: int, axis: int) -> int | None:
    attrs = ResizeAttrs.of(node)
    is_unscaled = attrs.scales[axis] in (None, 1) and attrs.roi[axis] == (0, 1)
    return axis if is_unscaled and same(node.inputs[0].shape[axis], node.output.shape[axis]) else None


def _view(node: Node, position: int, axis: int) -> int | None:
    attrs = ViewAttrs.of(node)
    if isinstance(attrs, TransposeAttrs):
        return attrs.perm.index(axis)
    if isinstance(attrs, SliceAttrs) and not (same(attrs.starts[axis], 0) and same(attrs.steps[axis], 1)):
        return None
    return axis if same(node.inputs[0].shape[axis], node.output.shape[axis]) else None


_RULES: dict[str, AxisRule] = {
    **dict.fromkeys(("map", "quantize", "dequantize"), _elementwise),
    **dict.fromkeys(("argreduce", "scan", "sort", "softmax", "concat"), _along_one_axis),
    **dict.fromkeys(("reduce", "norm"), _along_axes),
    **dict.fromkeys(("conv", "conv_transpose", "pool", "fourier"), _windowed),
    **dict.fromkeys(("attention", "masked_attention", "bilinear"), _attention),
    "matmul": _matmul,
    "block_matmul": _block_matmul,
    "rnn": _rnn,
    "pad": _pad,
    "gather": _gather,
    "scatter": _scatter,
    "resize": _resize,
    "view": _view,
}


def counts_steps(builder: Builder, size: Sym) -> bool:
    """Whether a size is the length of a recurrent layer's sequence, and so no batch."""
    return any(node.kind == "rnn" and same(node.inputs[0].shape[0], size) for node in builder.nodes)


class BatchProof:
    """It is made for a finished trace, and raises `ShapeError` at the first node that may mix the rows."""

    def __init__(self, builder: Builder, inputs: Iterable[Tensor], batch: Sym) -> None:
        self._batch = batch
        ((atom,),) = batch.terms
        self._atoms_alone: dict[int, Any] = {atom: 1}
        self._derived = builder.derived
        self._rows = {x.stored: _Rows(x.order[0], 1) for x in inputs}
        for node in builder.nodes:
            self._follow(node)

    def stacks_rows(self, result: Tensor) -> bool:
        """Whether it is the results of the single rows, one after the other along axis 0."""
        rows = self._rows.get(result.stored)
        return rows is not None and rows.axis == result.order[0] and result.shape[0] == rows.run * self._batch

    def _follow(self, node: Node) -> None:
        shared = [value for value in node.inputs if value not in self._rows]
        settings = tuple(item for key, item in node.attrs.items() if key != "shape")
        if any(map(self._is_made_from_batch, shared)) or self._grows(settings):
            raise ShapeError(f"Node {node.name!r} computes with the size of the batch")
        if len(shared) == len(node.inputs) and not any(self._grows(value.shape) for value in node.outputs):
            return
        for value in node.outputs:
            axes = [axis for axis, size in enumerate(value.shape) if self._grows(size)]
            run = self._run(node, axes[0]) if len(axes) == 1 else None
            fits = run is not None and self._holds_whole_runs(value.shape[axes[0]], run)
            check_sizes(fits, "Node {!r} may mix the rows of a batch", node.name)
            self._rows[value] = _Rows(axes[0], run)

    def _run(self, node: Node, axis: int) -> Any:
        """The run of the rows on the output's axis that grows with the batch, or None if they do not lie there."""
        view = ViewAttrs.of(node).op if node.kind == "view" else None
        source = self._rows.get(node.inputs[0]) if view else None
        if view == "broadcast" and source is None:  # every row gets the same values
            return self._alone(node.output.shape[axis])
        if view == "reshape" and source is not None:
            stride = source.run * math.prod(node.inputs[0].shape[source.axis + 1 :])
            step = math.prod(node.output.shape[axis + 1 :])
            return stride // step if stride % step == 0 else None
        return self._common_run(node, _RULES[node.kind]) if node.kind in _RULES else None

    def _common_run(self, node: Node, rule: AxisRule) -> Any:
        """The inputs that have rows must line them up, and the others must be the same for each row."""
        carried = [(position, self._rows[value]) for position, value in enumerate(node.inputs) if value in self._rows]
        if not carried:
            return None
        targets = {rule(node, position, rows.axis) for position, rows in carried}
        run = carried[0][1].run
        if len(targets) > 1 or None in targets or any(rows.run != run for _, rows in carried):
            return None
        for position, value in enumerate(node.inputs):
            facing = [size for axis, size in enumerate(value.shape) if rule(node, position, axis) in targets]
            if value not in self._rows and not all(same(size, 1) for size in facing):
                return None
        return run

    def _holds_whole_runs(self, size: Any, run: Any) -> bool:
        per_row = self._alone(size)
        return bool(size == per_row * self._batch and per_row % run == 0)

    def _is_made_from_batch(self, value: Value) -> bool:
        arguments: Sequence[Any] = self._derived[value].arguments if value in self._derived else ()
        return self._grows((value.shape, *arguments))

    def _grows(self, item: Any) -> bool:
        """Whether a size, or any in a shape or an attribute, is not what it is for a batch of 1."""
        if isinstance(item, dict):
            item = tuple(item.values())
        if isinstance(item, tuple):
            return any(map(self._grows, item))
        return isinstance(item, Sym) and item != self._alone(item)

    def _alone(self, size: Any) -> Any:
        """A size for a batch of 1, still in terms of the other free sizes."""
        return size.evaluate(self._atom_alone) if isinstance(size, Sym) else size

    def _atom_alone(self, atom: int) -> Any:
        if atom not in self._atoms_alone:
            symbols = self._batch.symbols
            source = symbols.atoms[atom].source
            if isinstance(source, int):
                self._atoms_alone[atom] = symbols.polynomial({(atom,): 1})
            else:
                operation, left, right = source[0], self._alone(source[1]), self._alone(source[2])
                check_sizes(operation is not operator.floordiv or right != 0, "A size is undefined for a batch of 1")
                self._atoms_alone[atom] = operation(left, right)
        return self._atoms_alone[atom]

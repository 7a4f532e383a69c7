"""The builder that traces a model. It can wait for values that only a run computes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrule.compiler.barriers import Barrier, Reading, Results, read_barrier
from ferrule.compiler.patterns import FreeSize
from ferrule.compiler.probe import Compute, Probe
from ferrule.errors import ModelError
from ferrule.graph.ir import Attrs, Node, Value
from ferrule.graph.symbolic import Symbols, is_empty
from ferrule.kinds.attributes import HostAttrs
from ferrule.ops.builder import MAX_SHAPE_TENSOR, Builder, Rows, evaluate
from ferrule.ops.shape_folding import object_array
from ferrule.settings import Limits

#: Larger than the sizes that operators treat apart, and a prime so that it equals no other size by chance.
_GUESSED_ROWS = 23


class NeedsTrueCount(Exception):
    """A trace that has guessed a count has come to a value that it cannot guess. It must begin again."""


class Tracer(Builder):
    """Where a shape or a branch depends on a computed value, it has a probe compute that value, and goes on.

    `known` is what a run has found at the first barriers. It overrides the probe, whose rounding may differ.
    Where that probe would be a large part of a run, it guesses a count of rows: a count ties no trace.
    """

    folds_dequantize = False
    keeps_narrow = True
    may_guess = False
    has_guessed = False

    def __init__(
        self, limits: Limits, known: Sequence[Results], subprogram: Callable[..., Any], compute: Compute
    ) -> None:
        super().__init__(limits)
        self._subprogram = subprogram
        self.atoms = Symbols()
        self.inputs: list[Value] = []
        self.barriers: list[Barrier] = []
        self._known = known
        self._probe = Probe(self, self.atoms, compute)
        self._arrays = self._probe.arrays
        self._results: list[Results | None] = []
        self._free_sizes: dict[FreeSize, Any] = {}
        self._observed: dict[tuple[Value, bool], np.ndarray] = {}

    def add_input(self, array: Any, axes: Sequence[int | FreeSize]) -> Value:
        """`axes` is the input's row of a `Pattern`."""
        for size, axis in zip(array.shape, axes):
            if isinstance(axis, FreeSize) and axis not in self._free_sizes:
                self._free_sizes[axis] = self.atoms.fresh(size, may_be_zero=axis.may_be_zero)
        shape = tuple(self._free_sizes[axis] if isinstance(axis, FreeSize) else axis for axis in axes)
        value = Value(array.dtype, shape)
        self.check_size(value.dtype, value.shape)
        self.inputs.append(value)
        self._arrays[value] = array
        return self._empty(value.dtype, shape) if is_empty(shape) else value

    def emit(self, kind: str, inputs: Sequence[Value], attrs: Attrs) -> tuple[Value, ...]:
        outputs = super().emit(kind, inputs, attrs)
        if attrs.get("varies"):  # a run that starts again keeps what barriers found, and must keep these draws too
            self._arrays.update(zip(outputs, self._known_results() or ()))
            self._add_barrier(outputs, "nothing", [])
        return outputs

    def subprogram(self, body: Callable[..., Any]) -> Callable[..., list[np.ndarray]]:
        return self._subprogram(body)

    def finish(self) -> list[Results | None]:
        """What each barrier found, where a run would find the same. Nothing else that was computed is kept."""
        while self.barriers and self.barriers[-1].reading == "nothing":
            self.barriers.pop()  # no run starts again after the last barrier that reads something
        self._arrays.clear()
        self._observed.clear()
        del self._probe  # it holds this tracer, and so the weights would wait for the collector
        results, self._results, self._known = self._results, [], ()
        return results

    def observe_computed(self, value: Value, exactly: bool) -> np.ndarray:
        shape = tuple(map(int, value.shape))
        exactly = exactly or math.prod(shape) > MAX_SHAPE_TENSOR
        if (value, exactly) not in self._observed:
            (array,) = self._known_results() or self._find([value])
            array = self._arrays[value] = array.copy()  # it may be the caller's, and become a constant
            symbols = self._add_barrier([value], "exactly" if exactly else "contents", [array])
            self._observed[value, exactly] = array if exactly else object_array(symbols, shape)
        return self._observed[value, exactly]

    def emit_open_ended(self, inputs: Sequence[Value], attrs: HostAttrs, rows: Rows | None) -> list[Value]:
        """A `host` node whose output sizes depend on its data."""
        node = Node("host", tuple(inputs), (), attrs, self.name)
        if all(value.data is not None for value in inputs) and not attrs.varies:
            return [*map(self.constant, evaluate(node, self._probe.find(inputs)))]
        arrays = self._known_results() or self._guess(inputs, rows) or evaluate(node, self._find(inputs))
        node.outputs = tuple(Value(array.dtype, ()) for array in arrays)
        sizes = iter(self._add_barrier(node.outputs, "shapes", arrays))
        for value, array in zip(node.outputs, arrays):
            value.shape = tuple(next(sizes) for _ in array.shape)
            self.check_size(value.dtype, value.shape)
            self._arrays[value] = array
        self.append(node)
        return list(node.outputs)

    def _guess(self, inputs: Sequence[Value], rows: Rows | None) -> Results | None:
        if rows is None or not (self.has_guessed or (self.may_guess and self._probe.is_costly(inputs))):
            return None
        self.has_guessed, self._probe.is_as_in_a_run = True, False
        return [np.zeros((_GUESSED_ROWS, *rows.shape), rows.dtype)]

    def _find(self, values: Sequence[Value]) -> list[np.ndarray]:
        if self.has_guessed:
            raise NeedsTrueCount
        return self._probe.find(values)

    def _known_results(self) -> Results | None:
        return self._known[len(self.barriers)] if len(self.barriers) < len(self._known) else None

    def _add_barrier(self, values: Sequence[Value], reading: Reading, arrays: Results) -> list[Any]:
        # Each stage's plan is kept under all the numbers found before it, so memory grows with the square.
        if reading != "nothing" and len(self.barriers) >= self.limits.barriers:
            raise ModelError(
                "more shapes and branches depend on the data than the limit allows. "
                "Raise `barriers` under [limits] in the settings"
            )
        structure, numbers = read_barrier(reading, arrays)
        self.barriers.append(Barrier(values, reading, structure))
        self._results.append(arrays if reading != "nothing" and self._probe.is_as_in_a_run else None)
        return [self.atoms.fresh(number, len(self.barriers), may_be_zero=True) for number in numbers]

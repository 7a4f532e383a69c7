"""The builder that traces a model. It can wait for values that only a run computes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ferrule.compiler.arrays import on_host
from ferrule.errors import ModelError
from ferrule.graph.ir import Attrs, Node, Value, upstream
from ferrule.graph.symbolic import Sizes, Symbols
from ferrule.kinds.attributes import HostAttrs
from ferrule.ops.builder import MAX_SHAPE_TENSOR, Builder, evaluate
from ferrule.ops.shape_folding import object_array
from ferrule.settings import Limits

Reading = Literal["exactly", "contents", "shapes", "nothing"]
Results = Sequence[np.ndarray]
#: For each axis of each input: its size if a trace takes that as given, else the name of its symbol.
Pattern = tuple[tuple[int | str, ...], ...]


@dataclass(frozen=True, eq=False)
class Barrier:
    """A point at which a run must look at computed values before it can plan what follows.

    What it reads has two parts: a structure, which must be what the trace saw, and numbers for new symbols.
    """

    values: Sequence[Value]
    reading: Reading
    structure: Any


def read(reading: Reading, arrays: Results) -> tuple[Any, tuple[int, ...]]:
    if reading == "nothing":
        return None, ()
    if reading == "shapes":
        return [(array.dtype, array.ndim) for array in arrays], tuple(n for array in arrays for n in array.shape)
    (array,) = arrays
    if reading == "contents":
        return None, tuple(map(int, array.flat))
    return array.tolist() if array.dtype.hasobject else array.tobytes(), ()


def pattern_of(arrays: Sequence[Any], declared: Sequence[Sequence[int | str | None]]) -> Pattern:
    """Sizes 0 and 1 stay numbers: they change what broadcasts and which transposes move data."""
    names: dict[Any, str] = {}

    def entry(array: Any, size: int, name: int | str | None) -> int | str:
        if isinstance(name, int) or size == 1 or 0 in array.shape:
            return size
        return names.setdefault(object() if name is None else (name, size), str(len(names)))

    return tuple(
        tuple(entry(array, size, name) for size, name in zip(array.shape, axes))
        for array, axes in zip(arrays, declared)
    )


class Tracer(Builder):
    """Where a shape or a branch depends on a computed value, it computes that value in numpy to go on.

    `known` is what a run has found at the first barriers. It overrides numpy, whose rounding may differ.
    """

    folds_dequantize = False

    def __init__(self, limits: Limits, known: Sequence[Results], subprogram: Callable[..., Any]) -> None:
        super().__init__(limits)
        self._subprogram = subprogram
        self.atoms = Symbols()
        self.inputs: list[Value] = []
        self.barriers: list[Barrier] = []
        self._known = known
        self._arrays: dict[Value, Any] = {}
        self._named_sizes: dict[str, Any] = {}
        self._observed: dict[tuple[Value, bool], np.ndarray] = {}

    def add_input(self, array: Any, axes: Sequence[int | str]) -> Value:
        """`axes` is the input's row of a `Pattern`."""
        for size, name in zip(array.shape, axes):
            if isinstance(name, str) and name not in self._named_sizes:
                self._named_sizes[name] = self.atoms.fresh(size)
        value = Value(array.dtype, tuple(self._named_sizes[n] if isinstance(n, str) else n for n in axes))
        self.check_size(value.dtype, value.shape)
        self.inputs.append(value)
        self._arrays[value] = array
        return self.constant(np.empty(array.shape, array.dtype)) if 0 in array.shape else value

    def emit(self, kind: str, inputs: Sequence[Value], attrs: Attrs) -> tuple[Value, ...]:
        outputs = super().emit(kind, inputs, attrs)
        if attrs.get("varies"):  # a run that starts again keeps what barriers found, and must keep these draws too
            self._arrays.update(zip(outputs, self._known_results() or ()))
            self._add_barrier(outputs, "nothing", [])
        return outputs

    def subprogram(self, body: Callable[..., Any]) -> Callable[..., list[np.ndarray]]:
        return self._subprogram(body)

    def drop_needless_barriers(self) -> None:
        """No run starts again after the last barrier that reads something."""
        while self.barriers and self.barriers[-1].reading == "nothing":
            self.barriers.pop()

    def observe_computed(self, value: Value, exactly: bool) -> np.ndarray:
        shape = tuple(map(int, value.shape))
        exactly = exactly or math.prod(shape) > MAX_SHAPE_TENSOR
        if (value, exactly) not in self._observed:
            (array,) = self._known_results() or self._compute([value])
            array = self._arrays[value] = array.copy()  # it may be the caller's, and become a constant
            symbols = self._add_barrier([value], "exactly" if exactly else "contents", [array])
            self._observed[value, exactly] = array if exactly else object_array(symbols, shape)
        return self._observed[value, exactly]

    def emit_open_ended(self, inputs: Sequence[Value], attrs: HostAttrs) -> list[Value]:
        """A `host` node whose output sizes depend on its data."""
        node = Node("host", tuple(inputs), (), attrs, self.name)
        if all(value.data is not None for value in inputs) and not attrs.varies:
            return [*map(self.constant, evaluate(node, self._compute(inputs)))]
        arrays = self._known_results() or evaluate(node, self._compute(inputs))
        node.outputs = tuple(Value(array.dtype, ()) for array in arrays)
        sizes = iter(self._add_barrier(node.outputs, "shapes", arrays))
        for value, array in zip(node.outputs, arrays):
            value.shape = tuple(next(sizes) for _ in array.shape)
            self.check_size(value.dtype, value.shape)
            self._arrays[value] = array
        self.append(node)
        return [self._empty(value.dtype, value.shape) if 0 in value.shape else value for value in node.outputs]

    def _known_results(self) -> Results | None:
        return self._known[len(self.barriers)] if len(self.barriers) < len(self._known) else None

    def _add_barrier(self, values: Sequence[Value], reading: Reading, arrays: Results) -> list[Any]:
        # Each stage's plan is kept under all the numbers found before it, so memory grows with the square.
        if reading != "nothing" and len(self.barriers) >= self.limits.barriers:
            raise ModelError(
                "more shapes and branches depend on the data than the limit allows. "
                "Raise `barriers` under [limits] in the settings"
            )
        structure, numbers = read(reading, arrays)
        self.barriers.append(Barrier(values, reading, structure))
        return [self.atoms.fresh(number, stage=len(self.barriers)) for number in numbers]

    def _compute(self, values: Sequence[Value]) -> list[np.ndarray]:
        sizes = Sizes(self.atoms, self.atoms.hints)

        def array_of(value: Value) -> np.ndarray:
            if value.data is not None:
                return value.data
            return self.derived[value].compute(value, sizes) if value in self.derived else on_host(self._arrays[value])

        # A node is made after those that it reads.
        for node in sorted(upstream(values, self.producers, self._arrays), key=lambda node: node.id):
            concrete = Node(node.kind, node.inputs, node.outputs, sizes.of(node.attrs), node.name)
            self._arrays.update(zip(node.outputs, evaluate(concrete, [*map(array_of, node.inputs)])))
        return [*map(array_of, values)]

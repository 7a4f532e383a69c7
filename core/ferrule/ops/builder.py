"""Builds a graph node by node, folding whatever is already known."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from itertools import starmap
from typing import Any, NamedTuple, Self

import numpy as np

from ferrule.errors import Defect, FerruleError, InputError, ModelError
from ferrule.graph.derived import Derived
from ferrule.graph.dtypes import BOOL, FLOAT32, is_float, is_half
from ferrule.graph.ir import Attrs, Node, Shape, Value
from ferrule.graph.limits import UNLIMITED, Limits, check_tensor_bytes
from ferrule.graph.mapped import drop_pages
from ferrule.graph.narrow import FEWEST_NARROW, is_narrow, widened
from ferrule.graph.series import Series
from ferrule.graph.symbolic import Sym, hints_of, is_empty, is_symbolic
from ferrule.graph.typed_attrs import TypedAttrs
from ferrule.interruptions import is_interruption
from ferrule.kinds import KINDS, typed_attrs
from ferrule.kinds.attributes import CastAttrs, HostAttrs
from ferrule.ops.shape_folding import fold_symbols, object_array, turns_on_data

_MAX_RANK = 32  # numpy's own limit before version 2
#: A longer tensor of integers is data, and not worth a symbol for each element.
MAX_SHAPE_TENSOR = 256

_active: ContextVar[Builder] = ContextVar("builder")
current = _active.get


class Rows(NamedTuple):
    """The result of a `host` node of which only the first size depends on the data."""

    dtype: np.dtype
    shape: tuple[int, ...]  # of one row


class Builder:
    """Collects nodes. Inside `with builder:` the op library adds to it."""

    #: While a model is read, integer weights stay integers, so that a pass can find the quantised operators.
    folds_dequantize = True
    #: And a large float16 or bfloat16 constant keeps its data when it is cast to float32.
    keeps_narrow = False
    #: A branch on the data is left to each run, and so is a comparison of counts from the data.
    defers_branches = False
    #: Set while a model is traced whose home runtime rounds the input of every product with weights in blocks.
    rounds_activations = False
    #: Set while a model is traced whose weights are quantised as they load. It gives `a @ b` another way, or None.
    replaces_product: Callable[[Any, Any], Any] | None = None

    def __init__(self, limits: Limits = UNLIMITED) -> None:
        self.nodes: list[Node] = []
        self.producers: dict[Value, Node] = {}
        self.derived: dict[Value, Derived] = {}
        self.contents: dict[Value, np.ndarray] = {}
        #: Those of seeded random operators, by their places in the model. A session's traces share them.
        self.series: dict[Hashable, Series] = {}
        self.name = ""
        self.limits = limits
        self._nodes_left = limits.nodes
        self._views: dict[tuple[Any, ...], Value] = {}

    def __enter__(self) -> Self:
        self._token = _active.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _active.reset(self._token)

    @contextlib.contextmanager
    def named(self, name: str, operator: str) -> Iterator[None]:
        """Give the nodes made inside the model's name for them, and put it in any error."""
        outer, self.name = self.name, name
        try:
            yield
        except FerruleError as error:
            if not is_interruption(error):
                error.args = (f"Node {name!r} ({operator}): {error}",)
            raise
        except Defect.SIGNS as error:
            if is_interruption(error):
                raise
            raise Defect.of(error, f"Node {name!r} ({operator})") from error
        finally:
            self.name = outer

    def constant(self, array: np.ndarray) -> Value:
        data = array.view()
        data.setflags(write=False)
        return Value(data.dtype, data.shape, data)

    def derive(self, dtype: np.dtype, shape: Shape, function: Callable[..., Any], *arguments: Any) -> Value:
        """The tensor `function(*arguments)`, whose arguments may hold symbols."""
        self.check_size(dtype, shape)
        if not is_symbolic(arguments):
            return self.constant(np.asarray(function(*arguments), dtype).reshape(tuple(map(int, shape))))
        if is_empty(shape):
            return self._empty(dtype, shape)
        value = Value(dtype, shape)
        self.derived[value] = Derived(function, arguments)
        return value

    def symbols(self, contents: np.ndarray, dtype: np.dtype) -> Value:
        """A small integer tensor that may hold symbols, such as a shape."""
        items = tuple(item if isinstance(item, Sym) else int(item) for item in contents.flat)
        value = self.derive(dtype, contents.shape, np.array, items)
        if value.data is None:
            self.contents[value] = object_array(items, contents.shape)
        return value

    def observe(self, value: Value, exactly: bool) -> np.ndarray:
        """What a tensor holds, for a shape or a branch. Unless `exactly`, integers may come as symbols."""
        if (data := widened(value).data) is not None:
            return data
        if value in self.contents:
            contents = self.contents[value]
            if not exactly:
                return contents
            return np.array([*map(int, contents.flat)], value.dtype).reshape(value.shape)
        return self.observe_computed(value, exactly)

    def observe_computed(self, value: Value, exactly: bool) -> np.ndarray:
        """A hook of the tracer: what a tensor holds that only a run computes."""
        raise AssertionError("only a trace can wait for a computed value")

    def emit_open_ended(self, inputs: Sequence[Value], attrs: HostAttrs, rows: Rows | None) -> list[Value]:
        """A hook of the tracer: a `host` node whose output sizes depend on its data."""
        raise AssertionError("only a trace can wait for computed sizes")

    def subprogram(self, body: Callable[..., Any]) -> Callable[..., list[np.ndarray]]:
        """A hook of the tracer: a function of tensors as one of arrays, which runs on the session's backends."""
        raise AssertionError("only a trace has backends to run on")

    def emit(self, kind: str, inputs: Sequence[Value], attrs: Attrs) -> tuple[Value, ...]:
        """Add a node, unless its outputs are known already."""
        attrs = typed_attrs(kind, attrs)
        definition = KINDS[kind]
        results = definition.results(inputs, attrs)
        for dtype, shape in results:
            self.check_size(dtype, shape)
        for shape in definition.scratch(inputs, attrs):
            self.check_size(inputs[0].dtype, shape)
        if results and all(is_empty(shape) for _, shape in results):
            return tuple(self._empty(dtype, shape) for dtype, shape in results)
        is_known = all(value.data is not None or value in self.contents for value in inputs)
        if is_known and not is_symbolic(attrs) and (folded := self._fold(kind, inputs, attrs, results[0][0])):
            return folded
        if kind == "view":  # several readers of one tensor often need the same transpose
            key = (inputs[0], *attrs.values())
            if key not in self._views:
                self._views[key] = self._add(kind, inputs, attrs, results)[0]
            return (self._views[key],)
        return self._add(kind, inputs, attrs, results)

    def append(self, node: Node) -> None:
        self.nodes.append(node)
        for value in node.outputs:
            self.producers[value] = node

    def check_size(self, dtype: np.dtype, shape: Shape) -> None:
        if len(shape) > _MAX_RANK:
            raise ModelError(f"a tensor has {len(shape)} axes, and the most is {_MAX_RANK}")
        check_tensor_bytes(dtype, hints_of(shape), self.limits.tensor_bytes)

    def _add(self, kind: str, inputs: Sequence[Value], attrs: Attrs, results: Sequence[Any]) -> tuple[Value, ...]:
        self._nodes_left -= 1
        if self._nodes_left < 0:
            raise ModelError("the graph has more nodes than the limit. Raise `nodes` under [limits] in the settings")
        outputs = tuple(starmap(Value, results))
        self.append(Node(kind, tuple(inputs), outputs, attrs, self.name))
        if len(outputs) == 1:
            return outputs
        return tuple(self._empty(value.dtype, value.shape) if is_empty(value.shape) else value for value in outputs)

    def _empty(self, dtype: np.dtype, shape: Shape) -> Value:
        return self.constant(np.empty(tuple(map(int, shape)), dtype))

    def _fold(self, kind: str, inputs: Sequence[Value], attrs: TypedAttrs, dtype: np.dtype) -> tuple[Value, ...] | None:
        if all(value.data is not None for value in inputs):
            varies = isinstance(attrs, HostAttrs) and attrs.varies
            if varies or (kind == "dequantize" and not self.folds_dequantize):
                return None
            try:
                results = self._fold_constants(kind, inputs, attrs, dtype)
            except InputError as error:
                if is_interruption(error):
                    raise
                raise ModelError(str(error)) from None
            for value in inputs:
                drop_pages(value.data)
            return results
        known = []
        for value in inputs:
            if value in self.contents:
                known.append(self.contents[value])
            elif value.data is not None and value.data.size <= MAX_SHAPE_TENSOR and not is_float(value.dtype):
                known.append(value.data.astype(object))
            else:
                return None
        if self.defers_branches and dtype == BOOL and turns_on_data(known):
            return None
        contents = fold_symbols(kind, known, attrs, dtype)
        if contents is None or contents.size > MAX_SHAPE_TENSOR:
            return None
        return (self.symbols(contents, dtype),)

    def _fold_constants(self, kind: str, inputs: Sequence[Value], attrs: Attrs, dtype: np.dtype) -> tuple[Value, ...]:
        arrays = [np.asarray(value.data) for value in inputs]
        if self.keeps_narrow and dtype == FLOAT32 and arrays and is_half(arrays[0].dtype):
            if isinstance(attrs, CastAttrs) and attrs.op == "cast":
                return (self._narrow_constant(arrays[0]),)
            if kind in ("view", "gather") or (kind == "concat" and len({array.dtype for array in arrays}) == 1):
                return (self._narrow_constant(*evaluate_kind(kind, arrays, attrs)),)
        return tuple(map(self.constant, evaluate_kind(kind, _in_true_dtypes(inputs, arrays), attrs)))

    def _narrow_constant(self, halves: np.ndarray) -> Value:
        if halves.size < FEWEST_NARROW:
            return self.constant(halves.astype(FLOAT32))
        return Value(FLOAT32, halves.shape, self.constant(halves).data)


def _in_true_dtypes(values: Sequence[Value], arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
    if not any(map(is_narrow, values)):
        return arrays
    return [array.astype(value.dtype) if is_narrow(value) else array for value, array in zip(values, arrays)]


def expand(kind: str, inputs: Sequence[Value], attrs: Attrs) -> list[Value]:
    """Add the parts of a composite to the current builder."""
    from ferrule.ops.tensor import Tensor

    expansion = KINDS[kind].expansion(attrs)
    assert expansion is not None
    built = expansion(*map(Tensor, inputs))
    return [tensor.value for tensor in (built if isinstance(built, tuple) else [built])]


def evaluate_kind(kind: str, arrays: Sequence[np.ndarray], attrs: Attrs) -> list[np.ndarray]:
    """What a node computes, in numpy. A composite means what its parts mean."""
    attrs = typed_attrs(kind, attrs)
    if KINDS[kind].expansion(attrs) is None:
        with np.errstate(all="ignore"):
            return [np.asarray(result) for result in KINDS[kind].evaluate(arrays, attrs)]
    with Builder() as builder:
        outputs = expand(kind, [*map(builder.constant, arrays)], attrs)
        return [builder.observe(value, exactly=True) for value in outputs]


def evaluate(node: Node, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The outputs of a node, given an array for each of its inputs, as the `reference` backend computes them."""
    try:
        return evaluate_kind(node.kind, _in_true_dtypes(node.inputs, arrays), node.attrs)
    except InputError as error:
        if is_interruption(error):
            raise
        raise InputError(f"Node {node.name!r}: {error}") from None

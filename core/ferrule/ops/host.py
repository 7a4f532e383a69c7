"""`host`: a rare operator, or a loop, that runs in Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from ferrule.errors import InputError
from ferrule.graph.limits import Limits
from ferrule.interruptions import is_interruption
from ferrule.kinds.attributes import HostAttrs
from ferrule.kinds.base import Kind, NodeArrays, Result, Values, check
from ferrule.ops.builder import Rows, current
from ferrule.ops.tensor import Tensor, dim

HostFunction = Callable[..., Sequence[np.ndarray]]
TensorFunction = Callable[..., Sequence[Tensor]]

# How numpy and Python's own containers refuse data.
_MISFITS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)

_varying_nodes = ContextVar("varying_nodes", default=0)


class Host(Kind[HostAttrs]):
    name = "host"
    attrs_type = HostAttrs

    def results(self, inputs: Values, attrs: HostAttrs) -> list[Result]:
        assert attrs.results is not None
        return list(attrs.results)

    def evaluate(self, inputs: NodeArrays, attrs: HostAttrs) -> NodeArrays:
        try:
            outputs = [np.asarray(output) for output in attrs.function(*inputs)]
        except _MISFITS as error:
            if is_interruption(error):
                raise
            raise InputError(f"the operator failed on these inputs: {error!r}") from error
        if attrs.results is not None:  # kernels trust the declared sizes
            given = tuple((output.dtype, output.shape) for output in outputs)
            check(given == attrs.results, "the operator gave {} in place of {}", given, attrs.results)
        return outputs


def host(
    function: HostFunction,
    inputs: Sequence[Tensor],
    results: Sequence[tuple[Any, Sequence[Any]]] | None = None,
    *,
    varies: bool = False,
    gives_new_arrays: bool = False,
) -> list[Tensor]:
    """Run `function(*arrays)` in Python. It returns a list of arrays, and must not change its arguments.

    `results` is each output's dtype and shape. Without it they depend on the data: every size becomes a symbol, and
    what follows is planned once they are known. `varies` keeps a random function from being folded.
    """
    values = [x.value for x in inputs]
    _varying_nodes.set(_varying_nodes.get() + varies)
    attrs = HostAttrs(function=function, varies=varies, gives_new_arrays=gives_new_arrays, results=None)
    if results is None:
        return [*map(Tensor, current().emit_open_ended(values, attrs, None))]
    declared = tuple((np.dtype(dtype), tuple(map(dim, shape))) for dtype, shape in results)
    return [*map(Tensor, current().emit("host", values, attrs.replace(results=declared)))]


def host_rows(function: HostFunction, inputs: Sequence[Tensor], dtype: np.dtype, *shape: int) -> Tensor:
    """`host` for a function that gives one array, with any number of rows of a known shape."""
    attrs = HostAttrs(function=function, varies=False, gives_new_arrays=False, results=None)
    (value,) = current().emit_open_ended([x.value for x in inputs], attrs, Rows(dtype, shape))
    return Tensor(value).reshape([value.shape[0], *shape])


def host_loop(function: HostFunction, inputs: Sequence[Tensor]) -> list[Tensor]:
    """`host` for a function that calls a `subprogram`. On constants it is folded, unless its body draws numbers.

    Like the subprogram, it must return arrays that nothing else holds.
    """
    before = _varying_nodes.get()
    outputs = host(function, inputs, gives_new_arrays=True)
    if all(x.data is not None for x in inputs) and _varying_nodes.get() != before:
        return host(function, inputs, varies=True, gives_new_arrays=True)
    return outputs


def subprogram(body: TensorFunction) -> Callable[..., list[np.ndarray]]:
    """A function of arrays that runs `body` on the session's backends, for a `host_loop` to call.

    `body` is traced and compiled on its first call. It must not use tensors of the outer trace: pass those in.
    """
    return current().subprogram(body)


def limits() -> Limits:
    """The limits in the session's settings."""
    return current().limits


def box(item: Any) -> np.ndarray:
    """A sequence, a map or None, as a tensor that `host` nodes can pass on. `array.item()` opens it."""
    array = np.empty((), object)
    array[()] = item
    return array

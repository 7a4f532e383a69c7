"""The table from ONNX's operators to the functions that build them.

A function takes the node's inputs by position, with None for one that is left out, and its attributes by keyword. So
its signature says which attributes Ferrule understands, and a node is checked against its annotations. A keyword `node`
gets the `OnnxNode` itself. It returns one output, or a tuple of them.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

from ferrule.frozen import frozen
from ferrule.kinds.base import check
from ferrule.readers.onnx.signature import Signature
from ferrule.readers.onnx.structure import OnnxNode

Builder = TypeVar("Builder", bound=Callable[..., Any])

# The modules under `operators`, commonest first. Each is imported only when those before it lack an operator.
_MODULES = (
    "elementwise",
    "layers",
    "shapes",
    "indexing",
    "reductions",
    "normalization",
    "casts",
    "quantization",
    "resizing",
    "recurrent",
    "control",
    "selection",
    "sequences",
    "vision",
    "attention",
    "microsoft",
    "group_query",
    "microsoft_attention",
    "microsoft_quantized",
    "microsoft_converted",
    "retired",
    "signal",
    "random",
    "text",
    "ngrams",
    "pictures",
    "borrowed",
)
_ML_MODULES = ("ml.trees", "ml.features", "ml.encoders", "ml.linear", "ml.svm")
# Hints for training and for memory reuse in old opsets.
_IGNORED_ATTRIBUTES = frozenset({"consumed_inputs", "is_test"})


@frozen
class Operator:
    build: Callable[..., Any]
    #: The function to which `build` passes the attributes that it does not name.
    forwards_to: Callable[..., Any] | None
    #: A package that is not installed with Ferrule, by pip's name for it.
    needs: str | None

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.build)

    @cached_property
    def _forwarded(self) -> Signature | None:
        return None if self.forwards_to is None else Signature(self.forwards_to)

    def takes(self, attribute: str) -> bool:
        if attribute in self.signature.attributes:
            return True
        last = self._forwarded or self.signature
        return attribute in last.attributes or (last.takes_any_attribute and attribute != "node")

    def call(self, inputs: Sequence[Any], attributes: Mapping[str, Any], node: OnnxNode | None = None) -> Any:
        keywords = {name: value for name, value in attributes.items() if self.takes(name)}
        self.signature.check_inputs(inputs)
        self.signature.check_attributes(keywords)
        if self._forwarded is not None:
            self._forwarded.check_attributes(keywords)
        if self.signature.takes_node:
            keywords["node"] = node
        return self.build(*inputs, **keywords)

    def unknown(self, attributes: Iterable[str]) -> list[str]:
        """The attributes that might change the result in a way that `build` does not know."""
        return [name for name in attributes if not (self.takes(name) or name in _IGNORED_ATTRIBUTES or name[:1] == "_")]


_OPERATORS: dict[str, Operator] = {}


def operator(
    *names: str, forwards_to: Callable[..., Any] | None = None, needs: str | None = None
) -> Callable[[Builder], Builder]:
    def register(build: Builder) -> Builder:
        _OPERATORS.update(dict.fromkeys(names, Operator(build, forwards_to, needs)))
        return build

    return register


def find(name: str) -> Operator | None:
    if name in _OPERATORS:
        return _OPERATORS[name]
    for module in _ML_MODULES if name.startswith("ai.onnx.ml.") else _MODULES:
        importlib.import_module(f"ferrule.readers.onnx.operators.{module}")
        if name in _OPERATORS:
            break
    return _OPERATORS.get(name)


def delegate(name: str, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
    """Build another operator from inputs and attributes that have not been checked yet."""
    find(name)
    check(not _OPERATORS[name].unknown(attributes), "it has attributes that {} lacks", name)
    return _OPERATORS[name].call(inputs, attributes)


def all_operators() -> dict[str, Operator]:
    find("")
    find("ai.onnx.ml.")
    return dict(_OPERATORS)

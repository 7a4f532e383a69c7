"""Lays graphs and settings out as the structs of ferrule.h."""

from __future__ import annotations

import numbers
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ferrule.graph.ir import Graph, Node, Value
from ferrule.graph.symbolic import Sym, hint
from ferrule.registry.native.abi import ffi
from ferrule.settings import Settings


class Structs:
    """Builds structs, and owns all that they point to: they are valid while this object lives."""

    def __init__(self) -> None:
        self._owned: list[Any] = []

    def graph(self, graph: Graph, data_of: Callable[[Value], np.ndarray | None]) -> Any:
        """`data_of` gives a constant's elements, contiguous and aligned, or None to leave them out.

        A symbolic size is shown at its present value, which records no guard.
        """
        index = _value_places(graph)
        return self._sized(
            "ferrule_graph",
            **self._counted("value", "ferrule_value", [self._value(value, data_of) for value in index]),
            **self._counted("node", "ferrule_node", [self._node(node, index) for node in graph.nodes]),
            **self._edges(graph, index),
            exact=self._array("uint8_t", [node.exact for node in graph.nodes]),
        )

    def sizes(self, graph: Graph) -> tuple[Any, list[Sym]]:
        """The graph's `ferrule_sizes`, and what each of its places stands for."""
        # By identity, since comparing symbols would record guards. Equal ones are the same object.
        found: dict[int, tuple[int, Sym]] = {}

        def places(items: Iterable[Any]) -> Any:
            row = [found.setdefault(id(item), (len(found), item))[0] if isinstance(item, Sym) else -1 for item in items]
            return self._array("int64_t", row)

        of_axes = [places(value.shape) for value in _value_places(graph)]
        of_attrs = [
            self._array("int64_t *", [places(items) for _, items in _entries(node.attrs)]) for node in graph.nodes
        ]
        symbols = [symbol for _, symbol in found.values()]
        struct = self._sized(
            "ferrule_sizes",
            count=len(symbols),
            present=self._array("int64_t", [*map(hint, symbols)]),
            of_axes=self._array("int64_t *", of_axes),
            of_attrs=self._array("int64_t **", of_attrs),
        )
        return struct, symbols

    def settings(self, settings: Settings, options: Mapping[str, Any]) -> Any:
        return self._sized(
            "ferrule_settings",
            threads=settings.threads,
            **{name: self._text(str(getattr(settings, name))) for name in ("precision", "memory", "power")},
            cache_dir=self._array("char", os.fsencode(settings.cache_dir)),
            **self._counted("option", "ferrule_attr", self._attrs(options)),
        )

    def device_info(self) -> Any:
        return self._sized("ferrule_device_info")

    def _value(self, value: Value, data_of: Callable[[Value], np.ndarray | None]) -> dict[str, Any]:
        data = None if value.data is None else data_of(value)
        self._owned.append(data)
        return {
            "id": value.id,
            "dtype": self._text(value.dtype.name),
            "rank": len(value.shape),
            "shape": self._array("int64_t", [*map(hint, value.shape)]),
            "is_constant": value.data is not None,
            "data": ffi.NULL if data is None else address(data),
        }

    def _node(self, node: Node, index: Mapping[Value, int]) -> dict[str, Any]:
        return {
            "kind": self._text(node.kind),
            "name": self._text(node.name),
            **self._edges(node, index),
            **self._counted("attr", "ferrule_attr", self._attrs(node.attrs)),
        }

    def _edges(self, holder: Graph | Node, index: Mapping[Value, int]) -> dict[str, Any]:
        return {
            **self._counted("input", "size_t", [index[value] for value in holder.inputs]),
            **self._counted("output", "size_t", [index[value] for value in holder.outputs]),
        }

    def _attrs(self, attrs: Mapping[str, Any]) -> list[dict[str, Any]]:
        return [{"name": self._text(name), **self._content([*map(hint, items)])} for name, items in _entries(attrs)]

    def _content(self, items: list[Any]) -> dict[str, Any]:
        if not all(isinstance(item, numbers.Real) for item in items):
            return {"text": self._text("\n".join(map(str, items)))}
        content = {"count": len(items), "floats": self._array("double", [float(item) for item in items])}
        if all(isinstance(item, int) for item in items):
            # Through uint64, so that its upper half keeps its bits.
            content["ints"] = ffi.cast("int64_t *", self._array("uint64_t", [item % 2**64 for item in items]))
        return content

    def _sized(self, ctype: str, **fields: Any) -> Any:
        return self._array(ctype, [{"size": ffi.sizeof(ctype), **fields}])

    def _counted(self, name: str, ctype: str, items: Sequence[Any]) -> dict[str, Any]:
        return {f"{name}_count": len(items), f"{name}s": self._array(ctype, items)}

    def _text(self, text: str) -> Any:
        return self._array("char", text.encode(errors="replace"))

    def _array(self, ctype: str, items: Sequence[Any]) -> Any:
        self._owned.append(ffi.new(f"{ctype}[]", items))
        return ffi.cast(f"{ctype} *", self._owned[-1])


def address(array: np.ndarray) -> Any:
    # Not `ffi.from_buffer`: bfloat16 and its like have no buffer format.
    return ffi.cast("void *", array.ctypes.data)


def _value_places(graph: Graph) -> dict[Value, int]:
    used = (value for node in graph.nodes for value in (*node.inputs, *node.outputs))
    return {value: place for place, value in enumerate(dict.fromkeys((*graph.inputs, *used, *graph.outputs)))}


def _entries(attrs: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Each attribute's dotted name, and its items in a flat list."""
    for name, given in attrs.items():
        if isinstance(given, Mapping):
            yield from _entries(given, f"{prefix}{name}.")
        elif given is not None:
            yield prefix + name, list(_flattened(given))


def _flattened(given: Any) -> Iterator[Any]:
    if isinstance(given, np.ndarray | np.generic):
        given = given.tolist()
    if isinstance(given, list | tuple):
        for item in given:
            yield from _flattened(item)
    else:
        yield float("nan") if given is None else given

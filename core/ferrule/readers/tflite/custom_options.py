"""The options of custom operators: a FlexBuffers map, or the bytes of a C struct."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from typing import Any

from ferrule.errors import Defect, ModelError
from ferrule.interruptions import is_interruption
from ferrule.kinds.base import check
from ferrule.readers.tflite.subgraph import Operation


def struct_fields(operation: Operation, count: int) -> tuple[int, ...]:
    """The first fields of a struct of 32-bit integers."""
    check(len(operation.custom_options) >= 4 * count, "its options are cut short")
    return struct.unpack_from(f"<{count}i", operation.custom_options.data)


class OptionMap:
    """Only numbers and flat lists of them are read, so that a damaged map cannot make the reading long."""

    def __init__(self, operation: Operation) -> None:
        self._data = operation.custom_options.tobytes()

    def number(self, name: str, default: float | None = None, *, may_be_infinite: bool = False) -> float:
        value = self._read(name, lambda entry: entry.AsFloat if entry.IsFloat else entry.AsInt)
        value = default if value is None else value
        if value is None or math.isnan(value):
            raise ModelError(f"it lacks the option {name}")
        check(math.isfinite(value) or may_be_infinite, "its option {} is {}", name, value)
        return value

    def integer(self, name: str, default: int | None = None) -> int:
        return int(self.number(name, default))

    def count(self, name: str) -> int:
        value = self.integer(name)
        check(0 < value < 2**31, "its option {} is {}", name, value)
        return value

    def integers(self, name: str) -> list[int]:
        values = self._read(name, self._as_integers)
        check(values, "it lacks the option {}", name)
        return values

    def _as_integers(self, entry: Any) -> list[int]:
        vector = entry.AsTypedVector if entry.IsTypedVector else entry.AsVector
        check(len(vector) <= len(self._data), "its options are damaged")
        items = [vector[index] for index in range(len(vector))]
        check(all(item.IsInt for item in items), "its options are damaged")
        return [item.AsInt for item in items]

    def _read(self, name: str, convert: Callable[[Any], Any]) -> Any:
        """None if the map has no such entry."""
        from flatbuffers import flexbuffers

        try:
            return convert(flexbuffers.GetRoot(self._data).AsMap[name])
        except (*Defect.SIGNS, struct.error) as error:  # flexbuffers checks nothing, and has no error of its own
            if is_interruption(error):
                raise
            if isinstance(error, KeyError):
                return None
            raise ModelError("its options are damaged") from None

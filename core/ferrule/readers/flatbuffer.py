"""Reads FlatBuffers tables and checks every offset and size, which the `flatbuffers` package does not do.

A schema gives each table's fields in order, as `name:type` or `name:type=default`, with `_` for a field that is not
read. A type is a scalar (`i32`), `str`, a table's name, `?` for a union's value, `[i32]` for a numpy view of a
vector, or `(i32)`, `(str)` or `(Table)` for a tuple.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from ferrule.errors import ModelError
from ferrule.readers.text import text_of

_CODES = {"bool": "?", "i8": "b", "u8": "B", "u16": "H", "i32": "i", "u32": "I", "i64": "q", "u64": "Q", "f32": "f"}
_SCALARS = {name: struct.Struct("<" + code) for name, code in _CODES.items()}
_OFFSET = 4  # bytes


def _damaged(problem: str) -> ModelError:
    return ModelError(f"it is damaged or cut short ({problem}). Download it again")


@functools.cache
def _fields(layout: str) -> dict[str, tuple[int, str, float]]:
    """The slot, type and default of each field."""
    fields = {}
    for slot, field in enumerate(layout.split()):
        name, _, declaration = field.partition(":")
        kind, _, default = declaration.partition("=")
        fields[name] = slot, kind, float(default or 0)
    return fields


class Buffer:
    """The bytes of one file, and its schema."""

    def __init__(self, data: bytes | memoryview, schema: Mapping[str, str]) -> None:
        self.data = data
        self.schema = schema
        # Offsets can share a target, so a small file could otherwise unfold into a huge one.
        self._items_left = 2 * len(data) + 100_000

    def root(self, name: str) -> Table:
        return Table(self, self.follow(0), self.schema[name])

    def scalar(self, kind: str, at: int) -> Any:
        reader = _SCALARS[kind]
        if not 0 <= at <= len(self.data) - reader.size:
            raise _damaged("an offset points outside the file")
        return reader.unpack_from(self.data, at)[0]

    def follow(self, at: int) -> int:
        return at + self.scalar("u32", at)

    def array(self, kind: str, start: int, count: int) -> np.ndarray:
        if start + count * _SCALARS[kind].size > len(self.data):
            raise _damaged("an array reaches past the end of the file")
        return np.frombuffer(self.data, _SCALARS[kind].format, count, start)

    def target(self, kind: str, at: int | None) -> Any:
        """The string, vector or table at a position. With None, an empty one."""
        if kind != "str" and kind[0] not in "[(":
            return Table(self, at, "" if kind == "?" else self.schema[kind])
        start, count = (0, 0) if at is None else (at + _OFFSET, self.scalar("u32", at))
        item = "u8" if kind == "str" else kind[1:-1]
        array = self.array(item if item in _SCALARS else "u32", start, count)
        if kind[0] == "[":
            return array
        self._items_left -= count
        if self._items_left < 0:
            raise _damaged("its tables overlap")
        if kind == "str":
            return text_of(array.tobytes())
        if item in _SCALARS:
            return tuple(array.tolist())
        return tuple(self.target(item, start + _OFFSET * i + offset) for i, offset in enumerate(array.tolist()))


class Table:
    """A table whose attributes are its fields, read on first use. An absent table is false, and has the defaults."""

    def __init__(self, buffer: Buffer, at: int | None, layout: str) -> None:
        self._buffer = buffer
        self._at = at
        self._fields = _fields(layout)

    def read_as(self, layout: str, present: bool = True) -> Table:
        """A union's value, once its type is known."""
        return Table(self._buffer, self._at if present else None, layout)

    def __bool__(self) -> bool:
        return self._at is not None

    def __getattr__(self, name: str) -> Any:
        if name not in self._fields:
            raise AttributeError(f"the table has no field {name!r}")
        slot, kind, default = self._fields[name]
        at = self._position(slot)
        if kind not in _SCALARS:
            value = self._buffer.target(kind, None if at is None else self._buffer.follow(at))
        elif at is not None:
            value = self._buffer.scalar(kind, at)
        else:
            value = default if kind == "f32" else int(default)
        setattr(self, name, value)
        return value

    def _position(self, slot: int) -> int | None:
        if self._at is None:
            return None
        scalar = self._buffer.scalar
        directory = self._at - scalar("i32", self._at)
        entry = 4 + 2 * slot  # after the directory's size and the table's
        offset = scalar("u16", directory + entry) if entry < scalar("u16", directory) else 0
        return self._at + offset if offset else None

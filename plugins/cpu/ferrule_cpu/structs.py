"""Writes the structs of csrc/interface as words, member by member."""

from __future__ import annotations

import operator
import struct
from array import array
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ferrule.plugin import Sym, Value
from ferrule_cpu.native import ffi

WORD_BYTES: int = ffi.sizeof("word")

#: A value or a contiguous array, either with an offset in bytes, the name of a kernel or a row function, or NULL.
Pointer = Value | tuple[Value | np.ndarray, Any] | np.ndarray | str | None
#: A struct's members by name. A struct inside it is another such mapping, and an array is a sequence.
Members = Mapping[str, Any]


def float_word(value: float) -> int:
    """A float32 as a word. C reads it back with `word_float`."""
    return int(struct.unpack("i", array("f", [value]))[0])


class CType(NamedTuple):
    """`kind` is cffi's: "primitive" for a word, "pointer", "function", "array" or "struct"."""

    kind: str
    words: int
    #: Of a struct: where each member starts, and its type.
    members: Mapping[str, tuple[int, CType]] = {}
    #: Of an array.
    item: CType | None = None


_WORD = CType("primitive", 1)


def _describe(ctype: Any) -> CType:
    if ctype.kind == "array":
        item = _describe(ctype.item)
        return CType("array", item.words * (ctype.length or 0), item=item)
    if ctype.kind == "struct":
        members = {name: (field.offset // WORD_BYTES, _describe(field.type)) for name, field in ctype.fields}
        return CType("struct", ffi.sizeof(ctype) // WORD_BYTES, members)
    assert ffi.sizeof(ctype) == WORD_BYTES, f"a member of type {ctype.cname} is not a word"
    return _WORD if ctype.kind == "primitive" else CType(ctype.kind, 1)


@cache
def ctype_of(name: str) -> CType:
    return _describe(ffi.typeof(name))


class Words:
    """Structs, one after another. Pointers and symbolic sizes are noted beside them, to be filled in later."""

    def __init__(self) -> None:
        self.words: list[int] = []
        #: Each with its position. The word there is the offset from what is pointed to.
        self.pointers: list[tuple[int, Value | np.ndarray | str]] = []
        self.symbols: dict[int, Sym] = {}

    def append(self, name: str, members: Members) -> None:
        """Add a struct. Members that are left out are zero."""
        ctype, start = ctype_of(name), len(self.words)
        self.words += [0] * ctype.words
        self._write_struct(start, ctype, members)

    def _write_struct(self, start: int, ctype: CType, members: Members) -> None:
        words, declared = self.words, ctype.members
        for name, item in members.items():
            offset, member = declared[name]
            if member is _WORD and type(item) is int:
                words[start + offset] = item
            else:
                self._write(start + offset, member, item)

    def _write(self, position: int, ctype: CType, item: Any) -> None:
        if ctype is _WORD:
            self.set(position, item)
        elif ctype.members:
            self._write_struct(position, ctype, item)
        elif ctype.item:
            self._write_array(position, ctype, ctype.item, item)
        elif type(item) is tuple:
            self.pointers.append((position, item[0]))
            self.set(position, item[1])
        elif item is not None:
            self.pointers.append((position, item))

    def _write_array(self, start: int, ctype: CType, element: CType, items: Any) -> None:
        if ctype.words:
            assert len(items) * element.words <= ctype.words, "too many items for an array"
        else:  # It has no length of its own, and ends its struct.
            self.words += [0] * (len(items) * element.words)
        for index, item in enumerate(items):
            self._write(start + index * element.words, element, item)

    def get(self, position: int) -> Any:
        return self.symbols.get(position, self.words[position])

    def set(self, position: int, size: Any) -> None:
        if type(size) is Sym:
            self.symbols[position] = size
        else:
            self.words[position] = operator.index(size)
            self.symbols.pop(position, None)


def constant_struct(name: str, members: Members) -> np.ndarray:
    """A struct of numbers, as a constant for a step to point to."""
    return np.frombuffer(ffi.buffer(ffi.new(f"{name} *", members)), np.uint8).copy()

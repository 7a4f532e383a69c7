"""The start of a GGUF file: its metadata, and where each tensor lies."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

from ferrule.errors import ModelError
from ferrule.kinds.base import check
from ferrule.language.fields import Fields
from ferrule.readers.files import Contents

_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_LONGEST_HEADER = 2**28
_LONGEST_ARRAY = 2**22
_READ_AT_ONCE = 2**20
_DEEPEST_ARRAY = 4
_LENGTH = struct.Struct("<Q")


class TensorEntry(NamedTuple):
    #: As numpy orders them, which is the reverse of the file's.
    shape: tuple[int, ...]
    type: int
    offset: int


class GgufHeader(NamedTuple):
    metadata: Fields
    tensors: dict[str, TensorEntry]
    length: int


class _Cursor:
    def __init__(self, contents: Contents) -> None:
        self.at = 0
        self._contents = contents
        self._data = b""

    def take(self, length: int) -> bytes:
        end = self.at + length
        if end > len(self._data):
            check(
                end <= min(self._contents.size, _LONGEST_HEADER),
                "its header is damaged or cut short. Download it again",
            )
            wanted = max(end - len(self._data), len(self._data), _READ_AT_ONCE)
            self._data += self._contents.read(len(self._data), wanted)
            check(end <= len(self._data), "it changed while it was read. Load it again once it is written")
        taken, self.at = self._data[self.at : end], end
        return taken

    def numbers(self, code: str, count: int = 1) -> tuple[Any, ...]:
        return struct.unpack(f"<{count}{code}", self.take(count * struct.calcsize(f"<{code}")))

    def string(self) -> str:
        return self.take(_LENGTH.unpack(self.take(8))[0]).decode(errors="replace")

    def value(self, kind: int, depth: int = 0) -> Any:
        if kind in _SCALARS:
            return self.numbers(_SCALARS[kind])[0]
        if kind == _STRING:
            return self.string()
        check(kind == _ARRAY and depth < _DEEPEST_ARRAY, "its metadata is damaged: a value has the type {}", kind)
        (inner,), (count,) = self.numbers("I"), self.numbers("Q")
        check(count <= _LONGEST_ARRAY, "its metadata is damaged: a list claims {} items", count)
        if inner in _SCALARS:
            return list(self.numbers(_SCALARS[inner], count))
        return [self.value(inner, depth + 1) for _ in range(count)]


def read_header(contents: Contents) -> GgufHeader:
    start = contents.read(0, 24)
    check(
        not start.startswith(b"version https://git-lfs"), "it is a Git LFS pointer, not the model. Run `git lfs pull`"
    )
    check(start.startswith(b"GGUF"), "it is not a GGUF file: it starts with {!r}. Download it again", start[:16])
    cursor = _Cursor(contents)
    _, version = cursor.numbers("I", 2)
    if version not in (2, 3):
        problem = "is for big-endian machines" if version and version % 2**24 == 0 else f"is of version {version}"
        raise ModelError(f"it {problem}, and Ferrule reads little-endian GGUF 2 and 3. Convert the model again")
    tensor_count, key_count = cursor.numbers("Q", 2)
    check(max(tensor_count, key_count) <= _LONGEST_ARRAY, "its header is damaged. Download it again")
    values: dict[str, Any] = {}
    for _ in range(key_count):
        key = cursor.string()
        check(key not in values, "its metadata has {!r} twice", key)
        values[key] = cursor.value(*cursor.numbers("I"))
    entries: dict[str, TensorEntry] = {}
    for _ in range(tensor_count):
        name, (rank,) = cursor.string(), cursor.numbers("I")
        check(name not in entries, "it has the tensor {!r} twice", name)
        check(1 <= rank <= 4, "its header is damaged: {!r} has {} axes", name, rank)
        entries[name] = TensorEntry(cursor.numbers("Q", rank)[::-1], *cursor.numbers("I"), *cursor.numbers("Q"))
    metadata = Fields("its metadata", values)
    data = cursor.at + -cursor.at % metadata.count("general.alignment", 32)
    tensors = {name: entry._replace(offset=data + entry.offset) for name, entry in entries.items()}
    return GgufHeader(metadata, tensors, cursor.at)

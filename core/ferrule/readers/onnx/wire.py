"""Leaves the weights out of what protobuf parses.

protobuf copies every field as it parses, and again when the field is asked for, which would hold a weight three
times. So the contents of each large tensor are replaced by a field that says where in the file they lie.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from google.protobuf.message import DecodeError

from ferrule.readers.files import Contents
from ferrule.readers.onnx.schema import MESSAGES

#: A field that is shorter than this is left to protobuf, with all that is in it.
LARGE = 16 * 1024

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_LONGEST_VARINT = 10
_DEEPEST = 100  # protobuf's own limit on nested messages
_WINDOW = 4096

_TENSOR = MESSAGES["Tensor"]
#: Packed floats are the same bytes as raw ones.
_PLAIN_DATA = {_TENSOR[name][0] for name in ("raw_data", "float_data", "double_data")}
_LISTED_DATA = {_TENSOR[name][0] for name in ("int32_data", "int64_data", "uint64_data", "string_data")}
_ATTRIBUTE = MESSAGES["Attribute"]
#: An attribute that has one of these holds no tensor, and may list millions of values one by one.
_LISTED_VALUES = {_ATTRIBUTE[name][0] for name in ("floats", "ints", "strings")}
#: For each message, the messages that its fields hold, by number.
_INNER = {
    message: {number: kind.removesuffix("*") for number, kind in fields.values() if kind[0].isupper()}
    for message, fields in MESSAGES.items()
}


class _Field(NamedTuple):
    """It runs from `start` to `end`, and what follows its tag and its length begins at `payload`."""

    number: int
    start: int
    payload: int
    end: int


def without_weights(contents: Contents, message: str) -> bytes:
    """The encoding of a file's one message, with a `place` where each large tensor had its data."""
    if contents.size < LARGE:
        return contents.read(0, contents.size)
    return _lighten(contents, message, 0, contents.size, 0)


def _lighten(contents: Contents, message: str, start: int, end: int, depth: int) -> bytes:
    if depth > _DEEPEST:
        raise DecodeError("its messages nest too deeply")
    if message == "Tensor":
        return _lighten_tensor(contents, start, end)
    pieces, copied_to = [], start
    for field in _fields(contents, start, end):
        if message == "Attribute" and field.number in _LISTED_VALUES:
            break
        if field.end - field.payload >= LARGE and field.number in _INNER[message]:
            inner = _lighten(contents, _INNER[message][field.number], field.payload, field.end, depth + 1)
            pieces += [contents.read(copied_to, field.start - copied_to), _encoded(field.number, inner)]
            copied_to = field.end
    return b"".join([*pieces, contents.read(copied_to, end - copied_to)])


def _lighten_tensor(contents: Contents, start: int, end: int) -> bytes:
    """Data that comes in several fields, which protobuf would join, stays where it is."""
    fields = (field for field in _fields(contents, start, end) if field.number in _PLAIN_DATA | _LISTED_DATA)
    data, more = next(fields, None), next(fields, None)
    if data is None or more is not None or data.number in _LISTED_DATA or data.end - data.payload < LARGE:
        return contents.read(start, end - start)
    numbers = data.number, data.payload, data.end - data.payload
    place = _encoded(_TENSOR["place"][0], b"".join(map(_varint, numbers)))
    return contents.read(start, data.start - start) + contents.read(data.end, end - data.end) + place


def _fields(contents: Contents, start: int, end: int) -> Iterator[_Field]:
    window, window_start = b"", start
    while start < end:
        if start + 2 * _LONGEST_VARINT > window_start + len(window):
            window, window_start = contents.read(start, _WINDOW), start
        tag, at = _read_varint(window, start - window_start)
        number, wire_type = divmod(tag, 8)
        if wire_type == _BYTES:
            length, at = _read_varint(window, at)
        elif wire_type == _VARINT:
            length, at = 0, _read_varint(window, at)[1]
        elif wire_type in (_FIXED32, _FIXED64):
            length = 4 if wire_type == _FIXED32 else 8
        else:
            raise DecodeError("a field has a wire type that ONNX does not use")
        payload = window_start + at
        if number == 0 or payload + length > end:
            raise DecodeError("a field reaches past the end of its message")
        yield _Field(number, start, payload, payload + length)
        start = payload + length


def _read_varint(window: bytes, at: int) -> tuple[int, int]:
    """The number, and the position after it."""
    number = 0
    for count, byte in enumerate(window[at : at + _LONGEST_VARINT]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, at + count + 1
    raise DecodeError("a number is cut short")


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def _encoded(number: int, payload: bytes) -> bytes:
    return _varint(number * 8 + _BYTES) + _varint(len(payload)) + payload

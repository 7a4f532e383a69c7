"""The .tnnproto file. Commas end its records, and quotes and line breaks mean nothing.

The records are a header, the inputs, every tensor's name, the outputs, the number of layers, and then the layers.
People edit these files and TNN reads neither the names nor the number, so those two are often out of date.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from ferrule.errors import ModelError
from ferrule.ops import check, choice
from ferrule.readers.limits import MAX_RANK, check_limit
from ferrule.readers.text import text_of
from ferrule.readers.tnn.stored import DTYPES, VERSION_1, VERSION_2
from ferrule.records import TensorInfo
from ferrule.settings import Limits

_FIRST_LAYER = 5
_NUMBER = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf(inity)?|nan)", re.ASCII | re.IGNORECASE)
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_LARGEST_INTEGER = 2**31 - 1


class RecordFields:
    """The words of a record, taken from the left. Later versions of TNN add fields, so the last have defaults."""

    def __init__(self, words: Sequence[str]) -> None:
        self._words = words
        self._taken = 0

    @property
    def left(self) -> int:
        return len(self._words) - self._taken

    def words(self, count: int) -> Sequence[str]:
        check(0 <= count <= self.left, "it needs {} more fields, and has {}", count, self.left)
        self._taken += count
        return self._words[self._taken - count : self._taken]

    def number(self, default: float | None = None) -> float:
        if default is not None and not self.left:
            return default
        (word,) = self.words(1)
        check(_NUMBER.fullmatch(word), "{!r} is not a number", word)
        number = float(word)
        return math.copysign(math.inf, number) if abs(number) > _LARGEST_FLOAT else number

    def integer(self, default: int | None = None) -> int:
        """It saturates, as the int64 that stands for the end of an axis must."""
        number = float(self.number(default))
        check(number.is_integer(), "{} is not a whole number", number)
        return max(-_LARGEST_INTEGER - 1, min(int(number), _LARGEST_INTEGER))

    def integers(self, count: int, default: int | None = None) -> list[int]:
        check(count >= 0, "it has a list of {} numbers", count)
        return [self.integer(default) for _ in range(count)]

    def counted_integers(self) -> list[int]:
        """A list that starts with its length."""
        return self.integers(self.integer())

    def counted_numbers(self) -> list[float]:
        return [RecordFields([word]).number() for word in self.words(self.integer())]


@dataclass(frozen=True, eq=False)
class Layer:
    operator: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    options: Sequence[str]

    @property
    def on_integers(self) -> bool:
        return self.operator.startswith("Quantized")


@dataclass(frozen=True)
class Network:
    version: int
    inputs: list[TensorInfo]
    outputs: list[str]
    layers: list[Layer]


@dataclass(frozen=True)
class _Record:
    line: int
    words: list[str]

    @contextmanager
    def fields(self) -> Iterator[RecordFields]:
        try:
            yield RecordFields(self.words)
        except ModelError as error:
            raise ModelError(f"line {self.line} of its graph is damaged: {error}") from None


def _records(text: bytes) -> Iterator[_Record]:
    line = 1
    for record in text.split(b","):
        before = record[: len(record) - len(record.lstrip(b'" \t\r\n'))]
        yield _Record(line + before.count(b"\n"), [*map(text_of, record.translate(None, b'"\r\n').split())])
        line += record.count(b"\n")


def _version(header: RecordFields) -> int:
    number = header.words(4)[-1] if header.left >= 4 else "missing"
    versions = {str(VERSION_1): 1, str(VERSION_2): 2}
    check(number in versions, "its version, {!r}, is not one of TNN's two. Convert the model again", number)
    return versions[number]


def _input(fields: RecordFields, version: int) -> TensorInfo:
    (name,) = fields.words(1)
    shape = fields.counted_integers() if version == 2 else fields.integers(fields.left)
    dtype = choice(DTYPES, fields.integer(0), "type")
    check(len(shape) <= MAX_RANK and not fields.left, "input {!r} has too many sizes", name)
    return TensorInfo(name, dtype, tuple(size if size > 0 else None for size in shape))


def _inputs(words: Sequence[str], version: int) -> list[TensorInfo]:
    """A colon stands between two inputs, and may be part of a name too."""
    parts = re.split(" :|: ", " ".join([*words, ""]))
    inputs = [
        _input(RecordFields([word for word in part.split(" ") if word]), version) for part in parts if part.strip(" ")
    ]
    check(len({info.name for info in inputs}) == len(inputs), "two inputs have the same name")
    return inputs


def _layer(fields: RecordFields) -> Layer:
    operator, name = fields.words(2)
    inputs, outputs = map(fields.words, fields.integers(2))
    check(outputs, "layer {!r} has no outputs", name)
    return Layer(operator, name, inputs, outputs, fields.words(fields.left))


def read_network(text: bytes, limits: Limits) -> Network:
    text = text.removeprefix(b"\xef\xbb\xbf")
    check_limit(limits, "nodes", text.count(b",") - _FIRST_LAYER)
    records = [*_records(text)]
    is_whole = len(records) > _FIRST_LAYER and (not records[-1].words or text.rstrip().endswith(b'"'))
    check(is_whole, "its graph is cut short at line {}. Download or convert it again", records[-1].line)
    header, declared, _, outputs, count = records[:_FIRST_LAYER]
    version = _version(RecordFields(header.words))
    with declared.fields():
        inputs = _inputs(declared.words, version)
    with outputs.fields():
        check(outputs.words, "it names no outputs")
    with count.fields() as fields:
        check(fields.left == 1, "it is not the number of layers")
    layers = []
    for record in records[_FIRST_LAYER:]:
        if record.words:
            with record.fields() as fields:
                layers.append(_layer(fields))
    return Network(version, inputs, [*dict.fromkeys(outputs.words)], layers)

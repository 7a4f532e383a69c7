"""The metadata of LiteRT's task library and MediaPipe: a buffer in the model, and a zip archive of files after it."""

from __future__ import annotations

import codecs
import math
import zipfile
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ferrule.kinds.base import check
from ferrule.readers.annotations import Annotations, ClassNames, Normalization
from ferrule.readers.archive import open_archive, reporting_damage
from ferrule.readers.files import Contents
from ferrule.readers.flatbuffer import Buffer, Table
from ferrule.readers.text import text_of
from ferrule.readers.tflite import schema

#: For all of a model's labels together. The 21,000 names of the whole of ImageNet take half a megabyte.
_MOST_LABEL_BYTES = 2**24
_ABOUT = ("name", "purpose", "version", "author", "license")


class _LabelFiles:
    def __init__(self, content: np.ndarray) -> None:
        self._contents = Contents(content.data)
        self._bytes_left = _MOST_LABEL_BYTES

    def labels(self, tensor: Table) -> ClassNames | None:
        """A tensor may have a file for each language. As in MediaPipe, the first has the classes' names."""
        file = next((file for file in tensor.files if file.type in (schema.AXIS_LABELS, schema.VALUE_LABELS)), None)
        if file is None:
            return None
        return ClassNames(file.name, file.type == schema.VALUE_LABELS, _lines(self._read(file.name)))

    @cached_property
    def _archive(self) -> zipfile.ZipFile:
        return open_archive(self._contents)

    def _read(self, name: str) -> bytes:
        with reporting_damage("the archive of its labels"):
            check(name in self._archive.NameToInfo, "it lacks its file {!r}", name)
            with self._archive.open(name) as stream:
                data = stream.read(self._bytes_left + 1)
        self._bytes_left -= len(data)
        check(self._bytes_left >= 0, "its labels take more than {} bytes", _MOST_LABEL_BYTES)
        return data


def _lines(raw: bytes) -> tuple[str, ...]:
    """A blank line is a class with no name, unless it is at the end."""
    return tuple(text_of(line).strip() for line in raw.removeprefix(codecs.BOM_UTF8).rstrip().splitlines())


def _normalization(tensor: Table) -> Normalization | None:
    kind, layout = schema.NORMALIZATION
    options = next((step.options.read_as(layout) for step in tensor.steps if step.options_type == kind), None)
    if options is None:
        return None
    mean, std = options.mean, options.std
    is_sound = mean and std and all(map(math.isfinite, mean + std)) and 0 not in std
    check(is_sound, "it gives the mean {} and the std {}", mean[:4], std[:4])
    return Normalization(mean, std)


def _root(content: np.ndarray) -> Table:
    model = Buffer(content.data, schema.TABLES).root("Model")
    number = next(entry.buffer for entry in model.metadata if entry.name == schema.METADATA_NAME)
    check(number < len(model.buffers), "it refers to buffer {}, and the model has {}", number, len(model.buffers))
    buffer = model.buffers[number]
    data = content[buffer.offset : buffer.offset + buffer.size] if buffer.offset > 1 else buffer.data
    check(data[4:8].tobytes() == b"M001", "it is in a format that Ferrule does not know")
    return Buffer(data.data, schema.METADATA_TABLES).root("ModelMetadata")


def _by_name(what: str, names: Sequence[str], tensors: Sequence[Table]) -> dict[str, Table]:
    """Nothing but their order ties the descriptions to the tensors."""
    check(len(tensors) in (0, len(names)), "it describes {} {}, and the model has {}", len(tensors), what, len(names))
    return dict(zip(names, tensors))


def read_annotations(content: np.ndarray, subgraph: int, inputs: Sequence[str], outputs: Sequence[str]) -> Annotations:
    """`content` is a whole file that has metadata. The names are in the order of the subgraph's own lists."""
    root = _root(content)
    about = {key: getattr(root, key) for key in _ABOUT if getattr(root, key)}
    if subgraph >= len(root.subgraphs):
        return Annotations(about)
    described, files = root.subgraphs[subgraph], _LabelFiles(content)
    given, results = _by_name("inputs", inputs, described.inputs), _by_name("outputs", outputs, described.outputs)
    return Annotations(
        about,
        {name: found for name, tensor in given.items() if (found := _normalization(tensor))},
        {name: labels for name, tensor in results.items() if (labels := files.labels(tensor))},
    )

"""Gives a model the metadata of LiteRT's task library."""

import copy
import io
import zipfile

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.readers.tflite.building import Model, T, fed, ints, single

DESCRIPTIONS, AXIS_LABELS, VALUE_LABELS = 1, 2, 3


def _write(builder, item):
    """A dict is a table by slot, in which an int is a byte. A list holds tables, and a tuple floats."""
    if isinstance(item, str):
        return builder.CreateString(item)
    if isinstance(item, tuple):
        return builder.CreateNumpyVector(np.float32(item))
    if isinstance(item, list):
        offsets = [_write(builder, member) for member in item]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    offsets = {slot: _write(builder, value) for slot, value in item.items() if not isinstance(value, int)}
    builder.StartObject(max(item, default=0) + 1)
    for slot, value in item.items():
        if slot in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        else:
            builder.PrependUint8Slot(slot, value, 0)
    return builder.EndObject()


def normalized(mean, std):
    return {4: [{0: 1, 1: {0: mean, 1: std}}]}


def labelled(*files):
    """Each file is a name and a type."""
    return {6: [{0: name, 2: kind} for name, kind in files]}


def described(model, inputs=(), outputs=(), files=None, compression=zipfile.ZIP_STORED):
    builder = flatbuffers.Builder(0)
    builder.Finish(_write(builder, {0: "Colours", 3: [{2: list(inputs), 3: list(outputs)}], 4: "A. Uthor"}), b"M001")
    whole = Model()
    whole.table = copy.deepcopy(model.table)
    whole.table.metadata = [schema.MetadataT("TFLITE_METADATA", len(whole.table.buffers))]
    whole.table.buffers.append(schema.BufferT(np.frombuffer(builder.Output(), np.uint8)))
    stream = io.BytesIO(whole.bytes())
    if files is not None:
        with zipfile.ZipFile(stream, "a", compression) as archive:
            for name, content in files.items():
                archive.writestr(zipfile.ZipInfo(name), content, compression)
    return stream.getvalue()


def flattening(dtype=np.float32, **steps):
    """Its scores are the channels of one pixel."""
    pixel = fed(np.zeros((1, 1, 3), dtype), **steps)
    return single("RESHAPE", [pixel, ints(1, 3)], [T(None, dtype, (1, 3), **steps)])


NORMALIZED = normalized((10, 20, 30), (2,))
LABELLED = labelled(("about.txt", DESCRIPTIONS), ("en.txt", AXIS_LABELS), ("de.txt", AXIS_LABELS))
FILES = {"de.txt": "rot\ngrün\nblau", "en.txt": "red\ngreen\nblue\n", "about.txt": "Colours"}
CLASSIFIER = described(flattening(), [NORMALIZED], [LABELLED], FILES)

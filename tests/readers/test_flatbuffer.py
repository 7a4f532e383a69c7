"""The checked reader, against tables that the `flatbuffers` package builds."""

import struct

import flatbuffers
import numpy as np
import pytest

from ferrule import ModelError
from ferrule.readers.flatbuffer import Buffer

SCHEMA = {"Item": "count:i32=5 _ name:str weights:[f32] children:(Item) ratio:f32=0.5"}


def item(builder, count=5, name=None, weights=None, children=()):
    offsets = {2: name and builder.CreateString(name), 3: weights and builder.CreateNumpyVector(np.float32(weights))}
    builder.StartVector(4, len(children), 4)
    for child in reversed(children):
        builder.PrependUOffsetTRelative(child)
    offsets[4] = builder.EndVector()
    builder.StartObject(5)
    builder.PrependInt32Slot(0, count, 5)
    for slot, offset in offsets.items():
        builder.PrependUOffsetTRelativeSlot(slot, offset or 0, 0)
    return builder.EndObject()


def finished(builder, root):
    builder.Finish(root)
    return bytes(builder.Output())


def test_fields_and_defaults():
    builder = flatbuffers.Builder(0)
    data = finished(builder, item(builder, -3, "nämé", [1, 2], [item(builder), item(builder, 7)]))
    root = Buffer(data, SCHEMA).root("Item")
    assert (root.count, root.name, root.weights.tolist(), root.ratio) == (-3, "nämé", [1, 2], 0.5)
    assert [(child.count, child.name, len(child.weights)) for child in root.children] == [(5, "", 0), (7, "", 0)]
    assert np.shares_memory(root.weights, np.frombuffer(data, np.uint8))


def test_a_vector_longer_than_the_file():
    builder = flatbuffers.Builder(0)
    data = finished(builder, item(builder, weights=[1.5])).replace(struct.pack("<If", 1, 1.5), b"\xff" * 8)
    with pytest.raises(ModelError, match="past the end"):
        len(Buffer(data, SCHEMA).root("Item").weights)


def test_an_offset_before_the_file_does_not_wrap_around():
    with pytest.raises(ModelError, match="outside the file"):
        int(Buffer(struct.pack("<Ii", 4, 12) + bytes(32), SCHEMA).root("Item").count)


def test_shared_tables_cannot_unfold_without_end():
    builder = flatbuffers.Builder(0)
    level = item(builder)
    for _ in range(10):
        level = item(builder, children=[level] * 100)

    def size(table):
        return 1 + sum(map(size, table.children))

    with pytest.raises(ModelError, match="overlap"):
        size(Buffer(finished(builder, level), SCHEMA).root("Item"))

"""Writes small TNN models, in either version of the format."""

import struct
from pathlib import Path

import numpy as np

MARKS = {1: 0xFABC0002, 2: 0xFABC0004}
TYPES = {"float32": 0, "float16": 1, "int8": 2, "int32": 3, "bfloat16": 4, "int64": 5}
NOTHING = np.zeros(0, np.float32)


def ints(*values):
    return np.array(values, np.int32)


def floats(*values):
    return np.array(values, np.float32)


def packed(item, version):
    if isinstance(item, bytes):
        return item
    if isinstance(item, int):
        return struct.pack("<i", item)
    if isinstance(item, str):
        return packed(len(item.encode()), version) + item.encode()
    head = struct.pack("<Iii", MARKS[version], TYPES[item.dtype.name], item.nbytes)
    if version == 2 and item.size:
        head += ints(item.ndim, *item.shape).tobytes()
    return head + item.tobytes()


class Graph:
    """Its numbers come from numpy's legacy generator, whose series never change."""

    def __init__(self, version=2):
        self.version = version
        self.random = np.random.RandomState(0)
        self.feeds, self.constants, self.layers, self.entries, self.outputs = {}, {}, [], [], []

    def normal(self, *shape, scale=1.0):
        return np.asarray(self.random.standard_normal(shape) * scale, np.float32)

    def uniform(self, *shape, low=0.1, high=0.9):
        return self.random.uniform(low, high, shape).astype(np.float32)

    def integers(self, *shape, low=-127, high=128, dtype=np.int8):
        return self.random.randint(low, high, shape, np.int32).astype(dtype)

    def input(self, array):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = array
        return name

    def noise(self, *shape):
        return self.input(self.normal(*shape))

    def constant(self, array):
        name = f"c{len(self.constants)}"
        self.constants[name] = array
        return name

    def add(self, operator, inputs, options="", stored=None, outputs=1):
        """The last layer's results are the model's. `stored` are the numbers, names and arrays of its entry."""
        name = f"layer{len(self.layers)}"
        self.outputs = [f"y{len(self.layers)}_{index}" for index in range(outputs)]
        self.layers.append([operator, name, list(inputs), self.outputs, options.split()])
        if stored is not None:
            self.entries.append([0, operator, name, *stored])
        return self.outputs[0] if outputs == 1 else self.outputs

    def steps(self, tensor, scale, zero_point=None):
        zeros = [] if zero_point is None else [np.asarray(zero_point, np.int8).ravel()]
        scale = np.asarray(scale, np.float32).ravel()
        self.entries.append([600, "BlobScale", f"{tensor}_scale_data_", *zeros, scale, np.zeros(scale.size, np.int32)])
        return tensor

    def _declared(self, name, x):
        words = [name, *x.shape] if self.version == 1 else [name, x.ndim, *x.shape, TYPES[x.dtype.name]]
        return " ".join(map(str, words))

    def proto(self):
        tensors = sorted({*self.feeds, *(name for layer in self.layers for name in layer[3])})
        records = [
            f"1 {len(tensors)} 1 {MARKS[self.version]}",
            " : ".join(self._declared(*feed) for feed in self.feeds.items()),
            " " + " ".join(tensors),
            " ".join(self.outputs),
            f" {len(self.layers)}",
        ]
        for operator, name, inputs, outputs, options in self.layers:
            records.append(" ".join(map(str, [operator, name, len(inputs), len(outputs), *inputs, *outputs, *options])))
        return "".join(f'"{record} ,"\n' for record in records).encode()

    def weights(self):
        mark = struct.pack("<I", MARKS[self.version])
        items = [mark, len(self.entries), *(item for entry in self.entries for item in entry)]
        if self.constants:
            items += [mark, len(self.constants), *(item for pair in self.constants.items() for item in pair)]
        return b"".join(packed(item, self.version) for item in items)

    def joined(self):
        """Both files as one string of bytes, for what damages a model."""
        return self.proto() + b"\0" + self.weights()

    def save(self, folder):
        return save_joined(self.joined(), folder)


def save_joined(joined, folder):
    proto, _, weights = joined.partition(b"\0")
    Path(folder, "model.tnnmodel").write_bytes(weights)
    Path(folder, "model.tnnproto").write_bytes(proto)
    return Path(folder, "model.tnnproto")

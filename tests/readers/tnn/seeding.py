"""Seeded weights for a graph that came without any."""

import math
from pathlib import Path
from unittest import mock

import numpy as np

import ferrule
from ferrule import ops
from ferrule.readers.tnn.call import Call
from ferrule.readers.tnn.operators import products
from ferrule.readers.tnn.stored import DTYPES, Stored
from tests.readers.tnn.building import Graph


def with_seeded_weights(proto, folder, constants):
    """A graph does not give the sizes of its weights, so a trace notes what each layer asks for."""
    graph, shapes = Graph(), {}
    graph.constants = constants
    path = graph.save(folder)
    path.write_bytes(Path(proto).read_bytes())

    def note_shape(call, shape):
        shapes[call.layer] = shape
        return ops.full(shape, 0, DTYPES[0])

    def bias(call, role):
        return Stored(np.zeros(shapes[call.layer][0], np.float32), (), DTYPES[0])

    with mock.patch.object(products, "_shaped_weights", note_shape), mock.patch.object(Call, "stored", bias):
        ferrule.load(path, backend="reference", config={"cache_bytes": 0}).close()
    for layer, shape in shapes.items():
        arrays = [graph.normal(*shape, scale=math.prod(shape[1:]) ** -0.5), graph.normal(shape[0], scale=0.1)]
        graph.entries.append([0, layer.operator, layer.name, "name", *[1] * (layer.operator == "Convolution"), *arrays])
    path.with_suffix(".tnnmodel").write_bytes(graph.weights())
    return path

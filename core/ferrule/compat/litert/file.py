"""A .tflite file as LiteRT shows it: by the numbers of its subgraphs and tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule.graph.dtypes import OBJECT
from ferrule.kinds.base import check
from ferrule.readers import Source
from ferrule.readers.flatbuffer import Buffer, Table
from ferrule.readers.memo import numbering_nodes
from ferrule.readers.origin import Origin
from ferrule.readers.tflite import schema
from ferrule.readers.tflite.subgraph import Subgraph, operator_name, pick, read_subgraph
from ferrule.readers.tflite.tensors import TensorReader, TensorSpec
from ferrule.settings import load_settings

Details = dict[str, Any]


class TfliteFile:
    def __init__(self, source: Source) -> None:
        with Origin(source) as origin, numbering_nodes():
            content = origin.contents.read(0, origin.contents.size)
            check(
                content[4:8] == b"TFL3", "{} is not a TFLite model. Other formats open with ferrule.load", origin.label
            )
            buffer = Buffer(content, schema.TABLES)
            root = buffer.root("Model")
            reader = TensorReader(buffer, root, origin, load_settings().limits)
            operators = [*map(operator_name, root.codes)]
            self.tables: Sequence[Table] = root.subgraphs
            self.subgraphs: list[Subgraph] = [read_subgraph(table, operators, reader) for table in self.tables]
            #: What sessions load. Programs delete a temporary file as soon as the interpreter is made.
            self.source: Source = origin.path if origin.path and root.external_files else content
        check(self.subgraphs, "The model has no subgraphs")
        self.subgraph_of = {signature.key: signature.subgraph for signature in root.signatures}
        self.signatures = {
            signature.key: {"inputs": _by_name(signature.inputs), "outputs": _by_name(signature.outputs)}
            for signature in root.signatures
        }
        for key, number in self.subgraph_of.items():
            check(number < len(self.subgraphs), "Signature {!r} has no subgraph", key)
            for indices in self.signatures[key].values():
                pick(self.subgraphs[number].tensors, indices.values())


def _by_name(entries: Sequence[Table]) -> dict[str, int]:
    return dict(sorted((entry.name, entry.index) for entry in entries))


def tensor_details(table: Table, spec: TensorSpec, index: int, shape: Sequence[int]) -> Details:
    steps = table.quantization
    scales = np.array(steps.scale if len(steps.zero_point) else (), np.float32)
    zero_points = np.resize(steps.zero_point, len(scales)).astype(np.int32)
    return {
        "name": table.name,
        "index": index,
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(table.shape_signature or shape, np.int32),
        "dtype": np.bytes_ if spec.dtype == OBJECT and not spec.is_resource else spec.dtype.type,
        "quantization": (scales.item(), zero_points.item()) if len(scales) == 1 else (0.0, 0),
        "quantization_parameters": {
            "scales": scales,
            "zero_points": zero_points,
            "quantized_dimension": steps.axis if len(scales) else 0,
            "block_size": 0,
        },
        "sparsity_parameters": {},
    }

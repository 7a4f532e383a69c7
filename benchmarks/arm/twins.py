"""MobileNetV2 in the other peer's format, so that each peer runs it in floats and in integers."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from benchmarks import zoo
from benchmarks.peers import Arrays
from benchmarks.sources import cached


def float_tflite() -> tuple[Path, Arrays]:
    """The corpus's integer file, dequantised."""

    def write(target: Path) -> None:
        import flatbuffers
        from ai_edge_litert import schema_py_generated as schema

        model = schema.ModelT.InitFromPackedBuf(zoo.path("mobilenet_v2_int8.tflite").read_bytes(), 0)
        (graph,), types = model.subgraphs, schema.TensorType
        # The first and last operators only change uint8 to int8 and back.
        first, *graph.operators, last = graph.operators
        graph.operators[0].inputs = [*first.inputs, *graph.operators[0].inputs[1:]]
        graph.outputs = last.inputs
        for tensor in graph.tensors:
            grid, buffer = tensor.quantization, model.buffers[tensor.buffer]
            if grid is None or grid.scale is None:
                continue
            if buffer.data is not None:
                steps = buffer.data.view(np.int8 if tensor.type == types.INT8 else np.int32).reshape(tensor.shape)
                by_channel = [-1 if axis == grid.quantizedDimension else 1 for axis in range(steps.ndim)]
                buffer.data = (steps * grid.scale.reshape(by_channel)).astype(np.float32).ravel().view(np.uint8)
            tensor.type, tensor.quantization = types.FLOAT32, None
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        target.write_bytes(builder.Output())

    (channels_first,) = zoo.inputs("mobilenet_v2.onnx").values()
    return cached("mobilenet_v2.tflite", write), {"input": np.ascontiguousarray(channels_first.transpose(0, 2, 3, 1))}


def integer_onnx() -> tuple[Path, Arrays]:
    """The corpus's float file through onnxruntime's quantiser, with the signed types that it advises for Arm."""

    def write(target: Path) -> None:
        from onnxruntime import quantization

        class Photos(quantization.CalibrationDataReader):
            feeds = iter([zoo.inputs("mobilenet_v2.onnx", photo=photo) for photo in zoo.PHOTO_CLASSES])

            def get_next(self) -> Arrays | None:
                return next(self.feeds, None)

        quantization.quantize_static(zoo.path("mobilenet_v2.onnx"), target, Photos(), per_channel=True)

    return cached("mobilenet_v2_int8.onnx", write), zoo.inputs("mobilenet_v2.onnx")

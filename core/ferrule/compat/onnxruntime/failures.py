"""Which of onnxruntime's exceptions goes with each of Ferrule's errors."""

from __future__ import annotations

import os

from ferrule.compat.onnxruntime import errors
from ferrule.compat.onnxruntime.errors import also
from ferrule.errors import BackendUnavailable, DeviceError, FerruleError, InputError, ModelError, UnsupportedOperator
from ferrule.kinds.base import ShapeError
from ferrule.readers import Source, read_model
from ferrule.readers.origin import Origin, find_model

_ALIKE: dict[type[FerruleError], type[FerruleError]] = {
    InputError: errors.InvalidArgument,
    UnsupportedOperator: errors.NotImplemented,
    BackendUnavailable: errors.EPFail,
    DeviceError: errors.RuntimeException,
}


def of_run(error: FerruleError) -> Exception:
    # Inputs that are as the model declares them, but whose sizes clash inside it, fail in one of onnxruntime's kernels.
    if isinstance(error.__context__, ShapeError):
        return also(error, errors.Fail)
    return also(error, next((theirs for ours, theirs in _ALIKE.items() if isinstance(error, ours)), errors.Fail))


def of_load(error: FerruleError, source: Source) -> Exception:
    """Ferrule has one class for any fault of a file, so the file is opened again to see how far it gets."""
    if isinstance(error, UnsupportedOperator):
        return also(error, *_for_missing_operators(source), errors.NotImplemented)
    if isinstance(error, ModelError) and not isinstance(error, ShapeError):
        return also(error, _for_file(source))
    return of_run(error)


def _for_missing_operators(source: Source) -> list[type[FerruleError]]:
    """onnxruntime keeps NotImplemented for an operator that it knows. The name of a foreign one has its domain."""
    try:
        model = read_model(source)
    except FerruleError:
        return []
    missing = model.missing_operators([output.name for output in model.outputs])
    return [errors.Fail if "." in operator else errors.InvalidGraph for operator, _ in missing[:1]]


def _for_file(source: Source) -> type[FerruleError]:
    try:
        found = find_model(source)
    except FerruleError:
        return errors.NoSuchFile
    if not isinstance(found.where, bytes) and not os.path.exists(found.where):
        return errors.NoSuchFile
    try:
        read_model(found)
    except FerruleError:
        return _for_unreadable(found.where)
    return errors.InvalidGraph


def _for_unreadable(source: Source) -> type[FerruleError]:
    try:
        from google.protobuf.message import DecodeError

        from ferrule.readers.onnx.schema import ModelProto
        from ferrule.readers.onnx.wire import without_weights
    except (AttributeError, ImportError):  # the error itself says that protobuf is missing or too old
        return errors.Fail
    try:
        with Origin(source) as origin:
            proto = ModelProto.FromString(without_weights(origin.contents, "Model"))
    except (DecodeError, FerruleError, OSError, RecursionError):
        return errors.InvalidProtobuf
    graph = proto.graph
    given = {value.name for value in (*graph.input, *graph.initializer)}
    given.update(tensor.values.name for tensor in graph.sparse_initializer)
    given.update(name for node in graph.node for name in node.output)
    reads_nothing = any(name and name not in given for node in graph.node for name in node.input)
    return errors.InvalidArgument if reads_nothing or not proto.HasField("graph") else errors.Fail

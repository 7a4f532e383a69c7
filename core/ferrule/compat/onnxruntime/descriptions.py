"""A model's inputs, outputs and metadata, in onnxruntime's words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ferrule.compat.onnxruntime.values import ELEMENT_TYPES, tensor_type_name, type_name
from ferrule.records import TensorInfo

if TYPE_CHECKING:
    from ferrule.session import Session


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str] = field(default_factory=dict)
    producer_name: str = ""
    graph_name: str = ""
    graph_description: str = ""
    domain: str = ""
    description: str = ""
    version: int = 0


def node_args(tensors: Sequence[TensorInfo], session: Session) -> list[NodeArg]:
    declared = getattr(session._model, "boxed_types", {}) if session._face.boxed else {}
    return [
        NodeArg(tensor.name, *_described(_parsed(declared[tensor.name])))
        if tensor.name in declared
        else NodeArg(tensor.name, type_name(tensor.dtype), list(tensor.shape or ()))
        for tensor in tensors
    ]


def _parsed(declared: bytes) -> Any:
    from ferrule.readers.onnx.schema import TypeProto  # a warm start does without protobuf

    return TypeProto.FromString(declared)


def _described(proto: Any) -> tuple[str, list[int | str | None]]:
    """The name of one of ONNX's types, and the shape that onnxruntime gives it."""
    from ferrule.readers.onnx.parser import dimension_of

    if proto.HasField("sequence_type"):
        return f"seq({_described(proto.sequence_type.elem_type)[0]})", []
    if proto.HasField("optional_type"):
        name, shape = _described(proto.optional_type.elem_type)
        return f"optional({name})", shape
    if proto.HasField("map_type"):
        key = "string" if ELEMENT_TYPES.get(proto.map_type.key_type) == "object" else "int64"
        return f"map({key},{_described(proto.map_type.value_type)[0]})", []
    tensor = proto.tensor_type
    return tensor_type_name(ELEMENT_TYPES.get(tensor.elem_type, "undefined")), [*map(dimension_of, tensor.shape.dim)]

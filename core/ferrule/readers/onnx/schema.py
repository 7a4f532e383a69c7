"""The fields of ONNX's messages that Ferrule reads. With these, protobuf parses a model without the `onnx` package."""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# A field is its number and its type, and a star makes it a list. Strings are bytes, for `text_of` to decode.
MESSAGES = {
    "Model": {
        "ir_version": (1, "int64"),
        "producer_name": (2, "bytes"),
        "domain": (4, "bytes"),
        "model_version": (5, "int64"),
        "doc_string": (6, "bytes"),
        "graph": (7, "Graph"),
        "opset_import": (8, "OperatorSet*"),
        "metadata_props": (14, "Entry*"),
        "functions": (25, "Function*"),
    },
    "OperatorSet": {"domain": (1, "bytes"), "version": (2, "int64")},
    "Entry": {"key": (1, "bytes"), "value": (2, "bytes")},
    "Graph": {
        "node": (1, "Node*"),
        "name": (2, "bytes"),
        "initializer": (5, "Tensor*"),
        "doc_string": (10, "bytes"),
        "input": (11, "ValueInfo*"),
        "output": (12, "ValueInfo*"),
        "sparse_initializer": (15, "SparseTensor*"),
    },
    "Function": {
        "name": (1, "bytes"),
        "input": (4, "bytes*"),
        "output": (5, "bytes*"),
        "node": (7, "Node*"),
        "opset_import": (9, "OperatorSet*"),
        "domain": (10, "bytes"),
        "attribute_proto": (11, "Attribute*"),
        "overload": (13, "bytes"),
    },
    "Node": {
        "input": (1, "bytes*"),
        "output": (2, "bytes*"),
        "name": (3, "bytes"),
        "op_type": (4, "bytes"),
        "attribute": (5, "Attribute*"),
        "domain": (7, "bytes"),
        "overload": (8, "bytes"),
    },
    "Attribute": {
        "name": (1, "bytes"),
        "f": (2, "float"),
        "i": (3, "int64"),
        "s": (4, "bytes"),
        "t": (5, "Tensor"),
        "g": (6, "Graph"),
        "floats": (7, "float*"),
        "ints": (8, "int64*"),
        "strings": (9, "bytes*"),
        "tensors": (10, "Tensor*"),
        "tp": (14, "Type"),
        "type": (20, "int32"),
        "ref_attr_name": (21, "bytes"),
        "sparse_tensor": (22, "SparseTensor"),
    },
    "Tensor": {
        "dims": (1, "int64*"),
        "data_type": (2, "int32"),
        "float_data": (4, "float*"),
        "int32_data": (5, "int32*"),
        "string_data": (6, "bytes*"),
        "int64_data": (7, "int64*"),
        "name": (8, "bytes"),
        "raw_data": (9, "bytes"),
        "double_data": (10, "double*"),
        "uint64_data": (11, "uint64*"),
        "external_data": (13, "Entry*"),
        "data_location": (14, "int32"),
        # Not ONNX's: the number of the field that held the data, then its offset and its length in the file.
        "place": (2**29 - 1, "uint64*"),
    },
    "SparseTensor": {"values": (1, "Tensor"), "indices": (2, "Tensor"), "dims": (3, "int64*")},
    "ValueInfo": {"name": (1, "bytes"), "type": (2, "Type")},
    "Type": {
        "tensor_type": (1, "TensorType"),
        "sequence_type": (4, "Container"),
        "map_type": (5, "MapType"),
        "optional_type": (9, "Container"),
    },
    "Container": {"elem_type": (1, "Type")},
    "MapType": {"key_type": (1, "int32"), "value_type": (2, "Type")},
    "TensorType": {"elem_type": (1, "int32"), "shape": (2, "Shape")},
    "Shape": {"dim": (1, "Dimension*")},
    # A size is read as a list, to tell 0 from none.
    "Dimension": {"dim_value": (1, "int64*"), "dim_param": (2, "bytes")},
}


def _message_classes(*names: str) -> list[Any]:
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="onnx.proto", package="onnx", syntax="proto3")
    for message_name, fields in MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, kind) in fields.items():
            label = field_type.LABEL_REPEATED if kind.endswith("*") else field_type.LABEL_OPTIONAL
            field = message.field.add(name=name, number=number, label=label)
            kind = kind.removesuffix("*")
            if kind in MESSAGES:
                field.type, field.type_name = field_type.TYPE_MESSAGE, f".onnx.{kind}"
            else:
                field.type = getattr(field_type, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(f"onnx.{name}")) for name in names]


ModelProto, FunctionProto, TensorProto, TypeProto = _message_classes("Model", "Function", "Tensor", "Type")

"""Between the names of a session's types and those of numpy and PyTorch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule.compat.onnxruntime.descriptions import NodeArg
from ferrule.compat.onnxruntime.session import InferenceSession
from ferrule.compat.onnxruntime.values import ELEMENT_TYPES, dtype_named, element_type_of


def _type_of(arguments: Sequence[NodeArg], name: str) -> str:
    for argument in arguments:
        if argument.name == name:
            return argument.type
    raise ValueError(f"There is no {name!r} among {[argument.name for argument in arguments]}")


def _types(session: InferenceSession) -> dict[str, str]:
    return {argument.name: argument.type for argument in (*session.get_inputs(), *session.get_outputs())}


def _torch_type(name: str) -> Any:
    import torch

    if not isinstance(getattr(torch, name, None), torch.dtype):
        raise ValueError(f"PyTorch has no type {name}")
    return getattr(torch, name)


def _numpy_type(name: str) -> type:
    if name not in ELEMENT_TYPES.values() or name.startswith(("bfloat", "float8")):
        raise ValueError(f"numpy has no type {name}")
    return bool if name == "bool" else np.dtype(name).type


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(ort_session.get_inputs(), name)

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(ort_session.get_outputs(), name)

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type:
        return _numpy_type(dtype_named(ort_type))

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return _torch_type(dtype_named(ort_type))

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return element_type_of(dtype_named(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        return _torch_type(np.dtype(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> type:
        return _numpy_type(str(torch_type).removeprefix("torch."))

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, type]:
        return {name: TypeHelper.ort_type_to_numpy_type(text) for name, text in _types(ort_session).items()}

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return {name: TypeHelper.ort_type_to_torch_type(text) for name, text in _types(ort_session).items()}

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, int]:
        return {name: TypeHelper.ort_type_to_onnx_type(text) for name, text in _types(ort_session).items()}

"""LiteRT's `Interpreter` over Ferrule's sessions. Its errors have LiteRT's types, with Ferrule's as their causes."""

from __future__ import annotations

import enum
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrule.compat.litert.delegates import Delegate, delegated_arguments
from ferrule.compat.litert.file import Details, TfliteFile
from ferrule.compat.litert.workspace import Workspace
from ferrule.errors import ModelError


class OpResolverType(enum.Enum):
    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Interpreter:
    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Delegate] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
    ) -> None:
        """The resolver and the last five arguments choose among LiteRT's own kernels, and have no effect."""
        if not isinstance(experimental_op_resolver_type, OpResolverType):
            raise ValueError(f"Unrecognized passed in op resolver type: {experimental_op_resolver_type}")
        if num_threads is not None and (not isinstance(num_threads, int) or num_threads < 1):
            raise ValueError(f"num_threads is a whole number from 1 up, but got {num_threads!r}")
        source = model_path or model_content
        if not source or (model_path and model_content):
            raise ValueError("Give either `model_path` or `model_content`")
        try:
            self._file = TfliteFile(source)
        except ModelError as error:
            raise ValueError(str(error)) from error
        loading = {"threads": num_threads, **delegated_arguments(experimental_delegates or ())}
        variables: dict[str, np.ndarray] = {}
        self._workspaces = [
            Workspace(self._file, number, variables, experimental_preserve_all_tensors, loading)
            for number in range(len(self._file.subgraphs))
        ]
        self._main = self._workspaces[0]

    def allocate_tensors(self) -> None:
        self._main.allocate()

    def invoke(self) -> None:
        self._main.invoke()

    def get_input_details(self) -> list[Details]:
        return [*map(self._main.details, self._main.inputs)]

    def get_output_details(self) -> list[Details]:
        return [*map(self._main.details, self._main.outputs)]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        workspace = self._workspace(subgraph_index)
        return [*map(workspace.details, range(len(workspace)))]

    def num_subgraphs(self) -> int:
        return len(self._workspaces)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        self._main.set(operator.index(tensor_index), value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> np.ndarray:
        """A copy."""
        return self._workspace(subgraph_index).get(operator.index(tensor_index))

    def tensor(self, tensor_index: int) -> Callable[[], np.ndarray]:
        """A function that gives a view of the tensor's memory."""
        return lambda: self._main.view(operator.index(tensor_index))

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        sizes = np.array(tensor_size, np.int32)
        if sizes.ndim != 1:
            raise ValueError(f"A shape is a list of sizes, but got {tensor_size!r}")
        self._main.resize(operator.index(input_index), tuple(sizes.tolist()), strict)

    def reset_all_variables(self) -> None:
        for workspace in self._workspaces:
            workspace.reset_variables()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {side: list(names) for side, names in signature.items()}
            for key, signature in self._file.signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        keys = list(self._file.signatures)
        if signature_key is None and len(keys) != 1:
            raise ValueError(f"Give a signature_key, since the model has {len(keys)} signatures: {keys}")
        return SignatureRunner(self, keys[0] if signature_key is None else signature_key)

    def _workspace(self, number: int) -> Workspace:
        if not 0 <= number < len(self._workspaces):
            raise ValueError(f"subgraph_index is out of range: {number}, and the model has {len(self._workspaces)}")
        return self._workspaces[number]


class SignatureRunner:
    """Runs one signature on arrays by name, at whatever sizes they have."""

    def __init__(self, interpreter: Interpreter, signature_key: str) -> None:
        file = interpreter._file
        if signature_key not in file.signatures:
            raise ValueError(f"Invalid signature_key provided: {signature_key!r}. Choose from {list(file.signatures)}")
        self._workspace = interpreter._workspaces[file.subgraph_of[signature_key]]
        self._inputs, self._outputs = (file.signatures[signature_key][side] for side in ("inputs", "outputs"))

    def __call__(self, /, **inputs: Any) -> dict[str, np.ndarray]:
        if inputs.keys() != self._inputs.keys():
            raise ValueError(f"The signature takes the inputs {list(self._inputs)}, but got {list(inputs)}")
        for name, value in inputs.items():
            self._workspace.resize(self._inputs[name], tuple(np.shape(value)))
        self._workspace.allocate(finds_shapes=False)
        for name, value in inputs.items():
            self._workspace.set(self._inputs[name], value)
        self._workspace.invoke()
        return {name: self._workspace.get(index) for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._workspace.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._workspace.details(index) for name, index in self._outputs.items()}

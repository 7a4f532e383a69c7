"""ONNX's Backend API: `prepare`, `run_model`, `run_node` and `supports_device`. It needs the `onnx` package.

Keyword arguments go to `ferrule.load`, so `prepare(model, backend="auto")` chooses the backend.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import ferrule

try:
    import onnx
    from onnx.backend import base
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "ONNX's Backend API needs the onnx package. Run `pip install onnx`", name="onnx"
    ) from error

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep(base.BackendRep):
    """A prepared model. `session` is the `ferrule.Session` behind it."""

    def __init__(self, session: ferrule.Session) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Inputs come as a list in the model's order, a dict or one array. Outputs are indexed by position or name."""
        if isinstance(inputs, list | tuple):
            names = [info.name for info in self.session.inputs]
            if len(inputs) != len(names):
                raise ferrule.InputError(f"The model takes {len(names)} inputs, {names}, but got {len(inputs)}")
            inputs = dict(zip(names, inputs))
        outputs = self.session.run(inputs)
        return base.namedtupledict("Outputs", list(outputs))(*outputs.values())


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        """ONNX knows "CPU" and "CUDA". Arrays are always the host's, whichever backend computes."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """`model` is a `ModelProto`, or whatever `ferrule.load` takes."""
        if not cls.supports_device(device):
            raise ferrule.ConfigError(f'Ferrule has no device {device!r}. Use "CPU", and backend="auto" for a GPU')
        options = {key: value for key, value in kwargs.items() if key not in ("rtol", "atol")}  # ONNX's test runner
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return BackendRep(ferrule.load(source, **options))

    @classmethod
    def run_model(cls, model: Any, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        prepared = cls.prepare(model, device, **kwargs)
        with prepared.session:
            return prepared.run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype, tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, by the newest opset unless `opset_version` says otherwise."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping) and len(inputs) != len(names):
            raise ferrule.InputError(f"The node takes {len(names)} inputs, {names}, but got {len(inputs)}")
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs))
        arrays = {name: np.asarray(value) for name, value in given.items()}
        helper = onnx.helper
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        graph = helper.make_graph([node], "node", declared, results)
        version = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.run_model(model, arrays, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device

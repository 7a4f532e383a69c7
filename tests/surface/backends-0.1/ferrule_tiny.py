"""A Ferrule backend named "tiny": matmul and a few elementwise ops, in numpy."""

from collections.abc import Mapping, Sequence

import numpy as np

from ferrule.plugin import Backend, Device, DeviceInfo, Graph, Node, Program, Settings, decline_each, hookimpl

# Activations such as sigmoid are composites: once declined, they are offered again as these ops.
OPS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "neg": np.negative,
    "exp": np.exp,
    "tanh": np.tanh,
}


def reason_to_decline(node: Node) -> str | None:
    if node.kind not in ("matmul", "map"):
        return f"it has no {node.kind}"
    if node.kind == "map" and node.attrs["op"] not in OPS:
        return f"it has no {node.attrs['op']}"
    if any(value.dtype != np.float32 for value in node.inputs):
        return "it does only float32"
    return None


def compute(node: Node, operands: list[np.ndarray]) -> np.ndarray:
    if node.kind == "map":
        return OPS[node.attrs["op"]](*operands)
    a, b, *bias = operands
    return a @ b + bias[0] if bias else a @ b


class TinyProgram(Program):
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def run(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        arrays = dict(zip(self.graph.inputs, inputs))
        # Infinities and NaNs are results, not errors.
        with np.errstate(all="ignore"):
            for node in self.graph.nodes:
                arrays[node.output] = compute(node, [arrays.get(value, value.data) for value in node.inputs])
        for value, target in zip(self.graph.outputs, outputs):
            target[...] = arrays[value]


class TinyDevice(Device):
    info = DeviceInfo(name="numpy", kind="cpu")

    def declines(self, graph: Graph) -> Mapping[int, str]:
        return decline_each(graph, reason_to_decline)

    def compile(self, graph: Graph) -> Program:
        return TinyProgram(graph)


class TinyBackend(Backend):
    name = "tiny"

    def open(self, settings: Settings) -> Device:
        # It has no settings of its own, so any key under [tiny] is an error.
        settings.section(self.name, defaults={})
        return TinyDevice()


@hookimpl
def ferrule_backends() -> list[Backend]:
    return [TinyBackend()]

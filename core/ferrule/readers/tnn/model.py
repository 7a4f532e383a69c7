"""A .tnnproto file and its .tnnmodel file as a `Model`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from ferrule import ops
from ferrule.errors import ModelError
from ferrule.graph.ir import needed_nodes
from ferrule.ops import Tensor, check
from ferrule.readers.files import Contents
from ferrule.readers.formats import is_tnn_graph, refuse_other_kinds
from ferrule.readers.model import Model, quantization_of
from ferrule.readers.origin import Origin
from ferrule.readers.tnn.call import Blob, Call, constant
from ferrule.readers.tnn.dtypes import output_dtypes
from ferrule.readers.tnn.operators import OPERATORS
from ferrule.readers.tnn.proto import Layer, Network, read_network
from ferrule.readers.tnn.steps import STEPS_SUFFIX, Steps
from ferrule.readers.tnn.stored import INT8
from ferrule.readers.tnn.weights import Weights, read_weights
from ferrule.records import Quantization, TensorInfo
from ferrule.settings import Limits

#: TNN was once called RapidNet, and its model zoo has files of both names.
_PARTNERS = {".rapidproto": ".rapidmodel", ".rapidmodel": ".rapidproto"}


class TnnModel(Model):
    format = "tnn"

    def __init__(self, network: Network, weights: Weights) -> None:
        self._layers = network.layers
        self._weights = weights
        self.inputs = [*map(self.with_quantization, network.inputs)]
        # The file says nothing about its outputs but their names.
        dtypes = output_dtypes(network, weights)
        self.outputs = [TensorInfo(name, dtype, None) for name, dtype in zip(network.outputs, dtypes)]
        self.weight_bytes = weights.nbytes
        self.metadata = {"proto version": str(network.version)}

    def operators(self) -> Counter[str]:
        return Counter(layer.operator for layer in self._layers)

    def tensors(self) -> list[str]:
        return [*dict.fromkeys(name for layer in self._layers for name in layer.outputs)]

    def missing_operators(self, outputs: Sequence[str]) -> list[tuple[str, str]]:
        needed = needed_nodes(self._layers, outputs)
        return [(layer.operator, layer.name) for layer in needed if layer.operator not in OPERATORS]

    def producer(self, tensor: str) -> str:
        return next((layer.name for layer in reversed(self._layers) if tensor in layer.outputs), tensor)

    def quantization(self, tensor: str) -> Quantization | None:
        """Only an input can be steps. What a quantised layer gives comes out as real numbers."""
        entry = self._weights.entries.get(tensor + STEPS_SUFFIX)
        is_read = any(layer.on_integers and tensor in layer.inputs for layer in self._layers)
        if entry is None or not is_read or tensor in self.tensors():
            return None
        steps = Steps.of(entry)
        return quantization_of(steps.scale, steps.zero_point, 1)

    def trace(self, inputs: Mapping[str, Tensor], outputs: Sequence[str]) -> list[Tensor]:
        blobs = {name: Blob(x) for name, x in inputs.items()}
        for layer in needed_nodes(self._layers, outputs):
            with ops.named(layer.name, layer.operator):
                blobs.update(zip(layer.outputs, self._build(layer, blobs)))
        return [blobs[name].tensor if name in blobs else constant(self._weights, name) for name in outputs]

    def _build(self, layer: Layer, blobs: Mapping[str, Blob]) -> list[Blob]:
        call = Call(layer, blobs, self._weights)
        built = OPERATORS[layer.operator](call)
        results = built if isinstance(built, list) else [built]
        check(len(results) >= len(layer.outputs), "it gives {} outputs", len(results))
        if not layer.on_integers:
            return [*map(Blob, results)]
        steps = call.steps(layer.outputs[0])
        integers = built if built.dtype == INT8 else steps.integers(built)
        return [Blob(steps.reals(integers), integers)]


def _check_order(network: Network, weights: Weights) -> None:
    known = {*weights.constants, *(info.name for info in network.inputs)}
    problem = "{} needs tensor {!r}, which is not an input, a constant of the weights file or an earlier layer's result"
    for layer in network.layers:
        for name in layer.inputs:
            check(name in known, problem, f"layer {layer.name!r}", name)
        known.update(layer.outputs)
    for name in network.outputs:
        check(name in known, "no layer gives its output {!r}. Its graph may be cut short", name)


def _partner(origin: Origin, suffix: str, role: str) -> tuple[str, Contents]:
    """The model's other file, which has the same name with another suffix."""
    if origin.path is None:
        raise ModelError("a TNN model is two files, a .tnnproto and a .tnnmodel. Load it from its path, not from bytes")
    name = origin.path.stem + _PARTNERS.get(origin.path.suffix, suffix)
    check(name != origin.path.name, "its name is that of a {} file, and its content is not. Rename it", role)
    contents = origin.beside(name, role, is_needed_whole=True)
    refuse_other_kinds(contents.read(0, 512), f"its {role} file {name!r}")
    return name, contents


def read(origin: Origin, limits: Limits) -> Model:
    """From either of the two files."""
    if is_tnn_graph(origin.contents.read(0, 512)):
        graph, (name, arrays) = origin.contents, _partner(origin, ".tnnmodel", "weights")
        subject = f"its weights file {name!r}"
    else:
        (name, graph), arrays, subject = _partner(origin, ".tnnproto", "graph"), origin.contents, "it"
        check(is_tnn_graph(graph.read(0, 512)), "its graph file {!r} does not start as a .tnnproto file does", name)
    network = read_network(bytes(graph.whole()), limits)
    try:
        weights = read_weights(arrays, {layer.operator for layer in network.layers})
    except ModelError as error:
        raise ModelError(f"{subject} is damaged or cut short: {error}. Download or convert it again") from None
    _check_order(network, weights)
    return TnnModel(network, weights)

"""A .mnn file as a `Model`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from ferrule.errors import InputError
from ferrule.graph.ir import needed_nodes
from ferrule.graph.symbolic import Sym, same
from ferrule.kinds.base import ShapeError
from ferrule.ops import Tensor, check, check_sizes
from ferrule.ops.builder import current
from ferrule.readers.flatbuffer import Buffer, Table
from ferrule.readers.limits import check_limit
from ferrule.readers.mnn import schema
from ferrule.readers.mnn.batch import BatchProof, counts_steps
from ferrule.readers.mnn.call import Tagged
from ferrule.readers.mnn.conversation import Conversation, cache_shapes
from ferrule.readers.mnn.dtypes import output_dtypes
from ferrule.readers.mnn.interpreter import Interpreter
from ferrule.readers.mnn.operators import OPERATORS
from ferrule.readers.mnn.operators.quantization import declared_steps
from ferrule.readers.mnn.subgraph import Operation, Subgraph, read_subgraph
from ferrule.readers.mnn.weights import WeightReader, Weights, dtype_of
from ferrule.readers.model import Model
from ferrule.readers.origin import Origin
from ferrule.records import Quantization, TensorInfo
from ferrule.settings import Limits

_STATIC = 2


def _read_callees(main: Subgraph, tables: Sequence[Table], reader: WeightReader, limits: Limits) -> dict[str, Subgraph]:
    """The subgraphs that the main graph can reach, by name."""
    by_name = {table.name: table for table in tables}
    subgraphs: dict[str, Subgraph] = {}
    depths: dict[str, int] = {}

    def depth_of(subgraph: Subgraph, callers: tuple[str, ...]) -> int:
        check_limit(limits, "nesting", len(callers))
        callees = [name for operation in subgraph.operations for name in operation.callees]
        for name in callees:
            check(name in by_name, "it has no subgraph {!r}", name)
            check(name not in callers, "subgraph {!r} calls itself", name)
            if name not in subgraphs:
                subgraphs[name] = read_subgraph(by_name[name], reader, is_main=False)
                depths[name] = depth_of(subgraphs[name], (*callers, name))
        return max((depths[name] + 1 for name in callees), default=0)

    check_limit(limits, "nesting", depth_of(main, ()))
    depth_of = None  # type: ignore[assignment]  # it holds itself, and so the weights would wait for the collector
    return subgraphs


class MnnModel(Model):
    format = "mnn"

    def __init__(self, main: Subgraph, subgraphs: dict[str, Subgraph], limits: Limits) -> None:
        self._main = main
        self._subgraphs = subgraphs
        self._limits = limits
        self._declared = {o.outputs[0]: o.options for o in main.operations if o.operator == "Input"}
        self.inputs = [self._describe_input(name) for name in main.inputs]
        # The file says nothing about its outputs but their names.
        dtypes = output_dtypes(main)
        self.outputs = [TensorInfo(name, dtype, None) for name, dtype in zip(main.outputs, dtypes)]
        self.inputs, self.outputs = ([*map(self.with_quantization, each)] for each in (self.inputs, self.outputs))
        self.weight_bytes = sum(operation.weights.nbytes for operation in self._operations() if operation.weights)

    def _describe_input(self, name: str) -> TensorInfo:
        declared = self._declared[name]
        dtype, shape = dtype_of(declared.dtype), tuple(size if size > 0 else None for size in declared.dims)
        if None in shape and shape[0] == 1:  # the converter writes a free first axis as 1
            shape = (None, *shape[1:])
        # A scalar and an unknown shape look the same in the file. Real models take only integers as scalars.
        return TensorInfo(name, dtype, None if not shape and dtype.kind == "f" else shape)

    @cached_property
    def accepted_inputs(self) -> list[TensorInfo]:
        """The converter writes a free batch as 1. A trace with another batch proves that the graph can take it."""
        return [
            replace(info, shape=("batch", *info.shape[1:])) if info.shape and self._has_batch_of_one(info) else info
            for info in self.inputs
        ]

    def _has_batch_of_one(self, info: TensorInfo) -> bool:
        return bool(self._declared[info.name].dims[0] == 1)

    def _operations(self) -> Iterator[Operation]:
        for subgraph in (self._main, *self._subgraphs.values()):
            yield from subgraph.operations

    def operators(self) -> Counter[str]:
        return Counter(operation.operator for operation in self._operations() if operation.operator != "Input")

    def tensors(self) -> list[str]:
        return [name for operation in self._main.operations if operation.inputs for name in operation.outputs]

    def missing_operators(self, outputs: Sequence[str]) -> list[tuple[str, str]]:
        found = needed_nodes(self._main.operations, outputs)
        entered: set[str] = set()
        for operation in found:
            for name in sorted(set(operation.callees) - entered):
                entered.add(name)
                found += self._subgraphs[name].operations
        return [(o.operator, o.name) for o in found if o.operator not in OPERATORS]

    def producer(self, tensor: str) -> str:
        return next((o.name for o in reversed(self._main.operations) if tensor in o.outputs), tensor)

    def quantization(self, tensor: str) -> Quantization | None:
        found = {
            declared_steps(operation)
            for operation in self._main.operations
            if (operation.operator == "Int8ToFloat" and tensor in operation.inputs[:1])
            or (operation.operator == "FloatToInt8" and tensor in operation.outputs)
        }
        return found.pop() if len(found) == 1 else None

    def trace(self, inputs: Mapping[str, Tensor], outputs: Sequence[str]) -> list[Tensor]:
        guessed = [info.name for info, accepted in zip(self.inputs, self.accepted_inputs) if info != accepted]
        resized = {name: inputs[name] for name in guessed if inputs[name].shape[0] != 1}
        if not resized:
            return self.trace_in(None, inputs, outputs)
        proved = outputs if self.missing_operators(self._main.outputs) else self._main.outputs
        try:
            results = self.trace_in(None, inputs, [*outputs, *proved])
            self._check_rows(resized, proved, results[len(outputs) :])
        except ShapeError as error:
            name, x = next(iter(resized.items()))
            raise InputError(
                f"Input {name!r} has size {x.shape[0]} on axis 0, and the model is known to fit only a batch of 1. "
                f"{error}. Run the rows one by one or, if the model was made for other batches, "
                f"load it with shapes={ {name: (None, *x.shape[1:])} }"
            ) from None
        return results[: len(outputs)]

    def cache_shapes(self) -> list[tuple[int, int, int]] | None:
        return cache_shapes(self._main)

    def weights_at(self, offset: int) -> Weights | None:
        """Those of the convolution whose values lie at this offset of the weights file."""
        for operation in self._main.operations:
            place: Sequence[int] = operation.options.external if operation.operator == "Convolution" else ()
            if len(place) > 1 and place[0] <= offset < place[0] + place[1]:
                return operation.weights
        return None

    def trace_in(
        self, conversation: Conversation | None, inputs: Mapping[str, Tensor], outputs: Sequence[str]
    ) -> list[Tensor]:
        """As `trace`, with no check of the batch. Without a conversation, `Attention` forgets each run."""
        given = {name: Tagged(inputs[name], declared.layout) for name, declared in self._declared.items()}
        interpreter = Interpreter(self._subgraphs, self._limits, conversation)
        return [value.tensor for value in interpreter.run(self._main, given, outputs)]

    def _check_rows(self, resized: Mapping[str, Tensor], names: Sequence[str], results: Sequence[Tensor]) -> None:
        batch, *others = (x.shape[0] for x in resized.values())
        check_sizes(all(same(other, batch) for other in others), "The inputs have different batches")
        if isinstance(batch, Sym):
            is_shown_free = all(info.shape and info.shape[0] is None for info in self.inputs if info.name in resized)
            if is_shown_free and counts_steps(current(), batch):
                return
            follow = [*map(BatchProof(current(), resized.values(), batch).stacks_rows, results)]
        else:  # the sizes of an empty input are plain numbers, and it has no values to mix
            follow = [result.shape[:1] == (batch,) for result in results]
        for name, result, follows in zip(names, results, follow):
            check_sizes(follows, "Output {!r}, of shape {}, would not have the rows on axis 0", name, result.shape)


def read(origin: Origin, limits: Limits) -> Model:
    net = Buffer(origin.contents.whole(), schema.TABLES).root("Net")
    check(net.operators and net.tensors, "it is no ONNX, TFLite, MNN or TNN model, or it has no operators")
    check(net.usage != _STATIC, "it is planned for MNN's own kernels. Convert it again without --saveStaticModel")
    check_limit(limits, "nodes", len(net.operators))
    reader = WeightReader(origin, limits)
    main = read_subgraph(net, reader, is_main=True)
    check(main.outputs, "it has no outputs")
    model = MnnModel(main, _read_callees(main, net.subgraphs, reader, limits), limits)
    about = {"bizCode": net.business_code, "converter": net.about.version}
    model.metadata = {key: text for key, text in about.items() if text}
    return model

"""A .tflite file as a `Model`: one signature, the subgraphs that it reaches, and their variables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ferrule import ops
from ferrule.errors import ConfigError, ModelError
from ferrule.graph.ir import Value, needed_nodes
from ferrule.ops import Tensor, check
from ferrule.ops.builder import Builder
from ferrule.readers.flatbuffer import Buffer, Table
from ferrule.readers.limits import check_limit
from ferrule.readers.model import Model, quantization_of
from ferrule.readers.origin import Origin
from ferrule.readers.tflite import schema
from ferrule.readers.tflite.interpreter import Interpreter, Subgraphs, state_key, writes_state
from ferrule.readers.tflite.operators import OPERATORS
from ferrule.readers.tflite.operators.resources import variable_key
from ferrule.readers.tflite.subgraph import Operation, Subgraph, operator_name, pick, read_subgraph
from ferrule.readers.tflite.tensors import TensorReader, TensorSpec
from ferrule.records import Quantization, TensorInfo
from ferrule.settings import Limits

if TYPE_CHECKING:
    from ferrule.readers.annotations import Annotations

_SCHEMA_VERSION = 3


class _Loader:
    """Reads a subgraph and those that it calls, within the limits."""

    def __init__(self, model: Table, reader: TensorReader, limits: Limits) -> None:
        self._tables = model.subgraphs
        self._operators = [*map(operator_name, model.codes)]
        self._reader = reader
        self._limits = limits
        self._subgraphs: dict[int, Subgraph] = {}
        self._writers: set[int] = set()
        self._extents: dict[int, tuple[int, int]] = {}

    def load(self, number: int) -> Subgraphs:
        self._visit(number, ())
        variables = {
            spec: state_key(number, spec.name)
            for number, subgraph in self._subgraphs.items()
            for spec in subgraph.tensors
            if spec.is_variable
        }
        return Subgraphs(self._subgraphs, variables, frozenset(self._writers))

    def _visit(self, number: int, callers: tuple[int, ...]) -> tuple[int, int]:
        """How deep a subgraph's calls nest, and how many operations it has with each call written out."""
        check(0 <= number < len(self._tables), "it refers to subgraph {}, and has {}", number, len(self._tables))
        check(number not in callers, "subgraph {} calls itself", number)
        if number not in self._extents:
            self._check_limits(len(callers), len(self._tables[number].operators))
            subgraph = self._subgraphs[number] = read_subgraph(self._tables[number], self._operators, self._reader)
            depth, count = 0, len(subgraph.operations)
            for operation in subgraph.operations:
                extents = [self._visit(callee, (*callers, number)) for callee in operation.callees]
                depth = max([depth, *(inner + 1 for inner, _ in extents)])
                count += max((inner for _, inner in extents), default=0)
                if writes_state(operation, self._writers):
                    self._writers.add(number)
            self._check_limits(depth, count)
            self._extents[number] = depth, count
        return self._extents[number]

    def _check_limits(self, depth: int, count: int) -> None:
        check_limit(self._limits, "nesting", depth)
        check_limit(self._limits, "nodes", count)


class _Folder(Builder):
    """Runs a subgraph that takes no inputs, so that all of it folds to constants."""

    def observe_computed(self, value: Value, exactly: bool) -> np.ndarray:
        raise ModelError("a variable's first value is random")


class TfliteModel(Model):
    format = "tflite"
    #: The whole file, if it has metadata.
    _content: np.ndarray

    def __init__(self, program: Subgraphs, main: int, names: Table | None, limits: Limits) -> None:
        """`names` is the signature whose names the inputs and outputs take, if any."""
        self._program = program
        self._main = main
        subgraph = program.subgraphs[main]

        def named(entries: Sequence[Table]) -> dict[str, TensorSpec]:
            return dict(zip([e.name for e in entries], pick(subgraph.tensors, [e.index for e in entries])))

        self._inputs = named(names.inputs) if names else {spec.name: spec for spec in subgraph.inputs}
        outputs = named(names.outputs) if names else {spec.name: spec for spec in subgraph.outputs}
        check(set(self._inputs.values()) == set(subgraph.inputs), "its signature does not name its inputs")
        for name, spec in (*self._inputs.items(), *outputs.items()):
            check(not spec.is_resource, "its input or output {!r} is a resource, not a tensor", name)
        self._tensors = {spec.name: spec for spec in subgraph.tensors if not spec.is_resource}
        self._tensors |= self._inputs | outputs
        self.inputs = [TensorInfo(name, spec.dtype, spec.free_shape) for name, spec in self._inputs.items()]
        # Converters leave the shapes of a custom operator's outputs blank.
        custom = [operation for operation in subgraph.operations if operation.operator not in schema.BUILTINS]
        blank = {spec for operation in custom for spec in operation.outputs if not spec.shape}
        self.outputs = [
            TensorInfo(name, spec.dtype, None if spec in blank else spec.free_shape) for name, spec in outputs.items()
        ]
        self.inputs, self.outputs = ([*map(self.with_quantization, each)] for each in (self.inputs, self.outputs))
        specs = (spec for each in program.subgraphs.values() for spec in each.tensors)
        self.weight_bytes = sum(spec.data.nbytes for spec in specs if spec.data is not None)
        self._fixed: dict[str, np.ndarray] = {}
        if not self.missing_operators([]):  # else no trace will follow
            self._initialise(limits)

    def _operations(self) -> Iterator[Operation]:
        for subgraph in self._program.subgraphs.values():
            yield from subgraph.operations

    def _initialise(self, limits: Limits) -> None:
        """Find each variable's first value. Those that no run changes, such as tables, are constants."""
        values = {key: spec.zeros() for spec, key in self._program.variables.items()}
        changed = set(values)
        initialisers = [operation.callees[0] for operation in self._operations() if operation.operator == "CALL_ONCE"]
        for number, subgraph in self._program.subgraphs.items():
            keys: dict[TensorSpec | None, str] = {}
            for operation in subgraph.operations:
                if operation.operator == "VAR_HANDLE":
                    keys |= dict.fromkeys(operation.outputs, variable_key(operation))
                    changed.add(variable_key(operation))
                elif operation.operator == "ASSIGN_VARIABLE" and number not in initialisers:
                    check(len(operation.inputs) == 2, "node {!r} does not have two inputs", operation.name)
                    handle, assigned = operation.inputs
                    if handle in keys and assigned is not None:
                        values.setdefault(keys[handle], assigned.zeros())
        with _Folder(limits):
            state = {key: ops.tensor(array) for key, array in values.items()}
            for number in dict.fromkeys(initialisers):
                Interpreter(self._program, state).run(number, [])
            values = {key: x.numpy() for key, x in state.items()}
        self.state = {key: array for key, array in values.items() if key in changed}
        self._fixed = {key: array for key, array in values.items() if key not in changed}

    def operators(self) -> Counter[str]:
        return Counter(operation.operator for operation in self._operations())

    def tensors(self) -> list[str]:
        operations = self._program.subgraphs[self._main].operations
        return [spec.name for operation in operations for spec in operation.outputs if not spec.is_resource]

    def missing_operators(self, outputs: Sequence[str]) -> list[tuple[str, str]]:
        operations = self._program.subgraphs[self._main].operations
        acting = {o for o in operations if any(map(self._may_have_effects, self._reached([o])))}
        needed = needed_nodes(operations, [self._tensors[name] for name in outputs], effects=acting)
        return [(o.operator, o.name) for o in self._reached(needed) if o.operator not in OPERATORS]

    def _reached(self, operations: Sequence[Operation]) -> list[Operation]:
        """They, and all those of the subgraphs that they call."""
        found = list(operations)
        entered: set[int] = set()
        for operation in found:
            for number in set(operation.callees) - entered:
                entered.add(number)
                found += self._program.subgraphs[number].operations
        return found

    def _may_have_effects(self, operation: Operation) -> bool:
        """An operator that Ferrule lacks may write to a resource that it is given."""
        has_resource = any(spec.is_resource for spec in filter(None, operation.inputs))
        is_suspect = has_resource and operation.operator not in OPERATORS
        is_initialiser = operation.operator == "CALL_ONCE"
        return is_suspect or is_initialiser or not operation.outputs or writes_state(operation, self._program.writers)

    def producer(self, tensor: str) -> str:
        operations = self._program.subgraphs[self._main].operations
        return next((o.name for o in operations if self._tensors.get(tensor) in o.outputs), tensor)

    def quantization(self, tensor: str) -> Quantization | None:
        steps = self._tensors[tensor].quantization
        return None if steps is None else quantization_of(steps.scale, steps.zero_point, steps.axis)

    def annotate_from(self, content: np.ndarray) -> None:
        self._content, self.is_annotated = content, True

    def annotations(self) -> Annotations:
        if not self.is_annotated:
            return super().annotations()
        from ferrule.readers.tflite.metadata import read_annotations

        subgraph = self._program.subgraphs[self._main]
        inputs = {spec: name for name, spec in self._inputs.items()}
        outputs = {self._tensors[info.name]: info.name for info in self.outputs}
        return read_annotations(
            self._content,
            self._main,
            [inputs[spec] for spec in subgraph.inputs],
            [outputs.get(spec, spec.name) for spec in subgraph.outputs],
        )

    def trace(self, inputs: Mapping[str, Tensor], outputs: Sequence[str]) -> list[Tensor]:
        state = {key: ops.tensor(array) for key, array in self._fixed.items()}
        state |= {key: inputs[key] for key in self.state}
        given = {spec: inputs[name] for name, spec in self._inputs.items()}
        arguments = [given[spec] for spec in self._program.subgraphs[self._main].inputs]
        names = [name for name in outputs if name not in self.state]
        results = Interpreter(self._program, state).run(self._main, arguments, [self._tensors[name] for name in names])
        built = state | dict(zip(names, results))
        return [built[name] for name in outputs]


def _choose_signature(signatures: Sequence[Table], key: str | None) -> Table | None:
    for signature in signatures:
        if key in (None, signature.key):
            return signature
    if key is None:
        return None
    known = ", ".join(repr(signature.key) for signature in signatures)
    raise ConfigError(f"The model has no signature {key!r}. " + (f"Choose from {known}" if known else "It has none"))


def _has_metadata(root: Table) -> bool:
    try:
        return any(entry.name == schema.METADATA_NAME for entry in root.metadata)
    except ModelError:  # it stops no run, and is reported to whoever asks for the annotations
        return True


def read(origin: Origin, limits: Limits, signature: str | None = None) -> Model:
    buffer = Buffer(origin.contents.whole(), schema.TABLES)
    root = buffer.root("Model")
    check(root.version == _SCHEMA_VERSION, "it has schema version {}, and Ferrule reads 3", root.version)
    chosen = _choose_signature(root.signatures, signature)
    main = chosen.subgraph if chosen else 0
    program = _Loader(root, TensorReader(buffer, root, origin, limits), limits).load(main)
    uses_its_names = signature is not None or len(root.signatures) > 1
    model = TfliteModel(program, main, chosen if uses_its_names else None, limits)
    model.metadata = {"description": root.description} if root.description else {}
    if _has_metadata(root):
        model.annotate_from(np.frombuffer(buffer.data, np.uint8))
    return model

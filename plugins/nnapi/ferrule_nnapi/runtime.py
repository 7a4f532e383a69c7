"""Hands a model to the NNAPI runtime, asks who supports it, and compiles it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from ferrule.plugin import Node
from ferrule_nnapi.binding import NnapiLibrary, ffi
from ferrule_nnapi.codes import MAX_COPIED_BYTES, Preference
from ferrule_nnapi.drivers import Driver
from ferrule_nnapi.memory import SharedWeights
from ferrule_nnapi.model import NnapiModel, NnapiOperand, NnapiOperation


class FinishedModel:
    """An `ANeuralNetworksModel` that lives until `owner` closes."""

    def __init__(
        self, library: NnapiLibrary, owner: ExitStack, model: NnapiModel, weights: SharedWeights, relaxed: bool
    ) -> None:
        self._library = library
        self._model = model
        self._relaxed = relaxed
        nodes = model.nodes
        large = [each for each in model.operands if each.data is not None and each.nbytes > MAX_COPIED_BYTES]
        # Borrowed first, so that the memory outlives the model.
        memory = weights.borrow(owner, large, nodes) if large else None
        places = {each: (memory.handle, offset) for each, offset in zip(large, memory.offsets)} if memory else {}

        self._handle = library.create(owner, "Model_create", nodes=nodes)
        for number, (operand, node) in enumerate(zip(model.operands, model.users)):
            self._add_operand(number, operand, places.get(operand), node)
        for op, inputs, outputs, node in model.operations:
            self._call("Model_addOperation", [node], op, *self._listed(inputs), *self._listed(outputs))
        self._call("Model_identifyInputsAndOutputs", nodes, *self._listed(model.inputs), *self._listed(model.outputs))
        if relaxed:
            self._call("Model_relaxComputationFloat32toFloat16", nodes, True)
        self._call("Model_finish", nodes)

    def refused(self, drivers: Sequence[Driver]) -> list[NnapiOperation]:
        """The operations that none of `drivers` supports, or that one of them is known to get wrong."""
        operations = self._model.operations
        flags = ffi.new("bool[]", len(operations))
        handles = [driver.handle for driver in drivers]
        self._call("Model_getSupportedOperationsForDevices", self._model.nodes, handles, len(handles), flags)
        return [
            operation
            for operation, supported in zip(operations, flags)
            if not supported or any(driver.gets_wrong(operation) for driver in drivers)
        ]

    def compile(self, owner: ExitStack, drivers: Sequence[Driver], preference: Preference, cache: Path | None) -> Any:
        """An `ANeuralNetworksCompilation` that runs on `drivers` and nowhere else."""
        library, nodes = self._library, self._model.nodes
        handles = [driver.handle for driver in drivers]
        made = library.create(owner, "Compilation_createForDevices", self._handle, handles, len(handles), nodes=nodes)
        library.call("Compilation_setPreference", made, preference, nodes=nodes)
        if cache is not None:
            context = [driver.info for driver in drivers], library.level, self._relaxed, preference
            token = list(self._model.token(context))
            library.call("Compilation_setCaching", made, os.fsencode(cache), token, nodes=nodes)
        library.call("Compilation_finish", made, nodes=nodes)
        return made

    def _add_operand(self, number: int, operand: NnapiOperand, place: tuple[Any, int] | None, node: Node) -> None:
        dimensions = ffi.new("uint32_t[]", operand.shape) if operand.shape else ffi.NULL
        declared = ffi.new("OperandType *", (operand.type, len(operand.shape), dimensions, *operand.quant))
        self._call("Model_addOperand", [node], declared)
        if operand.channel_scales:
            axis, values = operand.channel_scales
            scales = ffi.new("float[]", values)
            parameters = ffi.new("ChannelScales *", (axis, len(values), scales))
            self._call("Model_setOperandSymmPerChannelQuantParams", [node], number, parameters)
        if place:
            self._call("Model_setOperandValueFromMemory", [node], number, *place, operand.nbytes)
        elif operand.data is not None:
            copied = ffi.from_buffer(np.ascontiguousarray(operand.data))
            self._call("Model_setOperandValue", [node], number, copied, operand.nbytes)

    def _listed(self, operands: Sequence[NnapiOperand]) -> tuple[int, list[int]]:
        return len(operands), self._model.numbers(operands)

    def _call(self, name: str, nodes: Sequence[Node], *arguments: Any) -> None:
        self._library.call(name, self._handle, *arguments, nodes=nodes)

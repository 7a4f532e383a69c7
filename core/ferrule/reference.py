"""The `reference` backend: each node's definition in numpy. It is the oracle for the others, and the last resort."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ferrule.interruptions import check_stop
from ferrule.plugin import Backend, Device, DeviceInfo, Graph, Node, Program, Settings, StepTime, evaluate


class ReferenceProgram(Program):
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def run(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        for _ in self._steps(inputs, outputs):
            pass

    def profile(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[StepTime]:
        return [StepTime((node.name,), node.kind, "reference", took) for node, took in self._steps(inputs, outputs)]

    def _steps(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Iterator[tuple[Node, float]]:
        graph = self._graph
        arrays = dict(zip(graph.inputs, inputs))
        targets = dict(zip(graph.outputs, outputs))
        for node in graph.nodes:
            check_stop()
            started = time.perf_counter()
            operands = [arrays[value] if value.data is None else value.data for value in node.inputs]
            results = evaluate(node, operands)
            for value, result in zip(node.outputs, results):
                arrays[value] = result
                if value in targets:
                    np.copyto(targets[value], result, casting="no")
            for value in node.inputs:
                if graph.consumers[value][-1] is node:
                    arrays.pop(value, None)
            yield node, time.perf_counter() - started


def _is_folded(node: Node) -> bool:
    """Whether most of a composite's expansion is constant."""
    return node.kind == "block_matmul" and all(value.data is not None for value in node.inputs[1:])


class ReferenceDevice(Device):
    info = DeviceInfo("numpy", "cpu", version=np.__version__)
    has_lanes = True

    def declines(self, graph: Graph) -> dict[int, str]:
        return {node.id: "its weights would be expanded in every run" for node in graph.nodes if _is_folded(node)}

    def compile(self, graph: Graph) -> Program:
        return ReferenceProgram(graph)


class ReferenceBackend(Backend):
    name = "reference"
    declared_settings = ()

    def open(self, settings: Settings) -> Device:
        return ReferenceDevice()


def ferrule_backends() -> list[Backend]:
    return [ReferenceBackend()]

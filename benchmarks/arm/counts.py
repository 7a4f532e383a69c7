"""Whole runs of Ferrule and of each file's home runtime, in instructions."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks import agreement, peers, zoo
from benchmarks.arm import emulator, twins
from benchmarks.engines import FERRULE, HOME
from benchmarks.peers import Arrays


class Subject(NamedTuple):
    fetch: Callable[[], tuple[Path, Arrays]]
    arithmetic: str


def _from_zoo(name: str) -> Subject:
    return Subject(lambda: (zoo.path(name), zoo.inputs(name)), zoo.model(name).arithmetic)


SUBJECTS = {
    "mobilenet_v2.onnx": _from_zoo("mobilenet_v2.onnx"),
    "mobilenet_v2.tflite": Subject(twins.float_tflite, "fp32"),
    "mobilenet_v2_int8.onnx": Subject(twins.integer_onnx, "dynamic int8"),
    "mobilenet_v2_int8.tflite": _from_zoo("mobilenet_v2_int8.tflite"),
    "resnet18.onnx": _from_zoo("resnet18.onnx"),
    "minilm.onnx": _from_zoo("minilm.onnx"),
}


def peer_of(name: str) -> str:
    return HOME[Path(name).suffix]


def count(name: str, core: str, engine: str, precision: str = "fp32") -> int:
    """Ferrule's count stands only if its outputs agree with the home runtime's on this machine."""
    subject = SUBJECTS[name]
    file, inputs = subject.fetch()
    instructions, outputs = emulator.count_run(emulator.CORES[core], engine, precision, file, inputs)
    arithmetic = "fp16" if precision == "fp16" else subject.arithmetic
    if engine == FERRULE and (problem := agreement.disagreement(outputs, peers.oracle(file)(inputs), arithmetic)):
        raise emulator.Failed(f"{name}: {problem}")
    return instructions

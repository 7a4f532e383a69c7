"""The launches of a model's run on a GPU that is not here. Its kernels are written, and none is built."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import ferrule
from benchmarks import zoo
from benchmarks.language.files import SMOL, safetensors_folder
from ferrule.plugin import Backend, Device, DeviceInfo, Graph, Program, ProgramRange, Settings, Symbols, decline_each
from ferrule_opencl.compiler.codegen.kernel import KernelCode
from ferrule_opencl.compiler.images import wants_images
from ferrule_opencl.compiler.planner import Planner
from ferrule_opencl.compiler.schedule import ScheduleSet
from ferrule_opencl.compiler.support import why_declined
from ferrule_opencl.compiler.target import Target
from ferrule_opencl.runtime.builder import program_source

NETWORKS = {
    "MobileNetV2": "mobilenet_v2.onnx",
    "ResNet-50": "resnet50.onnx",
    "DeepLab": "deeplab_v3.tflite",
    "MiniLM": "minilm.onnx",
}
MODELS = [*NETWORKS, "SmolLM2"]


class RecordedLaunch(NamedTuple):
    name: str
    source: str
    options: str
    items: int
    #: The values of its parameters that are ints, by name.
    arguments: dict[str, int]


class _Unmeasured:
    """Stands for the builder and the tuner."""

    is_on = False

    def group_limits(self, codes: Iterable[KernelCode]) -> dict[str, int]:
        return {code.name: 1024 for code in codes}

    def tune(self, problems: object) -> dict[Any, Any]:
        return {}


class _Zeros(Program):
    def __init__(self, launches: list[RecordedLaunch], log: list[RecordedLaunch]) -> None:
        self._launches, self._log = launches, log

    def run(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self._log += self._launches
        for output in outputs:
            output[...] = 0


class _WrittenRange(ProgramRange):
    def __init__(self, schedules: ScheduleSet, target: Target, log: list[RecordedLaunch]) -> None:
        self._schedules, self._target, self._log = schedules, target, log

    def bind(self, sizes: Sequence[int]) -> Program | None:
        gate, schedules = self._schedules
        if (passed := gate.evaluate(sizes)) is None:
            return None
        launches, used = [], next((each for each in schedules if passed[0] <= each.most_load), schedules[-1])
        for schedule in schedules:
            numbers = schedule.tape.evaluate(sizes)
            assert numbers is not None
            for call in schedule.launched:
                # The kernels for other sizes are compiled too, but do none of this run's work.
                items = numbers[call.groups] * call.group_size if schedule is used else 0
                source = program_source([call.code], self._target)
                arguments = {f"p{at}": int.from_bytes(contents, sys.byteorder) for at, contents in call.scalars}
                arguments |= {f"p{at}": numbers[place] for at, place in call.sizes}
                launches.append(RecordedLaunch(call.code.name, source, call.code.options, items, arguments))
        return _Zeros(launches, self._log)


class _Recorder(Backend, Device):
    name = "recorder"
    takes_sizes = keeps_state = takes_narrow_constants = True

    def __init__(self, target: Target, precision: str) -> None:
        self.info, self._target = DeviceInfo(target.name, "gpu"), target
        self._planner = Planner(_Unmeasured(), _Unmeasured(), target, precision == "fp16", wants_images("auto", target))
        self.log: list[RecordedLaunch] = []

    def open(self, settings: Settings) -> Device:
        return self

    def declines(self, graph: Graph) -> Mapping[int, str]:
        return decline_each(graph, lambda node: why_declined(node, self._target))

    def compile(self, graph: Graph) -> Program:
        program = self.compile_range(graph, Symbols()).bind(())
        assert program
        return program

    def compile_range(self, graph: Graph, symbols: Symbols) -> ProgramRange:
        return _WrittenRange(self._planner.plan(graph, symbols), self._target, self.log)


def launches_of(model: str, target: Target, precision: str) -> list[RecordedLaunch]:
    """One run of a network. For the language model, a prompt and one more token, with weights of four bits."""
    recorder = _Recorder(target, precision)
    options: dict[str, Any] = {"backend": recorder, "precision": precision, "fallback": False}
    if model in NETWORKS:
        with ferrule.load(zoo.path(NETWORKS[model]), **options) as session:
            session.run(zoo.inputs(NETWORKS[model]))
    else:
        with ferrule.load_language_model(safetensors_folder(SMOL), weights="int4", **options) as language_model:
            list(language_model.generate(list(range(3, 35)), max_tokens=2, temperature=0, stop=[]))
    return recorder.log

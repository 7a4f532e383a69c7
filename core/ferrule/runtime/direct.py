"""A run that is one program's, between the caller's device objects. A GPU idles for as long as Python prepares one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ferrule.compiler.arrays import OnDevice
from ferrule.interruptions import check_stop
from ferrule.records import TensorInfo
from ferrule.runtime.feeding import Face
from ferrule.runtime.runner import Planned, Runner
from ferrule.runtime.steps import ProgramStep

#: An input or an output, and the dtype and shape that its object had.
_End = tuple[TensorInfo, tuple[np.dtype, tuple[int, ...]]]


class DirectRun:
    """It repeats a run that succeeded, for any objects that its device describes alike. It holds none of them."""

    def __init__(
        self, runner: Runner, step: ProgramStep, inputs: list[_End], outputs: list[_End], latest: Planned
    ) -> None:
        self._runner, self._latest, self._step = runner, latest, step
        self._inputs, self._outputs = inputs, outputs
        self._names = [info.name for info, _ in outputs]
        trace = latest[0].trace
        self._sources = [inputs[trace.input_ids.index(value_id)][0].name for value_id in step.input_ids]
        self._targets = [self._names[trace.output_ids.index(value_id)] for value_id in step.output_ids]

    @classmethod
    def of(cls, runner: Runner, face: Face, inputs: Sequence[Any], targets: Mapping[int, Any]) -> DirectRun | None:
        outputs: list[Any] = [*map(targets.get, range(len(face.outputs)))]
        if face.state or face.defaults or face.boxed or any(type(end) is not OnDevice for end in (*inputs, *outputs)):
            return None
        prepared, plans = latest = runner.prepare(inputs)
        trace, steps = prepared.trace, [step for plan in plans.values() for step in plan.steps]
        if not prepared.is_straight or trace.key_inputs or len(steps) != 1 or type(step := steps[0]) is not ProgramStep:
            return None
        is_whole = {*trace.input_ids}.issuperset(step.input_ids) and sorted(step.output_ids) == sorted(trace.output_ids)
        if not is_whole or not all(map(step.is_own, (*inputs, *outputs))):
            return None
        sides = (zip(face.accepted_inputs, inputs), zip(face.outputs, outputs))
        given, wanted = ([(info, (end.dtype, end.shape)) for info, end in side] for side in sides)
        return cls(runner, step, given, wanted, latest)

    def attempt(self, inputs: Any, out: Any) -> dict[str, Any] | None:
        """The outputs, or None with nothing done."""
        if not isinstance(inputs, dict):
            inputs = {self._inputs[0][0].name: inputs} if self._inputs else None
        describe = self._step.device.describe
        for objects, ends in ((inputs, self._inputs), (out, self._outputs)):
            if type(objects) is not dict or len(objects) != len(ends):
                return None
            for info, described in ends:
                given = objects.get(info.name)
                if given is None or isinstance(given, np.ndarray) or describe(given, info) != described:
                    return None
        check_stop()
        self._step.call([*map(inputs.get, self._sources)], [*map(out.get, self._targets)])
        self._runner.latest = self._latest
        return {name: out[name] for name in self._names}

"""The backend's device: the NNAPI devices that one session may use."""

from __future__ import annotations

import os
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from ferrule.plugin import Declined, Device, Graph, Node, Program, Settings
from ferrule_nnapi import drivers
from ferrule_nnapi.binding import fork_guard
from ferrule_nnapi.codes import Preference
from ferrule_nnapi.lowering import lower
from ferrule_nnapi.lowering.relaxing import delicate_nodes
from ferrule_nnapi.memory import SharedWeights
from ferrule_nnapi.model import BYTES, NnapiModel, NnapiOperation
from ferrule_nnapi.program import Buffers, NnapiProgram
from ferrule_nnapi.runtime import FinishedModel

PREFERENCES = {
    "low": Preference.LOW_POWER,
    "normal": Preference.FAST_SINGLE_ANSWER,
    "high": Preference.SUSTAINED_SPEED,
}
_NEEDS_FLOAT32 = ", and float16 could change a step of the model here"


class NnapiDevice(Device):
    keeps_non_finite = False  # Android's own code turns inf into the largest float, and ReLU of NaN into 0

    def __init__(self, settings: Settings) -> None:
        self._library, self._drivers, listed, self.tried = drivers.find(settings)
        self.info = self._drivers[0].info
        self.others = [driver.info for driver in listed if driver is not self._drivers[0]]
        self._settings = settings
        self._level = min(self._library.level, max(driver.level for driver in self._drivers))
        self._may_relax = settings.precision == "fp16"
        self._weights = SharedWeights(self._library)
        self._programs: weakref.WeakSet[NnapiProgram] = weakref.WeakSet()
        self._built = 0
        #: By node id, where the model that was accepted has another precision than the usual one.
        self._precisions: dict[int, str] = {}

    def declines(self, graph: Graph) -> Mapping[int, str]:
        fork_guard.claim()
        delicate = delicate_nodes(graph) if self._may_relax else []
        relaxed = self._may_relax and not delicate
        model, reasons = self._accepted(graph, relaxed, {})
        if delicate and reasons:
            # Some devices have float16 alone. They can still take the nodes that may be rounded.
            left_out = {node.id: reasons[node.id] + _NEEDS_FLOAT32 for node in delicate if node.id in reasons}
            if len(left_out) == len(delicate):
                other_model, other_reasons = self._accepted(graph, True, left_out)
                if len(other_reasons) < len(reasons):
                    model, reasons, relaxed = other_model, other_reasons, True
        self._note_precisions(graph, model, relaxed)
        return reasons

    def compile(self, graph: Graph) -> Program:
        fork_guard.claim()
        promised = any(self._precisions.get(node.id) == "fp32" for node in graph.nodes)
        relaxed = self._may_relax and not promised and not delicate_nodes(graph)
        model, reasons = lower(graph, self._level, relaxed, {})
        _hand_back(reasons)
        with ExitStack() as owner:
            buffers = Buffers(self._library, owner, graph, model)
            finished = FinishedModel(self._library, owner, model, self._weights, relaxed)
            chosen = self._narrow(finished)
            compilation = finished.compile(owner, chosen, PREFERENCES[self._settings.power], self._cache_folder())
            program = NnapiProgram(self._library, owner, compilation, buffers, graph, chosen)
        self._programs.add(program)
        self._built += 1
        return program

    def precision(self, node: Node) -> str:
        return self._precisions.get(node.id) or self._usual_precision(node)

    def stats(self) -> Mapping[str, int]:
        buffers = sum(program.nbytes for program in self._programs)
        return {"memory_bytes": self._weights.nbytes + buffers, "programs_built": self._built}

    def _accepted(self, graph: Graph, relaxed: bool, declined: Mapping[int, str]) -> tuple[NnapiModel, dict[int, str]]:
        """The model of the nodes that the devices take, and why they do not take the others."""
        while True:
            model, reasons = lower(graph, self._level, relaxed, declined)
            if not model.operations:
                return model, reasons
            with ExitStack() as owner:
                refused = FinishedModel(self._library, owner, model, self._weights, relaxed).refused(self._drivers)
            if not refused:
                return model, reasons
            # The neighbours of a refused node may now need operations that they did without.
            declined = {**self._explain(refused), **reasons}

    def _usual_precision(self, node: Node) -> str:
        if node.outputs[0].dtype in BYTES and node.inputs[0].dtype in BYTES:
            return "int8"
        return "fp16" if self._may_relax else "fp32"

    def _note_precisions(self, graph: Graph, model: NnapiModel, relaxed: bool) -> None:
        for node in graph.nodes:
            precision = self._usual_precision(node)
            if node in model.kept_in_integers:
                precision = "int8"
            elif precision == "fp16" and not relaxed:
                precision = "fp32"
            if precision == self._usual_precision(node):
                self._precisions.pop(node.id, None)
            else:
                self._precisions[node.id] = precision

    def _narrow(self, model: FinishedModel) -> Sequence[drivers.Driver]:
        """The best device that runs the whole model, else all of them: one copies less, and can be timed."""
        if len(self._drivers) > 1:
            for driver in self._drivers:
                if not model.refused([driver]):
                    return [driver]
        _hand_back(self._explain(model.refused(self._drivers)))
        return self._drivers

    def _explain(self, refused: Sequence[NnapiOperation]) -> dict[int, str]:
        names = " and ".join(driver.name for driver in self._drivers)
        return {node.id: f"{names} refused {op.name} on {inputs[0].dtype}" for op, inputs, _, node in reversed(refused)}

    def _cache_folder(self) -> Path | None:
        """Where drivers keep compiled models, or None if nothing can be written there."""
        folder = self._settings.cache_dir / "nnapi"
        try:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        except OSError:
            return None
        return folder if os.access(folder, os.W_OK) else None


def _hand_back(reasons: Mapping[int, str]) -> None:
    """A part of a graph can lower in another way than the whole did, and so be refused only when it is compiled."""
    if reasons:
        first = next(iter(reasons.values()))
        raise Declined([node for node, reason in reasons.items() if reason == first], first)

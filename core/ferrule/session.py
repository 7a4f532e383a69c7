"""`load` and `Session`: the way in for users."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ferrule.compiler.arrays import OnDevice
from ferrule.errors import ConfigError, FerruleError
from ferrule.garbage import collecting_rarely
from ferrule.graph.ir import Graph
from ferrule.plugin.contract import Backend
from ferrule.readers import Source
from ferrule.records import Placement, StepTime, TensorInfo
from ferrule.registry.discovery import given_objects
from ferrule.runtime import feeding, filling, sharing
from ferrule.runtime.direct import DirectRun
from ferrule.runtime.failures import explaining
from ferrule.runtime.prepared import PreparedModel
from ferrule.runtime.recipe import Recipe, check_digests, own_copy
from ferrule.runtime.request import Request
from ferrule.runtime.runner import Runner
from ferrule.runtime.turns import Gate, interrupted_error
from ferrule.settings import load_settings

if TYPE_CHECKING:
    from ferrule.readers.model import Model
    from ferrule.readers.shapes import Shapes


def load(
    model: Source,
    *,
    backend: str | Backend | Sequence[str | Backend] | None = None,
    fallback: bool | None = None,
    threads: int | None = None,
    precision: str | None = None,
    memory: str | None = None,
    power: str | None = None,
    shapes: Shapes | None = None,
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
    config: Mapping[str, Any] | None = None,
) -> Session:
    """Open an ONNX, TFLite, MNN or TNN model from a path, bytes or `hf://owner/repo/path`.

    Args:
        backend: A name or a `Backend`, a list of them in order of preference, or "auto". One that is unusable raises.
        fallback: Whether nodes that those backends decline go to `cpu`, then `reference`, with one warning.
        threads: CPU threads. The default is the cores that this process may use.
        precision: "fp32", or "fp16" or "bf16" for 16-bit arithmetic with long sums in fp32.
        memory: "low", "normal" or "high".
        power: "low", "normal" or "high".
        shapes: Shapes for inputs, by name, in place of those in the file. None or a string is a free size.
        outputs: The names of the tensors to return, inner ones included.
        signature: Which of a TFLite file's signatures to run.
        config: Settings, in the shape of the settings file.

    An argument that is left out comes from the settings.
    """
    chosen = {"backend": backend, "fallback": fallback, "threads": threads, "precision": precision}
    return Session(model, {**chosen, "memory": memory, "power": power}, outputs, signature, config, shapes)


class Session:
    """A loaded model. Make one with `ferrule.load`. Threads may share it, and their runs overlap."""

    inputs: list[TensorInfo]
    outputs: list[TensorInfo]

    def __init__(
        self,
        source: Source,
        arguments: Mapping[str, Any],
        outputs: Sequence[str] | None,
        signature: str | None,
        config: Mapping[str, Any] | None,
        shapes: Shapes | None = None,
        digests: Sequence[str] = (),
    ) -> None:
        """A pickle calls this, with the `digests` that the model's files must have."""

        @collecting_rarely()
        def open_model() -> None:
            request = Request(source, load_settings(config, **arguments), *map(own_copy, (outputs, signature, shapes)))
            prepared = sharing.acquire(request)
            self._close = weakref.finalize(self, sharing.release, prepared)
            self._close.atexit = False  # a daemon thread may still be in a run
            try:
                check_digests(prepared.files, digests)
                self._recipe = Recipe.of(request.found, prepared.files, arguments, outputs, signature, config, shapes)
                self._open(prepared)
            except BaseException:
                self._close()
                raise

        explaining("sizes in `shapes`" if shapes else None, open_model)

    def run(self, inputs: Any, *, out: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Run the model on a dict of arrays, or on one array if it has one input.

        The outputs come in the model's order and belong to the caller. `out` maps names to arrays to fill.
        """
        return self._gate.turns.take(explaining, self._culprit, self._run, inputs, out, None)

    def profile(self, inputs: Any) -> list[StepTime]:
        """Run the model, and give the time of each step. Variables are left as they were."""
        return self._gate.turns.take(explaining, self._culprit, self._profile, inputs)

    def placement(self, shapes: Mapping[str, Sequence[int]] | None = None) -> list[Placement]:
        """Where each node runs and why: for the given input shapes, else the latest run's, else the model's own."""
        if shapes is None and (latest := self._gate.turns.take_or_peek(self._latest_placement)) is not None:
            return latest
        return self._gate.turns.take(explaining, self._culprit, self._on_zeros, Runner.placement, shapes) or []

    def stats(self) -> dict[str, int]:
        """Counters, summed over the session's devices."""
        return self._gate.turns.take_or_peek(self._stats)

    def reset(self) -> None:
        """Give a stateful model's variables their first values again."""
        self._check_open()
        self._gate.turns.take_or_postpone(self._reset)

    def close(self) -> None:
        """Free the devices and their memory, once a run that is under way has ended. Its arrays stay valid."""
        self._gate.turns.take_or_postpone(self._free)

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if objects := given_objects(self._devices.settings):
            raise ConfigError(
                f"A session that was given {' and '.join(objects)} cannot be pickled. Load it in the other process"
            )
        if not self._gate.turns.is_interrupted():
            self._gate.turns.take(self._save)  # the copy then maps what this session has prepared
        return Session, self._recipe.session_arguments()

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(feeding.describe, infos)) for infos in (self.inputs, self.outputs))
        return f"<ferrule.Session on {', '.join(self._devices.preferred)}: {inputs} -> {outputs}>"

    def _graphs(self, shapes: Mapping[str, Sequence[int]] | None = None) -> list[Graph]:
        """The optimised graphs, for tools and tests."""
        return self._gate.turns.take(explaining, self._culprit, self._on_zeros, Runner.graphs, shapes)

    @property
    def _model(self) -> Model:
        self._check_open()
        return self._prepared.model

    def _open(self, prepared: PreparedModel) -> None:
        face = self._face = prepared.face
        self.inputs = list(face.inputs)
        self.outputs = face.outputs
        self._prepared, self._runner = prepared, prepared.runner
        self._latest_runner = prepared.runner
        self._direct_run: DirectRun | None = None
        self._devices, self._workbench = prepared.devices, prepared.workbench
        self._output_names = [info.name for info in face.outputs]
        self._state = list(face.state.values())
        self._gate = Gate(runs_overlap=prepared.has_lanes and not face.state)
        self._culprit = "values of the inputs" if all(map(feeding.is_fixed, face.inputs)) else "sizes of the inputs"
        self._is_open = True
        self._closing = threading.Lock()

    def _check_open(self) -> None:
        if not self._is_open:
            raise FerruleError("The session is closed. Load the model again")

    def _check_is_free(self) -> None:
        """A signal handler may have interrupted another session of the same prepared model."""
        self._check_open()
        if self._workbench.is_interrupted():
            raise interrupted_error()

    def _run(self, inputs: Any, out: Any, times: list[StepTime] | None) -> dict[str, Any]:
        if not self._is_open or self._workbench.is_interrupted():
            self._check_is_free()
        direct_run = None if out is None else self._direct_run
        named = (direct_run and direct_run.attempt(inputs, out)) or self._check_and_run(inputs, out, times)
        if self._workbench.changed_at is not None:
            self._prepared.save_if_quiet(self)
        return named

    def _check_and_run(self, inputs: Any, out: Any, times: list[StepTime] | None) -> dict[str, Any]:
        prepared = self._prepared
        if self._face.defaults:
            prepared = prepared.taking(inputs if isinstance(inputs, Mapping) else {})
            if prepared.workbench.is_interrupted():
                raise interrupted_error()
            self._latest_runner = prepared.runner
        face = prepared.face
        arrays = feeding.checked_inputs(inputs, face, prepared.devices)
        targets = direct = None
        if out is not None or OnDevice in map(type, arrays):
            targets = filling.checked_targets({} if out is None else out, self.outputs, prepared.devices)
            direct = filling.directly_writable(targets, arrays)
        results = prepared.runner.run(arrays + self._state, direct, times)
        if targets is not None:
            filling.fill(targets, results, self.outputs)
            self._direct_run = DirectRun.of(prepared.runner, face, arrays, targets)
        self._state = results[len(self._output_names) :]
        named = dict(zip(self._output_names, results))
        for name in face.boxed.intersection(named) if face.boxed else ():
            named[name] = own_copy(named[name].item())
        return named

    def _profile(self, inputs: Any) -> list[StepTime]:
        self._check_open()
        times: list[StepTime] = []
        state = self._state
        try:
            self._run(inputs, None, times)
        finally:
            self._state = state
        return times

    def _latest_placement(self) -> list[Placement] | None:
        self._check_open()
        return self._latest_runner.placement()

    def _on_zeros(self, ask: Callable[[Runner, list[Any]], Any], shapes: Mapping[str, Sequence[int]] | None) -> Any:
        self._check_is_free()
        return ask(self._runner, feeding.zeros_for(shapes, self._face) + self._state)

    def _stats(self) -> dict[str, int]:
        self._check_open()
        return self._prepared.stats()

    def _save(self) -> None:
        if self._is_open and not self._workbench.is_interrupted():
            self._prepared.save()

    def _reset(self) -> None:
        if self._is_open:
            self._state = list(self._face.state.values())

    def _free(self) -> None:
        """Of several threads that close at once, one does the work."""
        self._is_open = False
        if self._closing.acquire(blocking=False):
            self._gate.wait_for_others()
            self._close()
            del self._prepared, self._runner, self._latest_runner, self._direct_run, self._workbench, self._state

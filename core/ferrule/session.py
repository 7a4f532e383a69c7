"""`load` and `Session`: the way in for users."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np

from ferrule.compiler.arrays import NeedsData, OnDevice, Unknown
from ferrule.compiler.tracer import Tracer
from ferrule.errors import ConfigError, FerruleError
from ferrule.graph.ir import Graph
from ferrule.ops import Tensor
from ferrule.ops.builder import current
from ferrule.plugin.contract import Backend
from ferrule.readers import Source, read_model
from ferrule.readers.model import Model
from ferrule.readers.shapes import Shapes, replace_shapes
from ferrule.records import Placement, StepTime, TensorInfo
from ferrule.registry.devices import Devices
from ferrule.registry.discovery import given_objects
from ferrule.runtime import feeding, filling
from ferrule.runtime.failures import explaining
from ferrule.runtime.recipe import Recipe, check_digests, own_copy
from ferrule.runtime.runner import Runner
from ferrule.runtime.turns import Turns
from ferrule.settings import load_settings
from ferrule.spelling import suggestion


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
    """Open an ONNX, TFLite or MNN model from a path, bytes or `hf://owner/repo/path`.

    Args:
        backend: A name or a `Backend`, a list of them in order of preference, or "auto". One that is unusable raises.
        fallback: Whether nodes that those backends decline go to `cpu`, then `reference`, with one warning.
        threads: CPU threads. The default is the cores that this process may use.
        precision: "fp32", or "fp16" for half storage with sums in fp32.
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


def _chosen_outputs(model: Model, names: Sequence[str] | None) -> list[TensorInfo]:
    """An inner tensor's dtype and shape are not known until the model is traced."""
    if names is None:
        return list(model.outputs)
    if isinstance(names, str) or not isinstance(names, Sequence) or not names:
        raise ConfigError(f"`outputs` is a list of one or more tensor names, but got {names!r}")
    declared = {info.name: info for info in (*model.inputs, *model.outputs)}
    known = {*declared, *model.tensors()}
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise ConfigError(f"The model has no tensor {name!r}. {suggestion(str(name), sorted(known)[:5000])}")
    return [declared.get(name) or TensorInfo(name, np.dtype(np.void), None) for name in dict.fromkeys(names)]


def _keeps_free_sizes(info: TensorInfo, traced: Tensor) -> bool:
    """Whether each free dimension is a symbol in a trace. Sizes 0 and 1 are not."""
    declared = info.shape or (None,) * traced.ndim
    return all(isinstance(name, int) or not isinstance(size, int) for name, size in zip(declared, traced.shape))


def _release(runner: Runner, devices: Devices) -> None:
    try:
        runner.close()
    finally:
        devices.close()


class Session:
    """A loaded model. Make one with `ferrule.load`. Threads may share it: their runs take turns."""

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

        def open_model() -> None:
            settings = load_settings(config, **arguments)
            model = read_model(source, settings.limits, signature)
            check_digests(model, digests)
            if shapes is not None:
                replace_shapes(model, shapes)
            self._recipe = Recipe.of(model, source, arguments, outputs, signature, config, shapes)
            self._open(model, _chosen_outputs(model, outputs), Devices(settings))

        explaining("sizes in `shapes`" if shapes else None, open_model)

    def run(self, inputs: Any, *, out: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Run the model on a dict of arrays, or on one array if it has one input.

        The outputs come in the model's order and belong to the caller. `out` maps names to arrays to fill.
        """
        return self._turns.take(explaining, self._culprit, self._run, inputs, out, None)

    def profile(self, inputs: Any) -> list[StepTime]:
        """Run the model, and give the time of each step. Variables are left as they were."""
        return self._turns.take(explaining, self._culprit, self._profile, inputs)

    def placement(self, shapes: Mapping[str, Sequence[int]] | None = None) -> list[Placement]:
        """Where each node runs and why: for the given input shapes, else the latest run's, else the model's own."""
        if shapes is None and (latest := self._turns.take_or_peek(self._latest_placement)) is not None:
            return latest
        return self._turns.take(explaining, self._culprit, self._on_zeros, Runner.placement, shapes) or []

    def stats(self) -> dict[str, int]:
        """Counters, summed over the session's devices."""
        return self._turns.take_or_peek(self._stats)

    def reset(self) -> None:
        """Give a stateful model's variables their first values again."""
        self._check_open()
        self._turns.take_or_postpone(self._reset)

    def close(self) -> None:
        """Free the devices and their memory, once a run that is under way has ended. Its arrays stay valid."""
        self._turns.take_or_postpone(self._free)

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if objects := given_objects(self._devices.settings):
            raise ConfigError(
                f"A session that was given {' and '.join(objects)} cannot be pickled. Load it in the other process"
            )
        return Session, self._recipe.session_arguments()

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(feeding.describe, infos)) for infos in (self.inputs, self.outputs))
        return f"<ferrule.Session on {', '.join(self._devices.preferred)}: {inputs} -> {outputs}>"

    def _graphs(self, shapes: Mapping[str, Sequence[int]] | None = None) -> list[Graph]:
        """The optimised graphs, for tools and tests."""
        return self._turns.take(explaining, self._culprit, self._on_zeros, Runner.graphs, shapes)

    def _open(self, model: Model, outputs: list[TensorInfo], devices: Devices) -> None:
        self.inputs = list(model.inputs)
        self.outputs = outputs
        self._model = model
        self._output_names = [info.name for info in outputs]
        self._state = list(model.state.values())
        self._turns = Turns()
        self._devices = devices
        self._runner = _runner_for(model, outputs, devices, is_reshaped=bool(self._recipe.shapes))
        self._close = weakref.finalize(self, _release, self._runner, devices)
        self._close.atexit = False  # a daemon thread may still be in a run
        is_fixed = all(map(feeding.is_fixed, model.inputs))
        self._culprit = "values of the inputs" if is_fixed else "sizes of the inputs"
        try:
            if is_fixed and not model.boxed:
                with suppress(NeedsData):
                    self._prepare()
        except BaseException:
            self._close()
            raise

    def _prepare(self) -> None:
        """Compile a model of fixed sizes before its first run."""
        model = self._model
        inputs = [Unknown(info.dtype, info.shape) for info in model.inputs] + self._state  # type: ignore[arg-type]
        never_vary = all(map(feeding.is_fixed, model.accepted_inputs)) and not model.state
        if never_vary and not self._runner.depends_on_data(inputs):
            model.end_tracing()  # before backends pack the weights, which is when memory peaks
        self._runner.prepare(inputs)

    def _check_open(self) -> None:
        if not self._close.alive:
            raise FerruleError("The session is closed. Load the model again")

    def _run(self, inputs: Any, out: Any, times: list[StepTime] | None) -> dict[str, Any]:
        self._check_open()
        arrays = feeding.checked_inputs(inputs, self._model, self._devices)
        targets = direct = None
        if out is not None or OnDevice in map(type, arrays):
            targets = filling.checked_targets({} if out is None else out, self.outputs, self._devices)
            direct = filling.directly_writable(targets, arrays)
        results = self._runner.run(arrays + self._state, direct, times)
        if targets is not None:
            filling.fill(targets, results, self.outputs)
        self._state = results[len(self._output_names) :]
        named = dict(zip(self._output_names, results))
        for name in self._model.boxed.intersection(named) if self._model.boxed else ():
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
        return self._runner.placement()

    def _on_zeros(self, ask: Callable[[Runner, list[Any]], Any], shapes: Mapping[str, Sequence[int]] | None) -> Any:
        self._check_open()
        return ask(self._runner, feeding.zeros_for(shapes, self._model) + self._state)

    def _stats(self) -> dict[str, int]:
        self._check_open()
        totals = Counter({"memory_bytes": 0, "plans": self._runner.count_plans()})
        totals.update(programs_built=0, programs_from_cache=0)
        for device in self._devices.opened.values():
            totals.update(device.stats())
        return dict(totals)

    def _reset(self) -> None:
        if self._close.alive:
            self._state = list(self._model.state.values())

    def _free(self) -> None:
        if self._close.alive:
            self._close()
            del self._model, self._runner, self._state


def _complete_outputs(
    outputs: list[TensorInfo], model: Model, inputs: Sequence[Tensor], results: Sequence[Tensor], is_reshaped: bool
) -> None:
    """Fill in what the file does not declare from a trace, but for sizes that hang on what it took as given."""
    branched = any(barrier.reading != "nothing" for barrier in cast(Tracer, current()).barriers)
    is_only_trace = not branched and all(map(feeding.is_fixed, model.inputs))
    sizes_hold = not branched and all(map(_keeps_free_sizes, model.inputs, inputs))
    for position, (info, result) in enumerate(zip(outputs, results)):
        is_open = not feeding.is_fixed(info) if is_reshaped else info.shape is None
        if is_open and info.name not in model.boxed and (is_only_trace or info.dtype == np.void):
            shape = tuple(size if sizes_hold and isinstance(size, int) else None for size in result.shape)
            outputs[position] = TensorInfo(info.name, result.dtype, shape)


def _runner_for(model: Model, outputs: list[TensorInfo], devices: Devices, *, is_reshaped: bool) -> Runner:
    input_names = [*(info.name for info in model.inputs), *model.state]
    output_names = [*(info.name for info in outputs), *model.state]

    def function(*tensors: Tensor) -> list[Tensor]:
        results = model.trace(dict(zip(input_names, tensors)), output_names)
        _complete_outputs(outputs, model, tensors, results, is_reshaped)
        return results

    shapes = [() if info.name in model.boxed else info.shape for info in model.accepted_inputs]
    return Runner(function, shapes, devices)

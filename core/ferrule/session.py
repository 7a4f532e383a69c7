"""`load` and `Session`: the way in for users."""

from __future__ import annotations

import os
import threading
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, cast

import numpy as np

from ferrule.compiler.arrays import NeedsData, OnDevice, Unknown
from ferrule.compiler.tracer import Tracer
from ferrule.errors import ConfigError, FerruleError, InputError, ModelError
from ferrule.graph.ir import Graph
from ferrule.kinds.base import ShapeError
from ferrule.ops import Tensor
from ferrule.ops.builder import current
from ferrule.readers import Source, locate, read_model
from ferrule.readers.model import Model
from ferrule.records import Placement, StepTime, TensorInfo
from ferrule.registry.devices import Devices
from ferrule.registry.discovery import given_objects
from ferrule.runtime import feeding, filling
from ferrule.runtime.runner import Runner
from ferrule.settings import load_settings
from ferrule.spelling import suggestion

_TO_EXPLAIN = (ShapeError, MemoryError, RecursionError)

_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


def load(
    model: Source,
    *,
    backend: str | Sequence[str] | None = None,
    fallback: bool | None = None,
    threads: int | None = None,
    precision: str | None = None,
    memory: str | None = None,
    power: str | None = None,
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
    config: Mapping[str, Any] | None = None,
) -> Session:
    """Open an ONNX, TFLite or MNN model from a path, bytes or `hf://owner/repo/path`.

    Args:
        backend: A name, a list in order of preference, or "auto". A named backend that is unusable raises.
        fallback: Whether nodes that those backends decline go to `cpu`, then `reference`, with one warning.
        threads: CPU threads. The default is the cores that this process may use.
        precision: "fp32", or "fp16" for half storage with sums in fp32.
        memory: "low", "normal" or "high".
        power: "low", "normal" or "high".
        outputs: The names of the tensors to return, inner ones included.
        signature: Which of a TFLite file's signatures to run.
        config: Settings, in the shape of the settings file.

    An argument that is left out comes from the settings.
    """
    chosen = {"backend": backend, "fallback": fallback, "threads": threads, "precision": precision}
    return Session(model, {**chosen, "memory": memory, "power": power}, outputs, signature, config)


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
    ) -> None:
        settings = load_settings(config, **arguments)
        model = self._model = read_model(source, settings.limits, signature)
        self._recipe: tuple[Any, ...] = (_lasting(source), *map(_own_copy, (arguments, outputs, signature, config)))
        self.inputs = list(model.inputs)
        self.outputs = _chosen_outputs(model, outputs)
        self._output_names = [info.name for info in self.outputs]
        self._state = list(model.state.values())
        self._lock = threading.RLock()
        self._devices = Devices(settings)
        self._runner = _runner_for(model, self.outputs, self._devices)
        self._close = weakref.finalize(self, _release, self._runner, self._devices)
        self._close.atexit = False  # a daemon thread may still be in a run
        _sessions.add(self)
        self._is_loaded = False
        try:
            if all(map(feeding.is_fixed, model.inputs)) and not model.boxed:
                with self._using(), suppress(NeedsData):
                    self._prepare()
        except BaseException:
            self._close()
            raise
        self._is_loaded = True

    def run(self, inputs: Any, *, out: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Run the model on a dict of arrays, or on one array if it has one input.

        The outputs come in the model's order and belong to the caller. `out` maps names to arrays to fill.
        """
        return self._run(inputs, out, None)

    def profile(self, inputs: Any) -> list[StepTime]:
        """Run the model, and give the time of each step. Variables are left as they were."""
        times: list[StepTime] = []
        with self._using():
            state = self._state
            try:
                self._run(inputs, None, times)
            finally:
                self._state = state
            return times

    def placement(self, shapes: Mapping[str, Sequence[int]] | None = None) -> list[Placement]:
        """Where each node runs and why: for the given input shapes, else the latest run's, else the model's own."""
        with self._using():
            if shapes is None and (latest := self._runner.placement()) is not None:
                return latest
            return self._runner.placement(self._zeros(shapes)) or []

    def stats(self) -> dict[str, int]:
        """Counters, summed over the session's devices."""
        with self._using():
            totals = Counter({"memory_bytes": 0, "plans": self._runner.count_plans()})
            totals.update(programs_built=0, programs_from_cache=0)
            for device in self._devices.opened.values():
                totals.update(device.stats())
            return dict(totals)

    def reset(self) -> None:
        """Give a stateful model's variables their first values again."""
        with self._using():
            self._state = list(self._model.state.values())

    def close(self) -> None:
        """Free the devices and their memory. Arrays that runs returned stay valid."""
        with self._lock:
            if self._close.alive:
                self._close()
                del self._model, self._runner, self._state

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if objects := given_objects(self._devices.settings):
            raise ConfigError(
                f"A session that was given {' and '.join(objects)} cannot be pickled. Load it in the other process"
            )
        return Session, self._recipe

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(feeding.describe, infos)) for infos in (self.inputs, self.outputs))
        return f"<ferrule.Session on {', '.join(self._devices.preferred)}: {inputs} -> {outputs}>"

    def _graphs(self, shapes: Mapping[str, Sequence[int]] | None = None) -> list[Graph]:
        """The optimised graphs, for tools and tests."""
        with self._using():
            return self._runner.graphs(self._zeros(shapes))

    def _prepare(self) -> None:
        """Compile a model of fixed sizes before its first run."""
        model = self._model
        inputs = [Unknown(info.dtype, info.shape) for info in model.inputs] + self._state  # type: ignore[arg-type]
        never_vary = all(map(feeding.is_fixed, model.accepted_inputs)) and not model.state
        if never_vary and not self._runner.depends_on_data(inputs):
            model.end_tracing()  # before backends pack the weights, which is when memory peaks
        self._runner.prepare(inputs)

    @contextmanager
    def _using(self) -> Iterator[None]:
        with self._lock:
            self._check_open()
            try:
                yield
            except _TO_EXPLAIN as error:
                raise self._blame(error) from None

    def _check_open(self) -> None:
        if not self._close.alive:
            raise FerruleError("The session is closed. Load the model again")

    def _blame(self, error: ShapeError | MemoryError | RecursionError) -> FerruleError:
        if isinstance(error, MemoryError):
            return ModelError(f"There is not enough memory for the model at these sizes. {error}")
        if isinstance(error, RecursionError):
            return ModelError(
                "The model nests its graphs or its arithmetic on sizes too deeply. Export it with fixed sizes"
            )
        if not self._is_loaded:  # no input has been seen
            return error
        culprit = "values" if all(map(feeding.is_fixed, self.inputs)) else "sizes"
        return InputError(f"The {culprit} of the inputs do not fit the model. {error}")

    def _run(self, inputs: Any, out: Any, times: list[StepTime] | None) -> dict[str, Any]:
        with self._lock:  # not `_using`, which would cost a tiny model a twentieth of its time
            self._check_open()
            arrays = feeding.checked_inputs(inputs, self._model, self._devices)
            targets = direct = None
            if out is not None or OnDevice in map(type, arrays):
                targets = filling.checked_targets({} if out is None else out, self.outputs, self._devices)
                direct = filling.directly_writable(targets, arrays)
            try:
                results = self._runner.run(arrays + self._state, direct, times)
            except _TO_EXPLAIN as error:
                raise self._blame(error) from None
            if targets is not None:
                filling.fill(targets, results, self.outputs)
            self._state = results[len(self._output_names) :]
            named = dict(zip(self._output_names, results))
            for name in self._model.boxed.intersection(named) if self._model.boxed else ():
                named[name] = _own_copy(named[name].item())
            return named

    def _zeros(self, shapes: Mapping[str, Sequence[int]] | None) -> list[Any]:
        return feeding.zeros_for(shapes, self._model) + self._state


def _lasting(source: Source) -> Source:
    """What loads the same model in another process, whatever its folder, and whatever happens to a buffer."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    return source if isinstance(source, str) and source.startswith("hf://") else locate(source)


def _own_copy(item: Any) -> Any:
    """A copy that shares no dict, list or array with the original. Other objects, such as a context, are shared."""
    if isinstance(item, Mapping):
        return {key: _own_copy(part) for key, part in item.items()}
    if isinstance(item, list):
        return [*map(_own_copy, item)]
    return item.copy() if isinstance(item, np.ndarray) else item


def _complete_outputs(
    outputs: list[TensorInfo], model: Model, inputs: Sequence[Tensor], results: Sequence[Tensor]
) -> None:
    """Fill in what the file does not declare from a trace, but for sizes that hang on what it took as given."""
    branched = any(barrier.reading != "nothing" for barrier in cast(Tracer, current()).barriers)
    is_only_trace = not branched and all(map(feeding.is_fixed, model.inputs))
    sizes_hold = not branched and all(map(_keeps_free_sizes, model.inputs, inputs))
    for position, (info, result) in enumerate(zip(outputs, results)):
        if info.shape is None and info.name not in model.boxed and (is_only_trace or info.dtype == np.void):
            shape = tuple(size if sizes_hold and isinstance(size, int) else None for size in result.shape)
            outputs[position] = TensorInfo(info.name, result.dtype, shape)


def _runner_for(model: Model, outputs: list[TensorInfo], devices: Devices) -> Runner:
    input_names = [*(info.name for info in model.inputs), *model.state]
    output_names = [*(info.name for info in outputs), *model.state]

    def function(*tensors: Tensor) -> list[Tensor]:
        results = model.trace(dict(zip(input_names, tensors)), output_names)
        _complete_outputs(outputs, model, tensors, results)
        return results

    shapes = [() if info.name in model.boxed else info.shape for info in model.accepted_inputs]
    return Runner(function, shapes, devices)


def _renew_locks() -> None:
    """A thread that held a lock does not exist in a forked child."""
    for session in _sessions:
        session._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)

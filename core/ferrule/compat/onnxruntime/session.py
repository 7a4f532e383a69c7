"""InferenceSession over a Ferrule session."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import ferrule
from ferrule.compat.onnxruntime.errors import IrregularList, MissingInput, NotASource
from ferrule.compat.onnxruntime.options import RunOptions, SessionOptions
from ferrule.compat.onnxruntime.providers import Providers, chosen, load_arguments
from ferrule.compat.onnxruntime.values import IOBinding, OrtValue, type_name
from ferrule.errors import ConfigError, FerruleError, InputError
from ferrule.interruptions import stop_check
from ferrule.readers import Source
from ferrule.records import TensorInfo
from ferrule.runtime import feeding
from ferrule.runtime.recipe import check_digests


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str] = field(default_factory=dict)
    producer_name: str = ""
    graph_name: str = ""
    graph_description: str = ""
    domain: str = ""
    description: str = ""
    version: int = 0


def _node_args(tensors: Sequence[TensorInfo]) -> list[NodeArg]:
    return [NodeArg(tensor.name, type_name(tensor.dtype), list(tensor.shape or ())) for tensor in tensors]


def _check_is_wanted(run_options: RunOptions | None) -> None:
    if run_options and run_options.terminate:
        raise FerruleError("The run was stopped, because its RunOptions have terminate set.")


class InferenceSession:
    """Its private attributes have onnxruntime's names and contents, since packages read them."""

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **unused: Any,
    ) -> None:
        """onnxruntime's other keywords concern its optimisers and its retries, and it ignores unknown ones too."""
        if isinstance(sess_options, str | list | tuple) and sess_options:
            raise ConfigError(f"The second argument is a SessionOptions. Write providers={sess_options!r}.")
        if sess_options and not hasattr(sess_options, "intra_op_num_threads"):
            raise ConfigError(f"sess_options is a {type(sess_options).__name__}. Set them on a SessionOptions().")
        if not isinstance(path_or_bytes, str | os.PathLike | bytes | bytearray | memoryview):
            raise NotASource(f"A model is a path or bytes, not {type(path_or_bytes).__name__}.")
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._options = sess_options or SessionOptions()
        for option in ("enable_profiling", "optimized_model_filepath"):
            if getattr(self._options, option):
                warnings.warn(f"Ferrule writes no file for the option {option}.", stacklevel=2)
        self._load(path_or_bytes, providers, provider_options)

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        recipe = self._session._recipe
        self._load(recipe.source, providers, provider_options, [file.digest() for file in recipe.files])

    def _load(
        self,
        source: Source,
        providers: Providers | None,
        provider_options: Sequence[Mapping[str, Any]] | None,
        digests: Sequence[str] = (),
    ) -> None:
        running = chosen(providers, provider_options)
        threads = self._options.intra_op_num_threads
        session = ferrule.load(source, threads=threads if threads > 0 else None, **load_arguments(running))
        check_digests(session._recipe.files, digests)
        self._session, self._providers, self._provider_options = session, list(running), running

    @property
    def _model_bytes(self) -> bytes | None:
        source = self._session._recipe.source
        return source if isinstance(source, bytes) else None

    _sess_options = property(lambda self: self._options)
    _inputs_meta = property(lambda self: self.get_inputs())
    _outputs_meta = property(lambda self: self.get_outputs())
    _model_meta = property(lambda self: self.get_modelmeta())

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        if run_options and not hasattr(run_options, "terminate"):
            raise ConfigError(f"run_options is a {type(run_options).__name__}. Set them on a RunOptions().")
        _check_is_wanted(run_options)
        self._check_feed(input_feed)
        known = [output.name for output in self._session.outputs]
        for name in output_names or ():
            if name not in known and isinstance(output_names, str):
                raise InputError(f"output_names is a list of names, such as [{output_names!r}].")
            if name not in known:
                raise InputError(f"The model has no output {name!r}. Its outputs are {known}.")
        arrays = {name: self._array(name, value) for name, value in input_feed.items()}
        token = stop_check.set(lambda: _check_is_wanted(run_options))
        try:
            outputs = self._session.run(arrays)
        finally:
            stop_check.reset(token)
        return [outputs[name] for name in output_names or known]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """In another thread, which then calls `callback(results, user_data, error)`. With no error that is ""."""
        self._check_feed(input_feed)
        feed = dict(input_feed)

        def work() -> None:
            try:
                results, problem = self.run(output_names, feed, run_options), ""
            except Exception as error:
                results, problem = [], str(error) or type(error).__name__
            callback(results, user_data, problem)

        threading.Thread(target=work, name="ferrule-run").start()

    def _check_feed(self, input_feed: Mapping[str, Any]) -> None:
        if not isinstance(input_feed, Mapping):
            raise InputError(f"input_feed maps input names to arrays, but got a {type(input_feed).__name__}.")
        inputs = self._session.inputs
        if any(info.name not in input_feed for info in inputs):
            defaults = [info.name for info in self._session._face.defaults]
            try:
                feeding.check_names([name for name in input_feed if name not in defaults], inputs)
            except InputError as error:
                raise MissingInput(str(error)) from None

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(array) for array in self.run(output_names, input_dict_ort_values, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding._outputs:
            raise InputError("No output is bound. Call bind_output first.")
        iobinding._receive(self.run(list(iobinding._outputs), iobinding._inputs, run_options))

    def get_inputs(self) -> list[NodeArg]:
        return _node_args(self._session.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return _node_args(self._session.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return _node_args(self._session._face.defaults)

    def get_modelmeta(self) -> ModelMetadata:
        model = self._session._model
        return ModelMetadata(dict(model.metadata), **getattr(model, "about", {}))

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        return {name: dict(options) for name, options in self._provider_options.items()}

    def get_session_options(self) -> SessionOptions:
        return self._options

    def end_profiling(self) -> str:
        """The name of the profile, of which there is none."""
        return ""

    def enable_fallback(self) -> None:
        """onnxruntime's fallback repeats a failed run on another provider. Here a failure always raises."""

    disable_fallback = enable_fallback

    def _array(self, name: str, value: Any) -> Any:
        """Nested lists take the input's dtype, as in onnxruntime."""
        if isinstance(value, OrtValue):
            return value.numpy()
        if not isinstance(value, list) or name in self._session._face.boxed:
            return value
        inputs = (*self._session.inputs, *self._session._face.defaults)
        dtype = next((tensor.dtype for tensor in inputs if tensor.name == name), None)
        try:
            return np.array(value, dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise IrregularList(f"Input {name!r} is not a regular list of {dtype}: {error}") from None

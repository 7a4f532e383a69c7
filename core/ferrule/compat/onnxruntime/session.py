"""InferenceSession over a Ferrule session."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import ferrule
from ferrule.compat.onnxruntime import failures
from ferrule.compat.onnxruntime.descriptions import ModelMetadata, NodeArg, node_args
from ferrule.compat.onnxruntime.errors import Fail, InvalidArgument, also
from ferrule.compat.onnxruntime.options import RunOptions, SessionOptions
from ferrule.compat.onnxruntime.providers import CPU, Providers, chosen, load_arguments
from ferrule.compat.onnxruntime.values import IOBinding, OrtValue
from ferrule.errors import ConfigError, FerruleError, InputError, ModelError
from ferrule.interruptions import is_interruption, stop_check
from ferrule.readers import Source
from ferrule.runtime import feeding
from ferrule.runtime.recipe import check_digests


class _Terminated(BaseException):
    """No `Exception`, so that like Ctrl-C's it passes all that rewords or recovers from a failure."""


def _stop_if_terminated(run_options: RunOptions) -> None:
    if run_options.terminate:
        raise _Terminated


def _misplaced(message: str) -> Exception:
    return also(ConfigError(message), TypeError)


def _check_kind_of(run_options: RunOptions | None) -> None:
    if run_options and not hasattr(run_options, "terminate"):
        raise _misplaced(f"run_options is a {type(run_options).__name__}. Set them on a RunOptions().")


class InferenceSession:
    """Its private attributes have onnxruntime's names and contents, since packages read them."""

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **keywords: Any,
    ) -> None:
        """Of the other keywords only `enable_fallback` counts. onnxruntime ignores unknown ones too."""
        if isinstance(sess_options, str | list | tuple) and sess_options:
            raise _misplaced(f"The second argument is a SessionOptions. Write providers={sess_options!r}.")
        if sess_options and not hasattr(sess_options, "intra_op_num_threads"):
            raise _misplaced(f"sess_options is a {type(sess_options).__name__}. Set them on a SessionOptions().")
        if not isinstance(path_or_bytes, str | os.PathLike | bytes | bytearray | memoryview):
            raise also(ModelError(f"A model is a path or bytes, not {type(path_or_bytes).__name__}."), TypeError)
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._options = sess_options or SessionOptions()
        for option in ("enable_profiling", "optimized_model_filepath"):
            if getattr(self._options, option):
                warnings.warn(f"Ferrule writes no file for the option {option}.", stacklevel=2)
        try:
            running = chosen(providers, provider_options)
        except ValueError as error:
            if not int(keywords.get("enable_fallback", 1)):
                raise
            warnings.warn(f"{error} As in onnxruntime, {CPU} runs instead.", stacklevel=2)
            running = chosen(None, None)
        self._load(path_or_bytes, running)

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        recipe = self._session._recipe
        self._load(recipe.source, chosen(providers, provider_options), [file.digest() for file in recipe.files])

    def _load(self, source: Source, running: dict[str, dict[str, Any]], digests: Sequence[str] = ()) -> None:
        threads = self._options.intra_op_num_threads
        try:
            session = ferrule.load(source, threads=threads if threads > 0 else None, **load_arguments(running))
        except FerruleError as error:
            if is_interruption(error):
                raise
            raise failures.of_load(error, source) from error.__cause__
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
        _check_kind_of(run_options)
        return self._run(output_names, self._arrays(input_feed), run_options)

    def _run(self, names: Sequence[str] | None, arrays: dict[str, Any], run_options: RunOptions | None) -> list[Any]:
        known = [output.name for output in self._session.outputs]
        for name in names or ():
            if name not in known and isinstance(names, str):
                raise also(InputError(f"output_names is a list of names, such as [{names!r}]."), TypeError)
            if name not in known:
                raise InvalidArgument(f"The model has no output {name!r}. Its outputs are {known}.")
        token = stop_check.set(partial(_stop_if_terminated, run_options) if run_options else None)
        try:
            if run_options:
                _stop_if_terminated(run_options)
            outputs = self._session.run(arrays)
        except _Terminated:
            raise Fail("The run was stopped, because its RunOptions have terminate set.") from None
        except FerruleError as error:
            if is_interruption(error):
                raise
            raise failures.of_run(error) from error.__cause__
        finally:
            stop_check.reset(token)
        return [outputs[name] for name in names or known]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """In another thread, which then calls `callback(results, user_data, error)`. With no error that is ""."""
        from ferrule.compat.onnxruntime import background  # its pool is slow to import

        _check_kind_of(run_options)
        arrays, names = self._arrays(input_feed), output_names and output_names[:]

        def work() -> None:
            try:
                results, problem = self._run(names, arrays, run_options), ""
            except Exception as error:
                results, problem = [], str(error) or type(error).__name__
            callback(results, user_data, problem)

        background.submit(work)

    def _arrays(self, input_feed: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(input_feed, Mapping):
            raise InputError(f"input_feed maps input names to arrays, but got a {type(input_feed).__name__}.")
        inputs, defaults = self._session.inputs, [info.name for info in self._session._face.defaults]
        given = ((name, value) for name, value in input_feed.items() if value is not None or name not in defaults)
        arrays = {name: self._array(name, value) for name, value in given}
        if any(info.name not in arrays for info in inputs):
            arrays = {arg.name: None for arg in self.get_inputs() if arg.type.startswith("optional")} | arrays
            try:
                feeding.check_names([name for name in arrays if name not in defaults], inputs)
            except InputError as error:
                raise also(error, ValueError) from None
        return arrays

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
        """Whatever goes wrong is a RuntimeError in onnxruntime."""
        try:
            if not iobinding._outputs:
                raise InputError("No output is bound. Call bind_output first.")
            iobinding._receive(self.run(list(iobinding._outputs), iobinding._inputs, run_options))
        except FerruleError as error:
            if is_interruption(error):
                raise
            raise also(error, RuntimeError) from error.__cause__

    def get_inputs(self) -> list[NodeArg]:
        return node_args(self._session.inputs, self._session)

    def get_outputs(self) -> list[NodeArg]:
        return node_args(self._session.outputs, self._session)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return node_args(self._session._face.defaults, self._session)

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

    def get_profiling_start_time_ns(self) -> int:
        return 0

    def get_tuning_results(self) -> list[Any]:
        """Those of onnxruntime's GPU providers, of which there are none."""
        return []

    def enable_fallback(self) -> None:
        """onnxruntime's fallback repeats a failed run on another provider. Here a failure always raises."""

    disable_fallback = enable_fallback

    def _array(self, name: str, value: Any) -> Any:
        """Nested lists take the input's dtype, as in onnxruntime."""
        if isinstance(value, OrtValue):
            return value.numpy()
        if not isinstance(value, list | str) or name in self._session._face.boxed:
            return value
        inputs = (*self._session.inputs, *self._session._face.defaults)
        dtype = next((tensor.dtype for tensor in inputs if tensor.name == name), np.dtype(object))
        if isinstance(value, str) and not dtype.hasobject:
            problem = "got a str. If it names a file, read that into an array first"
        else:
            try:
                return np.array(value, dtype)
            except (TypeError, ValueError, OverflowError) as error:
                problem = f"is not a regular list of {dtype}: {error}"
        raise also(InputError(f"Input {name!r} {problem}"), RuntimeError)
